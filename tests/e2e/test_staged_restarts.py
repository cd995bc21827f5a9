"""A wrong value, with pods that really crash on it."""

import json
import subprocess
import sys

from tests.e2e.cluster import RESTARTS, Tenant, deployment_spec, eventually

READERS = {"web": "Deployment", "worker": "Deployment", "db": "StatefulSet"}
PROGRAM = 'test "$password" != typo && touch /tmp/ready && exec sleep infinity'


def deploy(tenant, path):
    tenant.api.create("OnePasswordItem", "login", spec={"itemPath": path})
    for name, kind in READERS.items():
        spec = deployment_spec(name, tenant.image, "login")
        spec["template"]["spec"]["containers"][0] |= {
            "command": ["sh", "-c", PROGRAM],
            "readinessProbe": {"exec": {"command": ["test", "-e", "/tmp/ready"]}},
        }
        tenant.api.create(kind, name, metadata=RESTARTS, spec=spec)


def ophooks_command(cluster, *arguments):
    command = (sys.executable, "-m", "ophooks", *arguments)
    return subprocess.run(command, env={"KUBECONFIG": cluster.kubeconfig}, capture_output=True)


def test_a_wrong_value_stops_at_two_readers_and_every_workload_stays_up(ophooks, tenant, request):
    cluster = tenant.cluster
    other = Tenant(f"{tenant.name}-other", cluster, tenant.connect, tenant.image)
    request.addfinalizer(lambda: cluster.api.delete("Namespace", other.name))
    teams, path = (tenant, other), tenant.add_item("Login", password="first")
    readers = [(team, name) for team in teams for name in READERS]
    reference = f"op://{tenant.name}/Login/password"

    def restarts():
        """Return how many pod templates each workload has had besides its first."""
        revisions = [
            (team.name, revision["metadata"]["ownerReferences"][0]["name"])
            for team in teams
            for revision in team.api.list("ReplicaSet") + team.api.list("ControllerRevision")
        ]
        return {(team.name, name): revisions.count((team.name, name)) - 1 for team, name in readers}

    def failures():
        return [
            (team.name, event["involvedObject"]["name"], event["message"])
            for team in teams
            for event in team.api.list("Event")
            if event["reason"] == "RestartFailed"
        ]

    def all_run_with(password):
        return all(team.variable(name, "password") == [password] for team, name in readers)

    for team in teams:
        deploy(team, path)
    for team, name in readers:
        cluster.wait_for_rollout(team.name, f"{READERS[name]}/{name}")

    tenant.edit_item("Login", password="typo")
    eventually(lambda: len({failure[:2] for failure in failures()}) == 2)
    tried = {failure[:2] for failure in failures()}
    assert {namespace for namespace, _ in tried} == {tenant.name, other.name}
    assert {READERS[name] for _, name in tried} == {"Deployment"}
    assert all("ophooks/staged-restart" in message for *_, message in failures())
    doctor = ophooks_command(cluster, "doctor", "--output=json")
    severities = {
        entry["code"]: entry["severity"] for entry in json.loads(doctor.stdout)["findings"]
    }
    assert (doctor.returncode, severities["restart-failed"]) == (1, "error")
    assert all("first" in team.variable(name, "password") for team, name in readers)
    assert restarts() == {reader: int(reader in tried) for reader in restarts()}
    assert ophooks_command(cluster, "uses", reference, "--check").returncode == 1

    tenant.edit_item("Login", password="second")
    eventually(lambda: all_run_with("second"))
    assert restarts() == {reader: 1 + (reader in tried) for reader in restarts()}
    eventually(lambda: ophooks_command(cluster, "uses", reference, "--check").returncode == 0)
