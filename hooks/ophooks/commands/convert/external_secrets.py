"""Convert an ExternalSecret or a ClusterExternalSecret to our manifests."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ophooks.base import metadata_keys
from ophooks.base.formats import Json
from ophooks.base.problems import listed, quoted
from ophooks.commands.convert import sources
from ophooks.commands.convert.eso_objects import Part, filled
from ophooks.commands.convert.inventory import Inventory
from ophooks.commands.convert.secret_data import SecretData
from ophooks.commands.inputs.trees import Node
from ophooks.commands.inputs.yaml_writer import Key
from ophooks.kube import secret_rules
from ophooks.resources.kinds import CLUSTER_ITEM, GENERATORS, ITEM, Kind

TEMPLATE_FIELDS = ("type", "engineVersion", "metadata", "mergePolicy", "data", "templateFrom")

_STRING_SECRET = next(kind for kind in GENERATORS if kind.name == "StringSecret")
_DURATION = re.compile(r"0|(?:[0-9]{1,9}(?:\.[0-9]{1,9})?(?:ns|us|µs|ms|s|m|h)){1,9}")
# These annotations steer ESO, or hold a copy of its manifest.
_DROPPED = (
    "force-sync",
    "external-secrets.io/force-sync",
    "kubectl.kubernetes.io/last-applied-configuration",
)
_SET_BY_CLUSTER = (
    *("uid", "resourceVersion", "generation", "selfLink", "managedFields", "ownerReferences"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
)
# The fields that lead the spec, in this order.
_FIRST = ("itemPath", "lookup", "type", "secret", "updates", "rotateEvery", "forceRegenerate")


def convert(manifest: Part, inventory: Inventory) -> list[Json]:
    """Return a OnePasswordItem, a StringSecret if there is a generator, or cluster items."""
    metadata = read_metadata(manifest["metadata"])
    if manifest["kind"].text() == "ClusterExternalSecret":
        return _cluster_items(manifest, metadata, inventory)
    manifest["metadata"]["name"].required()
    manifest["metadata"]["namespace"].text()  # Refuses one that is not text.
    spec = _spec(manifest["spec"], metadata, inventory)
    return [as_manifest(manifest, _STRING_SECRET if "fields" in spec else ITEM, metadata, spec)]


def _cluster_items(manifest: Part, metadata: Json, inventory: Inventory) -> list[Json]:
    """Return a ClusterOnePasswordItem for each way in which the manifest selects namespaces."""
    outer = manifest["spec"].only(
        *("externalSecretSpec", "externalSecretName", "externalSecretMetadata", "refreshTime"),
        *("namespaces", "namespaceSelector", "namespaceSelectors"),
    )
    metadata.pop("namespace", None)
    own_name = manifest["metadata"]["name"].required()
    child: Json = {"name": outer["externalSecretName"].text()}
    child |= read_metadata(outer["externalSecretMetadata"].only("labels", "annotations"))
    inner = outer["externalSecretSpec"]
    spec = _spec(inner, child, inventory)
    if "fields" in spec:
        raise inner.refused("has a generator, and those have no cluster kind.")

    selectors = [outer["namespaceSelector"], *outer["namespaceSelectors"].entries()]
    namespaces = outer["namespaces"]
    choices: list[Json] = [{"namespaces": namespaces.whole()}] if namespaces else []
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
    manifests = []
    for number, choice in enumerate(choices, 1):
        name = f"{own_name}-{number}" if number > 1 else own_name
        stated = filled(child | {"name": child["name"] or (own_name if number > 1 else "")})
        whole = choice | {"template": filled({"metadata": stated, "spec": spec})}
        manifests.append(as_manifest(manifest, CLUSTER_ITEM, metadata | {"name": name}, whole))
    return manifests


def as_manifest(manifest: Part, kind: Kind, metadata: Json, spec: Json) -> Json:
    manifest.only("apiVersion", "kind", "metadata", "spec", "status")
    parts = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec}
    return {Key(name, manifest[name].line): value for name, value in parts.items()}


def read_metadata(part: Part) -> Json:
    """Return what a person writes of the metadata, and nothing that a cluster adds."""
    kept = ("name", "namespace", "labels", "annotations", "finalizers")
    part.only(*kept, *_SET_BY_CLUSTER)
    stated = (key for key in part.node.children if key in kept and part[key].is_set)
    metadata: Json = {Key(key, part[key].line): part[key].whole() for key in stated}
    finalizers = (entry.text() for entry in part["finalizers"].entries())
    metadata["finalizers"] = [name for name in finalizers if "external-secrets.io/" not in name]
    if annotations := part["annotations"].texts():
        metadata["annotations"] = {k: text for k, text in annotations.items() if k not in _DROPPED}
    part["labels"].texts()  # Refuses a label that is not text.
    return filled(metadata)


def _spec(part: Part, metadata: Json, inventory: Inventory) -> Json:
    part.only(
        *("secretStoreRef", "target", "data", "dataFrom"),
        *("refreshPolicy", "refreshInterval", "syncWindows"),
    )
    part["syncWindows"].refuse_if_set("has no equivalent.")
    target = part["target"].only(
        "name", "creationPolicy", "deletionPolicy", "template", "immutable", "manifest"
    )
    target["manifest"].refuse_if_set("has no equivalent: ophooks writes only Secrets.")
    target["deletionPolicy"].choice("Retain", "Delete", "Merge")
    template = target["template"].only(*TEMPLATE_FIELDS)
    template["engineVersion"].choice("v2")
    namespace = metadata.get("namespace", "")
    layers = list(sources.read_layers(part, inventory, namespace))
    if not layers:
        raise part.refused("has neither data nor dataFrom.")
    texts = dict(_config_map_templates(template["templateFrom"], inventory, namespace))
    if texts:
        message = "The ConfigMap's text was copied into the manifest. Make later changes there."
        template["templateFrom"].warn(message)
    texts |= dict(template["data"].items())
    merges = template["mergePolicy"].choice("Replace", "Merge") == "Merge"

    has_templates = texts or template["templateFrom"]
    data = SecretData(layers, texts, writes_layers=merges or not has_templates)
    secret_type = template["type"].text()
    # The name stays even if both are the same: kustomize's namePrefix changes only the manifest's.
    secret: Json = {Key("name", target["name"].line): target["name"].text()}
    creation = target["creationPolicy"]
    secret |= _lifecycle(creation)
    secret |= _secret_metadata(template, metadata, data)
    if secret.get("mode") and (secret.get("labels") or secret.get("annotations")):
        raise creation.refused("is Merge, and a merge cannot set labels or annotations.")
    spec = data.spec() | _refresh(part, data)
    for entry in data.unused():
        entry.warn(f"{entry.path} is left out, since no key gets its value.")
    spec["type"] = secret_type if secret_type != secret_rules.OPAQUE else None
    spec["secret"] = filled(secret)
    leading = sorted((key for key in spec if key in _FIRST), key=_FIRST.index)
    return filled(dict.fromkeys(leading) | spec)


def _config_map_templates(
    entries: Part, inventory: Inventory, namespace: str
) -> Iterator[tuple[Key, Part]]:
    """Yield each key of templateFrom, with its text as if it stood in the manifest."""
    restore = entries.variables.restore
    for entry in entries.entries():
        entry.only("configMap", "secret", "literal", "target", "valuesDecodingStrategy")
        for other in ("secret", "literal"):
            entry[other].refuse_if_set("has no equivalent. Move its text into template.data.")
        entry["target"].choice("Data")
        entry["valuesDecodingStrategy"].choice("None")
        reference = entry["configMap"].only("name", "items")
        name = restore(reference["name"].required())
        fitting = [
            source
            for source in inventory.config_maps
            if source.name == name
            and (not namespace or source.namespace in ("", restore(namespace)))
        ]
        for item in reference["items"].entries():
            item.only("key", "templateAs")["templateAs"].choice("Values")
            key = item["key"].required()
            texts = {source.text(restore(key)) for source in fitting}
            if len(texts) > 1:
                raise item.refused(f"differs between {listed(source.place for source in fitting)}.")
            if not texts or (text := texts.pop()) is None:
                raise item.refused(f"is in no ConfigMap {quoted(name)} of the input. Add its file.")
            was_substituted = all(source.is_substituted for source in fitting)
            if ("${" in text or "$$" in text) and not was_substituted:
                raise item.refused('has a "$" that Flux would replace once it is in the manifest.')
            entries.budget.size += len(text)
            yield Key(key, item.line), replace(item, node=Node(text, item.line))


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
    when, name = (f"every {interval}", "rotateEvery")
    if policy == "OnChange":
        when, name = ("at each change of the spec", "forceRegenerate")
    part.warn(f"As with ESO, the password is replaced {when}. To keep it, remove {name}.")
    return {name: interval if policy == "Periodic" else True}
