"""What a workload's annotations ask for."""

import random
import re

import pytest

from ophooks.base import metadata_keys
from ophooks.kube import workloads
from ophooks.kube.workloads import Workload
from ophooks.resources import workload_spec
from tests.support import pods
from tests.support.api import VERSIONS

PATH, NAME = metadata_keys.ITEM_PATH, metadata_keys.ITEM_NAME


def asks(annotations=None, template=None, kind="Deployment", owner=None):
    metadata = {"name": "web", "namespace": "shop", "uid": "1", "annotations": annotations}
    if owner:
        metadata["ownerReferences"] = [
            {"apiVersion": VERSIONS.get(owner, "example.com/v1"), "kind": owner, "controller": True}
        ]
    raw = {"apiVersion": VERSIONS.get(kind, "v1"), "kind": kind, "metadata": metadata}
    parsed = workload_spec.parse(Workload(raw | {"spec": pods.spec(kind, "web", template)}))
    requests = {name: request.source.paths[0].item for name, request in parsed.requests.items()}
    return requests, [problem.reason for problem in parsed.problems]


def pair(item, name, suffix=""):
    return {PATH + suffix: f"vaults/V/items/{item}", NAME + suffix: name}


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("DB_PASSWORD", "db-password"),
        ("  two   words  ", "two-words"),
        ("a - b", "a---b"),
        (".dockerconfigjson", "dockerconfigjson"),
        ("$ecret!", "ecret"),
        ("user@example.com", "user-example.com"),
        ("a/b:c-", "a-b-c"),
        ("naïve größe", "na-ve-gr-e"),
        ("İd", "id"),
        ("пароль", None),
        ("a. b", None),
        ("x" * 254, "x" * 253),
        ("x" * 252 + " y", "x" * 252),
    ],
)
def test_names_are_normalised_as_the_operator_does(text, name):
    assert workload_spec.secret_name(text) == name


def test_any_name_that_comes_out_is_valid_and_stays_as_it_is():
    rng = random.Random(1)
    texts = ["".join(rng.choices("aZ0-._ İß\n🔑", k=rng.choice([3, 8, 300]))) for _ in range(2000)]
    names = list(filter(None, map(workload_spec.secret_name, texts)))
    assert len(names) > 500
    for name in names:
        assert len(name) <= 253
        assert all(re.fullmatch(r"(?!-)[a-z0-9-]+(?<!-)", label) for label in name.split("."))
        assert workload_spec.secret_name(name) == name


@pytest.mark.parametrize(
    ("annotations", "template", "expected"),
    [
        (pair("a", "outer"), pair("b", "inner"), ({"outer": "a"}, [])),
        (pair("a", "outer"), pair("b", "inner", ".2"), ({"outer": "a", "inner": "b"}, [])),
        ({PATH: "vaults/V/items/a"}, {NAME: "split"}, ({}, ["InvalidSpec"])),
        ({NAME: "alone"}, None, ({}, ["InvalidSpec"])),
        (
            {PATH: "a", NAME: "bad"} | pair("b", "good", ".2"),
            None,
            ({"good": "b"}, ["InvalidSpec"]),
        ),
        (pair("a", "same") | pair("a", "Same", ".2"), None, ({"same": "a"}, [])),
        (pair("b", "same", ".2") | pair("a", "same"), None, ({"same": "a"}, ["SecretConflict"])),
        ({metadata_keys.AUTO_RESTART: "true", f"{PATH}s": "x"}, None, ({}, [])),
        ({f"{PATH}.{number}": "x" for number in range(101)}, None, ({}, ["InvalidSpec"])),
    ],
)
def test_each_pair_of_annotations_requests_one_secret(annotations, template, expected):
    assert asks(annotations, template) == expected


@pytest.mark.parametrize(
    ("kind", "owner", "counts"),
    [
        ("ReplicaSet", "Deployment", False),
        ("ReplicaSet", "Rollout", False),
        ("Job", "CronJob", False),
        ("Pod", "StatefulSet", False),
        ("Pod", "Workflow", True),
        ("Deployment", "Workflow", True),
    ],
)
def test_only_copies_from_a_workload_that_we_serve_are_ignored(kind, owner, counts):
    assert asks(pair("a", "db"), kind=kind, owner=owner) == ({"db": "a"} if counts else {}, [])


def test_reading_a_secret_whole_outweighs_naming_its_keys():
    by_key = pods.env("db", "b") | pods.volume("db", "a")
    assert workloads.read_by(by_key) == {"db": ["a", "b"]}
    assert workloads.read_by(by_key | pods.init(pods.env_from("db"))) == {"db": None}
    assert workloads.read_by(by_key | pods.projected("db")) == {"db": None}
