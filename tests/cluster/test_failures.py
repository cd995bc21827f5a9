"""Whatever goes wrong, the Secret stays byte for byte and the status says why."""

import contextlib
import functools
import json
import time

import pytest

from ophooks.base import metadata_keys
from ophooks.kube.objects import Resource
from ophooks.resources.requests import PENDING
from ophooks.secrets import nudges
from tests.cluster.rollouts import Rollouts
from tests.cluster.stack import NO_POLLING
from tests.cluster.strategies import dynamic_only, server_side_only
from tests.cluster.tenant import ITEM
from tests.quick.helpers.fake_cluster import merged
from tests.support import files, pods
from tests.support.api import ApiError, encode
from tests.support.canary import CANARY, leaks
from tests.support.connect import Fault
from tests.support.waiting import eventually

FAULTS = [
    (Fault(401), "Unauthorized"),
    (Fault(403), "Forbidden"),
    (Fault(404), "BadReply"),
    (Fault(500), "Unreachable"),
    (Fault(f"<html>{CANARY}".encode()), "BadReply"),
    (Fault(b"[]"), "VaultNotFound"),
    (Fault(b"[]", "items"), "ItemNotFound"),
    (Fault(404, "items"), "VaultNotFound"),
    (Fault("hang"), "Unreachable"),
]


def settled_secret(tenant, name):
    tenant.settled()
    return tenant.secret(name)


def less_nudge(secret):
    """The watch notes a new version or a lasting refusal on the Secret, and changes no data."""
    bookkeeping = {
        "annotations": {metadata_keys.NUDGE: None},
        "resourceVersion": None,
        "managedFields": None,
    }
    return merged(secret, {"metadata": bookkeeping})


def assert_no_leak(tenant):
    for secret in tenant.api.list("Secret"):
        secret["metadata"]["annotations"].pop(metadata_keys.LAST_APPLIED, None)
        assert not leaks(json.dumps(secret["metadata"]))
    assert not leaks(json.dumps([tenant.api.list(ITEM), tenant.api.list("Event")]))
    assert not leaks(json.dumps([{**call.answer, "children": []} for call in tenant.calls()]))
    assert not leaks(tenant.stack.logs())


def test_no_failure_of_connect_touches_the_secret(tenant):
    tenant.synced("app", {"key": CANARY}, {"file": CANARY.encode()})
    tenant.api.patch("Secret", "app", manager="argocd", data=encode({"theirs": "x"}))
    before = settled_secret(tenant, "app")
    assert leaks(json.dumps(before["data"]))

    for fault, reason in FAULTS:
        tenant.connect.misbehave(fault)
        assert tenant.status("app", "True", reason)["Synced"]["status"] == "False"
        tenant.connect.behave()
        tenant.status("app", "True", "Synced")
    # The watch may have noted a refusal. It takes that back at its next look, with one more write.
    tenant.watched(times=4)
    eventually(lambda: not nudges.is_unreadable(Resource(tenant.secret("app"))))
    tenant.connect.server.stop()
    tenant.status("app", "True", "Unreachable")
    writes = tenant.settled()
    tenant.resynced("app")

    assert tenant.writes() == writes
    assert less_nudge(tenant.secret("app")) == less_nudge(before)
    assert_no_leak(tenant)


def test_a_new_version_that_cannot_be_read_whole_changes_nothing(tenant):
    item_id = tenant.synced("app", {"key": "1"}, {"file": b"1"})
    before = settled_secret(tenant, "app")
    tenant.connect.misbehave(Fault(500, "file"))
    tenant.account.edit(item_id, {"key": CANARY}, {"file": b"2"})
    assert '"file"' in tenant.status("app", "True", "FileUnavailable")["Synced"]["message"]
    assert less_nudge(tenant.secret("app")) == less_nudge(before)
    tenant.connect.behave()
    tenant.holds("app", {"key": CANARY, "file": "2"})
    assert_no_leak(tenant)


def test_an_item_deleted_in_1password_leaves_its_secret(tenant):
    item_id = tenant.synced("app", {"key": "1"})
    before = settled_secret(tenant, "app")
    tenant.account.delete(item_id)
    tenant.status("app", "True", "ItemNotFound")
    assert less_nudge(tenant.secret("app")) == less_nudge(before)


@dynamic_only
def test_an_outage_before_the_first_secret_is_unknown(tenant):
    tenant.store("app", {"key": "1"})
    tenant.connect.server.stop()
    tenant.ask("app", "app")
    tenant.status("app", "Unknown", "Unreachable")
    assert tenant.secret("app") is None
    tenant.connect.server.start()
    tenant.status("app", "True", "Synced")


def test_a_bad_spec_keeps_the_secret(tenant):
    tenant.synced("app", {"key": "1"}, metadata={"labels": {"team": "a"}})
    before = settled_secret(tenant, "app")
    good = {"spec": {"itemPath": tenant.path("app"), "data": None}, "type": None}
    for change, reason, stalled in [
        ({"spec": {"data": {"key": "{{ .key }}"}}}, "InvalidSpec", True),
        ({"spec": {"data": {"key": "{{ typo }}"}}}, "FieldNotFound", False),
        ({"spec": {"itemPath": tenant.path("typo")}}, "ItemNotFound", False),
        ({"type": "kubernetes.io/basic-auth"}, "TypeChanged", True),
    ]:
        tenant.api.patch(ITEM, "app", **change)
        assert ("Stalled" in tenant.status("app", "False", reason)) == stalled
        tenant.api.patch(ITEM, "app", **good)
        assert "Stalled" not in tenant.status("app", "True", "Synced")
    assert tenant.secret("app") == before


def test_a_bug_of_ours_keeps_the_secret(tenant, tmp_path):
    tenant.synced("app", {"key": CANARY})
    before = settled_secret(tenant, "app")
    (tmp_path / "sitecustomize.py").write_text(
        "from ophooks.kube import secret_rules\n"
        "def broken(secret_type, data): raise KeyError(data)\n"
        "secret_rules.check_data = broken\n"
    )
    tenant.stack.serve(PYTHONPATH=f"{tmp_path}:{files.ROOT / 'hooks'}")
    assert "KeyError" in tenant.status("app", "True", "InternalError")["Synced"]["message"]
    assert tenant.secret("app") == before
    assert_no_leak(tenant)


@dynamic_only
def test_a_customize_call_that_waits_for_a_busy_replica_is_no_sync_error(tenant):
    delayed = []

    def delay_the_first(request):
        # A decorator's sync request has "object", and its customize request "parent".
        metadata = request.get("parent", {}).get("metadata", {})
        if not delayed and (metadata.get("namespace"), metadata.get("name")) == workload:
            delayed.append(request)
            time.sleep(1.5)

    workload = (tenant.namespace, "web")
    tenant.synced("app", {"key": "1"})
    tenant.stack.balancer.before_forwarding = delay_the_first
    Rollouts(tenant).run("web", pods.env_from("app"))
    tenant.settled()
    assert delayed
    assert tenant.sync_errors() == []


@server_side_only
def test_what_kubernetes_would_refuse_gets_a_condition(tenant):
    tenant.store("huge", {"key": "1"}, {"a": b"x" * 600_000, "b": b"x" * 600_000})
    tenant.store("login", {"tls.crt": "c", ".dockerconfigjson": CANARY})
    cases = {
        "huge": ("huge", "Opaque", "TooLarge"),
        "tls": ("login", "kubernetes.io/tls", "MissingKey"),
        "pull": ("login", "kubernetes.io/dockerconfigjson", "InvalidValue"),
    }
    for name, (item, secret_type, _) in cases.items():
        tenant.ask(name, item, type=secret_type)
    for name, (_, _, reason) in cases.items():
        tenant.status(name, "False", reason)
    assert tenant.api.list("Secret") == []
    assert_no_leak(tenant)


def test_an_immutable_secret_is_reported_and_made_again_once_deleted(tenant):
    item_id = tenant.synced("app", {"key": "1"})
    tenant.api.patch("Secret", "app", immutable=True)
    before = settled_secret(tenant, "app")
    tenant.account.edit(item_id, {"key": "2"})
    tenant.status("app", "True", "SecretImmutable")
    assert less_nudge(tenant.secret("app")) == less_nudge(before)
    assert tenant.api.get(ITEM, "app")["status"]["itemVersion"] == 1
    tenant.api.delete("Secret", "app")
    tenant.holds("app", {"key": "2"})


def test_a_secret_that_a_quota_refuses_is_not_ready_and_says_why(tenant):
    quota = {"hard": {"secrets": "0"}}
    created = tenant.api.create("ResourceQuota", "none", spec=quota)
    created["status"] = quota | {"used": {"secrets": "0"}}
    tenant.api.call("PUT", tenant.api.path("ResourceQuota", "none") + "/status", created)
    tenant.store("app", {"key": CANARY})
    tenant.ask("app", "app")
    ready = tenant.status("app", "False", "SecretRefused")["Ready"]
    assert 'secrets "app" is forbidden: exceeded quota: none' in ready["message"]
    assert_no_leak(tenant)
    tenant.api.delete("ResourceQuota", "none")
    tenant.status("app", "True", "Synced")


@server_side_only
def test_a_replica_that_starts_fetches_no_item_of_a_current_secret(tenant):
    item_id = tenant.synced("app", {"key": "1"})
    tenant.stack.kill_service()
    before = len(tenant.connect.requests)
    tenant.stack.serve()
    tenant.resynced("app")
    tenant.status("app", "True", "Synced")
    assert item_id in str(list(tenant.connect.requests)[:before])
    assert item_id not in str(list(tenant.connect.requests)[before:])


@contextlib.contextmanager
def refusing_secrets(tenant, operation, probe):
    """Have an admission policy refuse an operation, and quote the value, until the block ends."""
    api, name = tenant.stack.plane.api, tenant.namespace
    secrets = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"]}
    here = {"matchLabels": {"kubernetes.io/metadata.name": name}}
    rules = [secrets | {"operations": [operation]}]
    denial = {"expression": "false", "messageExpression": "'weak key ' + object.data.key"}
    specs = {
        "Policy": {
            "matchConstraints": {"resourceRules": rules, "namespaceSelector": here},
            "validations": [denial],
        },
        "PolicyBinding": {"policyName": name, "validationActions": ["Deny"]},
    }
    paths = {
        "Policy": "validatingadmissionpolicies",
        "PolicyBinding": "validatingadmissionpolicybindings",
    }
    group = "admissionregistration.k8s.io/v1"
    for kind, spec in specs.items():
        manifest = {"apiVersion": group, "kind": f"ValidatingAdmission{kind}", "spec": spec}
        api.call("POST", f"/apis/{group}/{paths[kind]}", manifest | {"metadata": {"name": name}})

    def is_refused():
        try:
            probe()
        except ApiError as error:
            return "denied request" in str(error)

    try:
        eventually(is_refused)
        yield
    finally:
        for path in paths.values():
            api.call("DELETE", f"/apis/{group}/{path}/{name}")


@server_side_only
def test_an_admission_policy_that_quotes_the_value_is_reported_without_it(tenant):
    path, probe = tenant.api.path("Secret") + "?dryRun=All", {"metadata": {"name": "probe"}}
    with refusing_secrets(tenant, "CREATE", lambda: tenant.api.call("POST", path, probe)):
        tenant.store("app", {"key": "only-in-this-test"})
        tenant.ask("app", "app")
        ready = tenant.status("app", "False", "SecretRefused")["Ready"]
        assert ready["message"].endswith("denied request: weak key [redacted]")


@pytest.mark.usefixtures("generators")
@pytest.mark.settings(**NO_POLLING)
def test_a_rotation_that_a_policy_refuses_is_reported_until_the_policy_goes(tenant):
    api, item_id = tenant.api, tenant.synced("plain", {"key": "only-before"})
    api.create("Secret", "merged", metadata={"annotations": {"ophooks/allow-merge": "true"}})
    tenant.ask("merged", "plain", spec={"secret": {"mode": "Merge"}})
    template = {"key": f"{{{{ op://{tenant.namespace}/plain/key }}}}"}
    api.create("StringSecret", "generated", spec={"templates": template})
    kinds = {"plain": "OnePasswordItem", "merged": "OnePasswordItem", "generated": "StringSecret"}
    for name, kind in kinds.items():
        tenant.status(name, "True", "Synced", kind)

    def answered_status(name):
        calls = (call for call in tenant.calls(name) if call.parent["kind"] == kinds[name])
        return "".join(str(call.answer) for call in calls if call.status == 200)

    with refusing_secrets(tenant, "UPDATE", lambda: api.patch("Secret", "merged", metadata={})):
        tenant.account.edit(item_id, {"key": "only-after"})
        for name, kind in kinds.items():
            synced = tenant.status(name, "True", "SecretRefused", kind)["Synced"]
            assert synced["message"].endswith("denied request: weak key [redacted]")
            assert ("Warning", "SecretRefused", synced["message"]) in tenant.events(name)
        tenant.stack.kill_service()
        tenant.stack.balancer.calls.clear()
        tenant.stack.serve(**NO_POLLING)
        for name in kinds:
            assert "SecretRefused" in eventually(functools.partial(answered_status, name))
    for name, kind in kinds.items():
        tenant.holds(name, {"key": "only-after"})
        tenant.status(name, "True", "Synced", kind)


@server_side_only
@pytest.mark.settings(ALLOW_WRITES="true", MAX_READ_LAG="1", **NO_POLLING)
def test_a_push_that_cannot_be_recorded_is_reported_and_waits_for_the_policy_to_go(tenant):
    api, writes = tenant.api, len(tenant.account.writes)
    tenant.store("Something else", {"key": "value"})
    api.create("Secret", "probe", data=encode({"key": "value"}))
    with refusing_secrets(tenant, "UPDATE", lambda: api.patch("Secret", "probe", metadata={})):
        pushed = {"annotations": {metadata_keys.PUSH_TO: tenant.path("app")}}
        api.create("Secret", "app", metadata=pushed, data=encode({"key": "only-in-this-test"}))
        _, reason, message = eventually(lambda: tenant.events("app"))[0]
        assert (reason, message[-19:]) == ("SecretRefused", "weak key [redacted]")
        assert len(tenant.account.writes) == writes
    eventually(lambda: "only-in-this-test" in str(tenant.account.writes[writes:]))


@server_side_only
def test_no_secret_is_asked_for_in_a_namespace_that_is_being_deleted(tenant):
    """The manifest outlasts its Secret here because the namespace controller waits five seconds."""
    tenant.synced("app", {"key": "1"})
    tenant.resynced("app")
    before = len(tenant.calls("app"))
    tenant.stack.plane.api.delete("Namespace", tenant.namespace)
    tenant.api.delete("Secret", "app")
    eventually(lambda: any(call.status == 429 for call in tenant.calls("app")[before:]))
    eventually(lambda: tenant.stack.plane.api.get("Namespace", tenant.namespace) is None)
    assert tenant.calls("app")[-1].status == 429


def test_no_copy_of_the_data_stays_and_only_a_new_secret_can_be_too_large_for_it(tenant):
    item_id = tenant.synced("app", {"key": CANARY})
    assert not leaks(str(tenant.secret("app")["metadata"]))

    large = "x" * 400_000
    tenant.account.edit(item_id, {"key": large})
    tenant.store("new", {"key": large})
    tenant.ask("new", "new")
    assert len(str(tenant.holds("app", {"key": large})["metadata"])) < 10_000
    if tenant.stack.strategy == "dynamic-apply":
        refused = tenant.status("new", "False", "SecretRefused")
        assert "--apply-strategy" in refused["Synced"]["message"]
    else:
        tenant.holds("new", {"key": large})
    assert_no_leak(tenant)


@server_side_only
@pytest.mark.settings(WATCH_NAMESPACE="elsewhere")
def test_an_item_outside_watch_namespace_is_left_alone(tenant):
    tenant.store("app", {"key": "1"})
    tenant.ask("app", "app")
    tenant.resynced("app", times=1)
    assert tenant.writes() == []
    assert tenant.api.get(ITEM, "app")["status"] == PENDING
