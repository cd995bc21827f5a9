"""The soak's parents: their manifests, and what their Secrets must hold.

A group is one Secret, under whichever name, with the parents that ask for it. Their names all
start with the group's. What a Secret must hold is worked out here without the product's code.
"""

import base64
import itertools
import json
from dataclasses import dataclass

from ophooks.base import metadata_keys
from tests.soak import vaults
from tests.support import pods
from tests.support.api import encode

NAMESPACE = "soak"
LABEL = "example.com/edit"
DOCKER_CONFIG = ".dockerconfigjson"

GENERATORS = {"string": "StringSecret", "basic": "BasicAuth", "ssh": "SSHKeyPair"}
KEPT = "string"  # The other generators say onDelete: Delete.
COMPOSITES = dict.fromkeys(("plain", "shaped", "registry"), "OnePasswordItem") | GENERATORS
RESTARTING = ("Deployment", "StatefulSet", "DaemonSet")
WORKLOADS = (*RESTARTING, "CronJob")

# One round has every variant, and makes 20 parents.
_ROUND = (
    *("plain", "shaped", "registry", "string", "basic", "ssh", "annotated", "shared", "filled"),
    *("reader", "reader", "plain", "shaped", "string", "filled", "reader", "reader", "reader"),
)
_ITEMS = {"shaped": 3, "registry": 2}
_SHARERS = 3
_SERVER = "registry.example.com"


@dataclass(frozen=True)
class SecretGroup:
    name: str
    variant: str
    items: tuple[str, ...]

    @property
    def random_key(self):
        return {"string": "password", "basic": "password", "ssh": "ssh-privatekey"}.get(
            self.variant
        )


@dataclass
class Parent:
    """What its author has last asked for."""

    kind: str
    name: str
    group: SecretGroup  # Of a reader: the one that it reads.
    asks: bool = True
    key: str | None = None  # The one key that a workload reads.
    is_opted_in: bool = False
    is_rsa: bool = False
    exists: bool = True
    has_left: bool = False  # A workload that has dropped its annotations.
    mistake: int = 0  # Which mistake the manifest has, if any.
    label: int = 0
    edit: int = 0
    revision: int = 0
    alias: int = 0


def group_name(name):
    return name.partition("--")[0]


def assemble(rng, count, titles):
    parents = []
    for number, variant in enumerate(itertools.cycle(_ROUND)):
        if len(parents) >= count:
            return parents[:count]
        name = f"{variant}-{number}"
        if variant == "reader":
            group = rng.choice([one.group for one in parents if one.asks])
            parents.append(_workload(rng, name, group, RESTARTING, asks=False))
            continue
        drawn = rng.randrange(2) if variant in GENERATORS else _ITEMS.get(variant, 1)
        group = SecretGroup(name, variant, tuple(rng.sample(titles, drawn)))
        if variant in ("annotated", "shared"):
            members = range(_SHARERS if variant == "shared" else 1)
            parents += [_workload(rng, f"{name}--{one}", group, WORKLOADS) for one in members]
        else:
            is_rsa = variant == "ssh" and rng.random() < 0.15
            parents.append(Parent(COMPOSITES.get(variant, "Secret"), name, group, is_rsa=is_rsa))
    raise AssertionError("a cycle has no end")


def _workload(rng, name, group, kinds, asks=True):
    keys = {"shaped": ["PASSWORD", "C_username"], "registry": ["PASSWORD"]}.get(group.variant)
    keys = keys or ([group.random_key] if group.random_key else ["password", "username"])
    is_opted_in = rng.random() < (0.5 if asks else 0.9)
    key = rng.choice([None, *keys])
    return Parent(rng.choice(kinds), name, group, asks, key, is_opted_in)


def secret_name(parent):
    return f"{parent.group.name}--{parent.alias}" if parent.alias else parent.group.name


def manifest(parent):
    """Return the fields besides kind and name. An annotation of None is one to remove."""
    group = parent.group
    metadata = {"labels": {LABEL: str(parent.label)}}
    if group.variant in COMPOSITES and parent.asks:
        spec = _generator(parent) if group.random_key else _item(parent)
        secret = {"name": secret_name(parent)} if parent.alias else {}
        secret |= {"onDelete": "Delete"} if group.random_key and group.variant != KEPT else {}
        return {"metadata": metadata, "spec": spec | ({"secret": secret} if secret else {})}
    annotations = metadata["annotations"] = {}
    if parent.asks:
        good = vaults.path(group.items[0])
        annotations[metadata_keys.ITEM_PATH] = (good, f"{good}-typo", "no path")[parent.mistake]
    if parent.kind == "Secret":
        return {"metadata": metadata, "data": encode({"own": "the author's"})}
    if parent.asks:
        annotations[metadata_keys.ITEM_NAME] = secret_name(parent)
    if parent.has_left:
        annotations |= dict.fromkeys(annotations)
    if parent.is_opted_in:
        annotations[metadata_keys.AUTO_RESTART] = "true"
    reads = pods.env(group.name, parent.key) if parent.key else pods.env_from(group.name)
    size = {"replicas": 0} if parent.kind in ("Deployment", "StatefulSet") else {}
    return {"metadata": metadata, "spec": pods.spec(parent.kind, parent.name, reads=reads, **size)}


def _item(parent):
    variant, (first, *others) = parent.group.variant, parent.group.items
    spec = {"itemPath": vaults.path(first)}
    if variant == "plain":
        return {"itemPath": spec["itemPath"] + "-typo" * bool(parent.mistake)}
    password = ("{{ password }}", "{{ no-such-field }}", "{{ password")[parent.mistake]
    spec["data"] = {"PASSWORD": password, "edit": str(parent.edit)}
    if variant == "registry":
        login = {"username": "{{ username }}", "password": vaults.reference(others[0], "token")}
        return spec | {"registry": {"server": _SERVER, **login}}
    spec["data"]["URL"] = f"db://{{{{ token }}}}@{{{{ {vaults.reference(others[0], 'token')} }}}}"
    return spec | {"include": [{"itemPath": vaults.path(others[1]), "prefix": "C_"}]}


def _generator(parent):
    """`data` repeats the revision, so each version of the Secret tells which one it is for."""
    group, revision = parent.group, str(parent.revision)
    length = {"length": "0"} if parent.mistake == 1 else {}
    key = {"length": "2048"} if parent.is_rsa else {"algorithm": "ed25519"}
    spec = {
        "string": {"fields": [{"fieldName": "password", **length}]},
        "basic": {"username": "admin", **length},
        "ssh": length or key,
    }[group.variant]
    spec |= {"revision": revision, "data": {"revision": revision, "edit": str(parent.edit)}}
    if group.items:
        token = vaults.reference(group.items[0], "token")
        spec["templates"] = {"url": f"{{{{ {group.random_key} }}}}@{{{{ {token} }}}}"}
    if parent.mistake == 2:
        spec["templates"] = {"url": "{{ op://North/no-such-item/token }}"}
    return spec


def expected(group, editions, data):
    """Return the whole data for these editions. What they do not decide is taken from `data`."""
    items = [vaults.values(title, editions[title]) for title in group.items]
    if group.random_key:
        derived = {"basic": ["auth"], "ssh": ["ssh-publickey"]}.get(group.variant, [])
        free = {key: data.get(key) for key in (group.random_key, *derived, "edit", "revision")}
        url = {"url": f"{free[group.random_key]}@{items[0]['token']}"} if items else {}
        return free | url | ({"username": "admin"} if group.variant == "basic" else {})
    if group.variant not in ("shaped", "registry"):
        return items[0] | ({"own": "the author's"} if group.variant == "filled" else {})
    shaped = {"PASSWORD": items[0]["password"], "edit": data.get("edit")}
    if group.variant == "shaped":
        included = {f"C_{key}": value for key, value in items[2].items()}
        return shaped | included | {"URL": f"db://{items[0]['token']}@{items[1]['token']}"}
    login = {"username": items[0]["username"], "password": items[1]["token"]}
    login["auth"] = base64.b64encode(":".join(login.values()).encode()).decode()
    config = json.dumps({"auths": {_SERVER: login}}, separators=(",", ":"), sort_keys=True)
    return shaped | {DOCKER_CONFIG: config}


def asked_name(parent):
    """Return the name of the Secret that a version of a parent asks for, if any."""
    if parent.kind in WORKLOADS:
        return parent.annotations.get(metadata_keys.ITEM_NAME)
    if parent.kind in COMPOSITES.values():
        return parent.raw["spec"].get("secret", {}).get("name", parent.name)
    return None
