"""Find lifecycle fields that cannot have the effect that was meant."""

from collections.abc import Iterator, Sequence

from ophooks.base.metadata_keys import ALLOW_MERGE
from ophooks.base.problems import quoted
from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.inputs.trees import Node
from ophooks.resources import kinds


def check(manifests: Sequence[Node]) -> Iterator[tuple[Node, Diagnostic]]:
    ours = [one for one in manifests if kinds.kind_of(one.typed)]
    secrets = (one for one in manifests if one.typed == {"apiVersion": "v1", "kind": "Secret"})
    makers = {_secret_of(one): one for one in (*secrets, *ours) if not _merges(one)}
    for manifest in ours:
        maker = makers.get(_secret_of(manifest)) if _merges(manifest) else None
        if maker and maker.text("metadata", "annotations", ALLOW_MERGE) != "true":
            message = (
                f"The Secret {quoted(_secret_of(manifest)[1])} does not allow merging. Give the "
                f'{maker.text("kind")} of line {maker.line} the annotation {ALLOW_MERGE}: "true".'
            )
            line = manifest.at("spec", "secret", "mode").line
            yield manifest, Diagnostic(line, message, Level.WARNING)
        for name in ("rotateEvery", "forceRegenerate"):
            if manifest.text("spec", "updates") == "Once" and manifest.at("spec", name).value:
                message = f"With updates: Once nothing is renewed, so {name} has no effect."
                yield manifest, Diagnostic(manifest.at("spec", name).line, message, Level.WARNING)


def _merges(manifest: Node) -> bool:
    return manifest.text("spec", "secret", "mode") == "Merge"


def _secret_of(manifest: Node) -> tuple[str, str]:
    name = manifest.text("spec", "secret", "name") or manifest.text("metadata", "name")
    return manifest.text("metadata", "namespace"), name
