"""`validate` takes each annotation where the hooks read it, and warns where it is misplaced."""

import re

import pytest
import yaml

from ophooks.base import metadata_keys as keys
from ophooks.base.metadata_keys import MITTWALD
from ophooks.commands.inputs import documents
from ophooks.commands.inputs.trees import Builder
from ophooks.commands.validate.annotation_table import ANNOTATIONS, Place, place_of
from tests.support.authoring import findings, validate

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
    Place.NO_KIND: ("v1", None, {}),
    Place.UNKNOWN: ("example.com/v1", "Database", {}),
}
OURS = Place.CUSTOM_RESOURCE
READ_ON = {
    keys.ITEM_PATH: Place.WORKLOAD | Place.SECRET,
    keys.ITEM_NAME: Place.WORKLOAD | Place.SECRET,
    keys.AUTO_RESTART: Place.RESTARTABLE | Place.NAMESPACE | OURS | Place.WRITTEN_SECRET,
    keys.REFRESH: OURS | Place.WORKLOAD | Place.WRITTEN_SECRET,
    keys.ACCEPT_VAULT: OURS | Place.WORKLOAD | Place.SECRET,
    keys.RESTART_WINDOW: Place.RESTARTABLE | Place.NAMESPACE,
    **dict.fromkeys([keys.ADOPT, keys.ALLOW_MERGE, keys.PREFER], Place.SECRET | OURS),
    **dict.fromkeys([keys.PUSH_TO, keys.PUSH_KEYS, keys.ALLOW_PUSH], Place.SECRET),
    keys.STAGED_RESTART: Place.RESTARTABLE
    | Place.NAMESPACE
    | OURS
    | Place.SECRET
    | Place.CONFIG_MAP,
    **dict.fromkeys([keys.AUTOGENERATE, keys.GENERATOR_TYPE], Place.SECRET),
    f"{MITTWALD}length": Place.SECRET,
    f"{MITTWALD}encoding": Place.SECRET,
    f"{MITTWALD}basic-auth-username": Place.SECRET,
    f"{MITTWALD}regenerate": Place.SECRET,
    "reloader.stakater.com/auto": Place.RESTARTABLE,
    "reloader.stakater.com/search": Place.RESTARTABLE,
    "reloader.stakater.com/match": Place.SECRET | Place.CONFIG_MAP,
    "reloader.stakater.com/ignore": Place.SECRET | Place.CONFIG_MAP,
    "secret.reloader.stakater.com/auto": Place.RESTARTABLE,
    "secret.reloader.stakater.com/reload": Place.RESTARTABLE,
    "secrets.exclude.reloader.stakater.com/reload": Place.RESTARTABLE,
    "configmap.reloader.stakater.com/auto": Place.RESTARTABLE,
    "configmap.reloader.stakater.com/reload": Place.RESTARTABLE,
    "configmaps.exclude.reloader.stakater.com/reload": Place.RESTARTABLE,
}
UNREAD = re.compile("Nothing reads|reads no annotation|does nothing on|Only a Secret's")


def manifest(place, annotations=()):
    version, kind, own = OBJECTS[place]
    # The name makes `validate` parse the document, whatever its annotations are.
    metadata = {"name": "onepassword", "annotations": dict(annotations) | own}
    return yaml.safe_dump({"apiVersion": version, "kind": kind, "metadata": metadata})


def is_reported_as_unread(key, place):
    reported = findings("-", stdin=manifest(place, {key: "true"}))
    return any(UNREAD.search(finding["message"]) for finding in reported)


def test_the_table_has_each_annotation_and_where_it_is_read():
    assert {key: annotation.read_on for key, annotation in ANNOTATIONS.items()} == READ_ON


@pytest.mark.parametrize("place", Place)
def test_each_object_has_its_place(place):
    (document,) = documents.split(manifest(place).encode())
    assert list(map(place_of, document.nodes(Builder()))) == [place]


@pytest.mark.parametrize("key", READ_ON)
def test_an_annotation_is_taken_where_it_is_read_and_reported_where_it_is_misplaced(key):
    misplaced = ANNOTATIONS[key].misplaced
    for place in READ_ON[key]:
        assert not is_reported_as_unread(key, place), place
    for place in (place for places in misplaced for place in places):
        assert is_reported_as_unread(key, place), place


@pytest.mark.parametrize("key", [f"{MITTWALD}other", "reloader.stakater.com/other"])
def test_a_key_that_nothing_reads_is_reported(key):
    assert is_reported_as_unread(key, Place.OTHER_SECRET)


def alone(place, annotations):
    """Return an object that has nothing else to draw `validate`'s attention."""
    return manifest(place, annotations).replace("name: onepassword", "name: app")


@pytest.mark.parametrize(
    "place", [Place.OTHER_SECRET, Place.RESTARTABLE, Place.NAMESPACE, Place.CONFIG_MAP, OURS]
)
@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("ophooks/allow-merg", keys.ALLOW_MERGE),
        ("ophooks/adpot", keys.ADOPT),
        ("ophooks/refesh", keys.REFRESH),
        ("ophooks/allowpush", keys.ALLOW_PUSH),
        ("ophooks/staged_restart", keys.STAGED_RESTART),
        ("ophooks.io/refresh", keys.REFRESH),
        ("ohpooks/adopt", keys.ADOPT),
        ("ophooks/auto-restart", keys.AUTO_RESTART),
    ],
)
def test_a_misspelt_annotation_of_ours_is_an_error_even_alone(place, key, meant):
    reported = findings("-", stdin=alone(place, {key: "true"}))
    about = [entry for entry in reported if key in entry["message"]]
    assert [(entry["level"], entry["message"].split("mean ")[1]) for entry in about] == [
        ("error", f'"{meant}"?')
    ]


@pytest.mark.parametrize("place", [Place.OTHER_SECRET, Place.WRITTEN_SECRET])
@pytest.mark.parametrize(
    ("annotations", "words"),
    [
        ({keys.ALLOW_MERGE: True}, "quotes"),
        ({keys.ALLOW_PUSH: True}, "quotes"),
        ({keys.STAGED_RESTART: True}, "quotes"),
        ({keys.REFRESH: 1}, "quotes"),
        ({keys.ALLOW_MERGE: "True"}, "counts as false"),
        ({keys.ALLOW_PUSH: "yes"}, "counts as false"),
        ({keys.STAGED_RESTART: "yes"}, "neither true nor false"),
    ],
)
def test_a_bad_value_is_one_error(place, annotations, words):
    (finding,) = findings("-", stdin=alone(place, annotations))
    assert (finding["level"], words in finding["message"]) == ("error", True)


@pytest.mark.parametrize(
    ("annotations", "count"),
    [
        ({keys.PUSH_TO: "vaults/a/items/b"}, "1 manifest"),
        ({keys.ALLOW_MERGE: "true", keys.ALLOW_PUSH: "${PUSH}"}, "1 manifest"),
        ({keys.RECORD: "{}", f"{keys.MERGED}ab": "{}", keys.WRITTEN: "{}"}, "0 manifests"),
        ({"argocd.argoproj.io/refresh": "hard"}, "0 manifests"),
    ],
)
def test_a_secret_counts_as_checked_if_it_has_an_annotation_that_users_write(annotations, count):
    printed = validate(alone(Place.OTHER_SECRET, annotations)).stdout
    assert printed == f"Checked {count} in 1 file: 0 errors, 0 warnings.\n"


@pytest.mark.parametrize("kind", [{}, {"kind": None}, {"kind": ""}])
def test_the_warning_on_an_object_with_no_kind_asks_for_one(kind):
    untyped = {"apiVersion": "apps/v1", "metadata": {"name": "app", "annotations": PATH}}
    (finding,) = findings("-", stdin=yaml.safe_dump(untyped | kind))
    assert finding["level"] == "warning"
    assert finding["message"].endswith("item-path on an object with no kind. Add the kind.")
