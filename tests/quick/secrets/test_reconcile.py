"""A sync reads its Secret once, and once more only if it has had to wait since."""

import pytest

from ophooks.base import formats
from ophooks.onepassword.connect.client import ConnectClient
from tests.quick.helpers.custom_resources import Parent
from tests.support.api import data, encode


def reads_of_a_sync(hooks, monkeypatch, sync):
    kinds, get = [], hooks.context.live_secret
    with monkeypatch.context() as patch:
        patch.setattr(hooks.context, "live_secret", lambda *at: kinds.append(at) or get(*at))
        sync()
    return len(kinds)


def test_only_a_sync_that_waits_for_1password_reads_twice(hooks, monkeypatch):
    hooks.synced()
    assert reads_of_a_sync(hooks, monkeypatch, hooks.sync) == 1
    hooks.restart()
    assert reads_of_a_sync(hooks, monkeypatch, hooks.sync) == 2


def test_a_steady_generator_reads_once(hooks, monkeypatch):
    parent = Parent(hooks, {"fields": [{"fieldName": "password"}]}, "StringSecret")
    parent.settle()
    assert reads_of_a_sync(hooks, monkeypatch, parent.sync) == 1


@pytest.mark.parametrize("is_new", [True, False])
def test_a_secret_that_is_written_during_the_wait_is_not_overwritten(hooks, is_new):
    class Overtaken(ConnectClient):
        def item(self, *ids):
            if hooks.secret():
                hooks.delete_secret()
            hooks.put_secret({"key": "theirs"}, metadata={"uid": "theirs"})
            return super().item(*ids)

    if is_new:
        hooks.store("App", {"key": "one"})
        hooks.ask()
    else:
        hooks.synced()
    hooks.restart(source=Overtaken)
    assert hooks.post(hooks.request()).status_code == 429
    assert hooks.settle().outcome == ("False", "SecretConflict")
    assert data(hooks.secret()) == {"key": "theirs"}


def test_a_secret_that_appears_while_a_value_is_made_is_not_overwritten(hooks, monkeypatch):
    parent = Parent(hooks, {"fields": [{"fieldName": "password"}]}, "StringSecret")
    monkeypatch.setattr(
        "secrets.token_bytes",
        lambda size: hooks.put_secret({"password": "theirs"}) and bytes(size),
    )
    assert parent.call().status_code == 429
    assert hooks.secret()["data"] == encode({"password": "theirs"})


def test_a_steady_sync_parses_the_record_and_the_status_once(hooks, monkeypatch):
    hooks.synced()
    texts, statuses = [], []
    load, parse = formats.load, formats.valid_fields
    monkeypatch.setattr(formats, "load", lambda text: texts.append(text) or load(text))
    monkeypatch.setattr(formats, "valid_fields", lambda *given: statuses.append(1) or parse(*given))
    assert hooks.sync().outcome == ("True", "Synced")
    assert (len([text for text in texts if text]), len(statuses)) == (1, 1)
