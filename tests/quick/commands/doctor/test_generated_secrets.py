"""The doctor on plain Secrets with mittwald's annotations."""

import json

from ophooks.base import metadata_keys
from tests.quick.helpers.doctor_cases import MITTWALD
from tests.quick.helpers.doctor_cluster import DoctorCluster, shipped

RECORD = metadata_keys.MERGED + metadata_keys.GENERATED_RECORD_ID


def test_each_step_from_ignored_annotations_to_served_ones():
    cluster = DoctorCluster.healthy()

    def added(**annotations):
        secret["metadata"]["annotations"] |= annotations
        return cluster.codes() - DoctorCluster.healthy().codes()

    secret = cluster.add("Secret", "plain", annotations={metadata_keys.AUTOGENERATE: "a b"})
    assert added() == {"warning not-served"}
    cluster.program("generator", MITTWALD)
    assert added() == set()
    cluster.remove("Deployment", "generator")
    cluster.keep(shipped("components/generators/annotations.yaml"))
    assert added() == {"error bad-annotation"}
    assert added(**{metadata_keys.AUTOGENERATE: "a"}) == {"error secret-unfilled"}
    record = {"secret": "app/plain", "parent": "Secret/plain", "keys": ["a"]}
    assert added(**{RECORD: json.dumps(record)}) == set()
    cluster.event(secret, "EmptyPlaceholder")
    assert added() == {"warning warning-event"}
