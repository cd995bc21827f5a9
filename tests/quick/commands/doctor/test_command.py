"""`ophooks doctor`: its options, its kubeconfig, and an API server that misbehaves."""

import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from ophooks import cli
from tests.quick.helpers.kubeconfigs import context_file
from tests.support.canary import CANARY, leaks
from tests.support.loopback import LoopbackServer, Reply
from tests.support.service import write_kubeconfig


class EmptyCluster:
    """Has the namespace `default` and nothing else, except where `replies` says otherwise."""

    def __init__(self):
        self.replies = {"/api/v1/namespaces/default": Reply.json({"kind": "Namespace"})}
        self.tokens = set()
        self.server = LoopbackServer(self._answer)

    def _answer(self, target, authorization):
        self.tokens.add(authorization)
        return self.replies.get(target.partition("?")[0], Reply.json({}, 404))


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    cluster = EmptyCluster()
    cluster.server.start()
    for name in [name for name in os.environ if name.startswith(("OP_", "KUBERNETES_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".kube").mkdir()
    write_kubeconfig(tmp_path / ".kube/config", cluster.server.url, "at-home")
    monkeypatch.setenv("KUBECONFIG", write_kubeconfig(tmp_path / "set", cluster.server.url, "set"))
    yield cluster
    cluster.server.stop()


def doctor(*arguments, **env):
    return CliRunner().invoke(cli.main, ["doctor", *arguments], env=env, catch_exceptions=False)


def test_the_command_is_light_to_import():
    code = "import sys, ophooks.cli; print({'kubernetes', 'requests'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_command_runs_in_a_fresh_interpreter(cluster):
    """Its modules are imported late, so only a run of its own shows a fault in their order."""
    command = [sys.executable, "-m", "ophooks", "doctor"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "[not-installed]" in result.stdout, result.stderr


@pytest.mark.parametrize(("env", "token"), [({}, "set"), ({"KUBECONFIG": None}, "at-home")])
def test_the_kubeconfig_variable_wins_over_the_default_file(cluster, env, token):
    result = doctor(**env)
    assert cluster.tokens == {f"Bearer {token}"}
    assert result.exit_code == 1
    assert "[not-installed]" in result.stdout
    assert "[metacontroller-missing]" in result.stdout


def test_a_kubeconfig_that_is_set_has_no_fallback(cluster, tmp_path):
    result = doctor(KUBECONFIG=str(tmp_path / "absent"))
    assert (result.exit_code, cluster.tokens) == (2, set())
    assert "There is no kubeconfig at KUBECONFIG" in result.stderr


@pytest.mark.parametrize(("arguments", "used"), [((), "b"), (("--context", "c"), "c")])
def test_of_several_files_the_first_current_context_counts(cluster, tmp_path, arguments, used):
    server = {"server": cluster.server.url}
    (tmp_path / "empty").write_text("# nothing\n")
    paths = [context_file(tmp_path / name, name, server, name != "a") for name in "abc"]
    joined = os.pathsep.join([str(tmp_path / "empty"), str(tmp_path / "absent"), *paths])
    result = doctor("--output", "json", *arguments, KUBECONFIG=joined)
    assert (json.loads(result.stdout)["context"], cluster.tokens) == (used, {f"Bearer {used}"})


def test_a_kubeconfig_saved_on_windows_is_read(cluster, tmp_path):
    path = tmp_path / "set"
    text = json.dumps(json.loads(path.read_text()), indent=1)
    path.write_bytes(f"\ufeff# mine\n{text}\n".replace("\n", "\r\n").encode())
    assert (doctor().exit_code, cluster.tokens) == (1, {"Bearer set"})


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (("--context", "typo"), 'no context "typo". Give --context one of "local"'),
        (("--namespace", "typo"), 'no namespace "typo"'),
        (("--namespace", "a,b"), "one namespace"),
        (("--namespace", ""), "one namespace"),
    ],
)
def test_a_wrong_option_checks_nothing(cluster, arguments, told):
    result = doctor(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert told in result.stderr


FAILURES = [
    (Reply(401, CANARY.encode()), "401"),
    (Reply(500, CANARY.encode()), "500"),
    (Reply(429, CANARY.encode()), "busy"),
    (Reply(200, f"<html>{CANARY}".encode()), "not JSON"),
]


@pytest.mark.parametrize(("reply", "told"), [*FAILURES, (Reply.json([]), "not a Kubernetes API")])
def test_a_cluster_that_fails_at_once_checks_nothing(cluster, reply, told):
    cluster.replies["/api/v1/namespaces/default"] = reply
    result = doctor()
    assert (result.exit_code, result.stdout) == (2, "")
    assert told in result.stderr
    assert not leaks(result.stderr)


@pytest.mark.parametrize(("reply", "told"), [*FAILURES, (Reply(403, b""), "you may not")])
def test_one_failing_list_leaves_its_checks_incomplete(cluster, reply, told):
    cluster.replies["/api/v1/secrets"] = reply
    result = doctor("--output=json")
    report = json.loads(result.stdout)
    (gap,) = (entry["message"] for entry in report["findings"] if entry["check"] == "map")
    assert "list secrets across the cluster" in gap
    assert told in gap
    assert (report["checks"]["exposure"], report["checks"]["finalizers"]) == ("unchecked", "ok")
    assert not leaks(result.output)
