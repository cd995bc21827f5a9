"""Which namespaces may read or write which vaults, and with which token. All else is denied."""

import io
import logging
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ophooks.base import problems, schema
from ophooks.base.formats import Json
from ophooks.base.problems import AskAgain, Findings, Problem, Reason, invalid, quoted
from ophooks.onepassword import lookup
from ophooks.onepassword.items import ItemPath, ItemVersion, Vault, looks_like_id
from ophooks.settings import base_url, file_version

MAX_BYTES = 1024 * 1024
ALL_VAULTS = "*"
ALLOW_ALL = b'rules: [{namespaces: ["*"], vaults: ["*"], write: true}]'
_MAX_NAMESPACES = 10_000

log = logging.getLogger(__name__)
_denial = partial(Problem, Reason.POLICY_DENIED)


class Credential(NamedTuple):
    token: str = ""  # A file in TEAM_TOKENS_DIR. Empty means the install's own token.
    connect_host: str = ""  # Where it is sent. Empty means OP_CONNECT_HOST.


OWN_TOKEN = Credential()
ListedVaults = Callable[[Credential], Sequence[Vault]]  # Those that a token sees.


class Requirement(NamedTuple):
    key: str  # Of a label.
    operator: str
    values: tuple[str, ...] = ()

    def is_met_by(self, labels: Mapping[str, str]) -> bool:
        is_found = labels.get(self.key) in self.values if self.values else self.key in labels
        return is_found == (self.operator in ("In", "Exists"))


@dataclass(frozen=True)
class PolicyRule:
    namespaces: tuple[str, ...]  # A rule with a selector has "*".
    vaults: tuple[str, ...]
    write: bool = False
    push_secrets: tuple[str, ...] = ()
    selector: tuple[Requirement, ...] = ()
    credential: Credential = OWN_TOKEN
    default_vault: str = ""

    def covers(self, namespace: str, labels: Mapping[str, str]) -> bool:
        is_named = any(fnmatchcase(namespace, pattern) for pattern in self.namespaces)
        return is_named and all(term.is_met_by(labels) for term in self.selector)

    def lets_push(self, secret: str) -> bool:
        return any(fnmatchcase(secret, pattern) for pattern in self.push_secrets)

    def names(self, part: str) -> bool:
        return ALL_VAULTS in self.vaults or lookup.folded(part) in map(lookup.folded, self.vaults)

    def has_vault(
        self, part: str, listed: Callable[[], Sequence[Vault]], held: ItemVersion | None
    ) -> bool:
        """Whether `vaults` has a path's vault. A list is needed only to match an ID to a title."""
        if self.names(part):
            return True
        if not (self.vaults and any(map(looks_like_id, (part, *self.vaults)))):
            return False
        # A list that lacks the Secret's vault must not pass the path on to a later rule.
        is_held = held and held.vault_id in set(self.vaults) - {vault.id for vault in listed()}
        return bool(is_held) or Grant(frozenset(self.vaults)).allows(part, listed(), held)


class Grant(NamedTuple):
    vaults: frozenset[str]  # Those of one namespace, by title or ID.

    @property
    def allows_all(self) -> bool:
        return ALL_VAULTS in self.vaults

    def allows(self, part: str, listed: Sequence[Vault], held: ItemVersion | None = None) -> bool:
        """Whether a path may name this vault. A denial does not show whether the vault exists."""
        if self.allows_all:
            return True
        vault = lookup.find_vault(listed, part, held)
        return self.allows_id(vault.id, listed) if vault else self.has_title(part)

    def has_title(self, title: str) -> bool:
        return title.casefold() in map(str.casefold, self.vaults)

    def allows_id(self, vault_id: str, listed: Sequence[Vault]) -> bool:
        """Whether the vault is granted. A title grants only the oldest vault that has it."""
        if self.allows_all or vault_id in self.vaults:
            return True
        by_id = {vault.id: vault for vault in listed}
        vault, titles = by_id.get(vault_id), map(str.casefold, self.vaults - by_id.keys())
        if vault is None or vault.title.casefold() not in titles:
            return False
        return lookup.find_vault(listed, vault.title) == vault


class NamespaceRules(NamedTuple):
    namespace: str
    rules: tuple[PolicyRule, ...]  # Those that match it, in the policy's order.
    is_policy_empty: bool = False

    def rule_for(
        self, vault: str, listed: ListedVaults = lambda _: (), held: ItemVersion | None = None
    ) -> PolicyRule | None:
        """Return the first rule that has a vault. Without `listed`, names count as written.

        A token that cannot list is passed over only for an ID whose title a later token shows.
        """
        failure: Exception | None = None
        for rule in self.rules:
            try:
                if not rule.has_vault(vault, seen := partial(listed, rule.credential), held):
                    continue
                if failure:
                    seen = partial(list, [each for each in seen() if each.id == vault])
                    if not seen():
                        break
                # An earlier rule may have the vault by its other name, with a token that lacks it.
                return next(first for first in self.rules if first.has_vault(vault, seen, held))
            except (AskAgain, Problem) as error:
                if not looks_like_id(vault) or (held and held.vault_id != vault):
                    raise
                failure = failure or error
        if failure:
            raise failure
        return None

    def credential_for(
        self, vault: str, listed: ListedVaults, held: ItemVersion | None = None
    ) -> Credential | None:
        """Return the one token that a path uses. With no choice, its grant is left to decide."""
        if len(credentials := {rule.credential for rule in self.rules if rule.vaults}) == 1:
            return credentials.pop()
        return rule.credential if (rule := self.rule_for(vault, listed, held)) else None

    def grant(self, credential: Credential, *, write: bool = False, secret: str = "") -> Grant:
        """Return the vaults to read or write with a token, or to push the named Secret to."""
        rules = (rule for rule in self.rules if rule.credential == credential)
        rules = (rule for rule in rules if rule.write or not write)
        rules = (rule for rule in rules if not secret or rule.lets_push(secret))
        return Grant(frozenset(vault for rule in rules for vault in rule.vaults))

    def default_vault(self) -> str | None:
        """Return the vault that "." stands for, if a rule gives one. Raise if the rules differ."""
        defaults = [rule.default_vault for rule in self.rules if rule.default_vault]
        if len(set(map(str.casefold, defaults))) > 1:
            raise _denial(
                f"The policy gives the namespace {quoted(self.namespace)} more than one "
                f'defaultVault: {problems.listed(dict.fromkeys(defaults))}. So "." has no meaning. '
                "Name the vault, or ask whoever runs ophooks to keep one."
            )
        return next(iter(defaults), None)

    def resolved(self, path: ItemPath) -> ItemPath:
        """Return a path with the default vault in place of ".". Raise if there is none."""
        if path.vault != ".":
            return path
        if vault := self.default_vault():
            return ItemPath(vault, path.item)
        raise _denial(
            f'The policy gives the namespace {quoted(self.namespace)} no defaultVault, so "." has '
            "no meaning. Name the vault, or ask whoever runs ophooks to set one."
        )


@dataclass
class Policy:
    rules: tuple[PolicyRule, ...]

    def __post_init__(self) -> None:
        self.credentials = tuple(dict.fromkeys(rule.credential for rule in self.rules))
        self.label_keys = frozenset(term.key for rule in self.rules for term in rule.selector)
        self.needs_labels = bool(self.label_keys)
        self._matching = lru_cache(_MAX_NAMESPACES)(self._match)

    def matching(self, namespace: str, labels: Mapping[str, str]) -> NamespaceRules:
        # The API server adds this label, which a manifest in Git lacks.
        labels = {**labels, "kubernetes.io/metadata.name": namespace}
        selected = frozenset((key, labels[key]) for key in self.label_keys & labels.keys())
        return self._matching(namespace, selected)

    def _match(self, namespace: str, labels: frozenset[tuple[str, str]]) -> NamespaceRules:
        rules = tuple(rule for rule in self.rules if rule.covers(namespace, dict(labels)))
        return NamespaceRules(namespace, rules, not self.rules)


def denied(namespace: str, vault: str) -> Problem:
    return _denial(
        f"The policy does not let the namespace {quoted(namespace)} read a vault {quoted(vault)}. "
        "Check the title or ID, or ask whoever runs ophooks for a rule."
    )


def no_rules() -> Problem:
    return _denial(
        "ophooks has no policy rules, so it denies every vault. Whoever runs it must give it some: "
        '"ophooks doctor --output policy" prints those that this cluster needs. '
        "See docs/security.md."
    )


def write_denied(namespace: str, vault: str) -> Problem:
    return _denial(
        f"The policy does not let the namespace {quoted(namespace)} write to the vault "
        f'{quoted(vault)}. Ask whoever runs ophooks for a rule with "write: true".'
    )


class _Loader(yaml.BaseLoader):
    """Reads every scalar as text, so that a vault may be called 2024 or No."""

    def compose_node(self, parent: Any, index: Any) -> yaml.Node:
        # Aliases of aliases let a few lines stand for gigabytes.
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        parts = node.value if is_alias and isinstance(node, yaml.CollectionNode) else []
        if not all(isinstance(part, yaml.ScalarNode) for part in parts):
            raise invalid("An alias may stand only for a name, or for a list of names.")
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        # After a forgotten "-", the next rule's vaults would go to this rule's namespaces.
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise invalid(f"Line {key.start_mark.line + 1} repeats a key. Is a dash missing?")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def parse(content: bytes) -> Policy:
    if len(content) > MAX_BYTES:
        raise invalid(f"It is larger than {MAX_BYTES} bytes.")
    try:
        documents = list(filter(None, yaml.load_all(content, _Loader)))
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        raise invalid(f'It is not YAML{place}. Mind that a leading "*" needs quotes.') from None
    if not documents:
        raise invalid('It is empty. To deny everything, write "rules: []".')
    rules, findings = [], Findings()
    for document in documents:
        if not isinstance(document, dict):
            raise invalid('It must be a map with the key "rules".')
        schema.check(schema.POLICY, document)
        for index, rule in enumerate(document["rules"]):
            with findings.at("rules", index):
                rules.append(_rule(rule))
        findings.raise_any()
    return Policy(tuple(rules))


def _rule(rule: Json) -> PolicyRule:
    if ("namespaces" in rule) == ("namespaceSelector" in rule):
        raise invalid("Set one of namespaces and namespaceSelector.")
    host = base_url(rule.get("connectHost", ""))
    if "connectHost" in rule and not host:
        raise invalid("Write a base URL such as http://onepassword-connect:8080.", "connectHost")
    if host and "token" not in rule:
        raise invalid("Add token. The install's own token goes only to OP_CONNECT_HOST.")
    return PolicyRule(
        namespaces=tuple(rule.get("namespaces", ["*"])),
        vaults=tuple(rule["vaults"]),
        write=rule.get("write", "").lower() == "true",
        push_secrets=tuple(rule.get("pushSecrets", ())),
        selector=tuple(requirements(rule.get("namespaceSelector", {}))),
        credential=Credential(rule.get("token", ""), host),
        default_vault=rule.get("defaultVault", ""),
    )


def requirements(selector: Json) -> Iterator[Requirement]:
    for key, value in selector.get("matchLabels", {}).items():
        yield Requirement(key, "In", (value,))
    for index, term in enumerate(selector.get("matchExpressions", ())):
        if bool(term.get("values")) != (term["operator"] in ("In", "NotIn")):
            message = "Give values with In and NotIn, and none with the other operators."
            raise invalid(message, "namespaceSelector", "matchExpressions", index)
        yield Requirement(term["key"], term["operator"], tuple(term.get("values", ())))


class PolicyFile:
    """POLICY_FILE as it is now. With no path `unset` counts, and a broken file denies all."""

    def __init__(self, path: Path | None, unset: bytes = b"rules: []") -> None:
        self._path, self._unset = path, unset
        self._last: tuple[Hashable, bytes | str | None, Policy | None] = None, None, None

    def usable(self) -> Policy:
        if (current := self.current()) is None:
            # The cause goes to the log alone, since it may name another tenant's vault.
            message = "The policy cannot be read, so no vault is. The log of ophooks says why."
            raise Problem(Reason.POLICY_UNREADABLE, message)
        return current

    def current(self) -> Policy | None:
        """Return None if the file cannot be used."""
        version, content, parsed = self._last
        try:
            latest = file_version(self._path.stat()) if self._path else "unset"
            if latest and latest == version:
                return parsed
            with self._path.open("rb") if self._path else io.BytesIO(self._unset) as file:
                read: bytes | str = file.read(MAX_BYTES + 1)
        except OSError as error:
            latest, read = None, f"{error.strerror}."
        if read != content:
            try:
                if isinstance(read, str):
                    raise invalid(read)
                parsed = parse(read)
                log.info("Read the policy", extra={"rules": len(parsed.rules)})
            except Problem as problem:
                parsed, why = None, problem.message
                log.error("POLICY_FILE cannot be used, so all vaults are denied. %s", why)
        self._last = latest, read, parsed
        return parsed
