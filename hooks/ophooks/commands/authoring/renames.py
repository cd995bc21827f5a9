"""Find a reference that was meant for one of our Secrets, and has another name.

kustomize leaves no trace of a namePrefix. What shows is a Secret that nothing in the file uses,
and a reference that nothing in it meets, whose names differ by how the reader's own name starts
or ends.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ophooks.base.problems import quoted
from ophooks.commands.authoring.made_secrets import Made
from ophooks.commands.authoring.secret_uses import Use
from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.inputs.trees import Node
from ophooks.resources import kinds

_MAX_PARTS = 6  # Of a prefix or a suffix, between dashes.
_OURS = frozenset(kind.name for kind in kinds.ALL)


class Suspect(NamedTuple):
    """A reference that looks wrong, unless another file makes its Secret."""

    namespace: str
    secret: str
    remark: Diagnostic
    is_renamed: bool


def suspects(made: Sequence[Made], uses: Sequence[tuple[Node, Use]]) -> Iterator[Suspect]:
    """Yield those of one file, given the Secrets that it makes and uses."""
    names = {one.name for one in made}
    used = {use.secret for _, use in uses}
    unused = {
        (one.namespace if one.selector is None else None, one.manifest): one
        for one in made
        if one.is_owned and one.kind in _OURS and one.name not in used
    }
    for manifest, use in uses:
        if not unused or use.key or use.is_optional or use.secret in names:
            continue
        namespace = manifest.text("metadata", "namespace")
        for name in _renamed(use.secret, manifest.text("metadata", "name")):
            meant = unused.get((namespace, name)) or unused.get((None, name))
            if meant and (advice := _advice(use, meant)):
                message = (
                    f"Nothing here makes the Secret {quoted(use.secret)}, and nothing uses "
                    f"{quoted(meant.name)}, which {meant.kind}/{name} of line {meant.line} makes."
                )
                remark = Diagnostic(use.line, f"{message} {advice}", Level.WARNING, manifest.title)
                yield Suspect(namespace, use.secret, remark, is_renamed=name != use.secret)
                break


def _advice(use: Use, meant: Made) -> str | None:
    if meant.name == meant.manifest:
        return (
            "If kustomize has renamed that, give it the nameReference configuration in "
            "examples/kustomize/name-references of ophooks."
        )
    if meant.manifest == use.secret:
        return "Refer to its spec.secret.name, and not to the manifest's name."
    return None


def _renamed(secret: str, reader: str) -> Iterator[str]:
    """Yield a Secret's name with each prefix and suffix that the reader's name may have got."""
    dashes = [found.start() for found in re.finditer("-", reader)]
    for start in (0, *(one + 1 for one in dashes[:_MAX_PARTS])):
        for end in (len(reader), *dashes[-_MAX_PARTS:]):
            if start < end:
                yield reader[:start] + secret + reader[end:]
