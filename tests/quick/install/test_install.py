"""The shipped manifests agree with each other and with the service."""

import pytest
import yaml

from ophooks import settings
from ophooks.server import app
from tests.support import certificates, files
from tests.support.install import CONTROLLERS


@pytest.fixture(scope="module")
def install():
    return files.kustomize("metacontroller")


@pytest.fixture
def template(install):
    return ours(install, "Deployment")["spec"]["template"]


@pytest.fixture
def container(template):
    (container,) = template["spec"]["containers"]
    return container


def of_kind(install, *kinds):
    resources = [resource for resource in install if resource["kind"] in kinds]
    assert resources
    return resources


def ours(install, kind):
    (named,) = (
        resource for resource in of_kind(install, kind) if resource["metadata"]["name"] == "ophooks"
    )
    return named


def test_two_replicas_are_selected_by_the_service_the_budget_and_the_policy(install, template):
    assert ours(install, "Deployment")["spec"]["replicas"] == 2
    budget = ours(install, "PodDisruptionBudget")["spec"]
    assert budget["maxUnavailable"] == 1
    for selector in (
        ours(install, "Service")["spec"]["selector"],
        budget["selector"]["matchLabels"],
        ours(install, "NetworkPolicy")["spec"]["podSelector"]["matchLabels"],
    ):
        assert selector
        assert selector.items() <= template["metadata"]["labels"].items()


def test_the_policy_admits_only_named_peers_and_opens_the_hooks_port(install, container):
    policy = ours(install, "NetworkPolicy")["spec"]
    assert "Ingress" in policy["policyTypes"]
    assert all(rule.get("from") for rule in policy["ingress"])
    opened = [port["port"] for rule in policy["ingress"] for port in rule["ports"]]
    assert container["ports"][0]["containerPort"] in opened


@pytest.mark.parametrize("probe", ["startupProbe", "readinessProbe", "livenessProbe"])
def test_a_probe_asks_for_what_the_app_serves(hooks, container, probe):
    request = container[probe]["httpGet"]
    assert request["port"] == container["ports"][0]["containerPort"]
    assert hooks.client.get(request["path"]).status_code == 200


def test_the_pods_settings_are_enough_to_start(install, container, tmp_path):
    name = container["envFrom"][0]["configMapRef"]["name"]
    (config,) = (
        resource
        for resource in of_kind(install, "ConfigMap")
        if resource["metadata"]["name"] == name
    )
    env = config["data"] | {
        variable["name"]: variable.get("value", "") for variable in container["env"]
    }
    mounts = tuple(mount["mountPath"] for mount in container["volumeMounts"])
    (tmp_path / "token").write_text("mounted")
    env |= {name: str(tmp_path / "token") for name, path in env.items() if path.startswith(mounts)}
    assert settings.load(env | certificates.mount(tmp_path)).hook_tokens.read() == ("mounted",)


def test_every_hook_is_an_authorised_v2_call_to_a_route_of_the_service(install, template):
    _, https = ours(install, "Service")["spec"]["ports"]
    port = https["port"]
    assert https["targetPort"] == template["spec"]["containers"][0]["ports"][0]["name"]
    mounted = [
        volume["secret"]["secretName"]
        for volume in template["spec"]["volumes"]
        if "secret" in volume
    ]
    for controller in of_kind(install, *CONTROLLERS):
        assert "sync" in controller["spec"]["hooks"]
        for hook in controller["spec"]["hooks"].values():
            webhook = hook["webhook"]
            assert hook["version"] == "v2"
            assert webhook["path"] in app.HOOKS
            service = {"name": "ophooks", "namespace": "ophooks", "port": port, "protocol": "https"}
            assert webhook["service"] == service
            assert webhook["caBundle"]["secretRef"]["name"] in mounted
            assert webhook["authorization"]["secretRef"]["name"] in mounted


def test_no_deletion_waits_for_a_hook(install):
    assert not any(
        "finalize" in controller["spec"]["hooks"] for controller in of_kind(install, *CONTROLLERS)
    )


def test_no_role_has_a_wildcard_and_none_is_borrowed(install):
    roles = of_kind(install, "ClusterRole", "Role")
    rules = [rule for role in roles for rule in role["rules"]]
    assert [
        word for rule in rules for words in rule.values() for word in words if "*" in word
    ] == []
    bound = {
        binding["roleRef"]["name"]
        for binding in of_kind(install, "ClusterRoleBinding", "RoleBinding")
    }
    assert bound <= {role["metadata"]["name"] for role in roles}


def test_the_helm_values_choose_server_side_apply_and_a_faster_client():
    values = yaml.safe_load((files.ROOT / "metacontroller/helm-values.yaml").read_text())
    flags = dict(flag.partition("=")[::2] for flag in values["commandArgs"])
    assert flags["--apply-strategy"] == "server-side-apply"
    assert int(flags["--client-go-qps"]) >= 100
