"""The package works outside the checkout. Its dependencies are borrowed from the tests' venv."""

import os
import shutil
import sys

import pytest

from tests.packaging.tools import copy_source, run
from tests.support.files import ROOT

PIP = (sys.executable, "-m", "pip")


def as_wheel(source, folder):
    run(*PIP, "wheel", "--no-deps", "--no-cache-dir", f"--wheel-dir={folder}", source)
    (wheel,) = folder.glob("*.whl")
    return wheel


def as_git_url(source, folder):
    env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.com")
    for arguments in (["init"], ["add", "."], ["commit", "--message=Test"]):
        run(*git, *arguments, cwd=source, env=env)
    return f"git+{source.as_uri()}"


def schemas(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.json")}


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_an_install_has_the_schemas_and_runs_the_demo(package, tmp_path):
    names = ["pyproject.toml", "README.md", ".gitignore", "hooks", "schemas"]
    source, site = copy_source(names, tmp_path / "source"), tmp_path / "site"
    run(
        *PIP,
        "install",
        "--no-deps",
        "--no-cache-dir",
        f"--target={site}",
        package(source, tmp_path),
    )
    shutil.rmtree(source)

    outside = {"cwd": tmp_path, "env": {"PYTHONPATH": str(site)}}
    where = run(sys.executable, "-c", "import ophooks; print(ophooks.__file__)", **outside)
    assert where.startswith(str(site))
    assert schemas(site / "ophooks/schemas") == schemas(ROOT / "schemas") != {}
    assert "password: sample-password-2" in run(site / "bin/ophooks", "demo", **outside)
