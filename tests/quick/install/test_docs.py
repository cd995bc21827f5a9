"""The docs name all that exists, and their snippets work."""

import re
import runpy
import shutil
import textwrap

import pytest
import yaml

from ophooks.base.problems import Reason
from ophooks.server import app
from tests.quick.helpers.custom_resources import Parent
from tests.support import authoring, files, sample_vault

PAGES = sorted(
    path
    for pattern in ("*.md", "docs/**/*.md", "examples/*.md", "bench/*.md", "tests/**/README.md")
    for path in files.ROOT.glob(pattern)
)


def page(name):
    return (files.ROOT / "docs" / name).read_text()


def test_every_reason_route_and_setting_is_described():
    source = (files.ROOT / "hooks/ophooks/settings.py").read_text()
    settings = set(re.findall(r'"([A-Z]+(?:_[A-Z]+)+|KUBECONFIG)"', source))
    assert "POLLING_INTERVAL" in settings
    assert [name for name in (*settings, *app.HOOKS) if name not in page("settings.md")] == []
    assert [reason for reason in Reason if f"`{reason}`" not in page("troubleshooting.md")] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(files.ROOT)))
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        text = (path.parent / (target or path.name)).read_text()
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings),
        ]


@pytest.mark.parametrize(
    ("heading", "comes", "goes"),
    [
        ("A service account", "OP_SERVICE_ACCOUNT_TOKEN_FILE", "OP_CONNECT_TOKEN_FILE"),
        ("Generated secrets", "ophooks-sshkeypairs", "onepassword-token"),
        ("A policy", "vaults: [Team A]", None),
        ("Argo Rollouts", "'resources': ['rollouts']", None),
        ("Reloader's annotations", "/v1/reloader/sync", "/v1/workloads/customize"),
        ("Leaving bare Pods out", None, "ophooks-pods"),
        ("Connect with a private CA", "SSL_CERT_FILE", "http://onepassword-connect"),
    ],
)
def test_each_option_of_the_install_builds(heading, comes, goes, tmp_path):
    snippet = re.search(rf"### {heading}\n.*?```yaml\n(.*?)```", page("install.md"), re.DOTALL)[1]
    shutil.copytree(files.ROOT / "metacontroller", tmp_path / "metacontroller")
    overlay = tmp_path / "examples/install"
    overlay.mkdir(parents=True)
    (overlay / "kustomization.yaml").write_text(f"resources: [../../metacontroller]\n{snippet}")
    before, after = str(files.kustomize("metacontroller")), str(files.kustomize(overlay))
    assert not comes or (comes in after and comes not in before)
    assert not goes or (goes in before and goes not in after)


@pytest.mark.parametrize("path", ["README.md", "docs/onepassworditem.md"])
def test_the_manifests_with_templates_work_on_the_sample_vault(hooks, path):
    blocks = re.findall(r"^```yaml\n(.*?)```", (files.ROOT / path).read_text(), re.DOTALL | re.M)
    (spec,) = (yaml.safe_load(block)["spec"] for block in blocks if "{{" in block)
    sample_vault.load(hooks.account)
    assert Parent(hooks, spec).settle().data["STRIPE_KEY"] == "sample-live-key"


def test_the_generated_pages_are_current():
    generated = runpy.run_path(str(files.ROOT / "docs/generate.py"))["generated_files"]()
    stale = [path.name for path, text in generated.items() if path.read_text() != text]
    assert stale == [], "run make generate"


def test_every_page_is_two_links_from_the_readme_at_most():
    def linked(path):
        targets = re.findall(r"\]\((?!http)([^)#]+\.md)", path.read_text())
        return {(path.parent / target).resolve() for target in targets}

    near = linked(files.ROOT / "README.md")
    reached = near.union(*map(linked, near))
    assert {path.resolve() for path in files.ROOT.glob("docs/**/*.md")} - reached == set()


def test_the_teams_policy_passes_the_check_that_the_page_gives(tmp_path):
    text = page("how-to/set-up-teams.md")
    rules = textwrap.dedent(re.search(r"```yaml\n(.*?) *```", text, re.DOTALL)[1])
    (tmp_path / "policy.yaml").write_text(rules)
    command = re.search(r"ophooks (validate .*)", text)[1]
    result = authoring.run(*command.replace("policy.yaml", str(tmp_path / "policy.yaml")).split())
    assert result.exit_code == 0, result.output
