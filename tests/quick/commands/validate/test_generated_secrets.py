"""validate and render on a plain Secret with mittwald's annotations."""

import pytest
import yaml

from ophooks.base.metadata_keys import ITEM_PATH, MITTWALD
from tests.support import authoring
from tests.support.files import ROOT

EXAMPLE = (ROOT / "examples/annotations/database.yaml").read_text()


def rendered(text):
    result = authoring.run("render", "--vault-file", authoring.SAMPLE_VAULT, stdin=text)
    assert result.exit_code == 0, result.output
    return yaml.safe_load(result.stdout)["data"]


def annotated(key, value):
    return EXAMPLE.replace("stringData:", f"    {key}: {value}\nstringData:")


def test_the_how_to_shows_the_example_which_is_valid():
    assert EXAMPLE in (ROOT / "docs/how-to/generate-in-a-secret.md").read_text()
    assert "Checked 1 manifest" in authoring.validate(EXAMPLE, "--strict").stdout


def test_render_prints_one_secret_with_a_sample_for_each_missing_value():
    usual = {"password": "<sample>", "session-key": "<sample>", "username": "<masked>"}
    assert rendered(EXAMPLE) == usual
    assert rendered(f"{EXAMPLE}  password: typed\n") == usual | {"password": "<masked>"}
    both = rendered(annotated(ITEM_PATH, "vaults/Demo/items/Mail"))
    assert both == usual | {"HOST": "<masked>", "PASSWORD": "<masked>"}
    assert rendered(annotated(f"{MITTWALD}type", "basic-auth"))["auth"] == "<sample>"
    assert rendered(annotated(f"{MITTWALD}type", "ssh-keypair").replace('"32"', '"2048"')) == {
        "ssh-privatekey": "<sample>",
        "ssh-publickey": "<sample>",
        "username": "<masked>",
    }


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (EXAMPLE.replace("hex", "hxe"), ":8: error: Invalid"),
        (EXAMPLE.replace('"32"', "32"), ":7: error: "),
        (EXAMPLE.replace("/autogenerate", "/autogenerat"), ":6: warning: Nothing reads"),
        (annotated(f"{MITTWALD}regenerate", "pasword"), ":9: warning: "),
        (f'{EXAMPLE}  password: ""\n', ":11: warning: The Secret's manifest has"),
    ],
)
def test_a_fault_is_told_with_its_line(text, told):
    result = authoring.validate(text, "--strict")
    assert (result.exit_code, result.stdout.count(told)) == (1, 1), result.stdout
