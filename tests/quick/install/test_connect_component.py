"""The component that runs Connect agrees with itself, the base and the docs."""

import re
from urllib.parse import urlsplit

import pytest

from tests.support import files, overlays
from tests.support.overlays import selects


@pytest.fixture(scope="module")
def added(tmp_path_factory):
    (snippet,) = overlays.snippets("install.md", "A Connect server")
    return overlays.build(snippet, tmp_path_factory.mktemp("overlay"), ("ConfigMap", "Deployment"))


@pytest.fixture
def pod(added):
    return added["Deployment"]["spec"]["template"]["spec"]


def env(container):
    return {variable["name"]: variable["value"] for variable in container["env"]}


def mounted(pod, path):
    """Return the Secret and the key that the first container has at a path."""
    folder, _, key = path.rpartition("/")
    mounts = {mount["mountPath"]: mount["name"] for mount in pod["containers"][0]["volumeMounts"]}
    (volume,) = (volume for volume in pod["volumes"] if volume["name"] == mounts[folder])
    return volume["secret"]["secretName"], key


def test_the_host_leads_to_the_api_container_whose_certificate_is_trusted(added, pod, tmp_path):
    install = overlays.whole(*overlays.snippets("install.md", "A Connect server"), tmp_path)
    config, service = overlays.base("ConfigMap", install), added["Service"]
    url = urlsplit(config["data"]["OP_CONNECT_HOST"])
    (port,) = service["spec"]["ports"]
    assert {resource["metadata"]["namespace"] for resource in added.values()} == {
        config["metadata"]["namespace"]
    }
    assert url[:2] == ("https", f"{service['metadata']['name']}:{port['port']}")
    assert service["spec"]["type"] == "ClusterIP"
    assert selects(service["spec"]["selector"], added["Deployment"])
    api = pod["containers"][0]
    assert "/connect-api:" in api["image"]
    listens = int(env(api)["OP_HTTPS_PORT"])
    assert api["ports"] == [{"name": port["targetPort"], "containerPort": listens}]
    assert {api[key]["httpGet"]["scheme"] for key in api if key.endswith("Probe")} == {"HTTPS"}
    for name, key in (("OP_TLS_CERT_FILE", "tls.crt"), ("OP_TLS_KEY_FILE", "tls.key")):
        assert mounted(pod, env(api)[name]) == ("ophooks-connect-tls", key)
    hooks = overlays.base("Deployment", install)["spec"]["template"]["spec"]
    assert mounted(hooks, config["data"]["SSL_CERT_FILE"]) == ("ophooks-connect-tls", "ca.crt")


def test_only_the_hooks_may_reach_connect_and_it_is_not_selected_as_a_replica(added, pod):
    connect, hooks = added["Deployment"], overlays.base("Deployment")
    policy = added["NetworkPolicy"]["spec"]
    assert policy["policyTypes"] == ["Ingress"]
    assert selects(policy["podSelector"]["matchLabels"], connect)
    assert not selects(policy["podSelector"]["matchLabels"], hooks)
    (rule,) = policy["ingress"]
    (peer,) = rule["from"]
    assert peer.keys() == {"podSelector"}
    assert selects(peer["podSelector"]["matchLabels"], hooks)
    assert rule["ports"] == [{"port": pod["containers"][0]["ports"][0]["containerPort"]}]
    assert not selects(overlays.base("Service")["spec"]["selector"], connect)


def test_the_two_containers_find_each_other_and_share_no_port(pod):
    api, sync = map(env, pod["containers"])
    assert api["OP_BUS_PEERS"] == f"localhost:{sync['OP_BUS_PORT']}"
    assert sync["OP_BUS_PEERS"] == f"localhost:{api['OP_BUS_PORT']}"
    assert len({env[name] for env in (api, sync) for name in env if name.endswith("_PORT")}) == 4


def test_the_images_and_credentials_are_those_of_the_docs(pod):
    page = (files.ROOT / "docs/install.md").read_text()
    version = re.search(r"runs Connect (\d+\.\d+\.\d+)", page)[1]
    name, key = re.search(r"create secret generic (op-\S+) --from-file=(\S+)", page).groups()
    (volume,) = (volume for volume in pod["volumes"] if volume["name"] == "credentials")
    assert volume["secret"] == {"secretName": name, "items": [{"key": key, "path": key}]}
    for container in pod["containers"]:
        assert container["image"] == f"docker.io/1password/{container['name']}:{version}"
        (mount,) = (mount for mount in container["volumeMounts"] if mount["name"] == volume["name"])
        assert (mount["mountPath"], mount["subPath"]) == (env(container)["OP_SESSION"], key)


def test_the_disk_is_bounded_as_the_docs_say(pod):
    (size,) = (volume["emptyDir"]["sizeLimit"] for volume in pod["volumes"] if "emptyDir" in volume)
    assert f"`sizeLimit` of {size}" in (files.ROOT / "docs/install.md").read_text()
    assert all(
        container["securityContext"]["readOnlyRootFilesystem"] for container in pod["containers"]
    )
