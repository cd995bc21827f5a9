"""What `convert` says beside the manifests."""

from collections.abc import Iterator

from ophooks.base.problems import printable
from ophooks.commands.convert import writing
from ophooks.commands.convert.converting import Result
from ophooks.commands.convert.layouts import Layout
from ophooks.commands.diagnostics import Level
from ophooks.commands.inputs.variables import Variables


def remarks(results: list[Result]) -> Iterator[str]:
    for result in results:
        for remark in sorted(dict.fromkeys(result.remarks), key=lambda one: one.line or 0):
            yield remark.as_text(result.file.source.name)


def policy(results: list[Result], variables: Variables) -> str:
    """Return the policy of the stores, or "" if they give no rule."""
    rules = [rule for result in results for rule in result.rules]
    if not rules:
        return ""
    rules += [
        {"namespaces": [push.namespace], "vaults": [push.path.vault], "write": True}
        for result in results
        for _, push in result.pushes
        if push.namespace
    ]
    distinct = list({repr(rule): rule for rule in rules}.values())
    return writing.as_yaml({"rules": distinct}, Layout(), variables.restore)


def comments(results: list[Result], policy: str, variables: Variables) -> str:
    """Return the annotations to add and the policy, as comments, which kubectl passes over."""
    lines = []
    for result in results:
        for line, push in result.pushes:
            secret = "/".join(filter(None, [push.namespace, push.secret]))
            rule = "" if push.namespace else ", and a policy rule with write: true"
            text = writing.as_yaml(push.annotations, Layout(), variables.restore)
            lines += [
                f"In place of the PushSecret at {result.file.source.name}:{line}, give the Secret "
                f"{variables.restore(secret)} these annotations.",
                f"They need ALLOW_WRITES=true, the tag ophooks:write on an existing item{rule}.",
                *(f"  {one}" for one in text.splitlines()),
            ]
    if policy:
        lines += ["The stores amount to this policy:", *(f"  {one}" for one in policy.splitlines())]
    return "".join(f"# {printable(line)}\n" for line in lines)


def count_left(results: list[Result]) -> int:
    return sum(one.level is Level.ERROR for result in results for one in result.remarks)


def summary(results: list[Result]) -> str:
    converted = sum(result.converted for result in results)
    total, pushes = converted + count_left(results), sum(len(one.pushes) for one in results)
    if not total:
        return "There is no ExternalSecret, ClusterExternalSecret or PushSecret."
    by_hand = f" Add the annotations for {pushes} of them by hand." if pushes else ""
    return f"Converted {converted} of {total} manifest{'s' * (total > 1)}.{by_hand}"
