"""Who may call a hook, and what a bad call gets."""

import json
import random

import pytest

from ophooks.server import app
from tests.quick.helpers import recordings
from tests.quick.helpers.harness import HOOK_TOKEN, SYNC
from tests.quick.helpers.mutations import JUNK, places, replaced
from tests.support.canary import CANARY, leaks


def accepted(hooks, *tokens):
    codes = {token: hooks.post(hooks.request(), token).status_code for token in tokens}
    assert set(codes.values()) <= {200, 401}
    return [token for token, code in codes.items() if code == 200]


@pytest.mark.parametrize("route", app.HOOKS)
def test_a_call_without_the_token_is_refused_before_anything_is_read(hooks, route):
    hooks.store("App", {"key": CANARY})
    hooks.ask()
    wrong = ["", "wrong", HOOK_TOKEN[:-1], HOOK_TOKEN + "x", HOOK_TOKEN.upper(), "tökén", "\xff"]
    values = ["", HOOK_TOKEN, f"Basic {HOOK_TOKEN}", *(f"Bearer {token}" for token in wrong)]
    for headers in [{}, *({"Authorization": value} for value in values)]:
        response = hooks.client.post(route, json=hooks.request(), headers=headers)
        assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert HOOK_TOKEN not in response.text
    assert hooks.connect.count() == 0


def test_each_of_several_tokens_is_accepted(hooks):
    hooks.ask()
    hooks.restart(HOOK_TOKEN="old\n\n new \n")
    assert accepted(hooks, "old", "new", "", "old new") == ["old", "new"]


def test_a_token_file_is_read_again_whatever_editor_wrote_it(hooks, tmp_path):
    hooks.ask()
    file = tmp_path / "token"
    file.write_bytes(b"old")
    hooks.restart(HOOK_TOKEN="", HOOK_TOKEN_FILE=file)
    assert accepted(hooks, "old", "a", "b") == ["old"]
    file.write_bytes(b"\xef\xbb\xbfa\r\n\r\nb\r\n")
    assert accepted(hooks, "old", "a", "b", "") == ["a", "b"]


def test_a_token_folder_is_read_again_as_the_kubelet_lays_it_out(hooks, tmp_path):
    def mount(version, **tokens):
        (tmp_path / version).mkdir()
        for link in [path for path in tmp_path.iterdir() if path.is_symlink()]:
            link.unlink()
        (tmp_path / "..data").symlink_to(version)
        for name, token in tokens.items():
            (tmp_path / version / name).write_text(token)
            (tmp_path / name).symlink_to(f"..data/{name}")

    hooks.ask()
    mount("..1", token="old")
    hooks.restart(HOOK_TOKEN="", HOOK_TOKEN_FILE=tmp_path)
    mount("..2", token="old", next="new")
    assert accepted(hooks, "old", "new") == ["old", "new"]
    mount("..3", token="new")
    assert accepted(hooks, "old", "new") == ["new"]


def test_a_token_file_that_is_emptied_or_lost_lets_nobody_in(hooks, tmp_path):
    hooks.ask()
    file = tmp_path / "token"
    file.write_text("old")
    hooks.restart(HOOK_TOKEN="", HOOK_TOKEN_FILE=file)
    for damage in (lambda: file.write_text("\n"), file.unlink):
        damage()
        for token in ("", "old"):
            response = hooks.post(hooks.request(), token)
            assert response.status_code == 503
            assert "HOOK_TOKEN_FILE" in response.json["error"]


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"null",
        b"[]",
        b"{}",
        b"\xff\xfe\xfd",
        b'{"parent": {}, "children": {}}',
        f'{{"parent": "{CANARY}'.encode(),
        json.dumps({"parent": {"metadata": CANARY}}).encode(),
        pytest.param(b"[" * 200_000 + b"]" * 200_000, id="deep lists"),
        pytest.param(b'{"parent":' * 100_000, id="deep objects"),
        pytest.param(b"9" * 100_000, id="long number"),
    ],
)
def test_a_malformed_body_gets_400_and_is_not_quoted(hooks, body):
    response = hooks.post(data=body)
    assert response.status_code == 400
    assert not leaks(response.json["error"])


def test_a_parent_of_another_kind_is_refused(hooks):
    hooks.ask()
    assert hooks.post(replaced(hooks.request(), ("parent", "kind"), "Pod")).status_code == 400


@pytest.mark.parametrize("name", ["steady", "migration", "deletion"])
def test_no_damage_to_a_real_request_is_taken_for_a_bug(hooks, name):
    def is_read(path):
        return path[0] != "controller" and "managedFields" not in path

    request, codes, bugs = recordings.restore(hooks, "dynamic-apply", name), set(), []
    damages = [(path, junk) for path in filter(is_read, places(request)) for junk in JUNK]
    objects = dict(hooks.cluster.objects)
    for path, junk in random.Random(1).sample(damages, min(len(damages), 600)):
        hooks.cluster.objects = dict(objects)
        response = hooks.post(data=json.dumps(replaced(request, path, junk)))
        codes.add(response.status_code)
        if response.status_code >= 500 or "InternalError" in response.text:
            bugs.append(".".join(map(str, path)))
    assert not bugs, sorted(set(bugs))
    assert codes > {400}


def test_a_body_is_accepted_up_to_the_limit_and_no_further(hooks):
    hooks.ask()
    body = json.dumps(hooks.request()).ljust(app.MAX_REQUEST_BYTES)
    codes = [hooks.post(data=body + " " * extra).status_code for extra in (0, 1, 2)]
    assert codes == [200, 413, 413]


def test_an_unknown_route_or_method_gets_a_json_error(hooks):
    responses = [hooks.client.post("/v1/nothing"), hooks.client.get(SYNC)]
    assert [(reply.status_code, reply.json) for reply in responses] == [
        (404, {"error": "Not Found"}),
        (405, {"error": "Method Not Allowed"}),
    ]


@pytest.mark.parametrize("route", ["/healthz", "/readyz"])
def test_a_probe_needs_neither_a_token_nor_connect(hooks, route):
    assert hooks.client.get(route).status_code == 200
    assert hooks.connect.count() == 0
    hooks.connect.server.stop()
    hooks.ask()
    assert hooks.sync().outcome == ("Unknown", "Unreachable")
    assert hooks.client.get(route).status_code == 200


@pytest.mark.parametrize(("namespaces", "code"), [("other, shop", 200), ("other,shop2", 429)])
def test_only_a_watched_namespace_gets_an_answer(hooks, namespaces, code):
    hooks.ask()
    hooks.restart(WATCH_NAMESPACE=namespaces)
    assert hooks.post(hooks.request()).status_code == code
