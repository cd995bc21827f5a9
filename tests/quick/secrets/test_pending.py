"""A new item keeps the API server's default status while its Secret is first written."""

import pytest

from ophooks.resources.requests import PENDING


@pytest.fixture
def new(hooks):
    hooks.store("App", {"key": "one"})
    hooks.ask(status=PENDING)


def test_the_default_status_is_not_ready():
    assert [(each["type"], each["status"]) for each in PENDING["conditions"]] == [
        ("Ready", "Unknown")
    ]


@pytest.mark.usefixtures("new")
def test_the_first_status_that_is_written_describes_the_observed_secret(hooks):
    hooks.save(first := hooks.sync())
    assert (first.data, first.status) == ({"key": "one"}, PENDING)
    assert hooks.sync().outcome == ("True", "Synced")


@pytest.mark.usefixtures("new")
def test_a_second_attempt_to_create_the_secret_shows_in_the_status(hooks):
    hooks.sync()
    assert hooks.sync().outcome == ("Unknown", "Writing")


@pytest.mark.usefixtures("new")
@pytest.mark.parametrize(
    ("spec", "outcome"),
    [
        ({"secret": {"labels": {"team": "shop"}}}, ("Unknown", "Writing")),
        ({"itemPath": "vaults/Prod/items/Missing"}, ("False", "ItemNotFound")),
    ],
)
def test_an_edit_before_the_first_sync_gets_a_status_at_once(hooks, spec, outcome):
    hooks.edit(spec=spec)
    assert hooks.sync().outcome == outcome


def test_a_problem_gets_a_status_at_once(hooks):
    hooks.ask("Missing", status=PENDING)
    assert hooks.sync().outcome == ("False", "ItemNotFound")


@pytest.mark.usefixtures("new")
def test_a_strangers_secret_is_not_overwritten(hooks):
    hooks.put_secret({"theirs": "1"})
    answer = hooks.sync()
    assert (answer.children, answer.outcome) == ([], ("False", "SecretConflict"))
