"""The table of annotations agrees with the hooks' parsers and with what `validate` reports."""

import re

import pytest
import yaml

from ophooks.base.metadata_keys import MITTWALD
from ophooks.commands.inputs import documents
from ophooks.commands.inputs.trees import Builder
from ophooks.commands.validate.annotations import ANNOTATIONS, Place, place_of
from tests.support.authoring import findings

PATH = {"operator.1password.io/item-path": "vaults/a/items/b"}
OBJECTS = {
    Place.CUSTOM_RESOURCE: ("onepassword.com/v1", "OnePasswordItem", {}),
    Place.RESTARTABLE: ("apps/v1", "Deployment", {}),
    Place.JOB: ("batch/v1", "CronJob", {}),
    Place.WRITTEN_SECRET: ("v1", "Secret", PATH),
    Place.OTHER_SECRET: ("v1", "Secret", {}),
    Place.CONFIG_MAP: ("v1", "ConfigMap", {}),
    Place.NAMESPACE: ("v1", "Namespace", {}),
    Place.CERTIFICATE: ("cert-manager.io/v1", "Certificate", {}),
    Place.BUILT_IN: ("networking.k8s.io/v1", "Ingress", {}),
    Place.UNKNOWN: ("example.com/v1", "Database", {}),
}
UNREAD = re.compile("Nothing reads|reads no annotation|does nothing on|Only a Secret's")


def manifest(place, annotations=()):
    version, kind, own = OBJECTS[place]
    # The name makes `validate` parse the document, whatever its annotations are.
    metadata = {"name": "onepassword", "annotations": dict(annotations) | own}
    return yaml.safe_dump({"apiVersion": version, "kind": kind, "metadata": metadata})


def is_reported_as_unread(key, place):
    remarks = findings("-", stdin=manifest(place, {key: "true"}))
    return any(UNREAD.search(remark["message"]) for remark in remarks)


@pytest.mark.parametrize("place", Place)
def test_each_object_has_its_place(place):
    (document,) = documents.split(manifest(place).encode())
    assert list(map(place_of, document.nodes(Builder()))) == [place]


@pytest.mark.parametrize("key", ANNOTATIONS)
def test_an_annotation_is_taken_where_it_is_read_and_reported_where_it_is_misplaced(key):
    annotation = ANNOTATIONS[key]
    for place in annotation.read_on:
        assert not is_reported_as_unread(key, place), place
    for place in (place for places in annotation.misplaced for place in places):
        assert is_reported_as_unread(key, place), place


@pytest.mark.parametrize("key", [f"{MITTWALD}other", "reloader.stakater.com/other"])
def test_a_key_that_is_not_in_the_table_is_reported(key):
    assert is_reported_as_unread(key, Place.OTHER_SECRET)
