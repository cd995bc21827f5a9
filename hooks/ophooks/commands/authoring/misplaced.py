"""Find our annotations, rightly spelt, on an object where nothing reads them."""

from collections.abc import Iterator, Sequence

from ophooks.base.metadata_keys import AUTO_RESTART, ITEM_PATH
from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.inputs.trees import Node
from ophooks.kube import workloads
from ophooks.resources import kinds, workload_spec

# With any of these, a plain Secret is or may become one that ophooks writes.
_MAY_BE_WRITTEN = (ITEM_PATH, "ophooks/", "secret-generator.v1.mittwald.de/")


def check(manifests: Sequence[Node]) -> Iterator[tuple[Node, Diagnostic]]:
    common = {one for manifest in manifests for one in _common(manifest)}
    for manifest in manifests:
        if manifest.at("metadata", "ownerReferences").value:
            continue  # Its controller has copied them.
        kind = workloads.kind_of(manifest.typed)
        for place in [(), *(kind.templates if kind else ())]:
            for key, entry in _annotations(manifest, *place).items():
                advice = _advice(manifest, key)
                if advice and (key, str(entry.value)) not in common:
                    message = f"Nothing reads {key} on this {manifest.typed['kind']}. {advice}"
                    yield manifest, Diagnostic(entry.line, message, Level.WARNING)


def _advice(manifest: Node, key: str) -> str | None:
    """Return where an annotation belongs, or None if it is read here, or may be."""
    typed = manifest.typed
    workload, ours = workloads.kind_of(typed), kinds.kind_of(typed)
    if not (workload or ours or _copies_nothing(typed["apiVersion"])):
        return None
    if workload_spec.ASKING_KEY.fullmatch(key):
        if workload or typed["kind"] == "Secret":
            return None
        if ours:
            return "Name the item and the Secret in its spec."
        return "Put it on a workload or a Secret, or write a OnePasswordItem."
    if key != AUTO_RESTART or ours or typed["kind"] == "Namespace":
        return None
    if workload:
        never = "Its pods are never restarted, and each new one reads the current values."
        return None if workload.restarts else f"{never} Remove it."
    if typed["kind"] == "Secret":
        if any(one.startswith(_MAY_BE_WRITTEN) for one in _annotations(manifest)):
            return None
        return f"It counts only on a Secret that ophooks writes. Add {ITEM_PATH}, or remove it."
    return "Put it on the workload, its Namespace, or the manifest that makes the Secret."


def _copies_nothing(api_version: str) -> bool:
    """Whether it is a group of Kubernetes or Flux. An operator may pass annotations to its pods."""
    group = api_version.rpartition("/")[0]
    return api_version != "None" and ("." not in group or group.endswith((".k8s.io", ".fluxcd.io")))


def _common(manifest: Node) -> Iterator[tuple[str, str]]:
    """Yield what looks like kustomize's commonAnnotations, which it puts on every object."""
    kind = workloads.kind_of(manifest.typed)
    if kind and kind.restarts:
        in_template = _annotations(manifest, *kind.templates[-1])
        for key, entry in _annotations(manifest).items():
            if key in in_template and in_template[key].value == entry.value:
                yield key, str(entry.value)


def _annotations(manifest: Node, *place: str) -> dict[str, Node]:
    entries = manifest.at(*place, "metadata", "annotations").children
    return {str(key): entry for key, entry in entries.items()}
