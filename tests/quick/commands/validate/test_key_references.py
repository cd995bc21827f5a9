"""`ophooks validate`: each key that a manifest reads, against the Secrets of the same input."""

import json
import random
from pathlib import Path

import pytest
import yaml

from tests.quick.helpers import mutations
from tests.support import authoring
from tests.support.authoring import SAMPLE_VAULT, findings
from tests.support.canary import CANARY, leaks
from tests.support.key_references import deployment, item, manifest, stream

WRONG = deployment("PG_PASSWORD")
ITEM = item("PGPASSWORD")
MAIL = "vaults/Demo/items/Mail"
STRING = "secretgenerator.mittwald.de/v1alpha1 StringSecret"
CLUSTER_ITEM = "onepassword.com/v1 ClusterOnePasswordItem"
REFERENCE = {"name": "db", "key": "PG_PASSWORD"}
ITEMS = [{"key": "PGPASSWORD", "path": "a"}, {"key": "PG_PASSWORD", "path": "b"}]
PODS = {
    "variable": {"containers": [{"env": [{"valueFrom": {"secretKeyRef": REFERENCE}}]}]},
    "init": {"initContainers": [{"env": [{"valueFrom": {"secretKeyRef": REFERENCE}}]}]},
    "volume": {"volumes": [{"secret": {"secretName": "db", "items": ITEMS}}]},
    "projected": {
        "volumes": [{"projected": {"sources": [{"secret": {"name": "db", "items": ITEMS}}]}}]
    },
}


def levels(*manifests, options=()):
    return [finding["level"] for finding in findings("-", *options, stdin=stream(*manifests))]


def secret(annotations=None, **fields):
    return manifest("v1 Secret", "db", annotations=annotations) | fields


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Write files, each with its manifests, and return the file and level of each finding."""
    monkeypatch.chdir(tmp_path)

    def run(files, *options):
        for name, manifests in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(stream(*manifests))
        return [(finding["file"], finding["level"]) for finding in findings(".", *options)]

    return run


def test_a_missing_key_is_an_error_on_its_line_that_names_the_nearest():
    text = stream(ITEM, WRONG)
    line = text[: text.index("PG_PASSWORD")].count("\n") + 1
    result = authoring.validate(text)
    assert (result.exit_code, authoring.remarks(result)) == (
        1,
        [
            f'<stdin>:{line}: error: The Secret "db" has no key "PG_PASSWORD". Did you mean '
            '"PGPASSWORD"? OnePasswordItem/db of line 1 makes it with "PGPASSWORD". '
            "[Deployment/web]"
        ],
    )


@pytest.mark.parametrize("pod", PODS.values(), ids=PODS)
def test_each_way_to_read_a_key_is_checked_in_each_kind(pod):
    template = {"template": {"spec": pod}}
    readers = [
        manifest("v1 Pod", "a", spec=pod),
        manifest("apps/v1 StatefulSet", "a", spec=template),
        manifest("batch/v1 CronJob", "a", spec={"jobTemplate": {"spec": template}}),
        manifest("serving.knative.dev/v1 Service", "a", spec=template),
    ]
    assert levels(*readers, ITEM) == ["error", "error", "error", "warning"]
    assert levels(*readers, item("PGPASSWORD", "PG_PASSWORD")) == []


@pytest.mark.parametrize(
    ("maker", "key", "level"),
    [
        (item("A", name="other", secret={"name": "db"}), "A", "error"),
        (item("A", vars={"B": "b"}, **{"from": [{"itemPath": MAIL}]}), "A", "error"),
        (item("A", secret={"onDelete": "Keep"}), "A", "error"),
        (
            item(registry=dict.fromkeys(("server", "username", "password"), "a")),
            ".dockerconfigjson",
            "error",
        ),
        (manifest(STRING, "db", spec={"fields": [{"fieldName": "A"}]}), "A", "error"),
        (manifest(STRING, "db", spec={"templates": {"A": "op://Demo/Mail/HOST"}}), "A", "error"),
        (manifest(STRING.replace("StringSecret", "BasicAuth"), "db", spec={}), "auth", "error"),
        (
            manifest(STRING.replace("StringSecret", "SSHKeyPair"), "db", spec={}),
            "ssh-publickey",
            "error",
        ),
        (secret(stringData={"A": CANARY}), "A", "warning"),
        (secret({"secret-generator.v1.mittwald.de/autogenerate": "C, A"}), "A", "warning"),
        (secret({"secret-generator.v1.mittwald.de/type": "basic-auth"}), "auth", "warning"),
        (secret({"ophooks/push-to": MAIL}, stringData={"A": "a"}), "A", "warning"),
        (
            manifest(
                STRING, "db", spec={"fields": [{"fieldName": "A"}], "store": {"itemPath": MAIL}}
            ),
            "A",
            "error",
        ),
        (secret({"helm.sh/hook": "pre-install"}, data={"A": "YQ=="}), "A", "warning"),
    ],
)
def test_keys_that_are_known_without_a_vault(maker, key, level):
    assert levels(maker, deployment(key)) == []
    assert levels(maker, deployment("B")) == [level]
    assert not leaks(authoring.validate(stream(maker, deployment("B"))).output)


NO_FINDING = {
    "a Secret from elsewhere": [WRONG],
    "optional": [ITEM, deployment("PG_PASSWORD", optional=True)],
    "another namespace": [item("A", namespace="a"), deployment("B", namespace="b")],
    "only one states its namespace": [item("A", namespace="a"), WRONG],
    "a whole item": [item(itemPath=MAIL), WRONG],
    "an include": [item("A", include=[{"itemPath": MAIL}]), WRONG],
    "written once": [item("A", updates="Once"), WRONG],
    "suspended": [item("A", suspend=True), WRONG],
    "merged": [item("A", secret={"mode": "Merge"}), WRONG],
    "open to merges": [item("A", annotations={"ophooks/allow-merge": "true"}), WRONG],
    "to be adopted": [secret({"ophooks/adopt": "OnePasswordItem/db"}), ITEM, WRONG],
    "filled by a controller": [secret({"example.com/fill": "a"}, data={"A": ""}), WRONG],
    "an empty Secret": [secret(), WRONG],
    "filled from an item": [secret({"operator.1password.io/item-path": MAIL}), WRONG],
    "a variable of Flux": [ITEM, deployment("${KEY}")],
    "applied elsewhere": [
        ITEM,
        manifest("a.io/v1 A", "a", spec=WRONG["spec"] | {"targetNamespace": "a"}),
    ],
    "a reference with a namespace": [
        ITEM,
        manifest("a.io/v1 A", "a", spec={"secretKeyRef": REFERENCE | {"namespace": "a"}}),
    ],
}


@pytest.mark.parametrize("manifests", NO_FINDING.values(), ids=NO_FINDING)
def test_what_may_work_is_no_finding(manifests):
    assert levels(*manifests) == []


def test_a_message_has_the_keys_of_the_one_maker_that_it_names(check):
    check({"dev.yaml": [item("A")], "prod.yaml": [item("B")], "web.yaml": [deployment("C")]})
    (finding,) = findings(".")
    assert finding["message"].endswith('OnePasswordItem/db of dev.yaml:1 makes it with "A".')


def test_a_faulty_manifest_is_told_once():
    (finding,) = findings("-", stdin=stream(item("A", typo=1), WRONG))
    assert "typo" in finding["message"]


def test_the_option_gives_a_namespace_to_each_manifest_that_states_none():
    stated = item("A", namespace="shop")
    assert levels(stated, WRONG, options=["--namespace", "shop"]) == ["error"]
    assert levels(stated, WRONG, options=["--namespace", "other"]) == []
    assert authoring.validate(stream(ITEM), "--namespace", "A b").exit_code == 2
    printed = authoring.secrets(authoring.render(stream(ITEM), "--namespace", "shop"))
    assert printed["db"]["metadata"]["namespace"] == "shop"


def test_a_vault_file_gives_the_keys_of_whole_items():
    asks = {"operator.1password.io/item-path": MAIL, "operator.1password.io/item-name": "db"}
    makers = [
        (item(itemPath=MAIL), "HOST", "error"),
        (item("A", include=[{"itemPath": MAIL, "prefix": "M_"}]), "M_HOST", "error"),
        (manifest("apps/v1 Deployment", "other", annotations=asks), "HOST", "error"),
        (secret(asks, stringData={"own": "a"}), "HOST", "warning"),
        (secret(asks, stringData={"own": "a"}), "own", "warning"),
        (secret(asks | {"secret-generator.v1.mittwald.de/autogenerate": "A"}), "A", "warning"),
        (secret(asks | {"secret-generator.v1.mittwald.de/autogenerate": "A"}), "HOST", "warning"),
        (
            item(include=[{"itemPath": MAIL, "prefix": "a", "exclude": ["PASSWORD"]}]),
            "aHOST",
            "error",
        ),
    ]
    options = ["--vault-file", SAMPLE_VAULT]
    for maker, key, level in makers:
        assert levels(maker, deployment(key), options=options) == []
        assert levels(maker, deployment("HOSTS"), options=options) == [level]


@pytest.mark.parametrize(
    ("selection", "labels", "count"),
    [
        ({"namespaces": ["other", "shop"]}, None, 1),
        ({"namespaces": ["other"]}, None, 0),
        ({"namespaceSelector": {}}, None, 1),
        ({"namespaceSelector": {"matchLabels": {"a": "b"}}}, None, 0),
        ({"namespaceSelector": {"matchLabels": {"a": "b"}}}, {"a": "b"}, 1),
        ({"namespaceSelector": {"matchLabels": {"a": "b"}}}, {"a": "c"}, 0),
        *(
            ({"namespaceSelector": {"matchExpressions": [{"key": "a"} | term]}}, {"a": "b"}, count)
            for term, count in [
                ({"operator": "Exists"}, 1),
                ({"operator": "DoesNotExist"}, 0),
                ({"operator": "NotIn", "values": ["c"]}, 1),
                ({"operator": "NotIn", "values": ["b"]}, 0),
            ]
        ),
    ],
)
def test_a_cluster_item_counts_in_the_namespaces_that_it_is_known_to_select(
    selection, labels, count
):
    fanned = manifest(CLUSTER_ITEM, "db", spec=selection | {"template": {"spec": ITEM["spec"]}})
    namespaces = [manifest("v1 Namespace", "shop", labels=labels)] if labels else []
    options = ["--namespace", "shop"]
    assert len(levels(fanned, *namespaces, WRONG, options=options)) == count
    assert levels(fanned, *namespaces, deployment("PGPASSWORD"), options=options) == []


def test_each_overlay_goes_by_its_own_secret(check):
    files = {
        "dev/item.yaml": [item("A", "B")],
        "dev/web.yaml": [deployment("B")],
        "prod/item.yaml": [item("A")],
        "prod/web.yaml": [deployment("B")],
        "base/web.yaml": [deployment("B")],
        "base/job.yaml": [deployment("C")],
        "flat/dev.yaml": [item("A", "D"), deployment("D")],
        "flat/prod.yaml": [item("A"), deployment("D")],
    }
    assert check(files) == [
        ("base/job.yaml", "warning"),
        ("flat/prod.yaml", "error"),
        ("prod/web.yaml", "error"),
    ]


def test_folders_that_kustomize_never_joins_are_not_compared(check):
    files = {"dev/secrets/item.yaml": [ITEM], "prod/web.yaml": [WRONG], "base/web.yaml": [WRONG]}
    files |= {"dev/kustomization.yaml": [{"resources": ["secrets/item.yaml", "../loop"]}]}
    files |= {"loop/kustomization.yaml": [{"resources": ["../dev", "../base", "\0", 1]}]}
    files |= {
        f"{folder}/kustomization.yaml": [{"resources": ["web.yaml"]}] for folder in ("prod", "base")
    }
    assert check(files) == [("base/web.yaml", "warning")]
    assert len(check({}, "--namespace", "shop")) == 2


@pytest.mark.parametrize(
    "other",
    [
        manifest("external-secrets.io/v1 ExternalSecret", "a", spec={"target": {"name": "db"}}),
        manifest("bitnami.com/v1alpha1 SealedSecret", "db"),
        manifest("cert-manager.io/v1 Certificate", "a", spec={"secretName": "db"}),
        secret(data={"A": "ENC[a]"}, sops={"mac": "ENC[a]"}),
        {"secretGenerator": [{"name": "db"}]},
        item("A", name="a", secret={"name": "db", "mode": "Merge"}),
    ],
)
def test_a_secret_that_another_overlay_makes_in_another_way_is_no_finding(check, other):
    files = {"dev/item.yaml": [ITEM], "base/web.yaml": [WRONG]}
    assert check(files) == [("base/web.yaml", "warning")]
    assert check({"prod/other.yaml": [other]}) == []


ADD = "- {op: add, path: /spec/data/PG_PASSWORD, value: a}"


@pytest.mark.parametrize(
    ("patch", "count"),
    [
        ({"path": "item.yaml"}, 0),
        ({"patch": yaml.safe_dump(item("PG_PASSWORD"))}, 0),
        ({"patch": yaml.safe_dump(deployment("PGPASSWORD"))}, 0),
        ({"patch": ADD, "target": {"kind": "OnePasswordItem", "name": "db"}}, 0),
        ({"path": "json.txt", "target": {"kind": "OnePasswordItem", "name": "d.*"}}, 0),
        ({"patch": ADD, "target": {"kind": "OnePasswordItem", "name": "other"}}, 1),
        (
            {
                "patch": ADD.replace("spec/data", "metadata/labels"),
                "target": {"kind": "OnePasswordItem"},
            },
            1,
        ),
        (
            {
                "patch": "- {op: add, path: /spec/replicas, value: 2}",
                "target": {"kind": "Deployment"},
            },
            1,
        ),
    ],
)
def test_a_base_that_a_patch_may_complete_is_no_finding(check, patch, count):
    files = {"base/all.yaml": [ITEM, WRONG], "prod/item.yaml": [item("PG_PASSWORD")]}
    reported = check(files | {"prod/kustomization.yaml": [{"patches": [patch]}]})
    assert [finding for finding in reported if finding[1] != "note"] == [
        ("base/all.yaml", "error")
    ] * count


def test_in_random_overlays_exactly_the_missing_keys_are_found(check):
    rng, files, expected = random.Random(17), {}, []
    for number in range(60):
        made = {(rng.choice("ab"), rng.choice(["db", "mail"])): rng.sample("ABC", 2) for _ in "123"}
        items = [item(*keys, name=name, namespace=space) for (space, name), keys in made.items()]
        (space, name), key, optional = rng.choice(list(made)), rng.choice("ABC"), rng.random() < 0.2
        files[f"{number:02}/items.yaml"] = items
        files[f"{number:02}/web.yaml"] = [deployment(key, name, namespace=space, optional=optional)]
        if key not in made[space, name] and not optional:
            expected.append((f"{number:02}/web.yaml", "error"))
    assert len(expected) > 5
    assert check(files) == expected


def test_junk_in_any_place_gives_a_verdict_and_no_crash(tmp_path):
    selector = {"namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "Exists"}]}}
    fanned = manifest(CLUSTER_ITEM, "db", spec=selector | {"template": {"spec": ITEM["spec"]}})
    patches = [{"patch": ADD, "target": {"kind": "OnePasswordItem", "name": "a"}}]
    manifests = [
        fanned,
        manifest("v1 Namespace", "shop", labels={"a": "b"}),
        manifest("v1 Pod", "a", spec=PODS["projected"] | PODS["variable"]),
        secret({"operator.1password.io/auto-restart": "t"}, data={"A": ""}),
        {"secretGenerator": [{"name": "a"}], "patches": patches},
    ]
    manifests[3]["metadata"]["name"] = "other"
    for place in mutations.places(manifests):
        for junk in mutations.JUNK:
            text = json.dumps({"kind": "List", "items": mutations.replaced(manifests, place, junk)})
            (tmp_path / "all.json").write_text(text)
            assert authoring.run("validate", tmp_path, "-n", "shop").exit_code in (0, 1)
