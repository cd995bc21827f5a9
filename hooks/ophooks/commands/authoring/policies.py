"""Check a policy file by the service's own parser, and add the lines."""

from ophooks.base.problems import Problem
from ophooks.commands.diagnostics import Diagnostic, DiagnosticError
from ophooks.commands.inputs import documents
from ophooks.commands.inputs.trees import Builder
from ophooks.onepassword import policy


def check(content: bytes) -> list[Diagnostic]:
    builder = Builder(all_text=True)
    parts = documents.split(content) if len(content) <= policy.MAX_BYTES else ()
    try:
        roots = [(part, root) for part in parts for root in part.nodes(builder)]
    except DiagnosticError as error:
        return [error.diagnostic]
    if not (problem := _fault(content)):
        return []
    root = next((root for part, root in roots if _fault(part.text.encode())), None)
    return [
        Diagnostic(root.at(*one.where).line if root and one.where else None, one.message)
        for one in (problem, *problem.others)
    ]


def _fault(content: bytes) -> Problem | None:
    try:
        policy.parse(content)
    except Problem as problem:
        return problem
    return None
