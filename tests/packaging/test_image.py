"""The Dockerfile, as far as it can be tested without a container engine."""

import json
import re
import ssl
import subprocess
import sys
import tomllib
from importlib.metadata import requires
from pathlib import Path

import pytest
import trustme
import urllib3
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.packaging import dockerfile
from tests.packaging.tools import run
from tests.quick.helpers.harness import CONNECT_TOKEN, HOOK_TOKEN, SYNC, environment, manifest
from tests.support import account
from tests.support.api import data
from tests.support.connect import ConnectStandIn
from tests.support.files import ROOT
from tests.support.loopback import LoopbackServer, Reply, free_port
from tests.support.waiting import WAIT_TIMEOUT, eventually

BASE = re.compile(r"python:(3\.\d+)\.\d+-slim-trixie@sha256:[0-9a-f]{64}")
NEWEST_GLIBC = 41  # Debian trixie has 2.41.


def base():
    return BASE.match(next(text for word, text in dockerfile.instructions() if word == "FROM"))


def with_dependencies(lines):
    """Return the names of these requirements, and of all that they need in the image."""
    names, python = set(), {"python_version": base()[1], "python_full_version": f"{base()[1]}.0"}
    for requirement in map(Requirement, lines):
        if not requirement.marker or requirement.marker.evaluate(python):
            names.add(canonicalize_name(requirement.name))
            names |= with_dependencies(requires(requirement.name) or [])
    return names


@pytest.fixture
def surroundings(tmp_path):
    """Return a pod's variables, for a Connect stand-in and an empty cluster."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    connect = ConnectStandIn(account.sample(), CONNECT_TOKEN).server
    api = LoopbackServer(lambda *_: Reply.json({}, 404), tls)
    connect.start()
    api.start()
    (pod := tmp_path / "pod").mkdir()
    authority.cert_pem.write_to_path(pod / "ca.crt")
    (pod / "token").write_text("token")
    (pod / "sitecustomize.py").write_text(
        "from ophooks.kube import credentials\n"
        f"credentials.POD_FOLDER = credentials.Path({str(pod)!r})\n"
    )
    yield environment(
        connect.url,
        PYTHONPATH=str(pod),
        KUBERNETES_SERVICE_HOST="127.0.0.1",
        KUBERNETES_SERVICE_PORT=api.url.rpartition(":")[2],
    )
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
    direct = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    needed = with_dependencies(line for line in direct if not line.startswith("kubernetes"))
    pinned = pins((ROOT / "requirements.txt").read_text())
    assert hashed == {name: pinned[name] for name in needed}, "Run: make hashes"
    assert "kubernetes" not in hashed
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
    ran = subprocess.run(["ophooks", "doctor"], env=env, capture_output=True, text=True)
    assert ran.returncode
    assert ran.stderr.endswith("Run: pip install kubernetes\n")
    assert "sample-password-2" in subprocess.check_output(["ophooks", "demo"], env=env, text=True)
