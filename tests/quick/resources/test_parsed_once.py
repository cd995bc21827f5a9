"""A spec is parsed once, and all else of a manifest each time."""

import gc
import random
import tracemalloc

import pytest

from ophooks.base import schema
from ophooks.base.metadata_keys import AUTO_RESTART, PREFER, Copying
from ophooks.base.problems import Problem
from ophooks.kube.objects import Resource
from ophooks.resources import kinds, manifests, requests

PATH = "vaults/Prod/items/ParsedOnce"
SPECS = {
    kinds.ITEM: {"itemPath": PATH, "data": {"url": "db://{{ user }}"}},
    kinds.GENERATORS[0]: {"fields": [{"fieldName": "key"}], "store": {"itemPath": PATH}},
    kinds.PUSH: {"secretName": "app", "itemPath": PATH},
    kinds.CLUSTER_ITEM: {"namespaces": ["a"], "template": {"spec": {"itemPath": PATH}}},
}


def parse(kind, spec, outer_type=None, **metadata):
    metadata = {"name": "app", "namespace": "shop", "uid": "uid", "generation": 1} | metadata
    raw = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec}
    return kind.parse(Resource(raw | {"type": outer_type}), Copying())


@pytest.mark.parametrize("kind", SPECS, ids=lambda kind: kind.name)
def test_a_spec_is_not_checked_again_even_in_another_namespace(kind, monkeypatch):
    first = parse(kind, SPECS[kind])
    monkeypatch.delattr(schema, "check")
    second = parse(kind, SPECS[kind], name="other", namespace="other")
    assert (second.source, second.parent.name) == (first.source, "other")


def test_metadata_counts_though_the_generation_is_the_same():
    spec = SPECS[kinds.ITEM]
    assert parse(kinds.ITEM, spec).target.annotations == {}
    target = parse(kinds.ITEM, spec, labels={"a": "b"}, annotations={AUTO_RESTART: "true"}).target
    assert (target.labels, target.annotations) == ({"a": "b"}, {AUTO_RESTART: "true"})
    assert parse(kinds.ITEM, spec, "example.com/own").target.type == "example.com/own"
    for kind in kinds.GENERATORS[0], kinds.PUSH:
        parse(kind, SPECS[kind])
        with pytest.raises(Problem, match=PREFER):
            parse(kind, SPECS[kind], annotations={PREFER: "mine"})


@pytest.mark.parametrize("seed", range(4))
def test_the_cache_charges_a_spec_about_what_it_holds(seed, monkeypatch):
    choose = random.Random(seed).choice
    part = ["text " * 50, "{{ a }}", "{{ op://V/I/s/f | base64 | trim }}", "x"][seed]
    data = {f"key-{n}": part * choose([1, 3]) for n in range(40)}
    monkeypatch.setattr(requests, "MAX_PARSED_BYTES", 200_000)
    uncached = manifests._item_source.__wrapped__
    parser = requests.once_per_spec(uncached)

    def manifest(number):
        return Resource(
            {"kind": "OnePasswordItem", "spec": {"itemPath": f"{PATH}{number}", "data": data}}
        )

    uncached(manifest(0))
    tracemalloc.start()
    try:
        for number in range(15):
            parser(manifest(number))
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0 < held < 300_000
