"""A workload is served, in bounded memory, however large the Secrets that it reads are."""

import io
import json
import random
import tracemalloc

import pytest

from ophooks.base import metadata_keys
from ophooks.server import app, large_requests
from tests.quick.helpers.readers import ON, Reader
from tests.support import pods
from tests.support.api import data

ROUTE = "/v1/workloads/sync"
LARGE = "x" * 900_000
ASKS = {metadata_keys.ITEM_PATH: "vaults/Prod/items/Own", metadata_keys.ITEM_NAME: "own"}


def post(hooks, body):
    return hooks.post(route=ROUTE, input_stream=io.BytesIO(body), content_length=len(body))


def test_other_peoples_secrets_neither_stop_the_workloads_own_nor_stay_in_memory(hooks):
    names = [f"theirs-{number}" for number in range(30)]
    for name in names:
        hooks.put_secret({"file": LARGE}, name)
    hooks.store("Own", {"key": "one"})
    web = Reader(hooks, pods.env_from("own", *names), ASKS)
    body = json.dumps(hooks.metacontroller.request(web.get())).encode()
    assert len(body) > 2 * app.MAX_REQUEST_BYTES
    tracemalloc.start()
    response = post(hooks, body)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert list(map(data, response.json["attachments"])) == [{"key": "one"}]
    assert peak < len(body) / 3


@pytest.mark.parametrize(("kept", "reads"), [(10_000, []), (0, ["app"])])
def test_a_restart_follows_our_secret_whether_or_not_its_data_is_kept(
    hooks, monkeypatch, kept, reads
):
    monkeypatch.setattr(large_requests, "MAX_KEPT_DATA_BYTES", kept)
    hooks.put_secret({"file": LARGE}, "theirs")
    item_id = hooks.synced()
    web = Reader(hooks, pods.env_from("app", "theirs"), ON)
    assert web.settle() == 0
    web.rotate(item_id, key="two")
    assert web.settle() == 1

    got, get = [], hooks.cluster.get
    request = hooks.metacontroller.request(web.get())
    monkeypatch.setattr(hooks.cluster, "get", lambda address: got.append(address) or get(address))
    assert hooks.metacontroller.send(request).status_code == 200
    assert [address.name for address in got if address.kind == "Secret"] == reads


@pytest.mark.parametrize("chunk", [1, 2, 3, 7, 64])
def test_a_body_is_parsed_as_json_wherever_it_is_cut(monkeypatch, chunk):
    def parsed(parse, text):
        try:
            return parse(text.encode())
        except ValueError:
            return "not JSON"

    def in_chunks(body):
        return large_requests._Parser(b"", io.BytesIO(body), 10_000, only_ours=True).parse()

    monkeypatch.setattr(large_requests, "CHUNK_BYTES", chunk)
    related = {"Secret.v1": {}, "Namespace.v1": {"凭据": ['}"\\', None]}}
    text = json.dumps({"n": -12.5e30, "related": related, "f": False}, ensure_ascii=False, indent=1)
    rng, texts = random.Random(chunk), [text, "", "[]", f"{text} {text}"]
    for _ in range(300):
        at = rng.randrange(len(text))
        texts.append(text[:at] + rng.choice(["", *'{}",: 1']) + text[at + rng.randrange(2) :])
    assert [parsed(in_chunks, body) for body in texts] == [
        parsed(json.loads, body) for body in texts
    ]


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (lambda: json.dumps({"object": "x" * (app.MAX_REQUEST_BYTES + 1)}), 413),
        (lambda: json.dumps(dict.fromkeys(range(20), LARGE)), 413),
        (lambda: '{"object": "' + LARGE * 2, 400),
        (lambda: "[" * 2_000_000, 400),
        (
            lambda: json.dumps({"related": {"Secret.v1": {"a": LARGE * 2, "b": {"metadata": 1}}}}),
            400,
        ),
    ],
)
def test_all_else_that_is_too_large_or_malformed_is_refused(hooks, body, status):
    assert post(hooks, body().encode()).status_code == status
