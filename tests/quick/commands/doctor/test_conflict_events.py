"""The doctor matches a conflict's Event to a Secret by `related`, and never by its text."""

import pytest

from tests.quick.helpers.doctor_cases import OTHER, job
from tests.quick.helpers.doctor_cluster import DoctorCluster, asking


@pytest.mark.parametrize(
    ("related", "message", "is_reported"),
    [
        ({"name": "made"}, "It names no Secret.", True),
        ({"name": "another"}, 'It mentions "made".', False),
        (None, "An earlier release sent it.", True),
    ],
)
def test_a_conflict_is_reported_unless_its_event_names_another_secret(
    related, message, is_reported
):
    cluster = DoctorCluster.healthy()
    job(cluster)
    second = cluster.workload("Job", "second", asking("made", OTHER))
    cluster.event(second, "SecretConflict", message)
    cluster.objects[-1]["related"] = related
    remedies = [finding.remedy for finding in cluster.findings() if finding.code == "conflict"]
    assert remedies == ([message] if is_reported else [])
