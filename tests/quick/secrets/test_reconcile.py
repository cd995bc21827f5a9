"""A sync reads its Secret once, and once more only if it has had to wait since."""

import pytest

from ophooks.base import formats
from ophooks.base.backoff import TokenBucket
from ophooks.base.metadata_keys import ITEM_NAME, ITEM_PATH
from ophooks.kube.cluster import ClusterError
from ophooks.kube.objects import Resource
from ophooks.onepassword.connect import ConnectClient
from ophooks.resources import requests
from ophooks.templates import filters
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
        hooks.account.edit(hooks.synced(), {"key": "two"})
    hooks.restart(source=Overtaken)
    response = hooks.post(hooks.request())
    assert response.json["children"] == [] if is_new else response.status_code == 429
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
    load, parse = formats.load, requests.ReportedStatus
    monkeypatch.setattr(formats, "load", lambda text: texts.append(text) or load(text))
    monkeypatch.setattr(requests, "ReportedStatus", lambda **kw: statuses.append(1) or parse(**kw))
    assert hooks.sync().outcome == ("True", "Synced")
    assert (len([text for text in texts if text]), len(statuses)) == (1, 1)


def test_a_secret_that_is_replaced_during_a_bcrypt_hash_is_not_overwritten(hooks, monkeypatch):
    spec = {"fields": [{"fieldName": "password"}], "templates": {"h": "{{ password | bcrypt }}"}}
    parent, real = Parent(hooks, spec, "StringSecret"), filters.bcrypt_hash
    parent.settle()

    def overtaken(*arguments):
        hooks.delete_secret()
        hooks.put_secret({"password": "theirs"}, metadata={"uid": "theirs"})
        return real(*arguments)

    real.cache_clear()  # A hash from the cache takes no time.
    monkeypatch.setattr(filters, "bcrypt_hash", overtaken)
    assert hooks.metacontroller.sync(parent.raw).status_code == 429
    assert data(hooks.secret()) == {"password": "theirs"}


def asking(hooks, name, secret="app", title="App"):
    return hooks.put_deployment(name, {ITEM_PATH: f"vaults/Prod/items/{title}", ITEM_NAME: secret})


def test_a_deleted_child_that_the_request_still_has_is_not_made_from_an_older_version(hooks):
    engine, item_id, behind = hooks.metacontroller, hooks.store("App", {"key": "one"}), hooks.client
    for number in range(TokenBucket.BURST + 1):  # They use up the refetches for deleted Secrets.
        engine.sync(asking(hooks, f"other-{number}", f"other-{number}"))
    engine.sync(asking(hooks, "web"))
    engine.sync(hooks.deployment())
    hooks.account.edit(item_id, {"key": "two"})
    hooks.restart()
    engine.sync(hooks.deployment())
    request = engine.request(hooks.deployment())
    hooks.delete_secret()
    hooks.client = behind
    engine.carry_out(request, engine.send(request))
    assert data(hooks.secret()) == {"key": "two"}


def test_a_transfer_whose_search_failed_is_tried_again(hooks, monkeypatch):
    def fail(_address):
        raise ClusterError("The Kubernetes API does not answer.")

    engine = hooks.metacontroller
    hooks.store("App", {"key": "one"})
    hooks.store("Other", {"key": "other"})
    for name in ("web", "peer"):
        engine.sync(asking(hooks, name))
    hooks.edit_secret(immutable=True)
    with monkeypatch.context() as patch:
        patch.setattr(hooks.cluster, "list", fail)
        assert engine.sync(asking(hooks, "web", title="Other")).status_code == 503
    assert engine.sync(hooks.deployment()).status_code == 429
    assert Resource(hooks.secret()).controller["name"] == "peer"
