"""A Secret that the API server refuses, or would refuse since its namespace is being deleted."""

import base64
from datetime import timedelta
from types import SimpleNamespace

import pytest

from ophooks.base.metadata_keys import ITEM_PATH, OPERATOR_FINALIZER
from ophooks.kube.cluster import ClusterError, Forbidden
from ophooks.kube.objects import timestamp
from ophooks.secrets import refusals
from tests.quick.helpers import watching
from tests.quick.helpers.custom_resources import Parent, message
from tests.quick.helpers.fake_cluster import merged
from tests.quick.helpers.generators import PASSWORD, STRING
from tests.quick.helpers.harness import NAMESPACE
from tests.quick.secrets.lifecycle.steps import ALLOWED, settle
from tests.support.api import data
from tests.support.canary import CANARY, leaks

QUOTA = 'secrets "app" is forbidden: exceeded quota: few, requested: secrets=1, limited: secrets=0'
ITEM = {"itemPath": "vaults/Prod/items/App"}
ASKING = {
    "operator.1password.io/item-path": ITEM["itemPath"],
    "operator.1password.io/item-name": "app",
}


@pytest.fixture
def refusing(hooks, monkeypatch):
    """Metacontroller's writes of Secrets have no effect until this is undone."""
    monkeypatch.setattr(hooks.cluster, "apply", lambda *_: None)
    return monkeypatch


def sync_error(hooks, parent, cause=QUOTA, age=0, what="can't reconcile children for Kind a/b"):
    hooks.clock.advance(1)  # A retry. An Event of the same second may be of an earlier value.
    event = {"apiVersion": "v1", "kind": "Event", "type": "Warning", "reason": "SyncError"}
    event |= {"message": f"Sync error: {what}: {cause}", "involvedObject": parent.raw["metadata"]}
    event["lastTimestamp"] = timestamp(hooks.clock.now() - timedelta(seconds=age))
    hooks.cluster.put(event | {"metadata": {"name": f"error-{age}", "namespace": NAMESPACE}})


def later(hooks, parent):
    hooks.clock.advance(3)
    return parent.sync()


@pytest.mark.parametrize(("kind", "spec"), [("OnePasswordItem", ITEM), (STRING, PASSWORD)])
def test_a_refused_secret_is_not_ready_and_is_still_asked_for(hooks, refusing, kind, spec):
    hooks.store("App", {"key": "one"})
    parent = Parent(hooks, spec, kind)
    assert parent.sync().outcome == ("Unknown", "Writing")
    sync_error(hooks, parent, "an earlier cause", age=1)
    sync_error(hooks, parent)
    for _ in range(3):
        answer = later(hooks, parent)
        assert (answer.outcome, len(answer.children)) == (("False", "SecretRefused"), 1)
        assert (message(answer).endswith(QUOTA), answer.resync) == (True, 10)
    assert parent.events().count(("Warning", "SecretRefused")) == 1
    refusing.undo()
    assert parent.settle().outcome == ("True", "Synced")


def test_a_refused_update_is_ready_and_not_synced(hooks, monkeypatch):
    item = hooks.store("App", {"key": CANARY})
    parent = Parent(hooks, ITEM)
    parent.settle()
    monkeypatch.setattr(hooks.cluster, "apply", lambda *_: None)
    hooks.account.edit(item, {"key": "the-new-one"})
    hooks.age_caches()
    assert parent.sync().outcome == ("True", "Writing")
    sync_error(hooks, parent, f"denied: {CANARY} may not become the-new-one")
    answer = later(hooks, parent)
    assert answer.outcome == ("True", "SecretRefused")
    assert message(answer).endswith("denied: [redacted] may not become [redacted]")
    assert not leaks(str(answer.status))


@pytest.mark.parametrize("is_reported", [True, False])
def test_a_refusal_of_an_earlier_value_is_not_quoted(hooks, monkeypatch, is_reported):
    item = hooks.store("App", {"key": "first-value"})
    parent = Parent(hooks, ITEM)
    parent.settle()
    monkeypatch.setattr(hooks.cluster, "apply", lambda *_: None)
    hooks.account.edit(item, {"key": "Tr0ub4dor&3!"})
    hooks.age_caches()
    parent.sync()
    sync_error(hooks, parent, "denied: Tr0ub4dor&3! is too weak")
    if is_reported:
        later(hooks, parent)
    hooks.account.edit(item, {"key": "correct horse battery"})
    hooks.age_caches()
    parent.sync()
    assert later(hooks, parent).outcome[1] == ("SecretRefused" if is_reported else "Writing")
    hooks.clock.advance(10)
    want = "denied: [redacted] is too weak" if is_reported else "see the Event SyncError"
    assert message(later(hooks, parent)).endswith(want)
    sync_error(hooks, parent, "denied: correct horse battery is well known")
    assert message(later(hooks, parent)).endswith("[redacted] is well known")


def test_a_replica_that_starts_after_a_refusal_keeps_the_status(hooks, refusing):
    parent = Parent(hooks, PASSWORD, STRING)
    parent.sync()
    sync_error(hooks, parent)
    before = later(hooks, parent).status
    hooks.restart()
    assert [later(hooks, parent).status for _ in range(2)] == [before] * 2


@pytest.mark.parametrize("event", [{"age": 400}, {"what": "sync hook failed"}])
def test_an_old_refusal_or_another_error_is_no_refusal(hooks, refusing, event):
    parent = Parent(hooks, PASSWORD, STRING)
    parent.sync()
    sync_error(hooks, parent, **event)
    assert later(hooks, parent).outcome == ("Unknown", "Writing")


def test_a_role_that_may_not_list_events_changes_nothing_else(hooks, refusing):
    def forbidden(address, real=hooks.cluster.list, **options):
        if address.kind == "Event":
            raise Forbidden
        return real(address, **options)

    parent = Parent(hooks, PASSWORD, STRING)
    parent.sync()
    refusing.setattr(hooks.cluster, "list", forbidden)
    assert later(hooks, parent).outcome == ("Unknown", "Writing")


def test_a_refused_backup_is_a_condition(hooks, refusing):
    hooks.put_secret({}, metadata={"annotations": {"ophooks/allow-merge": "true"}})
    parent = Parent(hooks, PASSWORD | {"secret": {"mode": "Merge"}}, STRING)
    assert "NotKept" not in parent.sync().conditions
    sync_error(hooks, parent)
    assert later(hooks, parent).conditions["NotKept"]["reason"] == "SecretRefused"


def refuse_patches(hooks, monkeypatch, kind="Secret", name=None):
    def patch(target, change, send=hooks.cluster.patch, **options):
        if target.kind != kind or name not in (None, target.name):
            return send(target, change, **options)
        error = ClusterError("422")
        error.refusal = f"frozen at {CANARY}"
        raise error

    monkeypatch.setattr(hooks.cluster, "patch", patch)


def unsynced(hooks):
    return sorted((labels.kind, labels.reason) for labels in hooks.context.unsynced.counts())


def events(hooks):
    found = (raw for raw in hooks.cluster.snapshot() if raw["kind"] == "Event")
    return [
        (raw["involvedObject"]["kind"], raw["message"])
        for raw in found
        if raw["reason"] == "SecretRefused"
    ]


REFUSED = 'The API server refuses the Secret "app": frozen at [redacted]'
TEMPLATE = {"templates": {"key": "{{ op://Prod/App/key }}"}}


@pytest.mark.parametrize("secret", [{}, {"mode": "Merge"}])
@pytest.mark.parametrize(("kind", "spec"), [("OnePasswordItem", ITEM), (STRING, TEMPLATE)])
def test_a_refused_nudge_shows_in_the_status_until_it_ends(hooks, monkeypatch, kind, spec, secret):
    item = hooks.store("App", {"key": CANARY})
    if secret:
        hooks.put_secret({}, metadata=ALLOWED)
    parent = Parent(hooks, spec | {"secret": secret}, kind)
    settle(parent), watching.run(hooks, 40)
    lagging = hooks.client
    hooks.restart()
    refuse_patches(hooks, monkeypatch, name="app")
    hooks.account.edit(item, {"key": "two"})
    watching.run(hooks, 2)
    assert refusals.NUDGE_REFUSED in parent.raw["metadata"]["annotations"]
    monkeypatch.setattr(hooks.cluster, "apply", lambda *_: None)
    hooks.client = lagging  # Its lists do not show the rotation yet.
    for _ in range(2):
        answer = settle(parent)
        assert (answer.outcome, message(answer)) == (("True", "SecretRefused"), REFUSED)
        hooks.restart()
    settle(parent)
    assert (unsynced(hooks), events(hooks)) == ([(kind, "SecretRefused")], [(kind, REFUSED)])
    monkeypatch.undo()
    assert (settle(parent).outcome, unsynced(hooks)) == (("True", "Synced"), [])
    assert data(hooks.secret()) == {"key": "two"}
    assert refusals.NUDGE_REFUSED not in parent.raw["metadata"]["annotations"]


@pytest.mark.parametrize("kind", ["Deployment", "Secret"])
def test_the_watch_reports_a_refused_nudge_where_there_is_no_status(hooks, monkeypatch, kind):
    item = hooks.store("App", {"key": CANARY})
    if kind == "Deployment":
        parent = hooks.put_deployment(annotations=ASKING)
    else:
        parent = hooks.put_secret({}, metadata={"annotations": {ITEM_PATH: ITEM["itemPath"]}})
    hooks.metacontroller.sync(parent)
    watching.run(hooks, 40)
    refuse_patches(hooks, monkeypatch)
    hooks.account.edit(item, {"key": "two"})
    watching.run(hooks, 300)
    assert (unsynced(hooks), events(hooks)) == ([(kind, "SecretRefused")], [(kind, REFUSED)])
    monkeypatch.undo()
    assert (watching.run(hooks, 100), unsynced(hooks)) == (["app"], [])


def test_a_workload_counts_as_not_synced_while_the_apply_is_refused(hooks, refusing):
    hooks.store("App", {"key": "one"})
    workload = hooks.put_deployment(annotations=ASKING)
    hooks.metacontroller.sync(workload)
    sync_error(hooks, SimpleNamespace(raw=workload))
    hooks.clock.advance(3)
    hooks.metacontroller.sync(workload)
    assert unsynced(hooks) == [("Deployment", "SecretRefused")]


def test_a_refused_adoption_shows_in_the_status(hooks, monkeypatch):
    hooks.store("App", {"key": "one"})
    given = {"annotations": {"ophooks/adopt": "OnePasswordItem/app"}}
    before = hooks.put_secret({"theirs": CANARY}, metadata=given)
    refuse_patches(hooks, monkeypatch)
    answer = settle(Parent(hooks, ITEM))
    assert (message(answer), answer.children, hooks.secret()) == (REFUSED, [], before)


def test_a_secret_whose_release_is_refused_stays_and_is_reported(hooks, monkeypatch):
    hooks.store("App", {"key": CANARY})
    parent = Parent(hooks, ITEM | {"secret": {"onDelete": "Keep"}})
    settle(parent)
    refuse_patches(hooks, monkeypatch, name="app")
    answer = settle(parent.edit(secret={"name": "new"}))
    assert (message(answer), parent.children().keys()) == (REFUSED, {"app", "new"})
    monkeypatch.undo()
    assert (settle(parent).outcome[1], parent.children().keys()) == ("Synced", {"new"})
    assert parent.data("app") == parent.data("new")


def test_a_manifest_that_cannot_be_patched_is_still_synced(hooks, monkeypatch):
    hooks.store("App", {"key": "one"})
    hooks.put_secret({}, metadata=ALLOWED)
    parent = Parent(hooks, ITEM | {"secret": {"mode": "Merge"}})
    hooks.cluster.put(merged(parent.raw, {"metadata": {"finalizers": [OPERATOR_FINALIZER]}}))
    refuse_patches(hooks, monkeypatch, "OnePasswordItem")
    assert settle(parent).outcome == ("True", "Synced")
    assert ("Warning", "SecretRefused") in parent.events()


@pytest.mark.parametrize(
    ("cause", "wanted"),
    [
        (QUOTA, QUOTA),
        (policy := "ValidatingAdmissionPolicy 'labels' with binding 'all' denied request", policy),
        (size := "metadata.annotations: Too long: may not be more than 262144 bytes", size),
        ("value hunter2 is weak", "value [redacted] is weak"),
        (r'bad: "pa\"ss-w0rd!" here', "bad: [redacted] here"),
        (r'bad: "first-line\nsecond-line\nend"', "bad: [redacted]"),
        ("the password in-a-url, for one", "the password [redacted] for one"),
        ("value s3cr3t{Xy is weak", "value [redacted] is weak"),
        ("bad: AAECAwT/", "bad: [redacted]"),
        (f"bad: {base64.b64encode(b'an earlier value').decode()}.", "bad: [redacted]."),
        ('denied: {"data":{"a":"b"}}', "denied:"),
        ("denied: map[a:b]", "denied:"),
        ("a\nb", "a\\nb"),
        ("a " * 1000, ("a " * 250).strip()),
    ],
)
def test_a_cause_quotes_no_value(cause, wanted):
    values = [b"hunter2\n", b"\0\1\2\3\4\xff", b"a", b"", b'pa"ss-w0rd!', b"db://a:in-a-url@b"]
    assert (
        refusals.redacted(cause, [*values, b"s3cr3t{Xy", b"first-line\nsecond-line\nend"]) == wanted
    )


@pytest.mark.parametrize(
    "quote",
    [r'"k3\"x<9\\z&q"', r'"k3\"x\u003c9\\z\u0026q"', "6b3322783c395c7a2671", "[107 51 34 120 60]"],
    ids=["%q", "JSON", "%x", "%v"],
)
def test_a_cause_quotes_no_value_as_go_prints_it(quote):
    assert refusals.redacted(f"weak: {quote}", [rb'k3"x<9\z&q']) in ("weak: [redacted]", "weak:")


@pytest.mark.parametrize("kind", ["OnePasswordItem", STRING, "Deployment"])
def test_no_secret_is_asked_for_in_a_namespace_that_is_being_deleted(hooks, kind):
    hooks.store("App", {"key": "one"})
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}
    hooks.cluster.put(namespace)
    if kind == "Deployment":
        hooks.put_deployment(annotations=ASKING)
    else:
        parent = Parent(hooks, ITEM if kind == "OnePasswordItem" else PASSWORD, kind)

    def sync():
        return hooks.metacontroller.sync(hooks.deployment() if kind == "Deployment" else parent.raw)

    assert (sync().status_code, sync().status_code) == (200, 200)
    hooks.cluster.put(
        merged(namespace, {"metadata": {"deletionTimestamp": "2025-01-01T00:00:00Z"}})
    )
    hooks.clock.advance(5)
    assert (sync().status_code, bool(hooks.secret())) == (200, True)
    hooks.delete_secret()
    response = sync()
    assert (response.status_code, response.headers["Retry-After"]) == (429, "10")
    assert hooks.secret() is None
    hooks.cluster.put(namespace)
    assert (sync().status_code, bool(hooks.secret())) == (200, True)
