"""examples/kustomize under the real kustomize, and the CI job that checks it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from ophooks.commands.render import vault_files
from ophooks.kube import workloads
from ophooks.resources import kinds
from tests.support import authoring, clients, files
from tests.support.authoring import findings
from tests.support.key_references import deployment, item, manifest, stream

WORKFLOW = files.ROOT / "examples/ci/github-actions.yaml"
HOW_TO = files.ROOT / "docs/how-to/check-in-ci.md"
SPECS = {
    "OnePasswordItem": item("A")["spec"],
    "ClusterOnePasswordItem": {"namespaces": ["shop"], "template": {"spec": item("A")["spec"]}},
    "StringSecret": {"fields": [{"fieldName": "A"}]},
    "BasicAuth": {"data": {"A": "a"}},
    "SSHKeyPair": {"data": {"A": "a"}},
}


@pytest.fixture
def repository(tmp_path):
    shutil.copytree(files.ROOT / "examples/kustomize", tmp_path, dirs_exist_ok=True)
    shutil.copy(files.ROOT / "examples/ci/vault-snapshot.yaml", tmp_path)
    return tmp_path


@pytest.fixture
def build(repository):
    def run(*manifests, configured=True, **fields):
        (repository / "base/shop.yaml").write_text(stream(*manifests))
        overlay = {"namespace": "shop", "resources": ["../base"], "namePrefix": "prod-"} | fields
        overlay |= {"components": ["../name-references"]} if configured else {}
        (repository / "prod/kustomization.yaml").write_text(stream(overlay))
        return clients.run("kustomize", "build", "prod", home=repository).stdout

    return run


def readers(name):
    """Return an object of each kind that names a Secret in each way, and how often they do."""
    container = {"env": [{"valueFrom": {"secretKeyRef": {"name": name, "key": "A"}}}]}
    container["envFrom"] = [{"secretRef": {"name": name}}]
    volumes = [
        {"secret": {"secretName": name}},
        {"projected": {"sources": [{"secret": {"name": name}}]}},
        {"csi": {"nodePublishSecretRef": {"name": name}}},
    ]
    pull = {"imagePullSecrets": [{"name": name}]}
    login = {"nginx.ingress.kubernetes.io/auth-secret": name}
    listeners = [{"tls": {"certificateRefs": [{"name": name}]}}]
    objects = [
        manifest("v1 ServiceAccount", "a") | pull,
        manifest(
            "networking.k8s.io/v1 Ingress",
            "a",
            annotations=login,
            spec={"tls": [{"secretName": name}]},
        ),
        manifest("gateway.networking.k8s.io/v1 Gateway", "a", spec={"listeners": listeners}),
        manifest("example.com/v1 Other", "a", spec={"template": "text"}),
    ]
    for kind in workloads.KINDS:
        pod = {"containers": [container], "initContainers": [container], "volumes": volumes} | pull
        body = {"spec": pod}
        for step in reversed(kind.templates[-1] if kind.templates else ()):
            body = {step: body}
        objects.append(manifest(f"{kind.api_version} {kind.name}", "a") | body)
    return objects, 4 + 8 * len(workloads.KINDS)


@pytest.mark.parametrize("kind", kinds.ALL, ids=lambda kind: kind.name)
def test_each_reference_follows_a_renamed_manifest(build, kind):
    maker = manifest(f"{kind.api_version} {kind.name}", "db", spec=SPECS[kind.name])
    using, count = readers("db")
    built = build(maker, *using, nameSuffix="-v2")
    assert re.findall(r"[\w-]*\bdb\b[\w-]*", built) == ["prod-db-v2"] * (1 + count)
    assert findings("-", stdin=built) == []


@pytest.mark.parametrize("kind", [kinds.ITEM, kinds.GENERATORS[0]], ids=lambda kind: kind.name)
@pytest.mark.parametrize(("own", "expected"), [("other", "db"), ("db", "prod-db")])
def test_a_stated_secret_name_and_its_references_stay_together(build, kind, own, expected):
    spec = SPECS[kind.name] | {"secret": {"name": "db"}}
    built = build(manifest(f"{kind.api_version} {kind.name}", own, spec=spec), deployment("A"))
    assert list(authoring.secrets(authoring.render(built))) == [expected]
    assert re.search(r"secretKeyRef:\s+key: A\s+name: (.*)", built)[1] == expected
    assert findings("-", stdin=built) == []


def test_a_merge_follows_its_secret_and_a_secret_from_elsewhere_keeps_its_name(build):
    merging = item("A", name="more", secret={"name": "db", "mode": "Merge"})
    built = build(manifest("v1 Secret", "db"), merging, deployment("A", "theirs"))
    assert (built.count("name: prod-db\n"), built.count("name: theirs\n")) == (2, 1)


@pytest.mark.parametrize(
    "renaming",
    [{}, {"namePrefix": "", "nameSuffix": "-v2"}, {"namePrefix": "eu-prod-", "nameSuffix": "-v2"}],
)
@pytest.mark.parametrize("kind", [kinds.ITEM, kinds.GENERATORS[0]], ids=lambda kind: kind.name)
def test_output_without_the_configuration_gets_a_warning(build, kind, renaming):
    maker = manifest(f"{kind.api_version} {kind.name}", "db", spec=SPECS[kind.name])
    built = build(maker, deployment("A", name="my-web"), configured=False, **renaming)
    (finding,) = findings("-", stdin=built)
    assert built.split("\n")[finding["line"] - 1].strip() == "name: db"
    assert (finding["level"], "nameReference" in finding["message"]) == ("warning", True)
    assert (files.ROOT / re.search(r"examples/\S+", finding["message"])[0]).is_dir()


def test_a_reference_to_a_manifest_whose_secret_has_another_name_gets_a_warning():
    text = f"{stream(item('A', secret={'name': 'login'}))}---\n# Source: a/templates/b.yaml\n"
    (finding,) = findings("-", stdin=text + stream(deployment("A")))
    assert "Refer to its spec.secret.name" in finding["message"]


@pytest.mark.parametrize(
    "text",
    [
        stream(item("A", name="prod-db"), deployment("A")),
        stream(item("A", name="prod-db", namespace="a"), deployment("A", name="prod-web")),
        stream(item("A", name="prod-db"), deployment("A", name="prod-web", optional=True)),
        stream(
            item("A", name="prod-db"), deployment("A", name="prod-web"), deployment("A", "prod-db")
        ),
        stream(item("A", name="prod-db"), item("A"), deployment("A", name="prod-web")),
        stream(item("A", name="prod-db"))
        + f"---\n# Source: a/templates/b.yaml\n{stream(deployment('A', name='prod-web'))}",
    ],
    ids=["no common prefix", "another namespace", "optional", "in use", "both exist", "Helm"],
)
def test_a_similar_name_alone_is_no_finding(text):
    assert findings("-", stdin=text) == []


def test_a_secret_that_another_file_makes_was_not_renamed(tmp_path):
    (tmp_path / "a.yaml").write_text(stream(item("A", secret={"name": "more"}), deployment("A")))
    assert len(findings(tmp_path)) == 1
    (tmp_path / "b.yaml").write_text(stream(manifest("bitnami.com/v1alpha1 SealedSecret", "db")))
    assert findings(tmp_path) == []


def test_common_annotations_are_not_misplaced(build):
    switch = {"operator.1password.io/auto-restart": "true"}
    others = manifest("v1 Service", "a"), manifest("batch/v1 Job", "a")
    built = build(item("A"), deployment("A"), *others, commonAnnotations=switch)
    assert built.count("auto-restart") == 6
    assert findings("-", stdin=built) == []


def test_actionlint_accepts_the_job(tmp_path):
    assert clients.run("actionlint", WORKFLOW, home=tmp_path).stdout == ""
    (tmp_path / "typo.yaml").write_text(WORKFLOW.read_text().replace("runs-on", "run-on"))
    assert clients.run("actionlint", "typo.yaml", home=tmp_path, check=False).returncode == 1


def test_the_jobs_steps_pass_and_then_find_what_the_how_to_shows(repository):
    folders = Path(sys.executable).parent, Path(files.program("kustomize")).parent
    environment = {"PATH": os.pathsep.join(map(str, folders)), "PYTHONPATH": files.ROOT / "hooks"}
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["validate"]["steps"]

    def run():
        scripts = (step["run"] for step in steps if step.get("name", "").startswith("Check"))
        shell = [files.program("bash"), "--noprofile", "--norc", "-eo", "pipefail", "-c"]
        options = {"cwd": repository, "env": environment, "capture_output": True, "text": True}
        return [subprocess.run([*shell, script], **options) for script in scripts]

    assert [process.returncode for process in run()] == [0, 0]
    shop = repository / "base/shop.yaml"
    shop.write_text(shop.read_text().replace("key: PGPASSWORD", "key: PG_PASSWORD"))
    for result in run():
        assert result.returncode == 1
        assert result.stdout.splitlines()[0].split("::")[2] in HOW_TO.read_text()


def test_the_how_tos_snapshot_is_the_examples():
    example = files.ROOT / "examples/ci/vault-snapshot.yaml"
    assert example.read_text() in HOW_TO.read_text()
    assert [vault.title for vault in vault_files.load(example).vaults()] == ["Demo"]
