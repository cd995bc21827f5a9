"""The Dockerfile, as far as it can be tested without a container engine."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import urllib3

from ophooks.commands.demo.loopback import Reply, free_port
from tests.packaging import dockerfile
from tests.packaging.tools import run
from tests.quick.helpers.harness import CONNECT_TOKEN, HOOK_TOKEN, SYNC, environment, manifest
from tests.support import account
from tests.support.api import data
from tests.support.connect import ConnectStandIn
from tests.support.files import ROOT
from tests.support.loopback import LoopbackServer
from tests.support.service import write_kubeconfig
from tests.support.waiting import WAIT_TIMEOUT, eventually

BASE = re.compile(r"python:(3\.\d+)\.\d+-slim-trixie@sha256:[0-9a-f]{64}")
NEWEST_GLIBC = 41  # Debian trixie has 2.41.


def base():
    return BASE.match(next(text for word, text in dockerfile.instructions() if word == "FROM"))


@pytest.fixture
def surroundings(tmp_path):
    """Return the settings for a Connect stand-in and an empty cluster."""
    connect = ConnectStandIn(account.sample(), CONNECT_TOKEN).server
    api = LoopbackServer(lambda *_: Reply.json({}, 404))
    connect.start()
    api.start()
    kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", api.url, "token")
    yield environment(connect.url, KUBECONFIG=kubeconfig)
    connect.stop()
    api.stop()


def test_hadolint_finds_nothing():
    assert run(Path(sys.executable).with_name("hadolint"), "Dockerfile", cwd=ROOT) == ""


def test_the_image_is_slim_pinned_and_not_root():
    assert base()
    # Kubernetes can enforce runAsNonRoot only for a number.
    assert int(dockerfile.last("USER").partition(":")[0]) > 0


def test_the_command_listens_where_the_pod_expects_it():
    port = dockerfile.last("EXPOSE")
    assert json.loads(dockerfile.last("CMD"))[-2:] == ["--bind", f"0.0.0.0:{port}"]
    assert f"containerPort: {port}\n" in (ROOT / "metacontroller/service.yaml").read_text()


def test_every_requirement_is_pinned():
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    assert [line for line in lines if not re.fullmatch(r"|#.*|[\w.-]+==\d[\w.]*", line)] == []


def test_the_image_installs_those_pins_by_hash_and_names_no_index():
    def pins(text):
        found = re.findall(r"^([\w.-]+)==(\S+)", text, re.MULTILINE)
        return {name.lower().replace("_", "-"): version for name, version in found}

    text = (ROOT / "requirements-image.txt").read_text()
    assert re.fullmatch(r"(#.*\n)*(\S+==\S+( \\\n    --hash=sha256:[0-9a-f]{64})+\n)+", text)
    hashed = pins(text)
    assert hashed.pop("setuptools")
    assert hashed == pins((ROOT / "requirements.txt").read_text()), "Run: make hashes"
    steps = (text for word, text in dockerfile.instructions() if word == "RUN")
    installs = re.findall(r"pip install[^&]*", "&".join(steps))
    assert [("--require-hashes" in one, "--no-index" in one) for one in installs] == [
        (True, False),
        (False, True),
    ]


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_every_requirement_has_a_wheel_for_the_image(machine, tmp_path):
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, NEWEST_GLIBC + 1))]
    report = run(
        *(sys.executable, "-m", "pip", "install", "--dry-run", "--quiet", "--report=-"),
        *("--ignore-installed", "--no-deps", "--only-binary=:all:", f"--target={tmp_path}"),
        *(f"--platform={tag}_{machine}" for tag in tags),
        f"--python-version={base()[1]}",
        *("--require-hashes", f"--requirement={ROOT / 'requirements-image.txt'}"),
    )
    wheels = [one["download_info"]["url"] for one in json.loads(report)["install"]]
    assert any(machine in wheel for wheel in wheels)


def test_the_steps_install_a_command_that_turns_an_item_into_a_secret(surroundings, tmp_path):
    def answer():
        body = {"parent": manifest("vaults/Demo/items/Postgres"), "children": {}}
        headers = {"Authorization": f"Bearer {HOOK_TOKEN}", "Connection": "close"}
        if process.poll() is not None:
            pytest.fail("The command has ended.")
        try:
            response = urllib3.request(
                "POST",
                f"http://{address}{SYNC}",
                json=body,
                headers=headers,
                retries=False,
                timeout=WAIT_TIMEOUT,
            )
        except urllib3.exceptions.HTTPError:
            return None
        return None if response.status == 429 else response.json()

    env = surroundings | {"PATH": dockerfile.build(tmp_path)}
    address = f"127.0.0.1:{free_port()}"
    command = json.loads(dockerfile.last("ENTRYPOINT")) + json.loads(dockerfile.last("CMD"))
    command[command.index("--bind") + 1] = address
    with subprocess.Popen(command, env=env, cwd=tmp_path) as process:
        try:
            body = eventually(answer)
        finally:
            process.terminate()
    assert [data(child)["username"] for child in body["children"]] == ["app"], body["status"]
    assert process.returncode == 0
