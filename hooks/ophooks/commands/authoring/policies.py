"""Check a policy file by the service's own parser, and add the lines."""

from ophooks.base.problems import Problem
from ophooks.commands.authoring import documents
from ophooks.commands.authoring.remarks import Remark, Unreadable
from ophooks.commands.authoring.trees import Builder
from ophooks.onepassword import policy


def check(content: bytes) -> list[Remark]:
    builder = Builder(all_text=True)
    parts = documents.split(content) if len(content) <= policy.MAX_BYTES else ()
    try:
        roots = [(part, root) for part in parts for root in part.nodes(builder)]
    except Unreadable as error:
        return [error.remark]
    if not (problem := _fault(content)):
        return []
    root = next((root for part, root in roots if _fault(part.text.encode())), None)
    return [
        Remark(root.at(*one.where).line if root and one.where else None, one.message)
        for one in (problem, *problem.others)
    ]


def _fault(content: bytes) -> Problem | None:
    try:
        policy.parse(content)
    except Problem as problem:
        return problem
    return None
