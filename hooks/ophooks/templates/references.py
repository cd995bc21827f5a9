"""1Password's secret references, op://VAULT/ITEM/[SECTION/]FIELD, and the short form FIELD."""

import re
from dataclasses import dataclass

from ophooks.base.problems import invalid, quoted
from ophooks.onepassword.items import MAX_PATH_LENGTH, ItemPath
from ophooks.templates.selections import Selection

SCHEME = "op://"
SAME_VAULT = "."

_VARIABLE = re.compile(r"\$[A-Za-z_{(]")
# These ask for what a reference gives anyway.
_PLAIN_QUERIES = {"attribute=value", "attribute=content", "attr=value", "attr=content"}
_OPENSSH = "ssh-format=openssh"


@dataclass(frozen=True)
class Reference:
    path: ItemPath | None  # None in the short form, unless spec.itemPath is the only item.
    section: str | None
    field: str
    as_openssh: bool = False
    among: tuple[Selection, ...] = ()  # Where a short name is looked up. A later one wins.
    is_exact: bool = False  # The label as it is spelled comes first, and may be empty.
    is_optional: bool = False  # A default follows, so a missing field gives an empty value.

    @property
    def paths(self) -> list[ItemPath]:
        """The items that it may read. A generator's own key has none."""
        return [self.path] if self.path else [selection.path for selection in self.among]

    @property
    def label(self) -> str:
        return f"{self.section}/{self.field}" if self.section else self.field


@dataclass(frozen=True)
class Scope:
    """What short names and the vault "." stand for in a manifest."""

    own: ItemPath | None = None  # spec.itemPath
    items: tuple[Selection, ...] | None = None  # Only with spec.from or spec.lookup.
    keys: frozenset[str] = frozenset()  # A generator's own, which win.
    is_exact: bool = False


def is_full(text: str) -> bool:
    return text[: len(SCHEME)].lower() == SCHEME


def parse(text: str, scope: Scope) -> Reference:
    if len(text) > MAX_PATH_LENGTH:
        raise invalid(f"A reference is longer than {MAX_PATH_LENGTH} characters. Use IDs.")
    if _VARIABLE.search(text):
        raise invalid(
            f"{quoted(text)} has a variable, and ophooks expands none. Write the name or the ID. "
            "op://./ITEM/FIELD means the vault of spec.itemPath, which an overlay can change."
        )
    address, has_query, query = text.partition("?")
    as_openssh = bool(has_query) and _asks_for_openssh(text, query)
    path, parts = scope.own, address.split("/")
    if is_full(text):
        parts = parts[2:]
        if len(parts) not in (3, 4) or not all(parts):
            raise invalid(
                f"{quoted(text)} is not a secret reference. Write op://VAULT/ITEM/FIELD or "
                "op://VAULT/ITEM/SECTION/FIELD. Where a name has a slash, use the ID."
            )
        path, parts = in_own_vault(ItemPath(*parts[:2]), scope.own), parts[2:]
    elif len(parts) > 2 or not all(parts):
        forms = "FIELD, SECTION/FIELD or op://VAULT/ITEM/FIELD"
        raise invalid(f"{quoted(text)} names no field. Write {forms}.")
    section = parts[0] if len(parts) == 2 else None
    if scope.items is None or is_full(text):
        return Reference(path, section, parts[-1], as_openssh, is_exact=scope.is_exact)
    items = () if address in scope.keys else scope.items
    among = tuple(item for item in items if address.startswith(item.prefix))
    return Reference(None, section, parts[-1], as_openssh, among)


def in_own_vault(path: ItemPath, own: ItemPath | None) -> ItemPath:
    """Return the path with the vault of spec.itemPath for ".". Else the policy gives that."""
    return ItemPath(own.vault, path.item) if own and path.vault == SAME_VAULT else path


def _asks_for_openssh(text: str, query: str) -> bool:
    parameters = set(query.lower().split("&")) - _PLAIN_QUERIES
    if any(parameter.endswith(("=otp", "=totp")) for parameter in parameters):
        raise invalid(
            f"{quoted(text)} asks for a one-time code, which would be stale within 30 seconds. "
            "Without the query, the reference gives the stored seed."
        )
    if parameters - {_OPENSSH}:
        raise invalid(f"{quoted(text)} has a query other than ?{_OPENSSH}, the one that is served.")
    return bool(parameters)
