"""The doctor on ClusterOnePasswordItems."""

import pytest

from ophooks.commands.doctor.facts import CLUSTER_ITEM, CRD, resource_name
from tests.quick.helpers.doctor_cluster import DoctorCluster, condition

CONTROLLER = ("CompositeController", "ophooks-cluster-items")
MISSING = condition("NamespaceMissing", "True", "NamespaceMissing")


def added(cluster):
    return cluster.codes() - DoctorCluster.healthy().codes()


@pytest.mark.parametrize(
    ("status", "fields", "codes"),
    [
        (("True", "Synced"), {}, set()),
        (("True", "Synced", MISSING), {}, {"warning condition"}),
        (("False", "ItemConflict"), {}, {"error not-ready"}),
        ((), {"status": {"observedGeneration": -1}}, {"error not-answered"}),
    ],
)
def test_its_status_is_passed_on(status, fields, codes):
    cluster = DoctorCluster.healthy()
    cluster.item("all", *status, kind=CLUSTER_ITEM, namespace="", **fields)
    assert added(cluster) == codes


def test_half_an_install_is_found_and_one_without_the_kind_is_fine():
    cluster = DoctorCluster.healthy()
    cluster.remove(CRD, resource_name(CLUSTER_ITEM))
    assert added(cluster) == {"error controller-failed"}
    cluster.remove(*CONTROLLER)
    assert added(cluster) == set()
    cluster.item("all", kind=CLUSTER_ITEM, namespace="")
    assert added(cluster) == {"warning not-served"}


def test_the_role_of_release_0_1_0_is_enough_until_the_kind_is_used():
    cluster = DoctorCluster.healthy()
    cluster.deny(CLUSTER_ITEM)
    assert added(cluster) == {"note incomplete"}
    assert cluster.report().exit_code(strict=True) == 0
    cluster.fanned_out_item()
    cluster.deny(CLUSTER_ITEM)
    assert added(cluster) == {"unchecked incomplete"}
    assert cluster.report().exit_code(strict=False) == 3
