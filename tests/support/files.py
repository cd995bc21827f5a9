"""Where things are, and loud skips for what this machine lacks."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
ALLOW_ALL_POLICY = ROOT / "tests/support/allow_all_policy.yaml"
SHARED = ROOT.parent / "shared"

METACONTROLLER_CRDS = Path(
    os.environ.get("METACONTROLLER_CRDS", SHARED / "engine/metacontroller-crds.yaml")
)
OPERATOR_CRD = Path(os.environ.get("OPERATOR_CRD", SHARED / "spec/operator-crd.yaml"))
TERRAFORM_PLUGINS = ROOT / ".tools/plugins"
TOOLS = ROOT / ".tools/bin"

_FROM_MAKE_TOOLS = (
    *("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "kustomize"),
    *("actionlint", "flux", "helm", "jq", "kubeconform", "lua", "ssh-keygen", "tofu"),
)
# All that any test runs.
PROGRAMS = (*_FROM_MAKE_TOOLS, "htpasswd", "metacontroller", "promtool")

_SKIP = "NOT TESTED: missing {} (see tests/README.md)"


def require(*needs):
    """Skip the test unless all these programs (by name) and files (by Path) are there."""
    if absent := _missing(needs):
        pytest.skip(_SKIP.format(", ".join(absent)))


def all_missing(skip_reasons):
    """Return what these skips name, and whatever else a test would miss once that is there."""
    matches = (re.search(r"NOT TESTED: missing (.*) \(see ", reason) for reason in skip_reasons)
    named = {name for match in matches if match for name in match[1].split(", ")}
    others = _missing([*PROGRAMS, METACONTROLLER_CRDS, OPERATOR_CRD, TERRAFORM_PLUGINS])
    return sorted(named.union(others))


def how_to_get(missing):
    """Return the command that runs the skipped tests, and what it cannot install by itself."""
    installed = {*_FROM_MAKE_TOOLS, str(TERRAFORM_PLUGINS)}
    if others := [Path(name).name for name in missing if name not in installed]:
        return f"make tools test (first add {', '.join(others)}: see tests/README.md)"
    return "make tools test"


def program(name):
    require(name)
    return _which(name)


def documents(path):
    require(path)
    return [document for document in _load_all(path.read_text()) if document]


def kustomize(folder):
    built = subprocess.run(
        [program("kustomize"), "build", ROOT / folder], check=True, stdout=subprocess.PIPE
    )
    return _load_all(built.stdout)


def _load_all(text):
    return list(yaml.load_all(text, yaml.CSafeLoader))


def _missing(needs):
    return [str(need) for need in needs if not _is_there(need)]


def _is_there(need):
    return need.exists() if isinstance(need, Path) else _which(need)


def _which(name):
    return shutil.which(name, path=f"{TOOLS}{os.pathsep}{os.environ['PATH']}")
