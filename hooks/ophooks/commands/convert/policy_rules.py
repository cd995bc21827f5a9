"""Make the policy that lets each namespace use what ESO's stores let it, with the same tokens."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from itertools import product
from typing import NamedTuple

from ophooks.base.formats import Json
from ophooks.base.problems import Problem, quoted
from ophooks.commands.convert.eso_objects import Part, filled
from ophooks.commands.convert.inventory import CONNECT, Store, TokenSecret
from ophooks.commands.diagnostics import DiagnosticError, log_line
from ophooks.commands.inputs.variables import has_variable
from ophooks.commands.inputs.yaml_writer import as_yaml
from ophooks.onepassword import policy

_NAME = r"(?:[-a-z0-9]|\\-)"
_ADD = "Add its namespaces to the policy."
_DENIED = "ophooks denies every vault that its policy does not allow."


class Rule(NamedTuple):
    source: Part  # The store or PushSecret that needs it.
    store: Store
    fields: Json

    @property
    def namespaces(self) -> list[str]:
        return list(self.fields.get("namespaces", ["*"]))

    def is_hidden_by(self, first: "Rule") -> bool:
        """Whether an earlier rule has another token, and may match the same namespace."""
        pairs = (
            sorted(pair, key=lambda name: "*" in name)
            for pair in product(self.namespaces, first.namespaces)
        )
        may_meet = any("*" in name or fnmatchcase(name, pattern) for name, pattern in pairs)
        return may_meet and first.fields.get("token") != self.fields.get("token")


def store_rules(manifest: Part, store: Store, own_namespaces: list[str]) -> Iterator[Rule]:
    """Yield a store's rules. What a policy cannot say is left out, with a warning."""
    conditions, selectors = manifest["spec"]["conditions"].entries(), []
    namespaces = [] if conditions else ["*"]
    if manifest.node.kind == "SecretStore":
        namespaces, conditions = own_namespaces, []
        if not namespaces:
            manifest["metadata"].warn(f"This store states no namespace. {_ADD}")
    elif not conditions:
        message = "This store has no conditions, so its rule lets every namespace read its vaults."
        manifest.warnings.append(manifest.node.note(message))
    for condition in conditions:
        namespaces += [name.required() for name in condition["namespaces"].entries()]
        for part in condition["namespaceRegexes"].entries():
            namespaces += (patterns := _patterns(part.text()))
            if not patterns:
                part.warn(f'A policy has only "*", not this expression. {_ADD}')
        if (selector := condition["namespaceSelector"]).is_set:
            # A part of the wrong shape is refused. If it is empty, it would seem to select all.
            selector.only("matchLabels", "matchExpressions")["matchLabels"].texts()
            for expression in selector["matchExpressions"].entries():
                for value in expression["values"].entries():
                    value.text()
            if terms := filled(selector.whole()):
                selectors.append({"namespaceSelector": terms})
            else:
                namespaces.append("*")
    named: list[Json] = [{"namespaces": list(dict.fromkeys(namespaces))}] if namespaces else []
    for scope in (*named, *selectors):
        yield Rule(manifest, store, scope | {"vaults": list(store.vaults)})
    host = re.sub(r"^\w+://|[:/].*", "", store.connect_host)
    if store.token and host and "." not in host and not has_variable(host):
        manifest["spec"]["provider"][CONNECT]["connectHost"].warn(
            f"{quoted(host)} names a Service in ESO's namespace. Add that namespace to the "
            "policy's connectHost, as in onepassword-connect.external-secrets."
        )


class PolicyDraft:
    """The rules so far, and the Secret from which each of their tokens is to be copied."""

    def __init__(self, restore: Callable[[str], str]) -> None:
        self._restore = restore
        self._rules: dict[str, Rule] = {}
        self._tokens: dict[TokenSecret, str] = {}

    def add(self, rules: list[Rule]) -> None:
        """Add the rules with their tokens. Raise if the service would refuse one."""
        tokens = dict(self._tokens)
        complete = [each for rule in rules for each in _with_token(rule, tokens)]
        for rule in complete:
            host = (
                {"connectHost": "http://any"}
                if has_variable(rule.fields.get("connectHost", ""))
                else {}
            )
            try:
                policy.parse(json.dumps({"rules": [rule.fields | host]}).encode())
            except Problem as problem:
                message = problem.message.replace("rules[0].", "")
                raise DiagnosticError(rule.source.line, message) from None
        self._tokens = tokens
        self._rules |= {repr(rule.fields): rule for rule in complete}

    def finish(self) -> str:
        """Return the policy's YAML, or "" if there is no rule. Warn where a token hides another.

        A path uses the token of the first rule that has its vault. So the rules that write come
        first, and those for all namespaces last.
        """
        rules = sorted(
            self._rules.values(),
            key=lambda rule: ("write" not in rule.fields, "*" in rule.namespaces),
        )
        earlier: defaultdict[str, list[Rule]] = defaultdict(list)  # By vault.
        for rule, vault in ((each, name) for each in rules for name in each.fields["vaults"]):
            if first := next(filter(rule.is_hidden_by, earlier[vault.casefold()]), None):
                rule.source.warn(
                    f"Where a namespace may also use {first.source.node.title}, it reads "
                    f"{quoted(vault)} with that one's token. Check that both mean the same vault."
                )
            earlier[vault.casefold()].append(rule)
        return as_yaml({"rules": [rule.fields for rule in rules]}, self._restore) if rules else ""

    def advice(self, text: str, place: str) -> str:
        """Say how to install the policy and its tokens. `place` is where its text went."""
        if not text:
            return f'{_DENIED} No store here gives a rule, so see "ophooks doctor --output policy".'
        advice = f"{_DENIED} To keep the stores' limits, install the policy {place}."
        if "${" in text:
            advice += " Write the value of each ${VARIABLE} in it, unless Flux applies it."
        if self._tokens:
            advice += (
                "\nIts rules use the stores' tokens. Copy them to the namespace of ophooks:"
                "\n  kubectl -n ophooks create secret generic ophooks-team-tokens"
            )
        for secret, token in self._tokens.items():
            namespace, name, key = map(self._restore, secret)
            template = f"go-template={{{{index .data {json.dumps(key)} | base64decode}}}}"
            get = shlex.join(["kubectl", "get", f"secret/{name}", "-n", namespace, "-o", template])
            advice += " \\\n    " + log_line(
                f"--from-file={shlex.quote(self._restore(token))}=<({get})"
            )
        return advice


def _with_token(rule: Rule, tokens: dict[TokenSecret, str]) -> Iterator[Rule]:
    """Yield the rule for each token. A SecretStore has one in each of its namespaces."""
    if not (stated := rule.store.token):
        yield rule
        return
    for namespace in [""] if stated.namespace else rule.namespaces:
        secret = stated._replace(namespace=stated.namespace or namespace)
        if not all(secret) or "*" in namespace:
            raise DiagnosticError(
                rule.source.line, "Its token needs a Secret's name, key and namespace."
            )
        if secret not in tokens:
            name = f"{namespace}.{rule.store.name}".lstrip(".")[:55]
            tokens[secret] = f"{name}_{len(tokens) + 1}" if name in tokens.values() else name
        scope = {"namespaces": [namespace]} if namespace else {}
        token = filled({"token": tokens[secret], "connectHost": rule.store.connect_host})
        yield rule._replace(fields=rule.fields | scope | token)


def as_comments(text: str) -> str:
    """Return the policy as comments, which kubectl passes over."""
    lines = ["The stores amount to this policy:", *(f"  {line}" for line in text.splitlines())]
    return "".join(f"{log_line(f'# {line}')}\n" for line in lines) if text else ""


def _patterns(expression: str) -> list[str]:
    """Return the patterns that fit the same names as an unanchored expression, or none."""
    patterns = []
    grouped = re.fullmatch(r"([^()|]*)\((?:\?:)?([^()]*)\)([^()|]*)", expression)
    before, choices, after = grouped.groups() if grouped else ("", expression, "")
    if after.startswith("*"):
        return []
    for choice in choices.split("|"):
        match = re.fullmatch(rf"(\^?)((?:{_NAME}|\.\*)*)(\$?)", before + choice + after)
        if not match:
            return []
        inner = match[2].replace(".*", "*").replace("\\", "")
        patterns.append(re.sub(r"\*+", "*", "*" * (not match[1]) + inner + "*" * (not match[3])))
    return patterns if all(patterns) else []
