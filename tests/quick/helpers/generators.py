"""Generators in the states that their tests start from, and their plans without a server."""

import hashlib
import itertools
import json
import subprocess

import pytest

from ophooks.base import metadata_keys
from ophooks.base.formats import Keyring
from ophooks.base.problems import Problem
from ophooks.generate import plan_values
from ophooks.generate.randomness import SystemRandomSource
from ophooks.kube.objects import Resource, Secret, encoded
from ophooks.resources import manifests
from ophooks.resources.generators import KeyRule
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.harness import NAMESPACE, START
from tests.support import files

STRING, AUTH, KEYS = "StringSecret", "BasicAuth", "SSHKeyPair"
PASSWORD = {"fields": [{"fieldName": "password"}]}
KEYRING = Keyring(["token"])


def made(hooks, spec=PASSWORD, kind=STRING):
    parent = Parent(hooks, spec, kind)
    assert parent.settle().outcome == ("True", "Synced")
    return parent


def taken_over(hooks, values, spec, kind):
    hooks.put_secret(values, metadata={"annotations": {metadata_keys.ADOPT: f"{kind}/app"}})
    return Parent(hooks, spec, kind)


def htpasswd_accepts(data, folder, key="auth"):
    (folder / "users").write_bytes(data[key])
    command = [files.program("htpasswd"), "-vi", folder / "users", data["username"]]
    return subprocess.run(command, input=data["password"], capture_output=True).returncode == 0


class FakeRandomness:
    """Gives new-1, new-2 and so on, a quick hash in bcrypt's form, and only Ed25519 keys."""

    def __init__(self):
        self._numbers = itertools.count(1)

    def make(self, rule):
        if isinstance(rule, KeyRule):
            return SystemRandomSource().make(KeyRule("ed25519", 256))
        return f"new-{next(self._numbers)}".encode()

    def hash_password(self, password):
        return fake_hash(password.decode()).encode()

    def is_hash_of(self, password, hashed):
        return hashed == self.hash_password(password)


def fake_hash(password):
    return "$2a$10$" + hashlib.sha256(password.encode()).hexdigest()[:53]


def parse(spec, kind=STRING, **metadata):
    """Return the request of a manifest that is called app."""
    metadata = {"name": "app", "namespace": NAMESPACE, "uid": "uid", "generation": 1} | metadata
    raw = {"apiVersion": "secretgenerator.mittwald.de/v1alpha1", "kind": kind}
    parent = Resource(raw | {"metadata": metadata, "spec": spec})
    return manifests.parse(parent, metadata_keys.Copying())


def plan(spec, kind=STRING, secret=None, randomness=None, now=START, **metadata):
    """Return what a manifest makes of its Secret."""
    request, randomness = parse(spec, kind, **metadata), randomness or FakeRandomness()
    return plan_values.ObservedGenerator(request, secret, randomness, KEYRING, now).values()


def plain_secret(values, annotations=None, name="app", **fields):
    """Return a Secret with these texts or bytes."""
    data = {key: text.encode() if isinstance(text, str) else text for key, text in values.items()}
    metadata = {"name": name, "namespace": NAMESPACE, "uid": name, "annotations": annotations or {}}
    raw = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": encoded(data)}
    return Secret(raw | fields)


def generated_secret(planned, edits=None):
    """Return the Secret that a plan leads to, with its record, after these edits by hand."""
    state = planned.generated
    generated = {"at": state.at.isoformat(), "uid": state.uid, "generation": state.generation}
    generated |= {"keys": state.keys, "authKey": state.auth_key, "carried": state.carried}
    generated |= {"revision": state.revision_digest, "item": state.item}
    record = {"items": {}, "keys": sorted(planned.data), "labels": [], "annotations": []}
    record |= {"seal": KEYRING.seal(f"{NAMESPACE}/app", planned.data), "generated": generated}
    values = {**planned.data, **(edits or {})}
    values = {key: value for key, value in values.items() if value is not None}
    return plain_secret(values, {metadata_keys.RECORD: json.dumps(record)})


def texts(planned):
    return {key: value.decode() for key, value in planned.data.items()}


def events(planned):
    return [(event.type, event.reason) for event in planned.events]


def refusal(function, *args, **options):
    """Return the Problem that a call raises."""
    with pytest.raises(Problem) as raised:
        function(*args, **options)
    return raised.value
