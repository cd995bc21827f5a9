"""Make the policy that lets each namespace use what ESO's stores let it, with the same tokens."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import NamedTuple

from ophooks.base.formats import Json
from ophooks.base.problems import Problem, quoted
from ophooks.commands.convert.eso_objects import Manifest, filled
from ophooks.commands.convert.inventory import CONNECT, SDK, Inventory, Store
from ophooks.commands.diagnostics import Diagnostic, DiagnosticError, Level, log_line
from ophooks.commands.inputs import helm_kustomize
from ophooks.commands.inputs.variables import has_variable
from ophooks.commands.inputs.yaml_writer import as_yaml
from ophooks.onepassword import policy

_ADD = "Add its namespaces to the policy."
_DENIED = "ophooks denies every vault that its policy does not allow."


class Rule(NamedTuple):
    source: Manifest  # The store or PushSecret that needs it.
    store: Store
    fields: Json

    @property
    def namespaces(self) -> list[str]:
        return list(self.fields.get("namespaces", ["*"]))

    def is_hidden_by(self, first: "Rule") -> bool:
        """Whether an earlier rule has another token, and may match the same namespace."""
        return first.fields.get("token") != self.fields.get("token") and any(
            ("*" in own and "*" in other) or fnmatchcase(own, other) or fnmatchcase(other, own)
            for own, other in product(self.namespaces, first.namespaces)
        )


class PolicyDraft:
    """The rules so far, and the Secret from which each of their tokens is to be copied."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory, self._variables = inventory, inventory.repository.variables
        self._rules: dict[str, Rule] = {}
        self._tokens: dict[tuple[str, str, str], str] = {}  # By a Secret's namespace, name and key.
        self._targets: defaultdict[Path | None, list[str]] = defaultdict(list)  # Flux's, by file.
        for source, node in inventory.repository.flux_objects:
            target = node.text("spec", "targetNamespace")
            folder = target and helm_kustomize.flux_folder(source.file, node)
            for path in helm_kustomize.built_files(folder) if folder else ():
                self._targets[path].append(target)

    def namespaces(self, manifest: Manifest) -> list[str]:
        """Return the namespaces in which an object ends up, as far as the input tells."""
        path, own = manifest.source.file, manifest.node.namespace
        names = self._targets[path] or [helm_kustomize.namespace_of(path) or own]
        return [self._variables.hide(name) for name in dict.fromkeys(names) if name]

    def add_store(self, manifest: Manifest) -> None:
        """Add the rules of a store for 1Password, or warn why it has none."""
        if not {CONNECT, SDK} & manifest.node.items("spec", "provider").keys():
            return
        try:
            store = self._inventory.read_store(manifest)
            vaults = [*dict.fromkeys(store.stated_vaults + store.vaults)]
            scopes = _scopes(manifest, self.namespaces(manifest))
            host = re.sub(r"^\w+://|[:/].*", "", store.connect_host)
            if store.token and host and "." not in host and not has_variable(host):
                manifest["spec"]["provider"][CONNECT]["connectHost"].warn(
                    f"{quoted(host)} names a Service in ESO's namespace. Add that namespace to the "
                    "policy's connectHost, as in onepassword-connect.external-secrets."
                )
            self.add([Rule(manifest, store, scope | {"vaults": vaults}) for scope in scopes])
        except DiagnosticError as error:
            message = f"The policy has no rule for this store: {error}"
            manifest.diagnostics.append(Diagnostic(error.diagnostic.line, message, Level.WARNING))

    def add(self, rules: list[Rule]) -> None:
        """Add the rules with their tokens. Raise if the service would refuse one."""
        tokens = dict(self._tokens)
        complete = [each for rule in rules for each in _with_token(rule, tokens)]
        for source, _, fields in complete:
            if has_variable(fields.get("connectHost", "")):
                fields = fields | {"connectHost": "http://any"}
            try:
                policy.parse(json.dumps({"rules": [fields]}).encode())
            except Problem as problem:
                raise source.refused(problem.message.replace("rules[0].", "")) from None
        self._tokens = tokens
        self._rules |= {repr(rule.fields): rule for rule in complete}

    def finish(self) -> str:
        """Return the policy's YAML, or "" if there is no rule. Warn of what it may get wrong.

        A path uses the token of the first rule that has its vault. So the rules that write come
        first, and those for all namespaces last.
        """
        for name, reference in self._inventory.assumed.items():
            cause = f"The store {quoted(name)} is not in the input, so --vault stands in for it."
            reference.warn(f"{cause} Add the namespaces that may use it to the policy.", Level.NOTE)
        rules = list(self._rules.values())
        rules.sort(key=lambda rule: ("write" not in rule.fields, "*" in rule.namespaces))
        earlier: defaultdict[str, list[Rule]] = defaultdict(list)  # By vault.
        for rule, vault in ((each, name) for each in rules for name in each.fields["vaults"]):
            if first := next(filter(rule.is_hidden_by, earlier[vault.casefold()]), None):
                rule.source.warn(
                    f"Where a namespace may also use {first.source.node.title}, it reads "
                    f"{quoted(vault)} with that one's token. Check that both mean the same vault."
                )
            earlier[vault.casefold()].append(rule)
        stated = self._variables.restore_all([rule.fields for rule in rules])
        return as_yaml({"rules": stated}) if rules else ""

    def advice(self, text: str, place: str) -> str:
        """Say how to install the policy and its tokens. `place` is where its text went."""
        if not text:
            return f'{_DENIED} No store here gives a rule, so see "ophooks doctor --output policy".'
        advice = f"{_DENIED} To keep the stores' limits, install the policy {place}."
        if "${" in text:
            advice += " Write the value of each ${VARIABLE} in it, unless Flux applies it."
        if self._tokens:
            advice += "\nIts rules use the stores' tokens. Copy them to the namespace of ophooks:"
            advice += "\n  kubectl -n ophooks create secret generic ophooks-team-tokens"
        for secret, token in self._tokens.items():
            namespace, name, key, file = map(self._variables.restore, (*secret, token))
            template = f"go-template={{{{index .data {json.dumps(key)} | base64decode}}}}"
            get = shlex.join(["kubectl", "get", f"secret/{name}", "-n", namespace, "-o", template])
            advice += " \\\n    " + log_line(f"--from-file={shlex.quote(file)}=<({get})")
        return advice


def _scopes(store: Manifest, own_namespaces: list[str]) -> list[Json]:
    """Return who may use a store. What a policy cannot say is left out, with a warning."""
    conditions, namespaces, selectors = store["spec"]["conditions"].entries(), [], []
    if store.kind == "SecretStore":
        if not own_namespaces:
            store["metadata"].warn(f"This store states no namespace. {_ADD}")
        return [{"namespaces": own_namespaces}] if own_namespaces else []
    if not conditions:
        message = "This store has no conditions, so its rule lets every namespace read its vaults."
        store.warn(message, Level.NOTE)
        return [{"namespaces": ["*"]}]
    for condition in conditions:
        namespaces += [name.required() for name in condition["namespaces"].entries()]
        for part in condition["namespaceRegexes"].entries():
            namespaces += (patterns := _patterns(part.text()))
            if not patterns:
                part.warn(f'A policy has only "*", not this expression. {_ADD}')
        # A part of the wrong shape is refused. If it is empty, it would seem to select all.
        selector = condition["namespaceSelector"].only("matchLabels", "matchExpressions")
        selector["matchLabels"].texts()
        for expression in selector["matchExpressions"].entries():
            for value in expression["values"].entries():
                value.text()
        if selector.is_set and (terms := filled(selector.whole())):
            selectors.append({"namespaceSelector": terms})
        elif selector.is_set:
            namespaces.append("*")
    return [{"namespaces": [*dict.fromkeys(namespaces)]}, *selectors] if namespaces else selectors


def _with_token(rule: Rule, tokens: dict[tuple[str, str, str], str]) -> Iterator[Rule]:
    """Yield the rule for each token. A SecretStore has one in each of its namespaces."""
    if not (stated := rule.store.token):
        yield rule
        return
    names = (stated.node.text(part) for part in ("namespace", "name", "key"))
    home, secret_name, key = map(stated.manifest.variables.hide, names)
    for namespace in [""] if home and stated.manifest.kind != "SecretStore" else rule.namespaces:
        if not all(secret := (namespace or home, secret_name, key)) or "*" in namespace:
            raise rule.source.refused("Its token needs a Secret's name, key and namespace.")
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
        match = re.fullmatch(r"(\^?)((?:[-a-z0-9]|\\-|\.\*)*)(\$?)", before + choice + after)
        if not match:
            return []
        inner = match[2].replace(".*", "*").replace("\\", "")
        patterns.append(re.sub(r"\*+", "*", "*" * (not match[1]) + inner + "*" * (not match[3])))
    return patterns if all(patterns) else []
