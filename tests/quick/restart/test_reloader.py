"""Reloader's annotations restart for any Secret or ConfigMap, with the guarantees of our switch."""

import hashlib
import json
import random
import tracemalloc

import pytest

from ophooks.base.metadata_keys import BASELINE
from ophooks.kube.cluster import Address
from ophooks.kube.objects import timestamp
from ophooks.server import large_requests
from tests.quick.helpers.harness import HOOK_TOKEN, NAMESPACE
from tests.quick.helpers.readers import ON, Reader
from tests.quick.helpers.reloading import KINDS, Follower, delete, events, switch_component, write
from tests.support import pods
from tests.support.reloader import (
    AUTO,
    DOMAIN,
    IGNORE,
    MATCH,
    SEARCH,
    both,
    excluded,
    named,
    of_kind,
    typed_auto,
)

KEY, WHOLE = pods.env("app", "key"), pods.env_from("app")
NO_AUTO = {f"{DOMAIN}/auto": "false"}


@pytest.fixture(autouse=True)
def _component(hooks):
    switch_component(hooks)


@pytest.fixture
def _sources(hooks):
    for kind in KINDS:
        write(hooks, kind, values={"key": "1", "unread": "1"})
    hooks.let_data_settle()


def restarts_for(hooks, web, key="key"):
    """Change each kind of source in turn, and return those for which the workload restarted."""
    kinds = []
    for kind in KINDS:
        write(hooks, kind, values={key: str(hooks.clock())})
        kinds += [kind] * web.settle()
    return tuple(kinds)


@pytest.mark.usefixtures("_sources")
@pytest.mark.parametrize("on_template", [False, True])
@pytest.mark.parametrize(
    ("annotations", "on_sources", "kinds"),
    [
        (AUTO, {}, KINDS),
        ({f"{DOMAIN}/auto": "1"}, {}, KINDS),
        (NO_AUTO, {}, ()),
        (typed_auto("Secret"), {}, ("Secret",)),
        (NO_AUTO | typed_auto("ConfigMap"), {}, ("ConfigMap",)),
        (AUTO | typed_auto("Secret", "false"), {}, KINDS),
        (NO_AUTO | named("ConfigMap", " other ,app,"), {}, ("ConfigMap",)),
        (named("Secret", "ap"), {}, ()),
        (AUTO | excluded("Secret", "other, app"), {}, ("ConfigMap",)),
        (named("ConfigMap", "app") | excluded("ConfigMap", "app"), {}, ()),
        (AUTO | named("Secret", "app"), IGNORE, ()),
        (SEARCH, {}, ()),
        (SEARCH, MATCH, KINDS),
        (SEARCH, MATCH | IGNORE, ()),
        ({}, MATCH, ()),
    ],
)
def test_each_annotation(hooks, annotations, on_sources, kinds, on_template):
    for kind in KINDS:
        write(hooks, kind, annotations=on_sources)
    places = ({}, annotations) if on_template else (annotations, {})
    web = Follower(hooks, both(), places[0], on_template=places[1])
    assert restarts_for(hooks, web) == kinds
    assert [event[1] for event in events(hooks)] == ["Restarted"] * len(kinds)


@pytest.mark.usefixtures("_sources")
@pytest.mark.parametrize(
    ("own", "kinds"), [(NO_AUTO, ()), (named("Secret", "other"), ("ConfigMap",))]
)
def test_the_template_counts_only_for_a_kind_on_which_the_workload_is_silent(hooks, own, kinds):
    assert restarts_for(hooks, Follower(hooks, both(), own, on_template=AUTO)) == kinds


@pytest.mark.usefixtures("_sources")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "reads", [KEY, pods.init(KEY), pods.volume("app", "key"), pods.projected("app", "key")]
)
def test_auto_follows_the_keys_that_are_read_and_a_name_follows_all(hooks, kind, reads):
    web = Follower(hooks, of_kind(kind, reads), AUTO)
    assert (restarts_for(hooks, web, "unread"), restarts_for(hooks, web)) == ((), (kind,))
    web.annotate(named(kind, "app"))
    assert (web.settle(), restarts_for(hooks, web, "unread")) == (0, (kind,))


@pytest.mark.usefixtures("_sources")
def test_binary_data_counts_and_metadata_does_not(hooks):
    web = Follower(hooks, both(), AUTO)
    write(hooks, "ConfigMap", annotations={"note": "new"})
    assert web.settle() == 0
    write(hooks, "ConfigMap", binaryData={"file": "/w=="})
    assert (web.wait(), web.settle()) == (pytest.approx(3, abs=0.1), 1)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet", "Rollout"])
def test_both_annotations_and_both_kinds_give_one_restart_and_show_no_hash(hooks, kind):
    item_id = hooks.synced()
    write(hooks, "ConfigMap", values={"key": "1"})
    web = Follower(hooks, both(), AUTO | ON, kind)
    web.rotate(item_id, key="two")
    assert not web.sync()
    hooks.clock.advance(4)
    write(hooks, "ConfigMap", values={"key": "two"})
    assert (web.settle(), len(web.patches())) == (1, 2)
    ((_, _, message),) = events(hooks)
    assert message.startswith('ConfigMap "app" and Secret "app" have other data')
    for text in (b"two", b"key=two"):
        assert hashlib.sha1(text).hexdigest()[:12] not in json.dumps(web.get())
        assert hashlib.sha256(text).hexdigest()[:12] not in json.dumps(web.get())


@pytest.mark.usefixtures("_sources")
def test_a_removed_key_has_no_time_and_still_waits_for_the_next_change(hooks):
    web = Follower(hooks, both(), AUTO)
    web.edit({}, "metadata", "annotations", BASELINE, manager="ophooks")
    hooks.let_data_settle()
    write(hooks, "Secret", values={"unread": None})
    assert not web.sync()
    hooks.clock.advance(2)
    write(hooks, "ConfigMap", values={"key": "2"})
    assert web.settle() == 1


@pytest.mark.parametrize(("annotations", "restarts"), [(ON, 0), (AUTO, 1), (AUTO | ON, 1)])
def test_a_hand_edit_of_our_secret_is_a_change_only_for_reloader(hooks, annotations, restarts):
    hooks.synced()
    web = Follower(hooks, WHOLE, annotations)
    write(hooks, "Secret", values={"key": "by hand"})
    assert web.settle() == restarts


@pytest.mark.usefixtures("_sources")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("reads", [KEY, pods.optional(KEY)])
@pytest.mark.parametrize(("value", "restarts"), [("1", 0), ("2", 1)])
def test_a_source_that_is_made_again(hooks, kind, reads, value, restarts):
    web = Follower(hooks, of_kind(kind, reads), AUTO)
    delete(hooks, kind)
    assert web.settle() == 0
    hooks.restart()
    write(hooks, kind, values={"key": value})
    assert web.settle() == restarts


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("reads", "restarts"),
    [(KEY, 0), ({}, 0), (pods.optional(KEY), 1), (pods.optional(pods.env("app", "absent")), 0)],
)
def test_a_source_that_appears_restarts_only_pods_that_did_without(hooks, kind, reads, restarts):
    web = Follower(hooks, of_kind(kind, reads), AUTO if reads else named(kind, "app"))
    for tokens in (f"{HOOK_TOKEN}\nsecond", HOOK_TOKEN):
        hooks.restart(HOOK_TOKEN=tokens)
        assert web.settle() == 0
    write(hooks, kind, values={"key": "1"})
    assert web.settle() == restarts


def test_a_source_that_appears_and_then_changes_while_we_are_down_restarts(hooks):
    web = Follower(hooks, of_kind("ConfigMap", KEY), AUTO, "StatefulSet")
    for value in "12":
        write(hooks, "ConfigMap", values={"key": value})
        hooks.clock.advance(60)
    assert web.settle() == 1


@pytest.mark.usefixtures("_sources")
@pytest.mark.parametrize(("mounted", "restarts"), [("kube-root-ca.crt", 0), ("app", 1)])
def test_a_container_that_started_later_has_the_new_variables(hooks, mounted, restarts):
    web = Follower(hooks, of_kind("ConfigMap", KEY), AUTO)
    write(hooks, "ConfigMap", values={"key": "2"})
    hooks.clock.advance(3)
    status = {"containerStatuses": [{"state": {"running": {"startedAt": web.now()}}}]}
    spec = of_kind("ConfigMap", pods.projected(mounted))
    hooks.cluster.put(web.first_pod | {"spec": spec, "status": status})
    assert web.settle() == restarts


@pytest.mark.usefixtures("_sources")
@pytest.mark.parametrize("is_first", [True, False])
def test_a_new_hashed_name_gives_no_second_rollout_even_with_a_new_secret(hooks, is_first):
    web = Follower(hooks, both(), AUTO)
    write(hooks, "Secret", values={"key": "2"})
    assert not web.sync()
    if is_first:
        write(hooks, "ConfigMap", "app-h4sh", {"key": "2"})
    web.change_template(spec=both(config_map="app-h4sh"))
    hooks.clock.advance(3)
    if not is_first:
        write(hooks, "ConfigMap", "app-h4sh", {"key": "2"})
    delete(hooks, "ConfigMap")
    assert web.settle() == 0
    assert 'ConfigMap/app"' not in web.get()["metadata"]["annotations"][BASELINE]


@pytest.mark.usefixtures("_sources")
def test_a_change_after_a_new_template_is_not_lost_while_we_are_down(hooks):
    web = Follower(hooks, of_kind("ConfigMap", KEY), AUTO)
    web.change_template(spec=both())
    hooks.clock.advance(60)
    write(hooks, "ConfigMap", values={"key": "2"})
    assert web.settle() == 1


@pytest.mark.usefixtures("_sources")
@pytest.mark.parametrize(("installed", "restarts"), [("before", 1), ("after", 0)])
def test_a_change_to_a_workload_that_we_never_saw_counts_only_after_the_install(
    hooks, installed, restarts
):
    since = hooks.clock.now()
    hooks.clock.advance(60)
    web = Reader(hooks, both(), AUTO)
    hooks.clock.advance(60)
    write(hooks, "ConfigMap", values={"key": "2"})
    switch_component(hooks, since=timestamp(since if installed == "before" else hooks.clock.now()))
    assert web.settle() == restarts


@pytest.mark.parametrize("seed", range(4))
def test_only_a_change_to_what_is_followed_at_the_time_restarts(hooks, seed):
    """Annotations, the component and hook tokens come and go between the changes."""
    rng = random.Random(seed)
    write(hooks, "ConfigMap", values={"key": "0", "unread": "0"})
    web = Follower(hooks, of_kind("ConfigMap", KEY), {}, rng.choice(["Deployment", "StatefulSet"]))
    options = {
        "auto": AUTO,
        "named": named("ConfigMap", "app"),
        "excluded": excluded("ConfigMap", "app"),
    }
    on, restarted = {"component"}, 0
    for step in range(70):
        blocking = (on ^ {"component"}) & {"component", "excluded", "ignored"}
        steps = [*options, "component", "ignored", "token", "unread", *["key"] * 3]
        what = rng.choice([*steps, *sorted(blocking) * 4])
        on ^= {what}
        if what in options:
            web.annotate(options[what] if what in on else dict.fromkeys(options[what]))
        elif what == "component":
            switch_component(hooks, on=what in on)
        elif what == "ignored":
            write(hooks, "ConfigMap", annotations=IGNORE if what in on else dict.fromkeys(IGNORE))
        elif what == "token":
            hooks.restart(HOOK_TOKEN=f"{HOOK_TOKEN}\ntoken-{step}")
        else:
            write(hooks, "ConfigMap", values={what: f"step {step}"})
        is_read = (what == "key" and "auto" in on) or (what in ("key", "unread") and "named" in on)
        is_due = is_read and not blocking
        assert web.settle() == is_due, (step, what, on)
        hooks.clock.advance(600 * is_due)  # So that restarts do not back off.
        restarted += is_due
    assert restarted


@pytest.mark.usefixtures("_sources")
@pytest.mark.parametrize("kind", ["StatefulSet", "DaemonSet", "Rollout"])
def test_a_name_that_is_added_later_is_polled_until_the_cached_rules_have_it(hooks, kind):
    web = Follower(hooks, {}, {}, kind)
    web.annotate(named("ConfigMap", "app"))
    assert hooks.metacontroller.request(web.get())["related"] == {}
    hooks.clock.advance(web.wait() - 4)
    write(hooks, "ConfigMap", values={"key": "2"})
    changed = hooks.clock.now()
    hooks.clock.advance(4)
    assert (web.run_until_restart(60) - changed).total_seconds() < 7
    switch_component(hooks)
    assert web.wait() == hooks.context.retries.regular


@pytest.mark.usefixtures("_sources")
def test_only_what_is_followed_is_asked_for_and_a_steady_sync_makes_no_call(hooks, monkeypatch):
    def related(web):
        groups = hooks.metacontroller.request(web.get())["related"]
        return {kind: list(groups[kind]) for kind in groups.keys() - {"Namespace.v1"}}

    hooks.cluster.put({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    only_secret = {"Secret.v1": ["shop/app"]}
    web = Follower(hooks, both(), {})
    assert related(web) == only_secret
    web.annotate(AUTO | excluded("ConfigMap", "app"))
    assert related(web) == only_secret
    web.annotate(excluded("ConfigMap", None))
    assert related(web) == only_secret | {"ConfigMap.v1": ["shop/app"]}
    web.settle()
    request = hooks.metacontroller.request(web.get())
    with monkeypatch.context() as patched:
        for call in ("get", "patch", "create", "list"):
            patched.setattr(hooks.cluster, call, None)
        assert hooks.metacontroller.send(request).status_code == 200
    switch_component(hooks, on=False)
    assert (related(web), restarts_for(hooks, web)) == (only_secret, ())
    assert BASELINE not in web.get()["metadata"]["annotations"]


@pytest.mark.usefixtures("_sources")
def test_a_copy_that_lags_restarts_nothing(hooks):
    old = hooks.cluster.snapshot()
    write(hooks, "ConfigMap", values={"key": "2"})
    web = Follower(hooks, both(), AUTO)
    hooks.metacontroller.sync(web.get(), old)
    assert len(web.patches()) == 1


@pytest.mark.usefixtures("_sources")
@pytest.mark.parametrize("lagging", KINDS)
@pytest.mark.parametrize("is_missing", [False, True], ids=["old", "missing"])
def test_a_restart_covers_a_change_that_the_cache_has_yet_to_show(hooks, lagging, is_missing):
    web = Follower(hooks, both(), AUTO)
    old = [raw for raw in hooks.cluster.snapshot() if raw["kind"] == lagging and not is_missing]
    for kind in KINDS:
        write(hooks, kind, values={"key": "2"})
    hooks.let_data_settle()
    before, fresh = web.get(), [raw for raw in hooks.cluster.snapshot() if raw["kind"] != lagging]
    hooks.metacontroller.sync(before, [*old, *fresh])
    assert web.get()["spec"] != before["spec"]
    hooks.let_data_settle()
    assert web.settle() == 0


@pytest.mark.usefixtures("_sources")
def test_a_mounted_change_that_the_cache_lacks_is_not_in_a_restarted_container(hooks):
    web = Follower(hooks, both(), AUTO)
    old = [raw for raw in hooks.cluster.snapshot() if raw["kind"] == "ConfigMap"]
    for kind in KINDS:
        write(hooks, kind, values={"key": "2"})
    hooks.clock.advance(3)
    status = {"containerStatuses": [{"state": {"running": {"startedAt": web.now()}}}]}
    hooks.cluster.put(web.first_pod | {"status": status})
    hooks.let_data_settle()
    fresh = [raw for raw in hooks.cluster.snapshot() if raw["kind"] != "ConfigMap"]
    before = web.get()
    hooks.metacontroller.sync(before, [*old, *fresh])
    assert web.get()["spec"] != before["spec"]


@pytest.mark.usefixtures("_sources")
def test_a_restart_that_only_the_live_read_shows_covers_the_other_sources(hooks):
    web = Follower(hooks, both(), AUTO)
    write(hooks, "Secret", annotations=IGNORE)
    old = hooks.cluster.snapshot()
    write(hooks, "Secret", values={"key": "2"}, annotations=dict.fromkeys(IGNORE))
    write(hooks, "ConfigMap", values={"key": "2"})
    hooks.let_data_settle()
    before = web.get()
    hooks.metacontroller.sync(before, old)
    assert web.get()["spec"] != before["spec"]
    hooks.let_data_settle()
    assert web.settle() == 0


def test_large_sources_are_followed_and_do_not_stay_in_memory(hooks):
    names = [f"large-{number}" for number in range(30)]
    for name in names:
        write(hooks, "ConfigMap", name, {"text": "x" * 450_000}, binaryData={"file": "A" * 450_000})
    web = Reader(hooks, of_kind("ConfigMap", pods.env_from(*names)), AUTO)
    body = json.dumps(hooks.metacontroller.request(web.get())).encode()
    assert len(body) > 6 * large_requests.MAX_KEPT_DATA_BYTES
    tracemalloc.start()
    response = hooks.post(route="/v1/reloader/sync", data=body)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (response.status_code, peak < len(body) * 0.6) == (200, True)
    write(hooks, "ConfigMap", names[-1], {"text": "y"})
    hooks.let_data_settle()
    assert web.sync()


@pytest.mark.usefixtures("_sources")
@pytest.mark.parametrize(
    ("annotations", "words"),
    [
        (named("Secret", "app, db-.*"), '"db-.*", which is skipped'),
        (named("Secret", ",".join(["app", *map(str, range(100))])), "more than 100 names"),
        ({f"config.{DOMAIN}/reload": "app"}, f'Did you mean "configmap.{DOMAIN}/reload"?'),
        ({"reloader.stakatar.com/auto": "true"}, f'Did you mean "{DOMAIN}/auto"?'),
        (typed_auto("ConfigMap", "yes"), "counts as false"),
        ({f"{DOMAIN}/search": "True"}, "counts as false"),
        ({f"deployment.{DOMAIN}/pause-period": "5m"}, "does not serve"),
        ({f"secretproviderclass.{DOMAIN}/auto": "true"}, "does not serve"),
        ({f"{DOMAIN}/rollout-strategy": "rollout"}, "does not serve"),
        (MATCH, "Put it on the Secret or ConfigMap"),
    ],
)
def test_what_is_not_served_gets_one_warning_and_stops_nothing_else(hooks, annotations, words):
    silent = {
        f"{DOMAIN}/last-reloaded-from": "{}",
        f"{DOMAIN}/rollout-strategy": "restart",
        "forecastle.stakater.com/expose": "true",
    }
    web = Follower(hooks, both(), silent | named("Secret", "app") | annotations)
    hooks.restart()
    assert restarts_for(hooks, web) == ("Secret",)
    ((event_type, reason, message), _) = events(hooks)
    assert (event_type, reason, words in message) == ("Warning", "AnnotationIgnored", True)


def test_a_misspelling_on_a_source_is_told_to_its_reader(hooks):
    write(hooks, "ConfigMap", annotations={f"{DOMAIN}/ignored": "true"} | AUTO)
    Follower(hooks, both(), AUTO)
    ((_, _, message),) = events(hooks)
    assert message.startswith('On the ConfigMap "app"')
    assert message.endswith(f'Did you mean "{DOMAIN}/ignore"?')


@pytest.mark.usefixtures("_sources")
@pytest.mark.parametrize("kind", ["CronJob", "Job"])
def test_a_job_is_left_alone_and_told_so(hooks, kind):
    metadata = {"name": "web", "namespace": NAMESPACE, "annotations": AUTO}
    raw = {"apiVersion": "batch/v1", "kind": kind, "metadata": metadata}
    job = hooks.cluster.put(raw | {"spec": pods.spec(kind, "web", reads=both())})
    for value in "23":
        write(hooks, "ConfigMap", values={"key": value})
        assert hooks.metacontroller.sync(job).json == {"attachments": []}
    ((_, _, message),) = events(hooks)
    assert "never starts or restarts" in message
    assert hooks.cluster.list(Address("batch/v1", kind, NAMESPACE)) == [job]
