"""The doctor's findings and map, from objects that the test sets up."""

import json
import re

import pytest

from ophooks.base import metadata_keys
from ophooks.base.metadata_keys import KUBECTL_LAST_APPLIED
from ophooks.commands.doctor import report
from ophooks.commands.doctor.facts import EVERYWHERE, ITEM
from tests.quick.helpers.doctor_cases import (
    ARGO,
    CASES,
    ON,
    held,
    on_watch,
    pod,
    restarted,
    rotated,
    steps,
    web,
)
from tests.quick.helpers.doctor_cluster import IDS, PATH, DoctorCluster, asking
from tests.support import files, pods
from tests.support.canary import leaks

HEALTHY = {"note metacontroller-version", "note 1password-by-status"}
BEFORE_THE_MOVE = {
    "error not-installed",
    "note crd-foreign",
    "note metacontroller-version",
    "note operator-running",
    "unchecked 1password-unknown",
}
SUBJECTS = sorted({need for _, needs in report.CHECKS.values() for need in needs})


def cluster_of(name):
    start, change, _ = CASES[name]
    cluster = start()
    change(cluster)
    return cluster


def document(cluster):
    return json.loads(cluster.report().as_json())


def test_a_healthy_cluster_and_an_unmigrated_one_have_only_their_usual_findings():
    assert DoctorCluster.healthy().codes() == HEALTHY
    assert DoctorCluster.before_the_move().codes() == BEFORE_THE_MOVE
    assert document(DoctorCluster.healthy())["checks"]["hook-token"] == "ok"
    assert document(DoctorCluster.before_the_move())["checks"]["hook-token"] == "skipped"


@pytest.mark.parametrize("name", CASES)
def test_a_change_adds_exactly_its_findings_and_no_value(name):
    start, _, expected = CASES[name]
    cluster = cluster_of(name)
    assert cluster.codes() - start().codes() == expected
    assert all(entry.remedy for entry in cluster.findings() if entry.level != "note")
    result = cluster.report()
    assert not leaks(result.as_json() + result.as_table())


def test_every_finding_is_tested_and_described():
    source = "".join(
        path.read_text() for path in files.ROOT.glob("hooks/ophooks/commands/doctor/**/*.py")
    )
    written = set(
        re.findall(
            r'(?:error|warning|note|unchecked|level|if_installed)\)?\(\s*"([\w-]+)",', source
        )
    )
    tested = {*HEALTHY, *BEFORE_THE_MOVE, "unchecked incomplete"}
    tested.add("error value-lost")  # In test_lost_values.py.
    # In test_probe.py.
    tested |= {"warning connect-unhealthy", "warning 1password-no-vaults"}
    tested.add("error 1password-fails-here")
    # In test_previews.py.
    tested |= {"note secret-new", "unchecked not-compared"}
    tested |= {"error manifest-fails", "warning keys-differ"}
    # In test_teams.py.
    tested |= {"error policy-invalid", "error team-token-missing", "error own-token-missing"}
    tested |= {"error default-vault-clash", "error default-vault-missing"}
    tested |= {code for _, _, codes in CASES.values() for code in codes}
    assert written == {code.split()[1] for code in tested}
    page = (files.ROOT / "docs/doctor.md").read_text()
    names = (*written, *report.CHECKS)
    assert [name for name in names if f"`{name}`" not in page] == []


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case[2]])
def test_a_forbidden_read_never_hides_a_finding_in_silence(name):
    whole = cluster_of(name)
    whole.fanned_out_item()
    whole.add("Secret", "allowed", "app", {metadata_keys.ALLOW_PUSH: "true"})
    before = whole.report().findings
    for subject in SUBJECTS:
        cluster = DoctorCluster.__new__(DoctorCluster)
        vars(cluster).update(vars(whole), gaps={})
        cluster.deny(subject)
        if subject in EVERYWHERE:
            cluster.gaps[EVERYWHERE[subject]] = "the same"
        result = cluster.report()
        assert result.exit_code(strict=False) != 0
        for check, findings in result.findings.items():
            assert findings == before[check] or "incomplete" in [
                entry.code for entry in findings
            ], (
                subject,
                check,
            )


@pytest.mark.parametrize("subject", SUBJECTS)
def test_a_forbidden_read_is_not_taken_for_an_absence(subject):
    cluster = DoctorCluster.healthy()
    cluster.secret("made", cluster.workload("Job", "job", asking("made")))
    cluster.fanned_out_item()
    cluster.add("Secret", "tls", "app", {metadata_keys.ALLOW_PUSH: "true"})
    cluster.deny(subject)
    if subject in EVERYWHERE:
        cluster.gaps[EVERYWHERE[subject]] = "the same"
    assert cluster.codes() - HEALTHY == {"unchecked incomplete"}
    assert cluster.report().exit_code(strict=True) == 3
    assert f"you may not read {subject}" in cluster.report().as_table()


@pytest.mark.parametrize(
    ("name", "plain", "strict"),
    [("held_back", 0, 0), ("stale", 0, 1), ("pending", 1, 1), ("bad_setting", 3, 3)],
)
def test_the_exit_code_follows_the_worst_finding_and_the_strict_option(name, plain, strict):
    result = cluster_of(name).report()
    assert (result.exit_code(strict=False), result.exit_code(strict=True)) == (plain, strict)


@pytest.mark.parametrize(
    ("change", "is_advised"),
    [(restarted("healthy"), True), (restarted("crashed"), False), (held("failure"), False)],
)
def test_old_pods_are_not_to_be_replaced_while_new_ones_fail(change, is_advised):
    cluster = DoctorCluster.healthy()
    steps(rotated(600), change, pod(700))(cluster)
    assert "warning pods-outdated" in cluster.codes()
    assert ("rollout restart" in cluster.report().as_table()) == is_advised


def test_an_error_outranks_a_gap():
    cluster = cluster_of("pending")
    cluster.deny("Pod")
    assert cluster.report().exit_code(strict=False) == 1


@pytest.mark.parametrize(
    ("message", "told"),
    [
        ("can't get authorization secret ophooks/x: not found", "hook token cannot be read"),
        ('can\'t find resource "rollouts"', "is not installed"),
        ("can't get caBundle secret ophooks/x: not found", "CA certificate cannot be read"),
        ("anything else", "Metacontroller refuses it"),
    ],
)
def test_a_failed_start_names_its_cause_and_controller(message, told):
    cluster = DoctorCluster.healthy()
    on_watch("CreateError", message)(cluster)
    (finding,) = cluster.report().findings["controllers"]
    assert told in finding.message
    assert finding.objects == ("DecoratorController ophooks-watch",)


def test_the_finding_on_1password_names_its_source():
    def told(cluster):
        return cluster.report().findings["1password"][0].message

    cluster = DoctorCluster.healthy()
    assert "1Password itself was not asked" in told(cluster)
    assert "from here" in told(cluster_of("answers_here"))
    assert told(cluster_of("answers_here_but_not_the_pods")).startswith("Statuses show")
    assert told(cluster_of("outage_in_an_event")).startswith("Events show")


def test_one_cause_is_one_finding_with_all_its_objects():
    cluster = DoctorCluster.healthy()
    for number in range(12):
        cluster.item(f"item-{number:02}", "False", "PolicyDenied")
    (finding,) = (entry for entry in document(cluster)["findings"] if entry["check"] == "items")
    assert finding["message"] == "Not Ready. PolicyDenied: Because of PolicyDenied."
    assert finding["objects"] == [f"OnePasswordItem app/item-{number:02}" for number in range(12)]
    table = cluster.report().as_table()
    assert "app/item-09\n        and 2 more" in table


def test_a_namespace_narrows_the_parents_and_not_the_install():
    cluster = DoctorCluster.healthy()
    cluster.item("far", "False", "ItemNotFound", namespace="other")
    cluster.operator()
    cluster.namespace = "app"
    assert cluster.codes() - HEALTHY == {"error operator-overlaps"}
    assert [entry["secret"] for entry in document(cluster)["secrets"]] == ["db"]


@pytest.mark.parametrize(
    "text",
    ["", "{", "[]", "null", '{"spec": 1}', '{"spec": {"type": [], "template": []}}', "[" * 100_000],
    ids=lambda text: text[:12],
)
def test_a_damaged_note_of_the_manifest_counts_as_none(text):
    cluster = DoctorCluster.healthy()
    cluster.set_metadata(ITEM, "db", annotations={KUBECTL_LAST_APPLIED: text})
    web(ON | ARGO | {KUBECTL_LAST_APPLIED: text})(cluster)
    assert cluster.codes() == HEALTHY


def test_the_map_comes_from_the_records():
    cluster = DoctorCluster.healthy()
    mail = "vaults/Prod/items/Mail"
    items = {PATH: f"{IDS}@3", mail: "vaults/v1/items/i2@7"}
    shaped = cluster.item("shaped", spec={})
    cluster.secret("renamed", shaped, items=items)
    cluster.secret("random", cluster.item("random", kind="StringSecret"), items={})
    cluster.secret("filled")
    cluster.add("Secret", "stranger")
    cluster.add("Secret", "copy", "app", cluster.get("Secret", "db")["metadata"]["annotations"])
    cluster.workload("CronJob", "report", reads=pods.volume("renamed"))
    cluster.workload("Pod", "pull", reads={"imagePullSecrets": [{"name": "filled"}]})
    cluster.workload("Job", "waits", asking("absent", mail))

    secrets = document(cluster)["secrets"]
    assert secrets[-1] == {
        "namespace": "app",
        "secret": "renamed",
        "writer": "ophooks",
        "parent": "OnePasswordItem/shaped",
        "items": [
            {"path": PATH, "resolved": IDS, "version": 3},
            {"path": mail, "resolved": "vaults/v1/items/i2", "version": 7},
        ],
        "workloads": ["CronJob/report"],
    }
    rows = cluster.report().as_table().split("\n\n")[2].splitlines()
    assert [" ".join(row.split()) for row in rows] == [
        "NAMESPACE ITEM VERSION SECRET WRITER PARENT WORKLOADS",
        f"app {mail} - absent - Job/waits Job/waits",
        f"app {PATH} 3 db ophooks OnePasswordItem/db Deployment/web",
        f"app {PATH} 3 filled ophooks Secret/filled Pod/pull",
        "app - - random ophooks StringSecret/random -",
        f"app {PATH} 3 renamed ophooks OnePasswordItem/shaped CronJob/report",
        f"app {mail} 7 renamed ophooks OnePasswordItem/shaped CronJob/report",
    ]


def test_the_map_check_names_a_workload_that_the_map_leaves_out():
    cluster = DoctorCluster.healthy()
    assert cluster.report().verdict("map") == "ok"
    cluster.workload("Rollout", "r", asking("unlisted"), reads={"volumes": {"name": "x"}})
    result = cluster.report()
    assert [entry["secret"] for entry in document(cluster)["secrets"]] == ["db"]
    assert result.verdict("map") == "warning"
    assert [finding.objects for finding in result.findings["map"]] == [("Rollout app/r",)]
    assert result.exit_code(strict=False) == 0


def test_the_map_shows_a_generator_that_waits_for_its_secret():
    cluster = DoctorCluster.healthy()
    cluster.generators()
    spec = {"secret": {"name": "env"}, "templates": {"url": "op://Prod/Postgres/host"}}
    cluster.generator("waits", "False", "ItemNotFound", **spec)
    feed = document(cluster)["secrets"][-1]
    assert (feed["secret"], feed["writer"], feed["parent"]) == ("env", None, "StringSecret/waits")
    assert [entry["path"] for entry in feed["items"]] == [PATH]


def test_the_map_shows_the_operators_secrets_by_title():
    (feed,) = document(DoctorCluster.before_the_move())["secrets"]
    assert (feed["writer"], feed["workloads"]) == ("operator", ["Deployment/web"])
    assert feed["items"] == [{"path": PATH, "resolved": IDS, "version": 2}]


def test_a_title_cannot_steer_the_terminal():
    cluster = DoctorCluster.healthy()
    cluster.add("Secret", "x", "app", {metadata_keys.ITEM_PATH: "vaults/Größe\x1b[2J/items/a\nok"})
    cluster.workload("Job", "j", asking("y", "\x1b[2J"))
    table = cluster.report().as_table()
    assert "vaults/Größe\\x1b[2J/items/a\\nok" in table
    assert "\x1b" not in table
