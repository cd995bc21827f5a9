"""Parse the annotations that push a Secret to 1Password, and the one that ends a conflict."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ophooks.base.metadata_keys import PREFER, PUSH_KEYS, PUSH_TO
from ophooks.base.problems import Findings, Problem, Reason, invalid, listed, quoted
from ophooks.kube import secret_rules
from ophooks.kube.objects import Resource, Secret
from ophooks.onepassword import items, keys
from ophooks.onepassword.items import ItemPath


@dataclass(frozen=True)
class Push:
    path: ItemPath
    keys: Mapping[str, str] | None  # From each field's label to its key. None is all keys.


class Preference(NamedTuple):
    """The side that wins a conflict. It names one version of the item, so it applies only once."""

    side: str = ""
    version: int = -1


def parse(secret: Secret) -> Push:
    if secret.type in secret_rules.REFUSED_TYPES:
        raise Problem(
            Reason.TYPE_REFUSED,
            f"A Secret of type {quoted(secret.type)} grants access to the cluster, so ophooks "
            f"never copies one to 1Password. Remove {PUSH_TO}.",
            ("type",),
        )
    findings, text = Findings(), secret.annotations.get(PUSH_KEYS)
    with findings.at("metadata", "annotations", PUSH_TO):
        path = ItemPath.parse(secret.annotations.get(PUSH_TO, ""))
    with findings.at("metadata", "annotations", PUSH_KEYS):
        chosen = None if text is None else _keys(text)
    findings.raise_any()
    preference(secret)
    return Push(path, chosen)


def preference(resource: Resource) -> Preference:
    text = resource.annotations.get(PREFER)
    if not text:
        return Preference()
    sides = ("secret",) if resource.kind == "Secret" else ("secret", "item")
    match = re.fullmatch(r"([a-z]+)@([0-9]{1,18})", text)
    if not match or match[1] not in sides:
        forms = " or ".join(f"{side}@VERSION" for side in sides)
        message = f"{PREFER} is {quoted(text)}. Write {forms}, with the version of the item."
        raise invalid(message, "metadata", "annotations", PREFER)
    return Preference(match[1], int(match[2]))


def values(push: Push, secret: Secret) -> dict[str, bytes]:
    """Return the values to push, by the label of their field."""
    chosen = push.keys or {key: key for key in secret.data}
    if missing := sorted(set(chosen.values()) - secret.data.keys()):
        message = (
            f"The Secret has no key {listed(missing)}, so nothing is pushed. Check {PUSH_KEYS}."
        )
        raise Problem(Reason.MISSING_KEY, message)
    if not chosen:
        raise Problem(Reason.MISSING_KEY, "The Secret has no keys yet, so nothing is pushed.")
    if len(chosen) > items.MAX_WRITTEN_FIELDS:
        raise Problem(
            Reason.TOO_LARGE,
            f"A Secret may push {items.MAX_WRITTEN_FIELDS} keys. Choose some with {PUSH_KEYS}.",
        )
    return {label: secret.data[key] for label, key in chosen.items()}


def _keys(text: str) -> dict[str, str]:
    chosen: dict[str, str] = {}
    for entry in filter(None, map(str.strip, re.split(r"[,\n]", text))):
        names = [name.strip() for name in entry.split("=", 1)]
        if any(keys.normalise(name) != name for name in names):
            raise invalid(
                f"{quoted(entry)} is not KEY or KEY=FIELD. Separate entries with commas, and use "
                'letters, digits, "-", "_" and "." in both names.'
            )
        if chosen.setdefault(names[-1], names[0]) != names[0]:
            raise invalid(f"Two keys would go to the field {quoted(names[-1])}. Rename one.")
    if not 0 < len(chosen) <= items.MAX_WRITTEN_FIELDS:
        raise invalid(f"Name 1 to {items.MAX_WRITTEN_FIELDS} keys, or remove it to push all.")
    return chosen
