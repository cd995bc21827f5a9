"""Generator manifests in the states that their tests start from."""

import subprocess

from ophooks.base import metadata_keys
from tests.quick.helpers.custom_resources import Parent
from tests.support import files

STRING, AUTH, KEYS = "StringSecret", "BasicAuth", "SSHKeyPair"
PASSWORD = {"fields": [{"fieldName": "password"}]}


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
