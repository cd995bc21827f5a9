"""Service accounts, with only the SDK's client faked."""

import inspect
import itertools
import re
from datetime import timedelta
from importlib import metadata
from pathlib import Path

import onepassword
import pytest

from ophooks.base import metadata_keys
from ophooks.kube.objects import timestamp
from ophooks.onepassword.items import ItemChange, MayHaveWritten
from ophooks.onepassword.service_account import PHRASES, ServiceAccountClient
from ophooks.version import VERSION
from tests.quick.helpers.fake_sdk import FakeSdk
from tests.support import files
from tests.support.canary import CANARY, leaks

DAY = 24 * 3600


@pytest.fixture
def sdk(hooks):
    return FakeSdk(hooks.account)


def replica(hooks, sdk, **variables):
    def source(config):
        return ServiceAccountClient(config, sdk.authenticate, hooks.clock, hooks.clock.now)

    variables = {"OP_CONNECT_TOKEN": "", "OP_SERVICE_ACCOUNT_TOKEN": "ops_token"} | variables
    return hooks.restart(source=source, **variables)


def test_the_fake_has_the_signatures_of_the_real_client(sdk):
    def names(function):
        return [name for name in inspect.signature(function).parameters if name != "self"]

    assert names(sdk.authenticate) == names(onepassword.Client.authenticate)
    assert names(sdk.items.list) == names(onepassword.Items.list)
    assert names(sdk.items.get) == names(onepassword.Items.get)
    assert names(sdk.items.files.read) == names(onepassword.items_files.ItemsFiles.read)


@pytest.mark.parametrize("allow_empty", ["true", "false"])
def test_a_service_account_gives_the_same_secrets_as_connect(hooks, sdk, allow_empty):
    urls = [{"label": "site", "href": "first", "primary": True}, {"label": "site", "href": "last"}]
    key = {"private key": "k", "public key": "p", "fingerprint": "f", "key type": "ed25519"}
    ids = [
        hooks.store(
            "Login",
            {"notesPlain": "n", "API Key": "é", "none": ""},
            {"a.bin": b"\xff\0"},
            urls=urls,
        ),
        hooks.store("Key", key | {"notesPlain": ""}),
        hooks.store("Doc", {"notesPlain": ""}, {"a": b"1", "doc.pdf": b"2"}, category="DOCUMENT"),
    ]
    parts = [*ids, "login", "Key"]
    for number, part in enumerate(parts):
        hooks.ask(part, f"app-{number}")

    def children():
        """Leave out the seal of what the lists show, since only Connect's have versions."""
        found = [hooks.sync(f"app-{number}").child for number in range(len(parts))]
        return re.sub(r'"inputs":"[^"]*",', "", str(found))

    hooks.restart(ALLOW_EMPTY_VALUES=allow_empty)
    through_connect = children()
    replica(hooks, sdk, ALLOW_EMPTY_VALUES=allow_empty)
    assert children() == through_connect
    assert sdk.calls.count("get") == len(ids)


def test_a_hundred_items_and_a_missing_one_stay_within_the_daily_quota(hooks, sdk):
    """The worst case: both replicas start cold, and take turns at every call."""
    (service, *_) = files.documents(files.ROOT / "metacontroller/service.yaml")
    replicas = [replica(hooks, sdk) for _ in range(service["spec"]["replicas"])]
    names = [f"app-{number}" for number in range(100)]
    for name in names:
        hooks.store(name, {"key": "one"})
        hooks.ask(name, name)
    hooks.ask("missing", "by-title")
    hooks.ask("z" * 26, "by-id")
    turns = itertools.cycle(replicas)
    for name in names:
        hooks.client = next(turns)
        hooks.settle(name)

    # The fake copies each Secret at each sweep, which would take most of this test's time.
    hooks.cluster.get = hooks.cluster.objects.get
    # Calls come far more often than this, but the requests depend only on the age of the lists.
    for second in range(0, DAY, 60):
        hooks.clock.advance(60)
        for hooks.client in replicas:
            hooks.tick()
            hooks.sync(["by-title", "by-id", *names][second // 60 % 102])
    assert hooks.sync("by-id").outcome == ("False", "ItemNotFound")
    assert sdk.calls.count("get") == 100  # The other replica finds each Secret current.
    assert 400 < len(sdk.calls) <= 600


def test_a_rotation_arrives_within_the_polling_interval_for_three_calls(hooks, sdk):
    replica(hooks, sdk)
    item_id = hooks.synced()
    hooks.tick()
    hooks.account.edit(item_id, {"key": "two"})
    sdk.calls.clear()
    for _ in range(0, 600, 2):
        hooks.clock.advance(2)
        hooks.tick()
    assert metadata_keys.NUDGE in hooks.secret()["metadata"]["annotations"]
    assert hooks.sync().data == {"key": "two"}
    assert sdk.calls == ["vaults", "list", "get"]


def test_a_rate_limit_backs_off_and_shows_in_the_status(hooks, sdk):
    replica(hooks, sdk)
    hooks.synced()
    sdk.status = 429
    sdk.calls.clear()
    for _ in range(0, 4 * 3600, 30):
        hooks.clock.advance(30)
        hooks.tick()
    answer = hooks.sync()
    assert (answer.outcome, answer.data) == (("True", "RateLimited"), {"key": "one"})
    assert 3 <= len(sdk.calls) <= 6

    sdk.status = None
    hooks.clock.advance(3600)
    assert hooks.sync().outcome == ("True", "Synced")


def test_an_error_other_than_a_rate_limit_backs_off_and_is_not_quoted(hooks, sdk, caplog):
    replica(hooks, sdk)
    hooks.synced()
    sdk.error = Exception(CANARY)
    sdk.calls.clear()
    for _ in range(0, 3600, 2):
        hooks.clock.advance(2)
        hooks.tick()
    answer = hooks.sync()
    assert (answer.outcome, answer.data) == (("True", "Unreachable"), {"key": "one"})
    assert len(sdk.calls) <= 15
    assert not leaks(str(answer.body) + caplog.text)


def test_a_new_token_in_the_file_signs_in_again(hooks, sdk, tmp_path):
    token = tmp_path / "token"
    token.write_text("expired\n")
    replica(hooks, sdk, OP_SERVICE_ACCOUNT_TOKEN="", OP_SERVICE_ACCOUNT_TOKEN_FILE=token)
    hooks.store("App", {"key": "one"})
    hooks.ask()
    sdk.status = 401
    assert hooks.sync().outcome == ("Unknown", "Unauthorized")
    sdk.status = None
    token.write_text("renewed\n")
    hooks.clock.advance(3)
    assert hooks.sync().data == {"key": "one"}
    assert sdk.calls[:2] == ["authenticate expired", "authenticate renewed"]


def test_files_that_can_never_be_read_do_not_use_up_the_quota(hooks, sdk):
    replica(hooks, sdk)
    names = [f"app-{number}" for number in range(4)]
    for name in names:
        hooks.store(name, attach={"file": b"x"})
        hooks.ask(name, name)
    hooks.account.files.clear()
    for _ in range(0, DAY, 300):
        hooks.clock.advance(300)
        assert {hooks.sync(name).outcome for name in names} == {("Unknown", "FileUnavailable")}
    assert sdk.calls.count("read") <= 70


def test_each_phrase_that_tells_errors_apart_is_in_the_real_sdk():
    library = next(Path(onepassword.__file__).parent.glob("lib/*/*op_uniffi_core*")).read_bytes()
    assert [phrase for phrase in PHRASES if phrase.encode() not in library] == []


@pytest.mark.parametrize(
    ("status", "reason"), [(401, "Unauthorized"), (429, "RateLimited"), (503, "Unreachable")]
)
def test_a_failed_sign_in_has_the_reason_of_its_cause(hooks, sdk, status, reason):
    replica(hooks, sdk)
    hooks.ask()
    sdk.status = status
    assert hooks.sync().outcome == ("Unknown", reason)
    hooks.clock.advance(600)
    assert hooks.sync().outcome == ("Unknown", reason)
    assert len(sdk.calls) == (1 if status == 429 else 2)


def test_signing_in_gives_our_version_and_needs_no_installed_package(hooks, sdk, monkeypatch):
    def not_installed(name):
        raise metadata.PackageNotFoundError(name)

    async def authenticate(auth, integration_name, integration_version):
        integrations.append((integration_name, integration_version))
        return sdk

    integrations, sdk.authenticate = [], authenticate
    monkeypatch.setattr(metadata, "version", not_installed)
    replica(hooks, sdk)
    hooks.synced()
    assert integrations == [("ophooks", f"v{VERSION}")]


@pytest.mark.parametrize("bug", [AttributeError, ImportError, KeyError, TypeError])
def test_a_bug_in_a_read_or_a_write_is_not_taken_for_an_outage(hooks, sdk, bug, caplog):
    replica(hooks, sdk)
    hooks.synced()
    sdk.error = bug(CANARY)
    hooks.clock.advance(600)
    answer = hooks.sync()
    assert (answer.outcome, answer.data) == (("True", "InternalError"), {"key": "one"})
    assert not leaks(str(answer.body))
    assert bug in [record.exc_info[0] for record in caplog.records if record.exc_info]
    with pytest.raises(MayHaveWritten, match=f"met a bug .{bug.__name__}"):
        ServiceAccountClient(hooks.context.settings.source, sdk.authenticate).write(
            ItemChange(hooks.vault, "New", None, ())
        )


def test_a_rate_limit_in_the_first_list_of_vaults_backs_off(hooks, sdk):
    async def sign_in_and_reach_the_limit(**arguments):
        await FakeSdk.authenticate(sdk, **arguments)
        sdk.status = 429
        return sdk

    sdk.authenticate = sign_in_and_reach_the_limit
    replica(hooks, sdk)
    hooks.ask()
    for _ in range(2):
        assert hooks.sync().outcome == ("Unknown", "RateLimited")
        hooks.clock.advance(600)
    assert sdk.calls == ["authenticate ops_token", "vaults"]


@pytest.mark.parametrize(
    ("status", "reason"), [(401, "Unauthorized"), (403, "Forbidden"), (503, "Unreachable")]
)
def test_a_later_failure_has_the_reason_of_its_cause(hooks, sdk, status, reason):
    replica(hooks, sdk)
    hooks.synced()
    sdk.status = status
    hooks.clock.advance(600)
    answer = hooks.sync()
    assert (answer.outcome, answer.data) == (("True", reason), {"key": "one"})


@pytest.mark.parametrize("phrase", PHRASES)
def test_no_text_of_a_known_error_is_passed_on(hooks, sdk, phrase, caplog):
    replica(hooks, sdk)
    hooks.ask()
    sdk.error = Exception(f"{CANARY}: {phrase}: {CANARY}")
    answer = hooks.sync()
    assert answer.outcome[1] == PHRASES[phrase]
    assert not leaks(str(answer.body) + caplog.text)


def test_what_goes_after_it_was_listed_is_not_found(hooks, sdk):
    replica(hooks, sdk)
    ids = {name: hooks.store(name, {"key": "one"}) for name in ("archived", "deleted")}
    hooks.synced()
    # The vault's content version stands still, so the lists stay as they are cached.
    hooks.account.moves_content_version = False
    hooks.account.edit(ids["archived"], state="ARCHIVED")
    hooks.account.delete(ids["deleted"])
    for name in ids:
        hooks.ask(name, name)
        assert hooks.sync(name).outcome == ("False", "ItemNotFound")


def test_an_archived_item_costs_no_read_and_is_found_once_restored(hooks, sdk):
    replica(hooks, sdk)
    item_id = hooks.store("App", {"key": "one"}, state="ARCHIVED")
    hooks.ask(item_id)
    answer = hooks.sync()
    assert answer.outcome == ("False", "ItemNotFound")
    assert "archived" in answer.conditions["Synced"]["message"]
    assert "get" not in sdk.calls
    del hooks.account.items[item_id]["state"]
    hooks.account.edit(item_id)
    hooks.clock.advance(600)
    assert hooks.sync().data == {"key": "one"}


@pytest.mark.parametrize("our_clock_is_ahead_by", [-3600, 0, 50])
@pytest.mark.parametrize("is_watched", [True, False])
def test_the_second_of_two_edits_in_one_second_arrives(
    hooks, sdk, is_watched, our_clock_is_ahead_by
):
    replica(hooks, sdk)
    second = timestamp(hooks.clock.now() - timedelta(seconds=our_clock_is_ahead_by))
    item_id = hooks.store("App", {"key": "one"}, updatedAt=second)
    hooks.ask()
    hooks.settle()
    hooks.tick()
    hooks.account.edit(item_id, {"key": "two"}, updatedAt=second)
    hooks.clock.advance(600)
    sdk.calls.clear()
    if is_watched:
        hooks.tick()
        assert metadata_keys.NUDGE in hooks.secret()["metadata"]["annotations"]
    assert hooks.settle().data == {"key": "two"}
    assert sdk.calls == ["vaults", "list", "get"]


def test_an_item_that_was_read_just_after_an_edit_is_read_only_once_more(hooks, sdk):
    replica(hooks, sdk)
    hooks.store("App", {"key": "one"}, updatedAt=timestamp(hooks.clock.now()))
    hooks.ask()
    for _ in range(4):
        hooks.settle()
        hooks.tick()
        hooks.account.move_content_version(hooks.vault)
        hooks.clock.advance(600)
    assert sdk.calls.count("get") == 2
