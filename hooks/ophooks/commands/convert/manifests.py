"""Convert an ExternalSecret, a ClusterExternalSecret or a PushSecret to our manifests."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ophooks.base import metadata_keys
from ophooks.base.formats import Json
from ophooks.base.problems import listed, quoted
from ophooks.commands.convert.eso_objects import Manifest, Part, Repository, filled
from ophooks.commands.convert.go_templates import GoTemplate, placeholder, split
from ophooks.commands.convert.secret_data import SecretData, read_layers
from ophooks.commands.convert.stores import Rule, Stores
from ophooks.commands.inputs.trees import Node
from ophooks.commands.inputs.yaml_writer import Key
from ophooks.kube import secret_rules
from ophooks.onepassword import keys
from ophooks.onepassword.items import ItemPath
from ophooks.resources.kinds import CLUSTER_ITEM, GENERATORS, ITEM, PUSH, Kind

_TEMPLATE_FIELDS = ("type", "engineVersion", "metadata", "mergePolicy", "data", "templateFrom")
_STRING_SECRET = next(kind for kind in GENERATORS if kind.name == "StringSecret")
_DURATION = re.compile(r"0|(?:[0-9]{1,9}(?:\.[0-9]{1,9})?(?:ns|us|µs|ms|s|m|h)){1,9}")
# These annotations steer ESO, or hold a copy of its manifest.
_DROPPED = ("force-sync", "external-secrets.io/force-sync", metadata_keys.KUBECTL_LAST_APPLIED)
_SET_BY_CLUSTER = (
    *("uid", "resourceVersion", "generation", "selfLink", "managedFields", "ownerReferences"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
)
# The fields that lead the spec, in this order.
_FIRST = ("itemPath", "lookup", "type", "secret", "updates", "rotateEvery", "forceRegenerate")


def convert_external(manifest: Manifest, stores: Stores) -> list[Json]:
    """Return a OnePasswordItem, a StringSecret if there is a generator, or cluster items."""
    if manifest["apiVersion"].text().endswith("alpha1"):
        raise manifest["apiVersion"].refused("has other defaults than v1. Upgrade it.")
    metadata = _own_metadata(manifest)
    if manifest.kind == "ClusterExternalSecret":
        specs = _cluster_specs(manifest["spec"], metadata["name"], stores)
        return _as_manifests(manifest, CLUSTER_ITEM, metadata, specs)
    spec = _spec(manifest["spec"], metadata, stores)
    return _as_manifests(manifest, _STRING_SECRET if "fields" in spec else ITEM, metadata, [spec])


def _cluster_specs(outer: Part, own_name: str, stores: Stores) -> Iterator[Json]:
    """Yield a ClusterOnePasswordItem's spec for each way in which namespaces are selected."""
    selection = ("namespaces", "namespaceSelector", "namespaceSelectors")
    template = ("externalSecretSpec", "externalSecretName", "externalSecretMetadata")
    outer.only(*template, "refreshTime", *selection)
    child: Json = {"name": outer["externalSecretName"].text()}
    child |= _metadata(outer["externalSecretMetadata"].only("labels", "annotations"))
    if "fields" in (spec := _spec(inner := outer["externalSecretSpec"], child, stores)):
        raise inner.refused("has a generator, and those have no cluster kind.")

    selectors = [outer["namespaceSelector"], *outer["namespaceSelectors"].entries()]
    choices = [{"namespaces": outer["namespaces"].whole()}] if outer["namespaces"] else []
    choices += [{"namespaceSelector": part.whole()} for part in selectors if part.is_set]
    if {"namespaceSelector": {}} in choices:
        choices = [{"namespaceSelector": {}}]
    if not choices:
        raise outer.refused("selects no namespace.")
    if len(choices) > 1:
        outer.warn(
            f"It becomes {len(choices)} manifests, one for each way of selecting namespaces. Where "
            "two select the same, one reports ItemConflict."
        )
    for choice in choices:
        yield choice | {"template": filled({"metadata": filled(child), "spec": spec})}
        child["name"] = child["name"] or own_name  # The later manifests have other names.


def _as_manifests(old: Manifest, kind: Kind, metadata: Json, specs: Iterable[Json]) -> list[Json]:
    """Return a manifest for each spec. After the first, their names end in a number."""
    manifests: list[Json] = []
    for number, spec in enumerate(specs, 1):
        own = metadata | {"name": f"{metadata['name']}-{number}"} if number > 1 else metadata
        parts = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": own, "spec": spec}
        old.only(*parts, "status")
        manifests.append({Key(name, old[name].line): value for name, value in parts.items()})
    return manifests


def _own_metadata(manifest: Manifest) -> Json:
    metadata = _metadata(manifest["metadata"])
    manifest["metadata"]["name"].required()
    if manifest.kind.startswith("Cluster"):
        metadata.pop("namespace", None)
    else:
        manifest["metadata"]["namespace"].text()  # Refuses one that is not text.
    return metadata


def _metadata(part: Part) -> Json:
    """Return what a person writes of the metadata, and nothing that a cluster adds."""
    kept = ("name", "namespace", "labels", "annotations", "finalizers")
    part.only(*kept, *_SET_BY_CLUSTER)
    stated = (key for key in part.node.children if key in kept and part[key].is_set)
    metadata: Json = {Key(key, part[key].line): part[key].whole() for key in stated}
    finalizers = (entry.text() for entry in part["finalizers"].entries())
    metadata["finalizers"] = [name for name in finalizers if "external-secrets.io/" not in name]
    annotations = part["annotations"].texts()
    metadata["annotations"] = {key: annotations[key] for key in annotations if key not in _DROPPED}
    part["labels"].texts()  # Refuses a label that is not text.
    return filled(metadata)


def _spec(part: Part, metadata: Json, stores: Stores) -> Json:
    timing = ("refreshPolicy", "refreshInterval", "syncWindows")
    part.only("secretStoreRef", "target", "data", "dataFrom", *timing)
    part["syncWindows"].refuse_if_set("has no equivalent.")
    target = part["target"]
    target.only("name", "creationPolicy", "deletionPolicy", "template", "immutable", "manifest")
    target["manifest"].refuse_if_set("has no equivalent: ophooks writes only Secrets.")
    target["deletionPolicy"].choice("Retain", "Delete", "Merge")
    template = target["template"].only(*_TEMPLATE_FIELDS)
    template["engineVersion"].choice("v2")
    if not (layers := list(read_layers(part, stores))):
        raise part.refused("has neither data nor dataFrom.")
    if texts := dict(_config_map_templates(template["templateFrom"], stores.repository)):
        message = "The ConfigMap's text was copied into the manifest. Make later changes there."
        template["templateFrom"].warn(message)
    texts |= dict(template["data"].items())
    merges = template["mergePolicy"].choice("Replace", "Merge") == "Merge"
    data = SecretData(layers, texts, merges=merges or not (texts or template["templateFrom"]))

    secret_type = template["type"].text()
    # The name stays even if both are the same: kustomize's namePrefix changes only the manifest's.
    secret: Json = {Key("name", target["name"].line): target["name"].text()}
    secret |= _lifecycle(creation := target["creationPolicy"])
    secret |= _secret_metadata(template, metadata, data)
    if secret.get("mode") and (secret.get("labels") or secret.get("annotations")):
        raise creation.refused("is Merge, and a merge cannot set labels or annotations.")
    spec = data.spec() | _refresh(part, data) | {"secret": filled(secret)}
    spec["type"] = secret_type if secret_type != secret_rules.OPAQUE else None
    leading = sorted((key for key in spec if key in _FIRST), key=_FIRST.index)
    return filled(dict.fromkeys(leading) | spec)


def _config_map_templates(entries: Part, repository: Repository) -> Iterator[tuple[Key, Part]]:
    """Yield each key of templateFrom, with its text as if it stood in the manifest."""
    manifest, restore = entries.manifest, repository.variables.restore
    for entry in entries.entries():
        entry.only("configMap", "secret", "literal", "target", "valuesDecodingStrategy")
        for other in ("secret", "literal"):
            entry[other].refuse_if_set("has no equivalent. Move its text into template.data.")
        entry["target"].choice("Data")
        entry["valuesDecodingStrategy"].choice("None")
        reference = entry["configMap"].only("name", "items")
        name, namespace = restore(reference["name"].required()), restore(manifest.namespace)
        named = repository.config_maps[name]
        fitting = [each for each in named if not namespace or each.namespace in ("", namespace)]
        for item in reference["items"].entries():
            item.only("key", "templateAs")["templateAs"].choice("Values")
            key = item["key"].required()
            if len(texts := {each.text(restore(key)) for each in fitting}) > 1:
                places = (f"{each.source.name}:{each.node.line}" for each in fitting)
                raise item.refused(f"differs between {listed(places)}.")
            if not texts or (text := texts.pop()) is None:
                raise item.refused(f"is in no ConfigMap {quoted(name)} of the input. Add its file.")
            if ("${" in text or "$$" in text) and not all(each.is_substituted for each in fitting):
                raise item.refused('has a "$" that Flux would replace once it is in the manifest.')
            manifest.size += len(text)
            yield Key(key, item.line), Part(Node(text, item.line), manifest, item.path)


def _lifecycle(policy: Part) -> Json:
    choice = policy.choice("Owner", "Orphan", "Merge", "CreateOrMerge")
    if choice == "Merge":
        policy.warn('The Secret must consent: give it the annotation ophooks/allow-merge: "true".')
        return {"mode": "Merge"}
    if choice == "CreateOrMerge":
        policy.warn(
            "The manifest will own its Secret, and keep other writers' keys. If something else "
            "makes that Secret, use mode: Merge in place of onDelete."
        )
    return {} if choice == "Owner" else {"onDelete": "Keep"}


def _secret_metadata(template: Part, own: Json, data: SecretData) -> Json:
    """Return spec.secret's labels and annotations. With no template, ESO copies the manifest's."""
    if not template.is_set:
        return {"annotations": metadata_keys.inherited(own.get("annotations", {}), frozenset())}
    part = template["metadata"].only("labels", "annotations", "finalizers")
    part["finalizers"].refuse_if_set("has no equivalent.")
    stated = {
        name: {key: data.fixed_text(value) for key, value in part[name].items()}
        for name in ("labels", "annotations")
    }
    copied = metadata_keys.inherited(own.get("labels", {}), frozenset())
    if added := [key for key in copied if key not in stated["labels"]]:
        template.warn(f"The Secret also gets the labels {listed(added)}.")
    return stated


def _refresh(spec: Part, data: SecretData) -> Json:
    """Return the fields that stand for refreshPolicy, refreshInterval and target.immutable."""
    policy = spec["refreshPolicy"].choice("Periodic", "OnChange", "CreatedOnce")
    if (immutable := spec["target"]["immutable"]).flag():
        if not data.generates:
            raise immutable.refused("has no equivalent. See whether updates: Once will do.")
        immutable.warn("The password is made once, but a new Secret is not marked as immutable.")
        policy = "CreatedOnce"
    part = spec["refreshInterval"]
    interval = "0" if part.node.value == 0 else part.text() or "1h"
    if policy == "Periodic" and not _DURATION.fullmatch(interval):
        raise part.refused("must be a duration such as 1h, since 0 means never.")
    if policy == "CreatedOnce" or (policy == "Periodic" and not re.search("[1-9]", interval)):
        return {"updates": "Once"} if data.reads_items else {}
    if policy == "OnChange" and data.reads_items:
        message = "Changes in 1Password will reach the Secret without a change of the manifest."
        spec["refreshPolicy"].warn(message)
    if not data.generates:
        return {}
    when = f"every {interval}" if policy == "Periodic" else "at each change of the spec"
    name = "rotateEvery" if policy == "Periodic" else "forceRegenerate"
    part.warn(f"As with ESO, the password is replaced {when}. To keep it, remove {name}.")
    return {name: interval if policy == "Periodic" else True}


def convert_push(manifest: Manifest, stores: Stores) -> tuple[list[Json], list[Rule]]:
    """Return a OnePasswordPush for each item and encoding, and the policy rules that they need."""
    namespaces = stores.repository.namespaces(manifest)
    metadata, spec = _own_metadata(manifest), _checked_push(manifest["spec"])
    secret = spec["selector"]["secret"]["name"]
    fields: defaultdict[tuple[ItemPath, str | None, bool], list[str]] = defaultdict(list)
    rules = []
    for reference in spec["secretStoreRefs"].entries():
        reference["labelSelector"].refuse_if_set("has no equivalent. Name each store.")
        store = stores.named_by(reference)
        for entry in spec["data"].entries():
            field, encode = _pushed_field(entry, spec["template"]["data"])
            title = entry["match"]["remoteRef"]["remoteKey"]
            path = stores.item_path(store, title.required(), title)
            fields[path, encode, field is None] += filter(None, [field])
            rule = {"vaults": [path.vault], "write": True, "pushSecrets": [secret.text()]}
            rules.append(Rule(manifest, store, {"namespaces": namespaces} | rule))
    if not fields:
        raise spec.refused("needs a store in secretStoreRefs, and an entry in data.")

    name: Json = {Key("secretName", secret.line): secret.required()}
    specs = (
        filled(name | {"itemPath": str(path), "keys": [*dict.fromkeys(chosen)], "encode": encode})
        for (path, encode, _), chosen in fields.items()
    )
    manifests = _as_manifests(manifest, PUSH, metadata, specs)
    paths = dict.fromkeys(path for path, _, _ in fields)
    vaults = dict.fromkeys(path.vault for path in paths)
    message = (
        f"Its OnePasswordPush needs ALLOW_WRITES=true, and the tag {metadata_keys.WRITE_TAG} on "
        f"the item {listed(path.item for path in paths)}. Convert that item's readers too: ESO "
        "takes ophooks' receipt for a field, and cannot read a plain value with control characters."
    )
    if not namespaces:
        message += (
            f" It states no namespace. Add a policy rule for its namespace, with the vault "
            f"{listed(vaults)}, write: true and pushSecrets: [{quoted(secret.text())}]."
        )
    manifest.warn(message)
    return manifests, rules if namespaces else []


def _checked_push(spec: Part) -> Part:
    policies = ("refreshInterval", "updatePolicy", "deletionPolicy")
    spec.only("secretStoreRefs", "selector", "data", "dataTo", "template", *policies)
    spec["selector"]["generatorRef"].refuse_if_set("needs a StringSecret with spec.store instead.")
    spec["selector"]["secret"]["selector"].refuse_if_set("has no equivalent. Name the Secret.")
    spec["dataTo"].refuse_if_set("has no equivalent. List the keys in data.")
    spec["updatePolicy"].choice("Replace")
    if spec["deletionPolicy"].text() == "Delete":
        message = "has no equivalent, and pruning would delete the fields. Apply None first."
        raise spec["deletionPolicy"].refused(message)
    spec["deletionPolicy"].choice("None")
    spec["template"].only(*_TEMPLATE_FIELDS)["engineVersion"].choice("v2")
    spec["template"]["templateFrom"].refuse_if_set("has no equivalent: a key is pushed as it is.")
    return spec


def _pushed_field(entry: Part, templates: Part) -> tuple[str | None, str | None]:
    """Return an entry of spec.keys, or None for all keys, and the value of spec.encode."""
    entry.spend(entry.node.size)
    entry.only("match", "metadata", "conversionStrategy")["conversionStrategy"].choice("None")
    entry["metadata"].refuse_if_set("has no equivalent: ophooks sets no tags or field types.")
    match = entry["match"].only("secretKey", "remoteRef")
    stated = match["remoteRef"].only("remoteKey", "property")["property"]
    if not (key := match["secretKey"].text()):
        templates.refuse_if_set("may change only some of the keys. Give each key a secretKey.")
        return None, None
    label = stated.text() or "password"
    if not (field := keys.normalise(label)):
        raise stated.refused("has no character that a key may have.")
    if field != label:
        stated.warn(f"If the item lacks this field, it is added as {quoted(field)}.")
    text = placeholder(f"#{key}")  # The "#" tells a key from a quoted text or a var.
    if (template := templates[entry.manifest.variables.restore(key)]).is_set:
        text = GoTemplate(template, lambda name, _: placeholder(f"#{name}")).evaluate()
    match split(text):
        case ["", ""], [[source, *filters]] if source[0] == "#" and filters in ([], ["base64"]):
            written = field if source[1:] == field else f"{source[1:]}={field}"
            return written, "Base64" if filters else None
    raise template.refused("has no equivalent: a key is pushed as it is, or in base64.")
