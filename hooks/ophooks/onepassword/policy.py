"""Which namespaces may read or write which vaults. All that no rule allows is denied.

The rules are in POLICY_FILE, which is read at each use. With no file, or with one that cannot be
used, every vault is denied.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml

from ophooks.base import schema
from ophooks.base.problems import Problem, Reason, invalid, quoted
from ophooks.onepassword import lookup
from ophooks.onepassword.items import ItemVersion, Vault

MAX_BYTES = 1024 * 1024
ALL_VAULTS = "*"
ALLOW_ALL = b'rules: [{namespaces: ["*"], vaults: ["*"], write: true}]'
_DENY_ALL = b"rules: []"
_NO_RULES = (
    "ophooks has no policy rules, so it denies every vault. Whoever runs it must give it some: "
    '"ophooks doctor --output policy" prints those that this cluster needs. See docs/security.md.'
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PolicyRule:
    namespaces: tuple[str, ...]
    vaults: tuple[str, ...]
    write: bool = False
    push_secrets: tuple[str, ...] = ()

    def covers(self, namespace: str) -> bool:
        return any(fnmatchcase(namespace, pattern) for pattern in self.namespaces)

    def lets_push(self, secret: str) -> bool:
        return any(fnmatchcase(secret, pattern) for pattern in self.push_secrets)


@dataclass(frozen=True)
class Grant:
    """The vaults of one namespace, by title or ID."""

    vaults: frozenset[str]

    @property
    def allows_all(self) -> bool:
        return ALL_VAULTS in self.vaults

    def allows(self, part: str, listed: Sequence[Vault], held: ItemVersion | None = None) -> bool:
        """Whether a path may name this vault. A denial does not show whether the vault exists."""
        if self.allows_all:
            return True
        if vault := lookup.find_vault(listed, part, held):
            return self._grants(vault, listed)
        return self.has_title(part)

    def has_title(self, title: str) -> bool:
        return title.casefold() in map(str.casefold, self.vaults)

    def allows_id(self, vault_id: str, listed: Sequence[Vault]) -> bool:
        vault = next((vault for vault in listed if vault.id == vault_id), None)
        is_named = not self.vaults.isdisjoint({ALL_VAULTS, vault_id})
        return is_named or (vault is not None and self._grants(vault, listed))

    def _grants(self, vault: Vault, listed: Sequence[Vault]) -> bool:
        """Whether the vault is granted. A title grants only the oldest vault that has it."""
        if vault.id in self.vaults:
            return True
        titles = self.vaults - {other.id for other in listed}
        is_named = vault.title.casefold() in map(str.casefold, titles)
        return is_named and lookup.find_vault(listed, vault.title) == vault


@dataclass(frozen=True)
class Policy:
    rules: tuple[PolicyRule, ...]

    def grant(self, namespace: str, *, write: bool = False, secret: str = "") -> Grant:
        rules = (rule for rule in self.rules if rule.write or not write)
        rules = (rule for rule in rules if not secret or rule.lets_push(secret))
        covering = (rule for rule in rules if rule.covers(namespace))
        return Grant(frozenset(vault for rule in covering for vault in rule.vaults))


def denied(namespace: str, vault: str) -> Problem:
    return Problem(
        Reason.POLICY_DENIED,
        f"The policy does not let the namespace {quoted(namespace)} read a vault {quoted(vault)}. "
        "Check the title or ID, or ask whoever runs ophooks for a rule.",
    )


def no_rules() -> Problem:
    return Problem(Reason.POLICY_DENIED, _NO_RULES)


def write_denied(namespace: str, vault: str) -> Problem:
    return Problem(
        Reason.POLICY_DENIED,
        f"The policy does not let the namespace {quoted(namespace)} write to the vault "
        f'{quoted(vault)}. Ask whoever runs ophooks for a rule with "write: true".',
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
    return Policy(tuple(rule for document in documents for rule in _rules(document)))


def _rules(document: Any) -> Iterator[PolicyRule]:
    if not isinstance(document, dict):
        raise invalid('It must be a map with the key "rules".')
    schema.check(schema.POLICY, document)
    for rule in document["rules"]:
        may_write, secrets = rule.get("write") == "true", tuple(rule.get("pushSecrets", ()))
        yield PolicyRule(tuple(rule["namespaces"]), tuple(rule["vaults"]), may_write, secrets)


class PolicyFile:
    """The policy as its file has it now. `unset` is the text that counts if there is no path."""

    def __init__(self, path: Path | None, unset: bytes = _DENY_ALL) -> None:
        self._path, self._unset = path, unset
        self._last: tuple[bytes | str, Policy | None] | None = None

    def grant(self, namespace: str, *, write: bool = False, secret: str = "") -> Grant:
        """Return the vaults that a namespace may read or write, or push the named Secret to."""
        if (current := self.current()) is None:
            # The cause goes to the log alone, since it may name another tenant's vault.
            message = "The policy cannot be read, so no vault is. The log of ophooks says why."
            raise Problem(Reason.POLICY_UNREADABLE, message)
        return current.grant(namespace, write=write, secret=secret)

    def current(self) -> Policy | None:
        """Return the policy that the file has now, or None if it cannot be used."""
        content = _read_file(self._path) if self._path else self._unset
        last = self._last
        if last is None or last[0] != content:
            self._last = last = content, _parse_or_log(content)
        return last[1]

    @property
    def has_no_rules(self) -> bool:
        return self.current() == Policy(())


def _read_file(path: Path) -> bytes | str:
    """Return the content, or why there is none."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        return f"{error.strerror}."


def _parse_or_log(content: bytes | str) -> Policy | None:
    if isinstance(content, bytes):
        try:
            parsed = parse(content)
        except Problem as problem:
            content = problem.message
        else:
            log.info("Read the policy", extra={"rules": len(parsed.rules)})
            return parsed
    log.error("POLICY_FILE cannot be used, so all vaults are denied. %s", content)
    return None
