"""`ophooks validate` among all else that a repository holds, and behind the real clients."""

import shutil
from pathlib import Path

import pytest

from tests.support import authoring, clients
from tests.support.authoring import remarks
from tests.support.files import ROOT
from tests.support.yaml_cases import HEAD

ITEM = f"{HEAD}  itemPath: vaults/Prod/items/App\n"
PATCH = f"{HEAD}  secret: {{name: other}}\n"
FILES = {
    "base/item.yaml": ITEM,
    "base/kustomization.yaml": "resources: [item.yaml]\n",
    "prod/kustomization.yaml": (
        "resources: [../base]\npatchesStrategicMerge: [./old.yaml]\npatches:\n"
        "- path: patches/name.yaml\n- {path: json.yaml, target: {kind: OnePasswordItem}}\n"
    ),
    "prod/old.yaml": PATCH,
    "prod/patches/name.yaml": PATCH,
    "prod/json.yaml": "- {op: replace, path: /spec/itemPath, value: vaults/a/items/b}\n",
    "other-chart/Chart.yaml": "name: other\n",
    "other-chart/templates/service.yaml": "kind: Service\n{{- include 'labels' . }}\n",
    "stack.yaml": "Resources:\n  A: {Value: !Ref OnePasswordToken, B: !GetAtt [a, b]}\n",
    "playbook.yml": "- name: {{ name }}\n  when: yes\n",
    "tsconfig.json": '{\n  // A comment: "here"\n  "a": [1,],,\n}\n',
    "sealed.yaml": ITEM.replace("vaults/", "ENC[") + "sops: {mac: 'ENC[a]'}\n",
    "notes.txt": HEAD,
    "node_modules/a/item.yaml": HEAD,
}


@pytest.fixture
def repository(tmp_path, monkeypatch):
    folder = tmp_path / "repository"
    shutil.copytree(ROOT / "examples/helm", folder / "chart")
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    monkeypatch.chdir(folder)
    return folder


def test_a_whole_repository_gives_no_false_alarm_and_names_what_is_not_checked(repository):
    (repository / "loop").symlink_to(repository)
    (repository / "dangling.yaml").symlink_to("none")
    result = authoring.run("validate", "--strict", ".", "base/item.yaml")
    assert [
        (remark.split(":")[0], remark.split(": ")[2].split(".")[0]) for remark in remarks(result)
    ] == [
        ("sealed.yaml", "This is encrypted"),
        ("chart/templates/deployment.yaml", "This is a Helm template"),
        ("chart/templates/item.yaml", "This is a Helm template"),
        ("prod/old.yaml", "This is a patch"),
        ("prod/patches/name.yaml", "This is a patch"),
    ]
    assert (result.exit_code, "Checked 1 manifest in" in result.stdout) == (0, True)


def test_a_template_that_is_named_as_a_manifest_is_an_error(repository):
    assert authoring.run("validate", "chart/templates/item.yaml").exit_code == 1
    assert authoring.run("validate", "other-chart/templates/service.yaml").exit_code == 0


def test_a_path_that_leads_out_of_a_chart_is_no_template(repository, monkeypatch):
    Path("item.yaml").write_text(ITEM + "  data: {a: '{{ password }}'}")
    monkeypatch.chdir("chart/templates")
    assert authoring.run("validate", "../../item.yaml").exit_code == 0


@pytest.mark.parametrize(
    ("pattern", "code"),
    [
        *(
            (glob, 0)
            for glob in ("old", "./a/old/", "*.yml", "a/*/bad.yml", "**/a/**", "a/**/*.yml")
        ),
        *((glob, 1) for glob in ("ol", "b/old", "a*.yml", "repository", ".")),
    ],
)
def test_a_file_can_be_excluded(repository, pattern, code):
    Path("a/old").mkdir(parents=True)
    Path("a/old/bad.yml").write_text(HEAD)
    assert authoring.run("validate", repository, "--exclude", repository / "a").exit_code == 0
    for path in (".", "a/old/bad.yml", repository):
        assert authoring.run("validate", path, "--exclude", pattern).exit_code == code


@pytest.mark.parametrize(
    ("command", "count"),
    [
        (["helm", "template", "shop", "chart"], "2 manifests"),
        (["kustomize", "build", "prod"], "1 manifest"),
    ],
)
def test_the_output_of_helm_and_kustomize_is_checked(repository, command, count):
    result = authoring.validate(clients.run(*command, home=repository).stdout, "--strict")
    assert result.stdout == f"Checked {count} in 1 file: 0 errors, 0 warnings.\n"


def test_an_annotation_that_kustomize_quotes_needs_no_quotes_in_its_resource(repository):
    text = (ROOT / "examples/annotations/database.yaml").read_text().replace('"32"', "32")
    Path("base/kustomization.yaml").write_text("resources: [./listed.yaml]")
    for name, code in {"base/listed.yaml": 0, "base/other.yaml": 1}.items():
        Path(name).write_text(text)
        assert authoring.run("validate", "--strict", name).exit_code == code
    built = clients.run("kustomize", "build", "base", home=repository).stdout
    assert authoring.validate(built, "--strict").exit_code == 0


def test_our_own_examples_and_install_are_valid():
    policy = ROOT / "metacontroller/components/policy/policy.yaml"
    paths = (ROOT / "examples", ROOT / "metacontroller")
    assert authoring.run("validate", "--strict", "--policy", policy).exit_code == 0
    result = authoring.run("validate", "--strict", *paths)
    assert result.exit_code == 0, result.output
    assert "Checked 0" not in result.stdout
