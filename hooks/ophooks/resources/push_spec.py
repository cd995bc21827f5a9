"""Parse a push to 1Password, and the annotation that ends a conflict.

A push is asked for by a Secret's own annotations, or by a OnePasswordPush that names the Secret.
"""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ophooks.base import schema
from ophooks.base.metadata_keys import PREFER, PUSH_KEYS, PUSH_TO
from ophooks.base.problems import Findings, Problem, Reason, invalid, listed, quoted
from ophooks.kube import secret_rules
from ophooks.kube.objects import Resource, Secret
from ophooks.onepassword import items, keys
from ophooks.onepassword.items import ItemPath
from ophooks.resources.requests import SecretRequest, Source, Target, once_per_spec


@dataclass(frozen=True)
class Push:
    parent: Resource  # The Secret itself, or the OnePasswordPush.
    secret_name: str
    path: ItemPath
    keys: Mapping[str, str] | None  # From each field's label to its key. None is all keys.
    is_base64: bool = False

    @property
    def request(self) -> SecretRequest:
        """The item and the Secret, in the form that reading the item needs."""
        return SecretRequest(self.parent, Source((self.path,)), Target(self.secret_name))

    @property
    def keys_setting(self) -> str:
        """Where the keys are chosen, for messages."""
        return PUSH_KEYS if isinstance(self.parent, Secret) else "spec.keys"


def parse(parent: Resource) -> Push:
    """Return the push of an annotated Secret or of a OnePasswordPush."""
    push = _annotated(parent) if isinstance(parent, Secret) else Push(parent, *_from_spec(parent))
    preference(parent)
    return push


def _annotated(secret: Secret) -> Push:
    _check_type(secret, f"Remove {PUSH_TO}.")
    findings, text = Findings(), secret.annotations.get(PUSH_KEYS)
    with findings.at("metadata", "annotations", PUSH_TO):
        path = ItemPath.parse(secret.annotations.get(PUSH_TO, ""))
    with findings.at("metadata", "annotations", PUSH_KEYS):
        chosen = None if text is None else _keys(re.split(r"[,\n]", text))
    findings.raise_any()
    return Push(secret, secret.name, path, chosen)


@once_per_spec
def _from_spec(parent: Resource) -> tuple[str, ItemPath, dict[str, str] | None, bool]:
    """Return the fields of a Push that follow its parent."""
    spec, findings = parent.raw.get("spec") or {}, Findings()
    schema.check(schema.file_name(parent.api_version, parent.kind), {"spec": spec})
    with findings.at("spec", "keys"):
        chosen = _keys(spec["keys"]) if spec.get("keys") else None
    findings.raise_any()
    return spec["secretName"], ItemPath.parse(spec["itemPath"]), chosen, bool(spec.get("encode"))


def _check_type(secret: Secret, advice: str) -> None:
    if secret.type in secret_rules.REFUSED_TYPES:
        why = f"A Secret of type {quoted(secret.type)} grants access to the cluster"
        message = f"{why}, so ophooks never copies one to 1Password. {advice}"
        raise Problem(Reason.TYPE_REFUSED, message, ("type",))


def preference(resource: Resource) -> tuple[str, int]:
    """Return the side that wins a conflict, and the one version of the item for which it does."""
    text = resource.annotations.get(PREFER)
    if not text:
        return "", -1
    sides = ("secret",) if resource.kind in ("Secret", "OnePasswordPush") else ("secret", "item")
    match = re.fullmatch(r"([a-z]+)@([0-9]{1,18})", text)
    if not match or match[1] not in sides:
        forms = " or ".join(f"{side}@VERSION" for side in sides)
        message = f"{PREFER} is {quoted(text)}. Write {forms}, with the version of the item."
        raise invalid(message, "metadata", "annotations", PREFER)
    return match[1], int(match[2])


def values(push: Push, secret: Secret) -> dict[str, bytes]:
    """Return the values as the item is to have them, by the label of their field."""
    _check_type(secret, "Name another Secret.")
    chosen = push.keys or {key: key for key in secret.data}
    if missing := sorted(set(chosen.values()) - secret.data.keys()):
        message = f"The Secret has no key {listed(missing)}, so nothing is pushed."
        raise Problem(Reason.MISSING_KEY, f"{message} Check {push.keys_setting}.")
    if not chosen:
        raise Problem(Reason.MISSING_KEY, "The Secret has no keys yet, so nothing is pushed.")
    if len(chosen) > items.MAX_WRITTEN_FIELDS:
        message = f"A Secret may push {items.MAX_WRITTEN_FIELDS} keys."
        raise Problem(Reason.TOO_LARGE, f"{message} Choose some with {push.keys_setting}.")
    encode = base64.b64encode if push.is_base64 else bytes
    return {label: encode(secret.data[key]) for label, key in chosen.items()}


def _keys(entries: Sequence[str]) -> dict[str, str]:
    chosen: dict[str, str] = {}
    for entry in filter(None, map(str.strip, entries)):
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
