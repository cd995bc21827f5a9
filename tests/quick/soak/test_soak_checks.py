"""Each check of the soak passes a good history, and fires on a bad one."""

import base64
import json
import random
import re
from dataclasses import replace

import bcrypt
import pytest

from ophooks.base import metadata_keys
from ophooks.base.ssh_keys import public_key
from ophooks.generate.randomness import SystemRandomSource
from ophooks.resources.generators import KeyRule
from tests.quick.helpers.fake_cluster import merged
from tests.soak import audit, convergence, exemptions, manifests, recorder, restarts, vaults
from tests.soak.history import (
    CONTROLLER_MANAGER,
    GARBAGE_COLLECTOR,
    METACONTROLLER,
    OPHOOKS,
    ApiRequest,
    Change,
    History,
    HookCall,
)
from tests.soak.run import check_history
from tests.support.api import encode
from tests.support.canary import CANARY

ITEMS = ("item-1", "item-2", "item-4")
ONE, TWO = "first+generated/password+0123456789", "second+generated/password+987654321"
TOKEN = "0123456789abcdef" * 4
GOOD = [{"status": "True", "reason": "Synced"}] * 2


class HistoryBuilder:
    """A history of one group, told change by change. Version N of an item has edition N."""

    def __init__(self, variant, kind=None, strategy="server-side-apply", **generated):
        count = {"shaped": 3, "registry": 2}.get(
            variant, 0 if variant in manifests.GENERATORS else 1
        )
        self.group = manifests.SecretGroup("app", variant, ITEMS[:count])
        saves = {title: [("id", 1, 1), ("id", 2, 2)] for title in ITEMS}
        self.history = History(strategy, {"app": self.group}, saves, tokens=(TOKEN,))
        self.free = {"edit": "0", "revision": "0", "password": ONE} | generated
        self.objects, self.seconds = {}, 0
        self.parent = manifests.Parent(kind or manifests.COMPOSITES[variant], "app", self.group)
        if variant != "filled":
            self.ask()
        self.write(1)

    def put(self, kind, name, is_deletion=False, **patch):
        metadata = {"name": name, "namespace": manifests.NAMESPACE, "uid": f"{kind}/{name}"}
        fresh = {"kind": kind, "metadata": metadata | {"generation": 1}}
        raw = self.objects[kind, name] = merged(self.objects.get((kind, name), fresh), patch)
        changes = self.history.changes
        changes.append(Change(len(changes) + 1, self.seconds, raw, is_deletion))
        self.seconds += 10

    def delete(self, kind="Secret", name="app"):
        self.put(kind, name, is_deletion=True)

    def request(self, *fields):
        self.history.api_requests.append(ApiRequest(self.seconds, *fields))

    def ask(self, generation=1, seen=None, **requests):
        vars(self.parent).update(requests)
        status = {"observedGeneration": seen or generation, "conditions": GOOD}
        fields = {"metadata": {"generation": generation}, "spec": {"secret": None}}
        fields["status"] = status | {"secretUID": "Secret/app"}
        self.put(self.parent.kind, "app", **fields)
        self.put(self.parent.kind, "app", **manifests.manifest(self.parent))

    def write(self, edition, name="app", version=None, metadata=None, **values):
        editions = dict.fromkeys(ITEMS, edition)
        data = manifests.expected(self.group, editions, self.free) | values
        uid = f"{self.parent.kind}/app"
        marked = {
            "annotations": {metadata_keys.ITEM_VERSION: str(version or edition)},
            "labels": {manifests.LABEL: "0", metadata_keys.CONTROLLER_UID: uid},
            "ownerReferences": [] if self.group.variant == "filled" else [owner(uid)],
        }
        self.objects.pop(("Secret", name), None)
        self.put("Secret", name, metadata=merged(marked, metadata or {}), data=encode(data))

    def read(self, key=None, is_opted_in=True):
        reader = manifests.Parent("Deployment", "web", self.group, False, key, is_opted_in)
        self.put("Deployment", "web", **manifests.manifest(reader))
        self.put("Deployment", "web", metadata={"annotations": {metadata_keys.BASELINE: "{}"}})

    def restart(self):
        annotations = {metadata_keys.LAST_RESTARTED: str(self.seconds)}
        self.put("Deployment", "web", spec={"template": {"metadata": {"annotations": annotations}}})

    def fired(self):
        return sorted({violation.check for violation in check_history(self.history)})

    def unmet(self):
        return [violation.what for violation in convergence.unmet(self.history)]


def owner(uid):
    return {"uid": uid, "controller": True}


def key_pair():
    private = SystemRandomSource().make(KeyRule("ed25519", 0))
    return {"ssh-privatekey": private.decode(), "ssh-publickey": public_key(private).decode()}


def auth(password):
    return "admin:" + bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()


@pytest.mark.parametrize(
    ("variant", "kind"),
    [*manifests.COMPOSITES.items(), ("annotated", "CronJob"), ("filled", "Secret")],
)
def test_a_good_history_passes(variant, kind):
    case = HistoryBuilder(variant, kind, auth=auth(ONE), **key_pair())
    case.write(2)
    assert (case.fired(), case.unmet()) == ([], [])


@pytest.mark.parametrize(
    ("variant", "kind"), [("plain", None), ("annotated", "CronJob"), ("filled", "Secret")]
)
def test_a_wanted_secret_may_be_deleted_only_by_a_user(variant, kind):
    case = HistoryBuilder(variant, kind)
    case.delete()
    assert case.fired() == ["deleted"]
    case.history.deleted.add("Secret/app")
    assert case.fired() == []


def test_a_secret_goes_with_its_last_owner():
    case = HistoryBuilder("shared", "CronJob")
    case.put("CronJob", "app--1", **manifests.manifest(case.parent))
    case.write(1, metadata={"ownerReferences": [owner("CronJob/app--1")]})
    case.delete("CronJob", "app--1")
    case.delete()
    assert case.fired() == ["deleted"]
    case.history.changes.pop()
    case.delete("CronJob")
    case.delete()
    assert case.fired() == []


CONFLICT, BLIND, GUARDED = (
    (409, {"resourceVersion": "1"}),
    (200, {}),
    (200, {"resourceVersion": "2"}),
)


def adopted_and_deleted(seconds=1, tries=(CONFLICT, BLIND), client=GARBAGE_COLLECTOR, uid=None):
    case = HistoryBuilder("shared", "CronJob")
    case.delete("CronJob")
    case.put("CronJob", "app--1", **manifests.manifest(case.parent))
    case.write(1, metadata={"ownerReferences": [owner("CronJob/app--1")]})
    case.seconds = case.history.changes[-1].seconds + seconds
    for status, preconditions in tries:
        preconditions = preconditions | {"uid": uid or "Secret/app"}
        case.request(client, "delete", "secrets", "app", status, preconditions)
    case.delete()
    return case


@pytest.mark.parametrize(
    ("difference", "fired"),
    [
        ({}, []),
        ({"seconds": 10}, ["deleted"]),
        ({"tries": []}, ["deleted"]),
        ({"tries": [BLIND]}, ["deleted"]),
        ({"tries": [BLIND, CONFLICT]}, ["deleted"]),
        ({"tries": [CONFLICT, GUARDED]}, ["deleted"]),
        ({"client": METACONTROLLER}, ["deleted"]),
        ({"uid": "an earlier Secret"}, ["deleted"]),
    ],
    ids=str,
)
def test_only_the_garbage_collectors_retry_may_delete_a_secret_just_adopted(difference, fired):
    assert adopted_and_deleted(**difference).fired() == fired


def joined_and_deleted(
    sync=(200, -1, -0.1), read=-0.5, client=METACONTROLLER, seconds=1, still_asks=False
):
    """`sync` is the first owner's: its status, and its start and end after the join."""
    case = HistoryBuilder("shared", "CronJob")
    if not still_asks:
        case.put("CronJob", "app", metadata={"annotations": None})
    case.put("CronJob", "app--1", **manifests.manifest(case.parent))
    case.write(1, metadata={"ownerReferences": [owner("CronJob/app"), owner("CronJob/app--1")]})
    joined = case.history.changes[-1].seconds
    status, began, ended = sync
    case.history.hook_calls.append(HookCall("CronJob/app", status, joined + began, joined + ended))
    case.history.api_requests.append(ApiRequest(joined + read, OPHOOKS, "get", "secrets", "app"))
    case.seconds = joined + seconds
    case.request(client, "delete", "secrets", "app")
    case.delete()
    return case


@pytest.mark.parametrize(
    ("difference", "fired"),
    [
        ({}, []),
        ({"sync": (200, -1, 0.5)}, []),
        ({"sync": (200, -1, 0.5), "read": 0.2}, ["deleted"]),
        ({"sync": (200, 0.1, 0.5)}, ["deleted"]),
        ({"sync": (429, -1, -0.1)}, ["deleted"]),
        ({"sync": (200, -1, 2)}, ["deleted"]),
        ({"seconds": 10}, ["deleted"]),
        ({"client": GARBAGE_COLLECTOR}, ["deleted"]),
        ({"still_asks": True}, ["deleted"]),
    ],
    ids=str,
)
def test_metacontroller_may_delete_a_secret_only_for_a_sync_before_the_join(difference, fired):
    assert joined_and_deleted(**difference).fired() == fired


@pytest.mark.parametrize(("has_successor", "fired"), [(True, []), (False, ["deleted"])])
def test_an_old_name_goes_only_after_the_new_one_exists(has_successor, fired):
    case = HistoryBuilder("plain")
    case.ask(2, alias=1)
    if has_successor:
        case.write(1, "app--1")
    case.delete()
    assert case.fired() == fired


@pytest.mark.parametrize(("seen", "fired"), [(2, []), (3, ["deleted"])])
def test_a_name_that_came_back_is_safe_once_that_has_been_seen(seen, fired):
    case = HistoryBuilder("plain")
    case.ask(2, alias=1)
    case.write(1, "app--1")
    case.ask(3, seen, alias=0)
    case.delete()
    assert case.fired() == fired


@pytest.mark.parametrize(
    ("variant", "edition", "damage"),
    [
        ("plain", 2, {"token": vaults.values("item-1", 1)["token"]}),
        ("plain", 2, {"token": None}),
        ("plain", 2, {"username": ""}),
        ("plain", 2, {"stray": "key"}),
        ("plain", 1, {"version": 2}),
        ("shaped", 2, {"C_file": vaults.values("item-4", 1)["file"]}),
        ("shaped", 2, {"edit": None}),
        ("registry", 2, {manifests.DOCKER_CONFIG: "{}"}),
        ("basic", 1, {"auth": auth(TWO)}),
        ("ssh", 1, {"ssh-publickey": key_pair()["ssh-publickey"]}),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else None,
)
def test_a_partial_write_shows_though_it_is_put_right(variant, edition, damage):
    case = HistoryBuilder(variant, auth=auth(ONE), **key_pair())
    case.write(edition, **damage)
    case.write(2)
    assert case.fired() == ["partly written"]


def test_an_emptied_secret_shows():
    case = HistoryBuilder("plain")
    case.put("Secret", "app", data=None)
    assert case.fired() == ["emptied"]


def test_a_filled_secret_may_lack_its_keys_only_at_first():
    case = HistoryBuilder("filled", "Secret")
    case.put("Secret", "app", data=dict.fromkeys(vaults.values("item-1", 1)))
    assert case.fired() == ["partly written"]
    del case.history.changes[0]
    assert case.fired() == []


@pytest.mark.parametrize("name", ["app", "app--1"])
def test_older_data_shows_under_any_name(name):
    case = HistoryBuilder("shaped")
    case.write(2)
    case.write(1, name)
    assert case.fired() == ["rolled back"]


def test_an_older_spec_is_a_rollback_too():
    case = HistoryBuilder("shaped", edit="2")
    case.write(1, edit="1")
    assert case.fired() == ["rolled back"]


@pytest.mark.parametrize("name", ["app", "app--1"])
@pytest.mark.parametrize(
    ("values", "fired"),
    [
        ({"edit": "1"}, []),
        ({"password": TWO, "revision": "1"}, []),
        ({"password": TWO}, ["value changed"]),
        ({"revision": "1"}, ["not renewed"]),
    ],
)
def test_a_generated_value_changes_with_the_revision_alone(name, values, fired):
    case = HistoryBuilder("string")
    case.write(1, name, **values)
    assert case.fired() == fired


def test_one_revision_renews_once():
    case = HistoryBuilder("string")
    case.write(1, password=TWO, revision="1")
    case.write(1, password=TWO[::-1], revision="1")
    assert case.fired() == ["value changed"]


@pytest.mark.parametrize(
    ("reader", "times", "fired"),
    [
        ({}, 1, []),
        ({"key": "password"}, 1, []),
        ({}, 2, ["restarted"]),
        ({"key": "username"}, 1, ["restarted"]),
        ({"is_opted_in": False}, 1, ["restarted"]),
    ],
)
def test_a_restart_needs_a_change_of_its_own_to_what_is_read(reader, times, fired):
    case = HistoryBuilder("plain")
    case.read(**reader)
    case.write(2)
    for _ in range(times):
        case.restart()
    assert (case.fired(), case.unmet(), restarts.count(case.history)) == (fired, [], times)


def test_a_change_from_before_the_pods_started_is_no_cause():
    case = HistoryBuilder("plain")
    case.write(2)
    case.read()
    case.write(2, metadata={"labels": {"only": "metadata"}})
    case.restart()
    assert case.fired() == ["restarted"]


@pytest.mark.parametrize(
    ("then", "unmet"),
    [("nothing", ["app changed at revision 5"]), ("restart", []), ("edit", []), ("remake", [])],
)
def test_a_rotation_before_the_first_baseline_needs_its_restart(then, unmet):
    case = HistoryBuilder("plain")
    reader = manifests.Parent("Deployment", "web", case.group, False, None, True)
    case.put("Deployment", "web", **manifests.manifest(reader))
    if then == "remake":
        case.delete()
    case.write(2)
    if then == "edit":
        case.put("Deployment", "web", metadata={"labels": {manifests.LABEL: "1"}})
    case.put("Deployment", "web", metadata={"annotations": {metadata_keys.BASELINE: "{}"}})
    if then == "restart":
        case.restart()
    assert (list(restarts.needless(case.history)), case.unmet()) == ([], unmet)


def test_a_needed_restart_must_come():
    case = HistoryBuilder("plain")
    case.read()
    case.write(2)
    assert case.unmet() == ["app changed at revision 6"]


@pytest.mark.parametrize(
    ("kind", "patch", "what"),
    [
        ("Secret", {"is_deletion": True}, "there is no such Secret"),
        ("Secret", {"data": encode(vaults.values("item-1", 1))}, "edition 1 of item-1, not 2"),
        ("Secret", {"metadata": {"annotations": {metadata_keys.ITEM_VERSION: "1"}}}, "version 1"),
        ("Secret", {"metadata": {"labels": {metadata_keys.CONTROLLER_UID: None}}}, "lacks a label"),
        ("Secret", {"metadata": {"ownerReferences": []}}, "do not own it"),
        ("Secret", {"data": encode({"edit": "7"})}, "its edit is 7"),
        ("OnePasswordItem", {"is_deletion": True}, "no parent asks"),
        ("OnePasswordItem", {"metadata": {"generation": 2}}, "an earlier spec"),
        ("OnePasswordItem", {"status": {"conditions": []}}, "its parent reports"),
        ("OnePasswordItem", {"status": {"secretUID": "other"}}, "another Secret"),
    ],
)
def test_what_has_not_converged_is_named(kind, patch, what):
    case = HistoryBuilder("plain")
    case.write(2)
    case.put(kind, "app", **patch)
    assert what in case.unmet()[0]


LEFT_OVER = ["no parent asks for this Secret"]
RELEASED = {"labels": {metadata_keys.CONTROLLER_UID: None}, "ownerReferences": None}


def released(client=METACONTROLLER, call=None, has_new_status=False):
    """`call` is a sync's status, and its start and end after the release. The parent goes at 10."""
    case = HistoryBuilder("plain")
    case.request(client, "update", "secrets", "app")
    if call:
        status, *times = call
        times = (case.seconds + seconds for seconds in times)
        case.history.hook_calls.append(HookCall("OnePasswordItem/app", status, *times))
    case.put("Secret", "app", metadata=RELEASED)
    if has_new_status:
        case.ask(2, alias=1)
    case.delete("OnePasswordItem")
    return case


@pytest.mark.parametrize(
    ("difference", "unmet"),
    [
        ({}, []),
        ({"call": (429, 1, 2)}, []),
        ({"call": (200, -2, -1)}, []),
        ({"call": (200, 9, 11)}, []),
        ({"call": (200, 1, 2)}, LEFT_OVER),
        ({"has_new_status": True}, LEFT_OVER),
        ({"client": GARBAGE_COLLECTOR}, LEFT_OVER),
    ],
    ids=str,
)
def test_a_secret_may_be_left_behind_only_if_no_hook_had_the_chance(difference, unmet):
    assert released(**difference).unmet() == unmet


@pytest.mark.parametrize(("earlier", "unmet"), [(0, []), (5, LEFT_OVER)])
def test_metacontroller_may_release_a_secret_after_its_parent_is_gone(earlier, unmet):
    case = HistoryBuilder("plain")
    case.delete("OnePasswordItem")
    update = ApiRequest(case.seconds - earlier, METACONTROLLER, "update", "secrets", "app")
    case.history.api_requests.append(update)
    case.put("Secret", "app", metadata=RELEASED)
    assert case.unmet() == unmet


@pytest.mark.parametrize(("had_lost_label", "unmet"), [(True, []), (False, LEFT_OVER)])
def test_metacontroller_may_release_a_secret_again_from_an_old_copy(had_lost_label, unmet):
    case = HistoryBuilder("plain")
    if had_lost_label:
        case.put("Secret", "app", metadata={"labels": RELEASED["labels"]})
        case.put("Secret", "app", metadata={"labels": {metadata_keys.CONTROLLER_UID: "back"}})
    case.delete("OnePasswordItem")
    case.request(METACONTROLLER, "update", "secrets", "app")
    case.put("Secret", "app", metadata={"ownerReferences": None})
    assert case.unmet() == unmet


def replaced(killed=-5, listed=20, resource="cronjobs", status=200, is_replaced=True):
    """The owner is deleted at 0, and created again at 10."""
    case = HistoryBuilder("annotated", "CronJob")
    case.history.api_server_kills += [] if killed is None else [case.seconds + killed]
    case.history.api_requests += [
        ApiRequest(case.seconds + listed, CONTROLLER_MANAGER, "list", resource, status=status),
        ApiRequest(case.seconds + 30, CONTROLLER_MANAGER, "list", "cronjobs"),
    ]
    case.delete("CronJob")
    if is_replaced:
        case.put("CronJob", "app", metadata={"uid": "new", "annotations": None})
    return case


@pytest.mark.parametrize(
    ("difference", "unmet"),
    [
        ({}, []),
        ({"listed": -1, "resource": "deployments"}, []),
        ({"listed": -1, "status": 500}, []),
        ({"is_replaced": False}, LEFT_OVER),
        ({"killed": None}, LEFT_OVER),
        ({"killed": 5}, LEFT_OVER),
        ({"listed": -1}, LEFT_OVER),
        ({"listed": 5}, LEFT_OVER),
    ],
    ids=str,
)
def test_the_garbage_collector_may_miss_only_an_owner_replaced_while_cut_off(difference, unmet):
    assert replaced(**difference).unmet() == unmet


def test_a_secret_is_not_given_up_before_the_garbage_collector_is_back():
    case = replaced()
    case.history.api_requests.clear()
    assert case.unmet() == LEFT_OVER


def repeated(history, times):
    """Return a history in which the same happens to several groups, each under its own names."""
    result = replace(history, groups={}, changes=[], api_requests=[])
    for number in range(times):
        name = f"app{number}"

        def renamed(value, name=name):
            return json.loads(re.sub(r'(?<=["/])app(?="|--)', name, json.dumps(value)))

        result.groups[name] = replace(history.groups["app"], name=name)
        result.changes += [replace(one, raw=renamed(one.raw)) for one in history.changes]
        result.api_requests += [ApiRequest(**renamed(vars(one))) for one in history.api_requests]
    return result


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("left behind", released),
        ("not collected", replaced),
        ("adopted too late", adopted_and_deleted),
    ],
)
@pytest.mark.parametrize(("seconds", "ceiling"), [(60, 2), (300, 5)])
def test_each_exemption_fails_the_run_past_its_ceiling(name, make, seconds, ceiling):
    history = replace(make().history, chaos_seconds=seconds)
    assert exemptions.counts(repeated(history, ceiling))[name] == ceiling
    assert check_history(repeated(history, ceiling)) == []
    violations = check_history(repeated(history, ceiling + 1))
    assert [(one.check, one.subject) for one in violations] == [("too many", name)]


def test_what_is_not_collected_may_grow_with_the_deletions_that_the_collector_missed():
    history = replace(replaced().history, chaos_seconds=60)
    many = repeated(history, 30)
    many.changes = [
        replace(one, raw=one.raw | {"metadata": one.metadata | {"uid": f"{one.name}-{one.uid}"}})
        for one in many.changes
    ]
    assert exemptions.ceilings(many) == {
        "left behind": 2,
        "not collected": 5,
        "adopted too late": 2,
    }


def test_the_audit_log_tells_the_clients_apart():
    def entry(agent, verb, user="admin", query="", stage="ResponseComplete", **fields):
        fields |= {
            "userAgent": agent,
            "user": {"username": user},
            "verb": verb,
            "stage": stage,
            "requestURI": f"/api/v1/secrets?{query}",
            "objectRef": {"resource": "secrets"},
            "responseStatus": {"code": 200},
            "requestReceivedTimestamp": "1970-01-01T00:01:40.000000Z",
        }
        return json.dumps(fields)

    manager = "kube-controller-manager/v1.34.0 (linux/amd64) kubernetes/0000000/"
    options, initial = {"preconditions": {"uid": "1"}}, "sendInitialEvents=true"
    lines = [
        entry(manager + "generic-garbage-collector", "delete", requestObject=options),
        entry(manager + "shared-informers", "list"),
        entry(manager + "metadata-informers", "watch", query=initial, stage="ResponseStarted"),
        entry("metacontroller/v0.0.0", "update", "metacontroller"),
        entry(manager + "metadata-informers", "watch", query=initial),
        entry(manager + "shared-informers", "watch", stage="ResponseStarted"),
        entry(manager + "namespace-controller", "list"),
        entry("python-urllib3/2", "delete"),
    ]
    assert audit.requests_of(lines, -60) == [
        ApiRequest(40, GARBAGE_COLLECTOR, "delete", "secrets", preconditions={"uid": "1"}),
        *[ApiRequest(40, CONTROLLER_MANAGER, "list", "secrets")] * 2,
        ApiRequest(40, METACONTROLLER, "update", "secrets"),
    ]


@pytest.mark.parametrize("value", [CANARY, ONE, TOKEN])
@pytest.mark.parametrize("shift", [None, 0, 1, 2])
@pytest.mark.parametrize("place", ["log", "status", "Event", "annotation"])
def test_a_leak_shows_anywhere_and_in_base64(value, shift, place):
    case = HistoryBuilder("string")
    text = value if shift is None else base64.b64encode(b"-" * shift + value.encode()).decode()
    if place == "log":
        case.history.texts["replica-a.log"] = json.dumps({"message": f"got {text}!"})
    elif place == "status":
        case.put("StringSecret", "app", status={"message": text})
    elif place == "Event":
        case.put("Event", "app.1", message=text)
    else:
        case.put("Secret", "app", metadata={"annotations": {metadata_keys.LAST_APPLIED: text}})
    assert case.fired() == ["leaked"]
    assert value not in str(check_history(case.history))


def test_a_private_key_leaks_by_any_line():
    case = HistoryBuilder("ssh", **key_pair())
    case.history.texts["hook errors"] = repr(case.free["ssh-privatekey"].splitlines()[3])
    assert case.fired() == ["leaked"]


@pytest.mark.parametrize(
    ("copies", "fired"),
    [
        ([ONE, "{}"], []),
        ([ONE, ONE, "{}"], []),
        ([ONE], ["leaked"]),
        ([ONE, "{}", ONE, "{}"], ["leaked"]),
        (["{}", ONE, "{}"], ["leaked"]),
    ],
)
def test_the_default_strategy_may_copy_data_only_when_it_creates_a_secret(copies, fired):
    case = HistoryBuilder("string", strategy="dynamic-apply")
    first = case.history.changes[-1]
    assert first.kind == "Secret"
    first.metadata["annotations"] = first.annotations | {metadata_keys.LAST_APPLIED: copies[0]}
    for copy in copies:
        case.put("Secret", "app", metadata={"annotations": {metadata_keys.LAST_APPLIED: copy}})
    assert case.fired() == fired


@pytest.mark.parametrize(("difference", "fired"), [({}, []), ({"killed": None}, ["leaked"])])
def test_the_first_copy_may_stay_only_on_a_secret_that_is_not_collected(difference, fired):
    case = replaced(**difference)
    case.history.strategy = "dynamic-apply"
    for secret in (
        one for one in case.history.changes if (one.kind, one.name) == ("Secret", "app")
    ):
        secret.metadata["annotations"] = secret.annotations | {metadata_keys.LAST_APPLIED: CANARY}
    assert case.fired() == fired


def test_a_logged_bug_shows():
    case = HistoryBuilder("plain")
    case.history.texts["replica-a.log"] = "A hook met a bug"
    assert case.fired() == ["bug"]


def test_a_gap_in_the_record_is_refused():
    key = base64.b64encode(b"/registry/leases/kube-system/any").decode()
    events = [{"kv": {"key": key, "mod_revision": str(revision)}} for revision in (5, 5, 6, 8)]
    assert recorder.changes_of(events[:3], 4, 0) == ([], 6)
    with pytest.raises(recorder.Gap, match="8 follows 6"):
        recorder.changes_of(events, 4, 0)


def test_a_seed_decides_the_parents_and_20_parents_have_every_variant():
    first, second = (manifests.assemble(random.Random(7), 20, vaults.titles(6)) for _ in range(2))
    assert first == second
    assert {one.group.variant for one in first} == {
        *manifests.COMPOSITES,
        "annotated",
        "shared",
        "filled",
    }
    assert not all(one.asks for one in first)
