"""A run that lacks a program or a file says at its end what it skipped, and what to do."""

import subprocess
import sys

import pytest

from tests.support import files

ONE_TEST = "tests/cluster/test_items.py::test_deleting_the_item_deletes_its_secret"


@pytest.mark.parametrize("workers", ["0", "1"], ids=["alone", "with workers"])
def test_a_skipped_cluster_test_names_all_that_is_missing(tmp_path, workers):
    tools = tmp_path / "bin"
    tools.mkdir()
    for name in set(files.PROGRAMS) - {"etcd", "metacontroller", "helm"}:
        (tools / name).touch(mode=0o755)
    (tmp_path / "other_tools.py").write_text(
        f"from tests.support import files\nfiles.TOOLS = files.Path({str(tools)!r})\n"
    )
    (tmp_path / "operator.yaml").touch()
    output = subprocess.run(
        [
            *(sys.executable, "-m", "pytest", ONE_TEST, f"--numprocesses={workers}"),
            *("-p", "other_tools", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'run'}"),
            f"--junitxml={tmp_path / 'report.xml'}",
        ],
        env={
            "PATH": str(tools),
            "PYTHONPATH": f"{tmp_path}:{files.ROOT}:{files.ROOT / 'hooks'}",
            "METACONTROLLER_CRDS": str(tmp_path / "crds.yaml"),
            "OPERATOR_CRD": str(tmp_path / "operator.yaml"),
        },
        cwd=files.ROOT,
        text=True,
        capture_output=True,
        check=True,
    ).stdout

    crds = tmp_path / "crds.yaml"
    reason = f"NOT TESTED: missing etcd, metacontroller, {crds} (see "
    assert reason in (tmp_path / "report.xml").read_text()
    assert "NOT TESTED" not in output
    _, skipped, missing, step, _ = output.partition("2 TESTS DID NOT RUN")[2].splitlines()
    assert skipped == "Skipped: 2 in tests/cluster"
    assert missing.startswith("Missing: ")
    # The test does not need Helm, but the next run would stumble over it.
    named = set(missing.removeprefix("Missing: ").split(", "))
    assert named - {str(files.TERRAFORM_PLUGINS)} == {"etcd", "metacontroller", "helm", str(crds)}
    assert step.startswith("To run them: make tools test (first add crds.yaml, metacontroller: ")


def test_make_tools_is_enough_if_it_installs_all_that_is_missing():
    assert files.how_to_get(["etcd", str(files.TERRAFORM_PLUGINS)]) == "make tools test"
