"""Two manifests that name one Secret. Only those of one file are sure to meet in one cluster."""

from collections.abc import Iterable

from ophooks.base.problems import quoted
from ophooks.commands.diagnostics import Diagnostic
from ophooks.commands.inputs.trees import Node
from ophooks.kube.workloads import Workload
from ophooks.onepassword.items import looks_like_id
from ophooks.resources.requests import SecretRequest


def settle(
    requests: Iterable[tuple[Node, SecretRequest]],
) -> tuple[list[tuple[Node, SecretRequest]], list[Diagnostic]]:
    """Return the requests that would be met, each with its manifest, and why others would not."""
    listed = list(requests)
    # An object that is stated again replaces itself.
    last = {(one.parent.namespace, one.parent.reference): one.parent for _, one in listed}
    first: dict[str, tuple[Node, SecretRequest]] = {}
    first_of_key: dict[tuple[str, str], tuple[Node, SecretRequest]] = {}
    met, remarks = [], []
    for manifest, request in listed:
        if request.parent is not last[request.parent.namespace, request.parent.reference]:
            continue
        own, what = (manifest, request), f"the Secret {quoted(request.target.name)}"
        # Those that merge share the Secret, but no key.
        rivals = [] if request.target.writer else [(what, first.setdefault(request.address, own))]
        rivals += [
            (
                f"the key {quoted(key)} of {what}",
                first_of_key.setdefault((request.address, key), own),
            )
            for key in sorted(request.source.named_keys)
        ]
        for what, (earlier, other) in rivals:
            if other is not request and not _may_share(request, other):
                message = (
                    f"{other.parent.reference} of line {earlier.line} asks for {what} too, "
                    "and only one can have it. Use another name."
                )
                remarks.append(Diagnostic(manifest.line, message, manifest=manifest.title))
                break
        else:
            met.append(own)
    return met, remarks


def _may_share(one: SecretRequest, other: SecretRequest) -> bool:
    """Whether both are workloads that may mean one item. An ID could stand for any title."""
    if not (isinstance(one.parent, Workload) and isinstance(other.parent, Workload)):
        return False
    (a,), (b,) = one.source.paths, other.source.paths
    return all(
        left.casefold() == right.casefold() or looks_like_id(left) or looks_like_id(right)
        for left, right in ((a.vault, b.vault), (a.item, b.item))
    )
