"""ESO's stores: the vault in which each finds an item, and the policy that they amount to.

That policy lets each namespace use what the stores let it, with the same tokens.
"""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import product
from typing import NamedTuple

from ophooks.base.formats import Json
from ophooks.base.problems import Problem, listed, quoted
from ophooks.commands.convert.eso_objects import STORE_KINDS, Manifest, Part, Repository, filled
from ophooks.commands.diagnostics import Diagnostic, DiagnosticError, Level, log_line
from ophooks.commands.inputs.variables import has_variable
from ophooks.commands.inputs.yaml_writer import as_yaml
from ophooks.onepassword import lookup, policy
from ophooks.onepassword.items import ItemPath, VaultReader, looks_like_id

_CONNECT, _SDK = "onepassword", "onepasswordSDK"
_ADD = "Add its namespaces to the policy."
_DENIED = "ophooks denies every vault that its policy does not allow."


@dataclass(frozen=True)
class Store:
    name: str
    vaults: tuple[str, ...]  # In the order in which ESO searches them.
    provider: str | None  # "connect" or "sdk". None for a missing store without --provider.
    # These go only into the policy, so the copies of a store for two clusters may differ in them.
    stated_vaults: tuple[str, ...] = field(default=(), repr=False)  # --vault may override them.
    token: Part | None = field(default=None, repr=False)  # Its reference to a Secret's key.
    connect_host: str = field(default="", repr=False)


@dataclass
class Stores:
    """The stores of the input, with the options that override them or stand in for them."""

    repository: Repository
    vaults: Mapping[str, str]  # --vault by store, where "" stands for any store that is missing.
    provider: str | None
    snapshot: VaultReader | None
    assumed: dict[str, Part] = field(default_factory=dict)  # The first use of each missing store.
    _listings: dict[str, lookup.Listing] = field(default_factory=dict)  # By vault.

    def named_by(self, reference: Part) -> Store:
        """Return the store that a reference names. --vault overrides it, or stands in for it."""
        kind, name = reference["kind"].choice(*STORE_KINDS), reference["name"].required()
        if store := self.repository.find(reference, kind, self.read):
            return store
        if vault := self.vaults.get(self.repository.variables.restore(name), self.vaults.get("")):
            self.assumed.setdefault(name, reference)
            return Store(name, (vault,), self.provider)
        raise reference.refused(
            f"names the {kind} {quoted(name)}, which is not in the input. Add its file, or name "
            "its vault with --vault."
        )

    def read(self, manifest: Manifest) -> Store:
        name, provider = manifest["metadata"]["name"].text(), manifest["spec"]["provider"]
        vaults: tuple[str, ...]
        if (connect := provider[_CONNECT]).is_set:
            ranks = {key: rank.number(0) for key, rank in connect["vaults"].items()}
            if not ranks or len(set(ranks.values())) < len(ranks):
                raise connect["vaults"].refused("must give each vault a rank of its own.")
            kind, vaults = "connect", tuple(sorted(ranks, key=ranks.__getitem__))
            token = connect.node.at("auth", "secretRef", "connectTokenSecretRef")
        elif (sdk := provider[_SDK]).is_set:
            sdk["environment"].refuse_if_set("is set, and ophooks reads only vaults.")
            kind, vaults = "sdk", (sdk["vault"].required(),)
            token = sdk.node.at("auth", "serviceAccountSecretRef")
        else:
            others = listed(provider.node.children) or "none"
            raise provider.refused(f"is {others}, and not 1Password.")
        chosen = name and self.vaults.get(manifest.variables.restore(name))
        searched, host = (chosen,) if chosen else vaults, connect["connectHost"].text()
        return Store(name, searched, kind, vaults, Part(token, manifest), host)

    def item_path(self, store: Store, title: str, at: Part) -> ItemPath:
        """Return the item's path in the first of the store's vaults that has it."""
        if len(store.vaults) == 1 or looks_like_id(title):
            return ItemPath(store.vaults[0], title)
        vaults, choose = listed(store.vaults), f"--vault {store.name}=VAULT"
        if self.snapshot is None or has_variable(title):
            snapshot = 'the output of "ophooks snapshot" as --vault-file, or '
            how = choose if has_variable(title) else snapshot + choose
            raise at.refused(f"may be in any of the vaults {vaults}. To say which, give {how}.")
        for name in store.vaults:
            if name not in self._listings:
                if not (vault := lookup.find_vault(self.snapshot.vaults(), name)):
                    raise at.refused(f"may be in {quoted(name)}, a vault that --vault-file lacks.")
                self._listings[name] = lookup.Listing(self.snapshot.summaries(vault.id))
        found = {name: item for name in store.vaults if (item := self._listings[name].find(title))}
        if (first := next(iter(found), None)) is None:
            raise at.refused(f"is in none of {vaults} in --vault-file. Give {choose}.")
        # Connect does not say whether letter case counts in a title.
        if len(found) > 1 and found[first].title != title:
            raise at.refused(f"is in {quoted(first)} in another letter case. Spell it so.")
        return ItemPath(first, title)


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

    def __init__(self, stores: Stores) -> None:
        self._stores, self._variables = stores, stores.repository.variables
        self._rules: dict[str, Rule] = {}
        self._tokens: dict[tuple[str, str, str], str] = {}  # By a Secret's namespace, name and key.

    def add_store(self, manifest: Manifest) -> None:
        """Add the rules of a store for 1Password, or warn why it has none."""
        if not {_CONNECT, _SDK} & manifest.node.items("spec", "provider").keys():
            return
        try:
            store = self._stores.read(manifest)
            vaults = [*dict.fromkeys(store.stated_vaults + store.vaults)]
            scopes = _scopes(manifest, self._stores.repository.namespaces(manifest))
            host = re.sub(r"^\w+://|[:/].*", "", store.connect_host)
            if store.token and host and "." not in host and not has_variable(host):
                manifest["spec"]["provider"][_CONNECT]["connectHost"].warn(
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
        for name, reference in self._stores.assumed.items():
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
