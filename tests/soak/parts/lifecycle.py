"""Secrets that are kept, merged into, suspended and written once."""

import itertools
from functools import partial

from ophooks.base.metadata_keys import ALLOW_MERGE, RECORD
from ophooks.kube.objects import Resource, Secret
from ophooks.resources.manifests import backup_name
from ophooks.secrets import records
from tests.soak import vaults
from tests.soak.history import Violation
from tests.soak.parts import Part
from tests.support.api import encode

ITEM, SHARED, BY_HAND = "OnePasswordItem", "shared", "by-hand-"


class Soak(Part):
    """An object's role is the start of its name."""

    def create(self):
        roles, titles = (
            ("kept", "merged", "backed", "suspended", "once"),
            list(self.vaults.editions),
        )
        names = (f"{role}-{n}" for role in roles for n in range(max(2, self.size // 4)))
        self.titles = {name: self.rng.choice(titles) for name in names}
        self.deleted, self.suspended, self.edits = set(), set(), itertools.count()
        shared = {"metadata": {"annotations": {ALLOW_MERGE: "true"}}}
        self.call(
            partial(self.api.create, "Secret", SHARED, data=encode({"theirs": "1"}), **shared)
        )
        for name in self.titles:
            self._create(name)

    def do_something(self):
        name = self.rng.choice(sorted(self.titles))
        choices = {
            "kept": [self._delete],
            "merged": [self._delete, self._edit_secret],
            "backed": [self._delete_if_backed_up, self._wipe, self._wipe],
            "suspended": [self._toggle_suspend, self._edit_secret, self._edit_secret],
            "once": [self._delete_secret, self._edit_secret, self._edit_secret],
        }
        action = self._create if name in self.deleted else self.rng.choice(choices[_role(name)])
        action(name)
        return action.__name__.replace("_", " ").strip(), name

    def repair(self):
        for name in sorted(self.deleted):
            self._create(name)
        for name in sorted(self.suspended):
            self._toggle_suspend(name)

    def violations(self, history):
        for before, after in _steps(history):
            for what in faults(before, after):
                yield Violation("lifecycle", after.name, what, after.revision)
        for name in (name for name in self.titles if _role(name) == "backed"):
            if len(_values_of(history, name)) > 1:
                yield Violation("lifecycle", name, "its generated value changed")

    def unmet(self, history):
        latest = {(one.kind, one.name): one for one in history.latest()}
        for name, title in self.titles.items():
            role, manifest = _role(name), latest.get((_kind(name), name))
            secret = latest.get(("Secret", _secret_of(name)))
            value = secret.data.get(name) if secret else None
            wanted = vaults.values(title, self.vaults.editions[title])["password"]
            conditions = manifest.raw.get("status", {}).get("conditions", []) if manifest else []
            if [one["status"] for one in conditions[:2]] != ["True", "True"]:
                yield Violation("not converged", name, "it is not Ready and Synced")
            elif not value or (role in ("merged", "suspended") and value != wanted):
                yield Violation("not converged", name, "its Secret lacks the last value")
            elif role == "kept" and not (
                secret.owners == {manifest.uid} and Secret(secret.raw).namespace_owner
            ):
                yield Violation("not converged", name, "its Secret has the wrong owners")

    def checked(self, history):
        return {"changes of kept, merged and paused Secrets": len(list(_steps(history)))}

    def generated_values(self, history):
        names = (name for name in self.titles if _kind(name) != ITEM)
        return {value for name in names for value in _values_of(history, name)}

    def _create(self, name):
        role = _role(name)
        spec = {"itemPath": vaults.path(self.titles[name]), "data": {name: "{{ password }}"}}
        if _kind(name) != ITEM:
            spec = {"fields": [{"fieldName": name}]}
        spec |= {"secret": {"name": SHARED, "mode": "Merge"}} if _secret_of(name) == SHARED else {}
        spec |= {"updates": "Once"} if role == "once" else {}
        self.call(partial(self.api.create, _kind(name), name, spec=spec))
        self.deleted.discard(name)

    def _delete(self, name):
        if _role(name) == "merged":
            # An edit that outlived the manifest would be the owner's value, and so a conflict.
            self.call(partial(self.api.patch, "Secret", SHARED, data={name: ""}))
        self.call(partial(self.api.delete, _kind(name), name))
        self.deleted.add(name)

    def _delete_if_backed_up(self, name):
        if self._is_backed_up(name):
            self._delete(name)

    def _wipe(self, name):
        if self._is_backed_up(name):
            self.call(partial(self.api.patch, "Secret", SHARED, data={name: None}))

    def _is_backed_up(self, name):
        backup = backup_name(Resource({"kind": _kind(name), "metadata": {"name": name}}))
        raw = self.call(partial(self.api.get, "Secret", backup))
        return raw and Secret(raw).namespace_owner

    def _delete_secret(self, name):
        self.call(partial(self.api.delete, "Secret", name))

    def _edit_secret(self, name):
        if _role(name) == "merged" and not self._has_merged(name):
            return  # A value that comes first is the owner's, and so a conflict for good.
        data = encode({name: f"{BY_HAND}{next(self.edits)}"})
        self.call(partial(self.api.patch, "Secret", _secret_of(name), data=data), may_lack=True)

    def _has_merged(self, name):
        secret = Secret(self.call(partial(self.api.get, "Secret", SHARED)))
        return any(name in record.keys for record in records.others(secret))

    def _toggle_suspend(self, name):
        self.suspended ^= {name}
        self.call(partial(self.api.patch, ITEM, name, spec={"suspend": name in self.suspended}))


def faults(before, after):
    """Yield each promise that is broken from one version of a Secret to the next."""
    role = _role(after.name)
    if after.is_deletion:
        if role != "once":
            yield "it was deleted"
    elif role == "kept" and after.data != before.data:
        yield "its generated value changed"
    elif role == SHARED and (after.owners or after.data.get("theirs") != "1"):
        yield "it has an owner, or has lost its own key"
    elif _is_paused(before) and _is_paused(after):
        is_hand_edit = _edit_number(after) > _edit_number(before)
        is_missing = role == "once" and not before.data
        if after.data != before.data and not (is_hand_edit or is_missing):
            yield "its data was written while it was paused"


def _values_of(history, key):
    return {one.data.get(key) for one in history.changes if one.kind == "Secret"} - {None, ""}


def _steps(history):
    last = {}
    for change in (one for one in history.changes if one.kind == "Secret"):
        if change.uid in last:
            yield last[change.uid], change
        last[change.uid] = change


def _is_paused(secret):
    return '"updates":' in secret.annotations.get(RECORD, "")


def _edit_number(secret):
    value = secret.data.get(secret.name, "")
    return int(value.removeprefix(BY_HAND)) if value.startswith(BY_HAND) else -1


def _role(name):
    return name.partition("-")[0]


def _kind(name):
    return "StringSecret" if _role(name) in ("kept", "backed") else ITEM


def _secret_of(name):
    return SHARED if _role(name) in ("merged", "backed") else name
