"""`ophooks validate` on manifests that have Flux's ${VARIABLES}."""

import pytest

from ophooks.base.metadata_keys import AUTO_RESTART, ITEM_PATH, MITTWALD, RESTART_WINDOW
from tests.support import authoring
from tests.support.authoring import SAMPLE_VAULT, findings
from tests.support.key_references import deployment, item, manifest, stream

GENERATED = {f"{MITTWALD}autogenerate": "password", f"{MITTWALD}length": "${LENGTH}"}


def told(*manifests, options=()):
    reported = findings("-", *options, stdin=stream(*manifests))
    return [(finding["level"], finding["message"]) for finding in reported]


@pytest.mark.parametrize(
    "resource",
    [
        item("a", name="${APP}-env", namespace="${NAMESPACE:=shop}"),
        item("${APP}_KEY", secret={"name": "${DOMAIN/./-}-tls", "labels": {"app": "${APP}"}}),
        item(data={"a": "{{ op://Prod/${APP}/password }}"}),
        item(itemPath="${ITEM}", annotations={AUTO_RESTART: "${RESTART}"}),
        manifest("v1 Namespace", "shop", annotations={RESTART_WINDOW: "${WINDOW}"}),
        manifest("v1 Secret", "db", annotations=GENERATED),
        manifest("v1 Secret", "db", annotations={ITEM_PATH: "${ITEM}"})
        | {"data": {f"key{n}": f"${{BASE64_{n}}}" for n in range(20)}},
    ],
)
def test_a_variable_is_no_error(resource):
    assert {level for level, _ in told(resource)} <= {"note"}


def test_a_note_tells_of_a_manifest_that_is_not_valid_without_flux():
    ((level, message),) = told(item("a", name="${APP}"))
    assert (level, "only once Flux replaces" in message) == ("note", True)
    assert told(item(data={"a": "${HOME}"})) == []
    assert authoring.render(stream(item("a", name="${APP}"))).exit_code == 1


@pytest.mark.parametrize(
    "resource",
    [
        item("a", name="Upper_${APP}"),
        item("a", name="$${APP}"),
        item("a", secret={"nmae": "${APP}"}),
        item(data={"a": "{{ op://Prod/${APP}/password | nothing }}"}),
    ],
)
def test_a_fault_beside_a_variable_is_an_error(resource):
    assert [level for level, _ in told(resource)] == ["error"]


def test_keys_are_checked_where_the_names_have_the_same_variable():
    reader = deployment("PG_PASSWORD", "${APP}", name="${APP}")
    *_, finding = findings("-", stdin=stream(item("PGPASSWORD", name="${APP}"), reader))
    assert finding["message"].startswith('The Secret "${APP}" has no key "PG_PASSWORD".')
    assert (finding["level"], finding["manifest"]) == ("error", "Deployment/${APP}")
    assert told(item("${PREFIX}PASSWORD"), deployment("PG_PASSWORD"))[1:] == []


@pytest.mark.parametrize(
    ("reference", "level"),
    [
        ("${VAULT}/Postgres/password", "note"),
        ("Demo/${APP}/password", "note"),
        ("Demo/Postgres/${APP}_password", "note"),
        ("Demo/Postgres/pasword", "error"),
    ],
)
def test_only_a_name_without_a_variable_is_looked_up(reference, level):
    resource = item(data={"a": f"op://{reference}", "b": "${DOMAIN}"})
    assert {reported for reported, _ in told(resource, options=["--vault-file", SAMPLE_VAULT])} == {
        level
    }
