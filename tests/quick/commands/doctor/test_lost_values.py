"""The doctor on generated values that were lost, or that have outlived their manifest."""

import json

import pytest

from ophooks.base import metadata_keys
from ophooks.kube.objects import Resource
from tests.quick.helpers.doctor_cluster import DoctorCluster, ago
from tests.support import pods


def with_generated_secret(**state):
    cluster = DoctorCluster.healthy()
    cluster.generators()
    secret = cluster.secret("login", cluster.generator("login"), items={})
    annotations = secret["metadata"]["annotations"]
    record = json.loads(annotations[metadata_keys.RECORD])
    record["keys"] = ["password", "user"]
    record["generated"] = {"at": ago(60), "keys": ["password"], "carried": [], **state}
    record["changed"] = {"at": ago(60), "keys": ["password"]}
    annotations[metadata_keys.RECORD] = json.dumps(record)
    return cluster


@pytest.mark.parametrize(
    ("replaced", "reads", "age", "codes"),
    [
        ({"password": ago(60)}, pods.env_from("login"), 90, {"error value-lost"}),
        ({"password": ago(60)}, pods.volume("login", "password"), 90, {"error value-lost"}),
        ({"password": ago(60)}, pods.env("login", "user"), 90, set()),
        ({"password": ago(60)}, pods.env_from("login"), 30, set()),
        ({}, pods.env_from("login"), 90, {"warning pods-outdated"}),
    ],
)
def test_only_a_pod_that_has_the_lost_value_is_an_error(replaced, reads, age, codes):
    cluster = with_generated_secret(replaced=replaced)
    before = cluster.codes()
    cluster.workload("Pod", "reader", reads=reads)["metadata"]["creationTimestamp"] = ago(age)
    assert cluster.codes() - before == codes


def test_a_generated_secret_with_no_manifest_is_listed():
    cluster = with_generated_secret()
    namespace = Resource(cluster.get("Namespace", "app")).as_owner(controller=False)
    cluster.set_metadata("Secret", "login", ownerReferences=[namespace])
    cluster.remove("StringSecret", "login")
    (kept,) = (finding for finding in cluster.findings() if finding.code == "secret-kept")
    assert kept.objects == ("Secret app/login",)
