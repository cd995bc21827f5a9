"""Certificates and items that expire: the status, the Warning, the gauge and doctor's finding."""

from datetime import UTC, datetime

import pytest

from ophooks.base import expiry, metadata_keys, pem
from ophooks.kube.cluster import Address
from tests.quick.helpers.doctor_cluster import DoctorCluster, asking
from tests.quick.helpers.harness import NAMESPACE
from tests.support.api import encode
from tests.support.certificates import certificate

DAY = 86400
PATH = "vaults/Prod/items/App"


def crt(day):
    """Return a certificate that ends on that day of April 2025."""
    return certificate(day)["tls.crt"].decode()


def warnings(hooks):
    events = hooks.cluster.list(Address("v1", "Event", NAMESPACE))
    return [event["reason"] for event in events if event["type"] == "Warning"]


def gauge(hooks):
    seconds = hooks.scrape()("expiry_timestamp_seconds", namespace=NAMESPACE)
    return f"{datetime.fromtimestamp(seconds, UTC):%F}" if seconds else None


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("expires", "1656590460", "2022-06-30T12:01:00"),
        ("expiry_date", "2026-01-31", "2026-01-31T00:00:00"),
        ("Expiration Date", "2026-01-31T10:00:00+02:00", "2026-01-31T08:00:00"),
        ("expiry", "202612", "2027-01-01T00:00:00"),
        ("expiry", "02/2026", "2026-03-01T00:00:00"),
        ("valid from", "1656590460", None),
        ("expires_in", "315360000", None),
        *(
            ("expires", value, None)
            for value in ("", "0", "3600", "-62135596800", "never", "202613", "1970-01-01")
        ),
        ("expires", "9999-12-31T23:00:00-05:00", None),
    ],
)
def test_the_dates_of_connect_and_of_a_service_account(name, value, expected):
    found = expiry.of_fields([(PATH, name, value.encode())])
    assert (found and f"{found.at:%FT%T}") == expected


def test_a_certificate_warns_once_from_14_days_before_until_it_is_replaced(hooks):
    item_id = hooks.synced({"a": crt(20), "b": f"Subject: b\n{crt(1)}", "key": "one"})
    hooks.clock.advance(76 * DAY - 5)
    answer = hooks.settle()
    assert answer.status["expiresAt"] == "2025-04-01T00:00:00Z"
    assert ("Expiring" in answer.conditions, warnings(hooks)) == (False, [])
    assert gauge(hooks) == "2025-04-01"

    secret = hooks.secret()
    hooks.clock.advance(10)
    answer = hooks.settle()
    assert (
        '"b" of the Secret "app" expires on 2025-04-01' in answer.conditions["Expiring"]["message"]
    )
    assert (answer.outcome, warnings(hooks)) == (("True", "Synced"), ["Expiring"])

    (event,) = hooks.cluster.list(Address("v1", "Event", NAMESPACE))
    hooks.cluster.delete(Address("v1", "Event", NAMESPACE, event["metadata"]["name"]))
    hooks.clock.advance(DAY)
    hooks.restart()
    assert (hooks.settle().status, warnings(hooks)) == (answer.status, [])

    hooks.clock.advance(13 * DAY)
    assert hooks.settle().conditions["Expiring"]["reason"] == "Expired"
    assert hooks.secret() == secret

    hooks.account.edit(item_id, {"b": "gone"})
    hooks.restart()
    answer = hooks.settle()
    assert ("Expiring" in answer.conditions, gauge(hooks)) == (False, "2025-04-20")
    hooks.clock.advance(700)
    assert gauge(hooks) is None


def test_an_items_date_counts_without_a_key_and_lasts_through_an_outage(hooks):
    spec = {"data": {"KEY": "{{ key }}"}}
    item_id = hooks.synced({"key": "one", "expires": "2025-01-10"}, spec=spec)
    hooks.age_caches()
    assert f'The item "{PATH}"' in hooks.settle().conditions["Expiring"]["message"]

    token, hooks.connect.token = hooks.connect.token, "another"
    hooks.restart()
    assert hooks.settle().status["expiresAt"] == "2025-01-10T00:00:00Z"

    hooks.connect.token = token
    hooks.account.edit(item_id, {"expires": ""})
    hooks.restart()
    answer = hooks.settle()
    assert ("expiresAt" in answer.status, gauge(hooks)) == (False, None)


def test_a_steady_sync_reads_no_certificate_again(hooks, monkeypatch):
    hooks.synced({"crt": crt(1)})
    monkeypatch.setattr(pem, "expires_at", None)
    assert hooks.settle().status["expiresAt"] == "2025-04-01T00:00:00Z"


def test_a_secret_that_is_left_to_others_counts_with_the_certificate_that_it_has(hooks):
    hooks.store("App", {"crt": crt(1)})
    hooks.ask(spec={"updates": "Once"})
    hooks.settle()
    hooks.edit_secret(data=encode({"crt": crt(9)}))
    assert hooks.settle().status["expiresAt"] == "2025-04-09T00:00:00Z"


def test_a_workload_and_a_filled_secret_get_each_warning_once(hooks):
    def sync_after(seconds):
        for event in hooks.cluster.list(Address("v1", "Event", NAMESPACE)):
            hooks.cluster.delete(Address("v1", "Event", NAMESPACE, event["metadata"]["name"]))
        hooks.clock.advance(seconds)
        for _ in range(3):
            hooks.metacontroller.sync(hooks.deployment())
            hooks.metacontroller.sync(hooks.secret("plain"))
        return warnings(hooks)

    hooks.store("App", {"expires": "2025-01-10"})
    hooks.put_deployment(annotations=asking("made", PATH))
    hooks.put_secret({}, "plain", metadata={"annotations": {metadata_keys.ITEM_PATH: PATH}})
    assert sync_after(DAY) == ["Expiring", "Expiring"]
    assert sync_after(3600) == []
    assert sync_after(8 * DAY - 3000) == ["Expired", "Expired"]
    assert sync_after(3600) == []


@pytest.mark.parametrize(
    ("date", "expected"),
    [
        ("2026-01-16", set()),
        ("2026-01-15", {"warning expiring"}),
        ("2026-01-01", {"error expired"}),
    ],
)
def test_doctor_finds_it_in_the_record(hooks, date, expected):
    hooks.store("App", {"expires": date})
    hooks.put_secret({}, "plain", metadata={"annotations": {metadata_keys.ITEM_PATH: PATH}})
    hooks.metacontroller.sync(hooks.secret("plain"))
    cluster = DoctorCluster.healthy()
    cluster.keep(hooks.secret("plain") | {"data": {}})
    assert cluster.codes() - DoctorCluster.healthy().codes() == expected
