"""Check the annotations that push a Secret, also where cert-manager is to copy them to one."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from ophooks.base.metadata_keys import PREFER, PUSH_KEYS, PUSH_TO
from ophooks.base.problems import Problem, quoted
from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.inputs import helm_kustomize
from ophooks.commands.inputs.trees import Node
from ophooks.kube.objects import Secret
from ophooks.onepassword.items import ItemPath
from ophooks.onepassword.lookup import folded
from ophooks.resources import kinds, push_spec
from ophooks.resources.push_spec import Push

_KEYS = (PUSH_TO, PUSH_KEYS, PREFER)


def check(manifests: Sequence[Node]) -> Iterator[tuple[Node, Diagnostic]]:
    writers: dict[tuple[ItemPath, str], str] = {}
    for manifest in manifests:
        is_certificate = manifest.text("apiVersion").startswith("cert-manager.io/")
        if is_certificate or kinds.kind_of(manifest.typed):
            yield from ((manifest, one) for one in _misplaced(manifest))
        if not (is_certificate or manifest.typed == {"apiVersion": "v1", "kind": "Secret"}):
            continue
        where = ("spec", "secretTemplate") if is_certificate else ("metadata",)
        annotations = manifest.at(*where, "annotations")
        remarks = list(_faults(annotations))
        if not remarks and PUSH_TO in annotations.children:
            try:
                remarks += _clashes(manifest, annotations, _parse(manifest, annotations), writers)
            except Problem as problem:
                for one in (problem, *problem.others):
                    line = annotations.at(one.where[-1] if one.where[1:] else PUSH_TO).line
                    remarks.append(Diagnostic(line, one.message))
        yield from ((manifest, one) for one in remarks)


def _misplaced(manifest: Node) -> Iterator[Diagnostic]:
    if entry := manifest.at("metadata", "annotations").children.get(PUSH_TO):
        advice = (
            "Annotate the Secret, or use a Certificate's secretTemplate or a generator's store."
        )
        yield Diagnostic(entry.line, f"Only a Secret's {PUSH_TO} is read. {advice}", Level.WARNING)


def _faults(annotations: Node) -> Iterator[Diagnostic]:
    for key, entry in annotations.children.items():
        if key not in _KEYS:
            is_ours = str(key).lower().startswith("ophook")
            for meant in (
                get_close_matches(str(key)[:80].lower(), _KEYS, 1, 0.88) if is_ours else ()
            ):
                fault = f"ophooks reads no annotation {quoted(str(key))}."
                yield Diagnostic(entry.line, f"{fault} Did you mean {quoted(meant)}?")
        elif not isinstance(entry.value, str):
            yield Diagnostic(entry.line, f"{key} must be text. Put it in quotes.")
        elif helm_kustomize.HELM_SYNTAX.search(entry.value):
            yield Diagnostic(entry.line, helm_kustomize.HELM)
        elif PUSH_TO not in annotations.children:
            yield Diagnostic(entry.line, f"{key} does nothing without {PUSH_TO}.", Level.WARNING)


def _parse(manifest: Node, annotations: Node) -> Push:
    metadata = {
        "annotations": {key: annotations.value[key] for key in _KEYS & annotations.children.keys()}
    }
    return push_spec.parse(
        Secret({"kind": "Secret", "type": manifest.text("type"), "metadata": metadata})
    )


def _clashes(
    manifest: Node, annotations: Node, push: Push, writers: dict[tuple[ItemPath, str], str]
) -> Iterator[Diagnostic]:
    """Yield a remark if an earlier Secret of the file pushes to one of the same fields."""
    stated = [*manifest.at("data").children, *manifest.at("stringData").children]
    keys = stated if manifest.text("kind") == "Secret" else ["tls.crt", "tls.key"]
    path = ItemPath(folded(push.path.vault), folded(push.path.item))
    for label in map(str, push.keys or keys):
        if (other := writers.setdefault((path, label), manifest.title)) != manifest.title:
            message = f"{other} pushes {quoted(label)} to this item too. Use another field or item."
            yield Diagnostic(annotations.at(PUSH_TO).line, message)
            return
