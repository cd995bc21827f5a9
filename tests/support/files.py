"""Where things are, and loud skips for what this machine lacks."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"

METACONTROLLER_CRDS = Path(
    os.environ.get("METACONTROLLER_CRDS", SHARED / "engine/metacontroller-crds.yaml")
)
OPERATOR_CRD = Path(os.environ.get("OPERATOR_CRD", SHARED / "spec/operator-crd.yaml"))


def program(name):
    found = shutil.which(name, path=f"{ROOT / '.tools/bin'}{os.pathsep}{os.environ['PATH']}")
    if not found:
        pytest.skip(f"NOT TESTED: {name} is not on PATH (see docs/development.md)")
    return found


def documents(path):
    if not path.exists():
        pytest.skip(f"NOT TESTED: {path.name} is missing (see docs/development.md)")
    return [document for document in yaml.safe_load_all(path.read_text()) if document]


def kustomize(folder):
    built = subprocess.run(
        [program("kustomize"), "build", ROOT / folder], check=True, stdout=subprocess.PIPE
    )
    return list(yaml.safe_load_all(built.stdout))
