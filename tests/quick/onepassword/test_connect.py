"""The Connect client, over real sockets."""

import gzip
import json
import ssl

import pytest
import trustme

from ophooks.base.metadata_keys import TITLE_TAG
from ophooks.base.problems import Problem
from ophooks.kube import secret_rules
from ophooks.onepassword import connect
from ophooks.onepassword.items import Field, File, Url
from tests.quick.helpers.harness import CONNECT_TOKEN, connect_client
from tests.support.canary import CANARY, leaks
from tests.support.certificates import minimal_authority
from tests.support.connect import ConnectStandIn, Fault
from tests.support.loopback import LoopbackServer, Reply

ITEM_ID = "i" * 26


@pytest.fixture
def calls(hooks):
    """Return a function that makes a client, and gives one call of it for each route."""
    hooks.store("App", {"key": CANARY}, {"file": CANARY.encode()}, id=ITEM_ID)
    item = connect_client(hooks.connect.server.url).item(hooks.vault, ITEM_ID)

    def make(**options):
        client = connect_client(hooks.connect.server.url, **options)
        return {
            "vaults": client.vaults,
            "items": lambda: client.summaries(hooks.vault),
            "item": lambda: client.item(hooks.vault, ITEM_ID),
            "file": lambda: client.file(item, item.files[0]),
        }

    return make


@pytest.fixture
def serve():
    servers = []

    def start(server):
        servers.append(server)
        server.start()
        return server.url

    yield start
    for server in servers:
        server.stop()


def failure(call):
    with pytest.raises(Problem) as caught:
        call()
    assert not leaks(caught.value.message)
    assert CONNECT_TOKEN not in caught.value.message
    return caught.value


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        (400, "BadReply"),
        (401, "Unauthorized"),
        (403, "Forbidden"),
        (429, "Unreachable"),
        (500, "Unreachable"),
    ],
)
def test_an_error_status_has_a_reason_on_every_route(hooks, calls, status, reason):
    hooks.connect.misbehave(Fault(status))
    reasons = {route: failure(call).reason for route, call in calls().items()}
    for_file = reason if status in (401, 403) else "FileUnavailable"
    assert reasons == {"vaults": reason, "items": reason, "item": reason, "file": for_file}


def test_garbage_is_a_bad_reply(hooks, calls):
    common = [
        b"",
        b"null",
        b"7",
        b'"text"',
        b"{}",
        b"[null]",
        b"[{}]",
        b"[[]]",
        b"\xff\0",
        b"[" * 50_000,
    ]
    entries = [
        {"id": "../x"},
        {"id": 7},
        {"id": "a", "createdAt": CANARY},
        {"id": "a", "name": [], "title": []},
    ]
    changes = [
        {"id": "another"},
        {"version": "2"},
        {"version": -1},
        {"fields": {}},
        {"fields": [CANARY]},
        {"fields": [{"label": "key", "value": [CANARY]}]},
        {"fields": [{"label": "key", "value": "\ud800"}]},
        {"urls": CANARY},
        {"tags": [1]},
        {"files": [{"id": "../../x", "name": "file"}]},
    ]
    lists = [json.dumps([entry]).encode() for entry in entries]
    items = [json.dumps({"id": ITEM_ID} | change).encode() for change in changes]
    client = calls()
    for route, bodies in {"vaults": lists, "items": lists, "item": [b"[]", *items]}.items():
        for body in common + bodies:
            hooks.connect.behave()
            hooks.connect.misbehave(Fault(body))
            assert failure(client[route]).reason == "BadReply", (route, body[:80])


@pytest.mark.parametrize(
    ("entry", "own_tags"),
    [
        ({"unknown": [{}]}, ()),
        (dict.fromkeys(["title", "createdAt", "updatedAt", "version", "state", "tags"]), ()),
        ({"tags": "garbled"}, ()),
        ({"tags": [1, None, "other", f"{TITLE_TAG}a"]}, (f"{TITLE_TAG}a",)),
    ],
)
def test_unknown_keys_nulls_garbled_tags_and_deleted_items_spoil_no_list(entry, own_tags):
    (summary,) = connect.parse_summaries([{"id": "a"} | entry, {"id": [], "state": "DELETED"}])
    assert (summary.id, summary.title, summary.own_tags) == ("a", "", own_tags)


def test_a_null_in_an_item_is_an_empty_value():
    entry = dict.fromkeys(["label", "value", "href", "name", "size", "section"]) | {"id": "a"}
    lists = {name: [entry] for name in ("fields", "urls", "files")}
    item = connect.parse_item(
        {"id": ITEM_ID, "tags": None, "sections": None} | lists, "vault", ITEM_ID
    )
    expected = Field("", b"", "a"), Url("", b""), File("a", "", None)
    assert (*item.fields, *item.urls, *item.files) == expected


def test_a_bug_of_ours_is_not_taken_for_a_bad_reply(calls, monkeypatch):
    monkeypatch.setattr(connect, "parse_vaults", lambda: None)
    with pytest.raises(TypeError):
        calls()["vaults"]()


@pytest.mark.parametrize("act", ["hang", "trickle", "cut"])
@pytest.mark.parametrize(
    ("route", "reason"), [("item", "Unreachable"), ("file", "FileUnavailable")]
)
def test_a_reply_that_is_not_whole_by_the_deadline_fails(hooks, calls, act, route, reason):
    # Longer than the pause between two bytes of a trickle, so that no socket time-out ends that.
    call = calls(deadline=0.3)[route]
    hooks.connect.misbehave(Fault(act))
    assert failure(call).reason == reason


def test_a_delayed_file_is_waited_for(hooks, calls):
    hooks.connect.misbehave(Fault("delay", "file", seconds=0.1))
    assert calls()["file"]() == CANARY.encode()


def test_a_file_of_another_size_than_stated_is_not_trusted(hooks, calls):
    hooks.connect.misbehave(Fault(b"<html>Sign in</html>", "file"))
    assert failure(calls()["file"]).reason == "FileUnavailable"


def test_one_connection_serves_many_requests_and_outlives_errors(hooks, calls):
    client, before = calls(), hooks.connect.server.connections
    for call in client.values():
        call()
        hooks.connect.misbehave(Fault(500))
        failure(call)
        hooks.connect.behave()
    assert hooks.connect.server.connections == before + 1


def test_the_client_outlives_a_restart_of_connect(hooks, calls):
    call = calls()["vaults"]
    before = call()
    hooks.connect.server.stop()
    assert failure(call).reason == "Unreachable"
    hooks.connect.server.start()
    assert call() == before


def test_the_token_file_is_read_again(hooks, tmp_path):
    def call():
        return hooks.connection.client.vaults()

    file = tmp_path / "token"
    file.write_text("expired\n")
    hooks.restart(OP_CONNECT_TOKEN="", OP_CONNECT_TOKEN_FILE=file)
    assert failure(call).reason == "Unauthorized"
    file.write_text(CONNECT_TOKEN + "\r\n")
    assert [vault.title for vault in call()] == ["Prod"]
    file.unlink()
    assert "OP_CONNECT_TOKEN_FILE" in failure(call).message


def test_a_netrc_file_does_not_replace_the_token(calls, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login user password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert len(calls()["vaults"]()) == 1


@pytest.mark.usefixtures("tls_as_in_the_image")
@pytest.mark.parametrize("authority", [trustme.CA(), minimal_authority()], ids=["full", "minimal"])
def test_https_needs_the_private_ca_and_the_right_name(hooks, serve, tmp_path, authority):
    def url_of(name):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(name).configure_cert(context)
        return serve(ConnectStandIn(hooks.account, CONNECT_TOKEN, context).server)

    ca_file = tmp_path / "ca.crt"
    authority.cert_pem.write_to_path(ca_file)
    url = url_of("127.0.0.1")
    for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        assert len(connect_client(url, **{variable: ca_file}).vaults()) == 1
    assert "SSL_CERT_FILE" in failure(connect_client(url).vaults).message
    misnamed = connect_client(url_of("other.example"), SSL_CERT_FILE=ca_file)
    assert "TLS" in failure(misnamed.vaults).message


def test_a_redirect_is_not_followed(hooks, serve):
    redirect = Reply(307, b"", {"Location": hooks.connect.server.url + "/v1/vaults"})
    client = connect_client(serve(LoopbackServer(lambda *_: redirect)))
    assert failure(client.vaults).reason == "BadReply"
    assert hooks.connect.count() == 0


def test_a_host_may_have_a_path_and_a_trailing_slash(serve):
    server = LoopbackServer(lambda path, _: Reply.json([{"id": "a", "name": path}]))
    (vault,) = connect_client(serve(server) + "/connect/").vaults()
    assert vault.title == "/connect/v1/vaults"


@pytest.mark.parametrize(
    ("route", "limit"), [("item", connect.MAX_ITEM_BYTES), ("file", secret_rules.MAX_DATA_BYTES)]
)
def test_a_reply_over_the_limit_is_refused(hooks, calls, route, limit):
    hooks.connect.misbehave(Fault(b" " * (limit + 1)))
    assert failure(calls()[route]).reason == "TooLarge"


def test_a_compressed_list_is_limited_by_its_full_size(serve, monkeypatch):
    reply = Reply(200, gzip.compress(b"[]" + b" " * 200_000), {"Content-Encoding": "gzip"})
    client = connect_client(serve(LoopbackServer(lambda *_: reply)))
    assert client.vaults() == []
    monkeypatch.setattr("ophooks.onepassword.connect.MAX_LIST_BYTES", 100_000)
    assert failure(client.vaults).reason == "TooLarge"
