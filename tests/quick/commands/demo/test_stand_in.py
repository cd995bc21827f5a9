"""The stand-in really does what other tests tell it to. They would pass if it did not."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
import urllib3

from tests.quick.helpers.harness import CONNECT_TOKEN
from tests.support.connect import Fault
from tests.support.waiting import eventually


def get(hooks, path="", token=CONNECT_TOKEN, timeout=None):
    url = f"{hooks.connect.server.url}/v1/vaults{path}"
    headers = {"Authorization": f"Bearer {token}"}
    return urllib3.request("GET", url, headers=headers, retries=False, timeout=timeout)


def titles(hooks, query=""):
    return tuple(item["title"] for item in get(hooks, f"/{hooks.vault}/items{query}").json())


def test_the_stand_in_checks_the_token_and_counts_every_request(hooks):
    assert [get(hooks).status, get(hooks, token="wrong").status] == [200, 401]
    assert (hooks.connect.count("vaults"), hooks.connect.count("items")) == (2, 0)


def test_the_stand_in_shuffles_lists_on_request(hooks):
    for title in "abcdef":
        hooks.store(title)
    assert {titles(hooks) for _ in range(3)} == {tuple("abcdef")}
    hooks.connect.shuffles = True
    assert len({titles(hooks) for _ in range(3)}) == 3


def test_the_stand_in_filters_without_regard_to_case(hooks):
    for title in ("App", "Other"):
        hooks.store(title)
    assert titles(hooks, "?filter=" + quote('title eq "app"')) == ("App",)


@pytest.mark.parametrize("omits", [True, False])
def test_the_stand_in_omits_empty_keys_on_request(hooks, omits):
    hooks.connect.omits_empty = omits
    item_id = hooks.store("App", {"key": ""})
    (field,) = get(hooks, f"/{hooks.vault}/items/{item_id}").json()["fields"]
    assert ("value" not in field) == omits


@pytest.mark.parametrize("lists", [True, False])
def test_the_stand_in_lists_archived_items_on_request(hooks, lists):
    hooks.connect.lists_archived = lists
    hooks.store("App", state="ARCHIVED")
    assert bool(titles(hooks)) == lists


def test_the_content_version_moves_with_the_items_or_alone_or_not_at_all(hooks):
    def version():
        return get(hooks).json()[0]["contentVersion"]

    item_id = hooks.store("App")
    assert version() == 2
    hooks.account.moves_content_version = False
    hooks.account.edit(item_id, {"key": "new"})
    assert version() == 2
    hooks.account.move_content_version(hooks.vault)
    assert version() == 3


@pytest.mark.parametrize("fault", [Fault("hang", "vaults"), Fault("delay", "vaults", seconds=600)])
def test_one_route_of_the_stand_in_hangs_until_its_fault_is_cleared(hooks, fault):
    hooks.connect.misbehave(fault)
    with ThreadPoolExecutor() as pool:
        try:
            held = pool.submit(get, hooks)
            eventually(hooks.connect.count)
            with pytest.raises(urllib3.exceptions.TimeoutError):
                get(hooks, timeout=0.1)
            assert titles(hooks) == ()
        finally:
            hooks.connect.behave()
    assert held.result().status == 200
