"""An ExternalSecret as a OnePasswordItem or StringSecret, and a cluster one as our cluster kind."""

import re
from dataclasses import dataclass, field

from ophooks.base import metadata_keys
from ophooks.base.formats import Json
from ophooks.base.problems import listed
from ophooks.commands.convert import config_maps, sources
from ophooks.commands.convert.parts import Key, Part
from ophooks.commands.convert.sources import Generated
from ophooks.commands.convert.stores import Known
from ophooks.commands.convert.values import Values
from ophooks.commands.diagnostics import Diagnostic
from ophooks.kube import secret_rules

_ITEM = {"apiVersion": "onepassword.com/v1", "kind": "OnePasswordItem"}
_CLUSTER_ITEM = _ITEM | {"kind": "ClusterOnePasswordItem"}
_STRING_SECRET = {"apiVersion": "secretgenerator.mittwald.de/v1alpha1", "kind": "StringSecret"}

_DURATION = re.compile(r"0|(?:[0-9]{1,9}(?:\.[0-9]{1,9})?(?:ns|us|µs|ms|s|m|h)){1,9}")
# These steer ESO, or hold a copy of its manifest.
_DROPPED = (
    "force-sync",
    "external-secrets.io/force-sync",
    "kubectl.kubernetes.io/last-applied-configuration",
)
_SET_BY_CLUSTER = (
    *("uid", "resourceVersion", "generation", "selfLink", "managedFields", "ownerReferences"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
)
_FIRST = ("itemPath", "lookup", "type", "secret", "updates", "rotateEvery", "forceRegenerate")


@dataclass
class Converted:
    manifests: list[Json] = field(default_factory=list)
    remarks: list[Diagnostic] = field(default_factory=list)


def external_secret(manifest: Part, known: Known) -> Converted:
    result, metadata = Converted(), _metadata(manifest["metadata"])
    manifest["metadata"]["name"].required()
    spec = _spec(manifest["spec"], metadata, known, result.remarks)
    kind = _STRING_SECRET if "fields" in spec else _ITEM
    result.manifests.append(_top(manifest, kind, metadata, spec))
    return result


def cluster_external_secret(manifest: Part, known: Known) -> Converted:
    result, metadata = Converted(), _metadata(manifest["metadata"])
    outer = manifest["spec"].only(
        *("externalSecretSpec", "externalSecretName", "externalSecretMetadata", "refreshTime"),
        *("namespaces", "namespaceSelector", "namespaceSelectors"),
    )
    metadata.pop("namespace", None)
    own_name = manifest["metadata"]["name"].required()
    child: Json = {"name": outer["externalSecretName"].text()}
    child |= _metadata(outer["externalSecretMetadata"].only("labels", "annotations"))
    spec = _spec(outer["externalSecretSpec"], child, known, result.remarks)
    if "fields" in spec:
        raise outer["externalSecretSpec"].refused(
            "has a generator, and those have no cluster kind."
        )

    selectors = [outer["namespaceSelector"], *outer["namespaceSelectors"].entries()]
    choices: list[Json] = (
        [{"namespaces": outer["namespaces"].whole()}] if outer["namespaces"] else []
    )
    choices += [{"namespaceSelector": one.whole()} for one in selectors if one.is_set]
    if {"namespaceSelector": {}} in choices:
        choices = [{"namespaceSelector": {}}]
    if not choices:
        raise outer.refused("selects no namespace.")
    if len(choices) > 1:
        message = (
            f"It becomes {len(choices)} manifests, one for each way of selecting namespaces. Where "
            "two select the same, one reports ItemConflict."
        )
        result.remarks.append(outer.warning(message))
    for number, choice in enumerate(choices, 1):
        name = f"{own_name}-{number}" if number > 1 else own_name
        stated = _filled(child | {"name": child["name"] or (own_name if number > 1 else "")})
        whole = choice | {"template": _filled({"metadata": stated, "spec": spec})}
        result.manifests.append(_top(manifest, _CLUSTER_ITEM, metadata | {"name": name}, whole))
    return result


def _top(manifest: Part, kind: Json, metadata: Json, spec: Json) -> Json:
    manifest.only("apiVersion", "kind", "metadata", "spec", "status")
    parts = kind | {"metadata": metadata, "spec": spec}
    return {Key.of(name, manifest[name].line): one for name, one in parts.items()}


def _metadata(part: Part) -> Json:
    """Return what a person writes of the metadata, and nothing that a cluster adds."""
    kept = ("name", "namespace", "labels", "annotations", "finalizers")
    part.only(*kept, *_SET_BY_CLUSTER)
    metadata: Json = {key: one.whole() for key, one in part.items() if key in kept}
    finalizers = (one.text() for one in part["finalizers"].entries())
    metadata["finalizers"] = [one for one in finalizers if "external-secrets.io/" not in one]
    if annotations := part["annotations"].texts():
        metadata["annotations"] = {k: text for k, text in annotations.items() if k not in _DROPPED}
    part["labels"].texts()
    return _filled(metadata)


def _spec(part: Part, metadata: Json, known: Known, remarks: list[Diagnostic]) -> Json:
    part.only(
        *("secretStoreRef", "target", "data", "dataFrom"),
        *("refreshPolicy", "refreshInterval", "syncWindows"),
    )
    part["syncWindows"].refuse_if_set("has no equivalent.")
    target = part["target"].only(
        "name", "creationPolicy", "deletionPolicy", "template", "immutable", "manifest"
    )
    target["immutable"].refuse_if_set("has no equivalent. See whether updates: Once will do.")
    target["manifest"].refuse_if_set("has no equivalent: ophooks writes only Secrets.")
    target["deletionPolicy"].choice("Retain", "Delete", "Merge")
    template = target["template"].only(
        "type", "engineVersion", "metadata", "mergePolicy", "data", "templateFrom"
    )
    template["engineVersion"].choice("v2")
    namespace = metadata.get("namespace", "")
    layers = list(sources.layers(part, known, namespace))
    if not layers:
        raise part.refused("has neither data nor dataFrom.")
    texts = dict(config_maps.templates(template["templateFrom"], known.config_maps, namespace))
    if texts:
        message = "The manifest now holds the text of the ConfigMap, which it no longer reads."
        remarks.append(template["templateFrom"].warning(message))
    texts |= {key: one for key, one in template["data"].items() if one.is_set}
    merges = template["mergePolicy"].choice("Replace", "Merge") == "Merge"

    values = Values(layers, texts, writes_layers=merges or not (texts or template["templateFrom"]))
    secret_type = template["type"].text()
    # A name that equals the manifest's stays too: kustomize's namePrefix would part them.
    secret: Json = {Key.of("name", target["name"].line): target["name"].text()}
    secret |= _lifecycle(target["creationPolicy"], remarks)
    secret |= _secret_metadata(template, metadata, values, remarks)
    if secret.get("mode") and (secret.get("labels") or secret.get("annotations")):
        raise target["creationPolicy"].refused(
            "is Merge, with which we set no label or annotation."
        )
    reads_items = any(not isinstance(one, Generated) for one in layers)
    spec = values.spec() | _refresh(part, values.is_generated, reads_items, remarks)
    for entry in values.unused():
        remarks.append(entry.warning(f"{entry.path} is left out, since no key gets its value."))
    spec["type"] = secret_type if secret_type != secret_rules.OPAQUE else None
    spec["secret"] = _filled(secret)
    order = {name: index for index, name in enumerate(_FIRST)}
    ordered = sorted(spec.items(), key=lambda entry: order.get(entry[0], len(order)))
    return _filled(dict(ordered))


def _lifecycle(policy: Part, remarks: list[Diagnostic]) -> Json:
    choice = policy.choice("Owner", "Orphan", "Merge", "CreateOrMerge")
    if choice == "Merge":
        message = 'The Secret must consent: give it the annotation ophooks/allow-merge: "true".'
        remarks.append(policy.warning(message))
        return {"mode": "Merge"}
    if choice == "CreateOrMerge":
        message = (
            "The manifest will own its Secret, and keep other writers' keys. If something else "
            "makes that Secret, use mode: Merge in place of onDelete."
        )
        remarks.append(policy.warning(message))
    return {} if choice == "Owner" else {"onDelete": "Keep"}


def _secret_metadata(template: Part, own: Json, values: Values, remarks: list[Diagnostic]) -> Json:
    """Return spec.secret's labels and annotations. With no template, ESO copies the manifest's."""
    if not template.is_set:
        return {"annotations": metadata_keys.inherited(own.get("annotations", {}), frozenset())}
    part = template["metadata"].only("labels", "annotations", "finalizers")
    part["finalizers"].refuse_if_set("has no equivalent.")
    stated = {
        name: {key: values.fixed_text(one) for key, one in part[name].items() if one.is_set}
        for name in ("labels", "annotations")
    }
    copied = metadata_keys.inherited(own.get("labels", {}), frozenset())
    if added := [key for key in copied if key not in stated["labels"]]:
        remarks.append(template.warning(f"The Secret also gets the labels {listed(added)}."))
    return stated


def _refresh(spec: Part, generates: bool, reads_items: bool, remarks: list[Diagnostic]) -> Json:
    policy = spec["refreshPolicy"].choice("Periodic", "OnChange", "CreatedOnce")
    part = spec["refreshInterval"]
    interval = "0" if part.node.value == 0 else part.text() or "1h"
    if policy == "Periodic" and not _DURATION.fullmatch(interval):
        raise part.refused("must be a duration such as 1h, since 0 means never.")
    if policy == "CreatedOnce" or (policy == "Periodic" and not re.search("[1-9]", interval)):
        return {"updates": "Once"} if reads_items else {}
    if policy == "OnChange" and reads_items:
        message = "Changes in 1Password will reach the Secret without a change of the manifest."
        remarks.append(spec["refreshPolicy"].warning(message))
    if not generates:
        return {}
    when, name = (f"every {interval}", "rotateEvery")
    if policy == "OnChange":
        when, name = ("at each change of the spec", "forceRegenerate")
    message = f"As with ESO, the password is made anew {when}. To keep it, remove {name}."
    remarks.append(part.warning(message))
    return {name: interval if policy == "Periodic" else True}


def _filled(entries: Json) -> Json:
    return {key: value for key, value in entries.items() if value}
