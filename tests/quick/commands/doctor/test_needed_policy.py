"""`ophooks doctor --output policy`."""

import json
import random

import pytest
import yaml

from ophooks.base import metadata_keys
from ophooks.base.problems import Problem, Reason
from ophooks.commands.doctor import policies
from ophooks.commands.doctor.facts import CLUSTER_ITEM, ITEM, PUSH
from ophooks.onepassword import policy
from tests.quick.helpers.doctor_cluster import DoctorCluster, asking


def path(vault):
    return f"vaults/{vault}/items/Item"


def text(cluster):
    return policies.as_yaml(cluster.survey())


def rules(cluster):
    """Return the rules as the service reads them, which must be as Helm does."""
    parsed = policy.parse(text(cluster).encode()).rules
    by_helm = yaml.safe_load(text(cluster))["rules"]
    assert [list(rule.vaults) for rule in parsed] == [rule["vaults"] for rule in by_helm]
    return {(*rule.namespaces, rule.write): set(rule.vaults) for rule in parsed}


def test_every_way_to_name_a_vault_gets_its_rule():
    cluster = DoctorCluster.healthy()
    cluster.generators()
    spec = {"include": [{"itemPath": path("Included")}], "data": {"a": "{{ op://Named/I/f }}"}}
    cluster.item("shaped", spec=spec, namespace="shop")
    cluster.generator("stored", store={"itemPath": path("Store")}, templates={"a": "op://T/I/f"})
    cluster.workload("CronJob", "job", template=asking("made", path("Job"), ".second"))
    cluster.add("Secret", "filled", "other", {metadata_keys.ITEM_PATH: path("Filled")})
    cluster.add("Secret", "pushed", "app", {metadata_keys.PUSH_TO: path("Prod")})
    cluster.add(PUSH, "up", "shop", spec={"itemPath": path("Backup"), "secretName": "a"})
    template = {"spec": {"itemPath": path("Shared")}}
    cluster.add(CLUSTER_ITEM, "all", "", spec={"namespaces": ["later"], "template": template})
    assert rules(cluster) == {
        ("app", False): {"v1", "T", "Job"},
        ("app", True): {"Store", "Prod"},
        ("shop", False): {"Included", "Named"},
        ("shop", True): {"Backup"},
        ("other", False): {"Filled"},
        ("later", False): {"Shared"},
    }


@pytest.mark.parametrize(("reason", "named"), [("Synced", ("tls",)), (Reason.PUSH_NOT_ALLOWED, ())])
def test_a_secret_is_named_only_if_it_is_pushed_now_without_an_annotation(reason, named):
    cluster = DoctorCluster.healthy()
    written = {"writer": f"{PUSH} app/up", "path": path("B"), "item": "vaults/b/items/i@1"}
    spec, annotations = (
        {"itemPath": path("B"), "secretName": "tls"},
        {metadata_keys.WRITTEN: json.dumps(written)},
    )
    cluster.item("up", "True", reason, kind=PUSH, spec=spec, annotations=annotations)
    rule = policy.parse(text(cluster).encode()).rules[-1]
    assert rule == policy.PolicyRule(("app",), ("B", "b"), True, named)


def test_under_the_official_operator():
    assert rules(DoctorCluster.before_the_move()) == {("app", False): {"Prod", "v1"}}
    assert rules(DoctorCluster()) == {}


def test_an_invalid_manifest_keeps_the_vault_of_its_secret_and_a_kept_secret_has_none():
    cluster = DoctorCluster.healthy()
    cluster.get(ITEM, "db")["spec"] = {"itemPath": "typo"}
    assert rules(cluster) == {("app", False): {"Prod", "v1"}}
    cluster.remove(ITEM, "db")
    assert rules(cluster) == {}


@pytest.mark.parametrize(
    ("problem", "is_allowed"), [(policy.denied("app", "Bank"), False), (policy.no_rules(), True)]
)
def test_what_written_rules_deny_stays_denied(problem, is_allowed):
    cluster = DoctorCluster.healthy()
    spec = {"itemPath": path("Bank"), "data": {"a": "{{ a }}", "b": "op://Safe/I/b"}}
    item = cluster.item("greedy", "False", "PolicyDenied", spec=spec)
    item["status"]["conditions"][1]["message"] = problem.message
    job = cluster.workload("Job", "job", asking("made", path("Bank")))
    cluster.event(job, "PolicyDenied", problem.message)
    written = {"writer": "Secret app/up", "path": path("Bank")}
    written["problem"] = {"reason": "PolicyDenied", "message": problem.message}
    annotations = {metadata_keys.PUSH_TO: path("Bank"), metadata_keys.WRITTEN: json.dumps(written)}
    cluster.add("Secret", "up", "app", annotations)
    assert any({"Bank", "Safe"} & vaults for vaults in rules(cluster).values()) == is_allowed
    assert text(cluster).count("Left out") == (0 if is_allowed else 3)


def test_a_namespace_that_nothing_serves_gets_no_rule():
    cluster = DoctorCluster.healthy()
    cluster.settings(WATCH_NAMESPACE="app")
    cluster.item("far", namespace="other")
    assert rules(cluster).keys() == {("app", False)}


def test_titles_stay_text():
    dice = random.Random(1)
    letters = "*?[]{}#:,'\"\\ \n\t\x1b\x85\u2028é😀a1-&!%"
    titles = {"No", "2024", "1e3", "null", "Team *", "{{ .Values }}", "a\n  - namespaces: [x]"}
    titles |= {"".join(dice.choices(letters, k=dice.randint(2, 9))) for _ in range(200)}
    cluster = DoctorCluster.healthy()
    for number, title in enumerate([*titles, "*"]):
        cluster.item(f"i{number}", spec={"itemPath": path(title)}, namespace="123")
    assert rules(cluster)["123", False] == titles
    assert '"*" would allow every vault' in text(cluster)


@pytest.mark.parametrize("gap", [ITEM, "Secret", "CronJob", "StringSecret", PUSH, "--namespace"])
def test_a_partial_view_is_no_policy(gap):
    cluster = DoctorCluster.healthy()
    if gap == "--namespace":
        cluster.namespace = "app"
    else:
        cluster.deny(gap)
    assert policies.gaps(cluster.survey())
    assert text(cluster).startswith("# INCOMPLETE")
    with pytest.raises(Problem, match="empty"):
        policy.parse(text(cluster).encode())
