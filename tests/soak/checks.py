"""What must hold for every version of every Secret. Each check is a pure function of a history."""

import functools

import bcrypt
from cryptography.hazmat.primitives import serialization

from ophooks.base import metadata_keys
from tests.soak import exemptions, manifests, vaults
from tests.soak.history import Violation


def deletions(history):
    """A Secret goes only by a user, with the last parent that had it, or after its successor."""
    versions, owners, secrets = {}, {}, {}
    excused = history.deleted | exemptions.adopted_too_late(history)
    for change in history.changes:
        group = history.group(change)
        if group and change.kind in (*manifests.WORKLOADS, *manifests.COMPOSITES.values()):
            versions.setdefault(change.uid, []).append(change)
        if not (group and change.kind == "Secret"):
            continue
        secrets[change.name] = change
        owners.setdefault(change.uid, set()).update(change.owners)
        if not change.is_deletion or change.uid in excused:
            continue
        if group.variant == "filled":
            yield Violation("deleted", change.name, "it is its author's", change.revision)
        # A user may delete the successor just as Metacontroller deletes this one.
        successors = {
            name
            for name, one in secrets.items()
            if not one.is_deletion or one.uid in history.deleted
        }
        for parent in (versions[uid] for uid in owners[change.uid]):
            names = _names_in_force(parent)
            if not (parent[-1].is_deletion or None in names or names & successors):
                what = f"{parent[-1].kind} {parent[-1].name} still needs it"
                yield Violation("deleted", change.name, what, change.revision)


def _names_in_force(versions):
    """Metacontroller may still be carrying out any spec since the one in the status."""
    last = versions[-1]
    if last.kind in manifests.WORKLOADS:
        return {manifests.asked_name(last)}
    seen = last.raw.get("status", {}).get("observedGeneration", 0)
    return {manifests.asked_name(one) for one in versions if one.metadata["generation"] >= seen}


def completeness(history):
    """A Secret has all its keys, from one edition of each item, and says truly which version."""
    for change, group, before in history.secrets():
        is_new = all(one.uid != change.uid or _is_unfilled(one, group) for one in before)
        if change.is_deletion or (is_new and _is_unfilled(change, group)):
            continue
        if mistake := _mistake(change, group, history.saves):
            check = "partly written" if any(change.data.values()) else "emptied"
            yield Violation(check, change.name, mistake, change.revision)


def _is_unfilled(secret, group):
    return group.variant == "filled" and secret.data.keys() == {"own"}


def _mistake(secret, group, saves):
    data, found = secret.data, vaults.editions_in(secret.data)
    if found.keys() != set(group.items) or any(len(one) > 1 for one in found.values()):
        return f"it needs one edition of each of {group.items}, and has {found}"
    editions = editions_of(secret)
    whole = manifests.expected(group, editions, data)
    if wrong := [key for key in whole | data if not data.get(key) or data[key] != whole.get(key)]:
        return f"the keys {wrong} are missing, left over or wrong"
    if group.variant == "basic" and not _is_hash_of(data["auth"], data["password"]):
        return "the hash is not the password's"
    if (
        group.variant == "ssh"
        and _public_key(data["ssh-privatekey"]) != data["ssh-publickey"].strip()
    ):
        return "the public key is not the private key's"
    if not group.random_key:
        title, version = group.items[0], secret.annotations.get(metadata_keys.ITEM_VERSION)
        if (version, editions[title]) not in [(str(one[1]), one[2]) for one in saves[title]]:
            return f"it claims version {version}, which never had edition {editions[title]}"
    return None


@functools.cache
def _is_hash_of(line, password):
    user, _, hashed = line.strip().partition(":")
    return user == "admin" and bcrypt.checkpw(password.encode(), hashed.encode())


@functools.cache
def _public_key(private):
    if "OPENSSH" in private:
        key = serialization.load_ssh_private_key(private.encode(), None)
    else:
        key = serialization.load_pem_private_key(private.encode(), None)
    form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    return key.public_key().public_bytes(*form).decode()


def editions_of(secret):
    return {title: max(found) for title, found in vaults.editions_in(secret.data).items()}


def rollbacks(history):
    """No write has older data than the Secret had, under this name or another."""
    for change, _, before in _writes(history):
        now = _ages(change)
        for earlier in before:
            for source, age in _ages(earlier).items():
                if now.get(source, age) < age:
                    what = f"{source} is at {now[source]}, after {age} in {earlier.name}"
                    yield Violation("rolled back", change.name, what, change.revision)


def _ages(secret):
    counters = {key: int(secret.data[key]) for key in ("edit", "revision") if secret.data.get(key)}
    return editions_of(secret) | counters


def generated_values(history):
    """While a Secret has the value for a revision there is no other. A new revision renews it."""
    for change, group, before in _writes(history):
        for earlier in before if group.random_key else ():
            is_kept = change.data.get(group.random_key) == earlier.data.get(group.random_key)
            is_asked = change.data.get("revision") != earlier.data.get("revision")
            if not (is_kept or is_asked):
                what = f"{earlier.name} had another value for the same revision"
                yield Violation("value changed", change.name, what, change.revision)
            if is_kept and is_asked:
                what = f"{earlier.name} had the same value for another revision"
                yield Violation("not renewed", change.name, what, change.revision)


def _writes(history):
    """Yield each write of other data, with the Secrets that it follows.

    Those are its own last version, and its parent's Secrets of other names. A Secret that only
    waits for the garbage collector is no parent's.
    """
    owners = {}
    for change, group, before in history.secrets():
        # Losing the label controller-uid takes the owner reference away for a while.
        owners[change.uid] = change.owners or owners.get(change.uid, set())
        is_same = any(one.uid == change.uid and one.data == change.data for one in before)
        if not (change.is_deletion or is_same):
            mine = owners[change.uid]
            yield (
                change,
                group,
                [one for one in before if one.uid == change.uid or owners[one.uid] & mine],
            )
