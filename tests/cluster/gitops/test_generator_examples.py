"""The generators' examples make their Secrets, and kubectl sees no renewal."""

import re

import bcrypt
import pytest

from tests.cluster.strategies import dynamic_only
from tests.support import ssh
from tests.support.api import data
from tests.support.sample_vault import EXAMPLES
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("generators")

KINDS = {"cache": "StringSecret", "dashboard": "BasicAuth", "deploy-key": "SSHKeyPair"}


def values(tenant, folder):
    """Wait for the three Secrets, check each, and return what was generated."""
    for name, kind in KINDS.items():
        tenant.status(name, "True", "Synced", kind)
    cache, login, pair = (data(tenant.secret(name)) for name in KINDS)
    assert re.fullmatch(r"[a-zA-Z0-9]{32}", cache["password"])
    assert cache["url"] == f"redis://:{cache['password']}@cache:6379"
    user, _, hashed = login["auth"].strip().partition(":")
    assert (user, bcrypt.checkpw(login["password"].encode(), hashed.encode())) == ("admin", True)
    public = ssh.public_of(pair["ssh-privatekey"].encode(), folder).decode()
    assert pair["ssh-publickey"].split() == ["ssh-ed25519", public.split()[1]]
    return {cache["password"], login["password"], pair["ssh-privatekey"]}


@dynamic_only
@pytest.mark.parametrize("mode", ["--server-side=false", "--server-side=true"], ids=["csa", "ssa"])
def test_no_diff_after_sync_and_renewal(tenant, tmp_path, mode):
    def kubectl(verb, folder):
        options = (f"--namespace={tenant.namespace}", f"--filename={folder}", mode)
        result = tenant.stack.plane.kubectl(verb, *options, check=verb != "diff")
        return result.returncode, result.stdout + result.stderr

    examples, edited = EXAMPLES / "generators", tmp_path / "edited"
    kubectl("apply", examples)
    first = values(tenant, tmp_path)
    assert kubectl("diff", examples) == (0, "")
    kubectl("apply", examples)
    assert values(tenant, tmp_path) == first

    edited.mkdir()
    for path in examples.iterdir():
        text = path.read_text().replace('revision: "1"', 'revision: "2"').replace("90d", "3s")
        (edited / path.name).write_text(text)
    code, output = kubectl("diff", edited)
    assert (code, output.count('+  revision: "2"')) == (1, 2)
    kubectl("apply", edited)
    eventually(lambda: values(tenant, tmp_path).isdisjoint(first))
    assert kubectl("diff", edited) == (0, "")
