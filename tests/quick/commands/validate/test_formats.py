"""How `ophooks validate` tells a finding: to a person, to a script and to GitHub Actions."""

import json
import re
import shutil
from pathlib import Path
from urllib.parse import unquote

import pytest
import yaml

from tests.support import authoring, clients
from tests.support.files import ROOT
from tests.support.key_references import deployment, item, manifest, stream

BROKEN = stream(item("A", namespace="shop", typo=1))
WARNED = stream(manifest("v1 Pod", "a", annotations={"operator.1password.io/auto-restart": "t"}))


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(line):
    """Parse a workflow command as GitHub's runner does."""
    name, properties, message = re.fullmatch(r"::(\w+) (.*?)::(.*)", line).groups()
    pairs = (pair.split("=", 1) for pair in properties.split(","))
    return name, {key: unquote(value) for key, value in pairs}, unquote(message)


def test_a_finding_in_a_stream_names_its_manifest_and_one_in_a_file_does_not():
    (in_stream,) = authoring.remarks(authoring.validate(BROKEN))
    Path("a.yaml").write_text(BROKEN)
    (in_file,) = authoring.remarks(authoring.run("validate", "a.yaml"))
    assert in_stream == in_file.replace("a.yaml", "<stdin>") + " [OnePasswordItem/shop/db]"


def test_a_finding_in_helms_output_names_the_template(tmp_path):
    shutil.copytree(ROOT / "examples/helm", "chart")
    Path("chart/templates/more.yaml").write_text(stream(item("A"), deployment("B")))
    built = clients.run("helm", "template", "shop", "chart", home=tmp_path).stdout
    chart = yaml.safe_load(Path("chart/Chart.yaml").read_text())["name"]
    Path("built.yaml").write_text(f"{built}---\n{BROKEN}", newline="\r\n")
    for result in (authoring.run("validate", "built.yaml"), authoring.validate(built)):
        assert authoring.remarks(result)[0].endswith(
            f" [Deployment/web, from {chart}/templates/more.yaml]"
        )
    sources = [finding["source"] for finding in authoring.findings("built.yaml")]
    assert sources == [f"{chart}/templates/more.yaml", None]


def test_a_document_that_cannot_be_parsed_still_has_its_template():
    (remark,) = authoring.remarks(authoring.validate("---\n# Source: a/templates/b.yaml\na: b: c"))
    assert remark.endswith(" [a/templates/b.yaml]")


def test_json_is_one_document_and_the_exit_code_is_the_same():
    Path("a.yaml").write_text(f"{BROKEN}---\n{WARNED}")
    Path("policy.yaml").write_text("# nothing")
    result = authoring.run("validate", ".", "--policy", "policy.yaml", "--format", "json")
    report = json.loads(result.stdout)
    assert "It is empty." in report["findings"][0].pop("message")
    assert 'no field "typo"' in report["findings"][1].pop("message")
    assert "Nothing reads" in report["findings"][2].pop("message")
    keys = ("file", "line", "level", "manifest", "source")
    rows = [
        ("policy.yaml", None, "error", None, None),
        ("a.yaml", 9, "error", "OnePasswordItem/shop/db", None),
        ("a.yaml", 16, "warning", "Pod/a", None),
    ]
    assert (result.exit_code, report) == (
        1,
        {
            "checked": {"manifests": 2, "files": 2, "policies": 1},
            "errors": 2,
            "warnings": 1,
            "findings": [dict(zip(keys, row, strict=True)) for row in rows],
        },
    )


def test_a_path_that_cannot_be_read_hides_no_finding_and_gives_no_half_report():
    Path("a.yaml").write_text(BROKEN)
    text, report = (
        authoring.run("validate", "a.yaml", "none", "--format", form) for form in ("text", "json")
    )
    assert (text.exit_code, text.stdout[:9]) == (2, "a.yaml:9:")
    assert (report.exit_code, report.stdout) == (2, "")


def test_github_gets_each_level_with_its_file_and_line():
    Path("a.yaml").write_text(f"{BROKEN}---\n{WARNED}---\n{BROKEN}sops: {{mac: a}}")
    result = authoring.run("validate", "./a.yaml", "--format", "github")
    commands = [command(line) for line in authoring.remarks(result)]
    assert [(name, place["file"], place["line"]) for name, place, _ in commands] == [
        ("error", "a.yaml", "9"),
        ("warning", "a.yaml", "16"),
        ("notice", "a.yaml", "18"),
    ]
    assert [message for _, _, message in commands] == authoring.remarks(
        authoring.run("validate", "a.yaml")
    )
    assert result.exit_code == 1
    (line,) = authoring.remarks(authoring.validate(BROKEN, "--format", "github"))
    assert command(line)[1] == {"title": "ophooks: OnePasswordItem/shop/db"}


def test_no_name_can_end_a_workflow_command_or_start_another():
    odd = "a,line=1::b%0A\r\n::error::c"
    Path(f"{odd}.yaml").write_text(stream(item("A", name=odd)))
    result = authoring.run("validate", ".", "--format", "github")
    (line,) = authoring.remarks(result)
    _, properties, message = command(line)
    shown = odd.replace("\r\n", "\\r\\n")
    title = f"ophooks: OnePasswordItem/{shown}"
    assert properties == {"file": f"{odd}.yaml", "line": "4", "title": title}
    assert message.startswith(f"{shown}.yaml:4: error: ")


@pytest.mark.parametrize("name", ["a\n::error::b", "a\r::error::b", " ::error::b", "a##[error]b"])
@pytest.mark.parametrize(
    "command",
    [
        ["validate"],
        ["validate", "--format=json"],
        ["validate", "--policy"],
        ["validate", "-", "--vault-file"],
        ["convert"],
        ["convert", "-", "--write-policy"],
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("exists", [False, True])
def test_a_path_starts_no_command_in_a_github_log(tmp_path, monkeypatch, name, command, exists):
    monkeypatch.chdir(tmp_path)
    if exists:
        (tmp_path / name).write_text("kind: ExternalSecret\n\tonepassword.com/v1")
    result = authoring.run(*command, name, stdin="a: b")
    assert result.exit_code in (1, 2)
    assert "##[" not in result.output
    assert not any(line.lstrip().startswith("::") for line in result.output.splitlines())
