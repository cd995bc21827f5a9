"""The version, the workflow and the make targets of a release. Nothing here reaches a registry."""

import os
import subprocess

import pytest
import yaml

from ophooks.version import LABEL, VERSION
from tests.support import clients, files

WORKFLOW = files.ROOT / ".github/workflows/ci.yaml"
JOBS = yaml.safe_load(WORKFLOW.read_text())["jobs"]


def run(*command, **env):
    env["PATH"] = os.environ["PATH"]
    return subprocess.run(command, cwd=files.ROOT, env=env, capture_output=True, text=True)


def test_the_install_and_the_chart_show_the_version():
    chart = yaml.safe_load((files.ROOT / "charts/ophooks/Chart.yaml").read_text())
    assert (chart["version"], chart["appVersion"]) == (VERSION, VERSION)
    install = files.kustomize("metacontroller")
    assert {one["metadata"]["labels"][LABEL] for one in install} == {VERSION}
    (spec,) = (one["spec"] for one in install if one["kind"] == "Deployment")
    assert spec["template"]["spec"]["containers"][0]["image"] == f"ophooks:{VERSION}"
    assert LABEL not in spec["selector"]["matchLabels"]


def test_actionlint_finds_nothing(tmp_path):
    assert clients.run("actionlint", WORKFLOW, home=tmp_path).stdout == ""


@pytest.mark.parametrize(("tag", "code"), [(f"v{VERSION}", 0), ("v0.0.1", 1)])
def test_only_the_versions_tag_is_released(tag, code):
    check = next(step["run"] for step in JOBS["release"]["steps"] if "run" in step)
    assert run("bash", "-e", "-c", check, GITHUB_REF_NAME=tag).returncode == code


@pytest.mark.parametrize(
    ("image", "tag"),
    [
        ("example.com/ophooks", f"example.com/ophooks:{VERSION}"),
        ("example.com:5000/ophooks", f"example.com:5000/ophooks:{VERSION}"),
        ("example.com/ophooks:mine", "example.com/ophooks:mine"),
    ],
)
def test_make_image_pushes_both_architectures_with_an_sbom(image, tag):
    words = run("make", "--dry-run", "image", f"IMAGE={image}").stdout.split()
    assert {"linux/amd64,linux/arm64", "--sbom=true", "--push", tag} <= set(words)


def test_make_image_asks_for_a_name():
    assert "IMAGE=" in run("make", "--dry-run", "image").stderr
