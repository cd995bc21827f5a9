"""The components go together, on the overlay that the README has users fill in."""

import random
import shutil

import pytest
import yaml

from ophooks import settings
from tests.support import certificates, files, overlays

SOURCES = {
    None: settings.Connect,
    "connect": settings.Connect,
    "service-account": settings.ServiceAccount,
    "team-tokens-only": type(None),
    "without-1password": type(None),
}
EXTRAS = ["generators", "monitoring", "policy", "rollouts", "reloader"]


def with_extras(source):
    return [source, *EXTRAS] if source else EXTRAS


def build(components, root):
    """Return the objects of the example overlay with Metacontroller's role and these components."""
    for folder in ("metacontroller", "examples/install"):
        shutil.copytree(files.ROOT / folder, root / folder)
    path = root / "examples/install/kustomization.yaml"
    overlay = yaml.safe_load(path.read_text())
    overlay["resources"].append("../../metacontroller/narrow-role")
    overlay["components"] = [f"../../metacontroller/components/{name}" for name in components]
    path.write_text(yaml.dump(overlay))
    objects = files.kustomize(path.parent)
    for resource in objects:
        if resource["kind"] == "ClusterRole":
            # Each component appends its rules, and Kubernetes gives their order no meaning.
            resource["rules"].sort(key=str)
    return {(resource["kind"], resource["metadata"]["name"]): resource for resource in objects}


def test_every_component_is_tried():
    shipped = {path.name for path in (files.ROOT / "metacontroller/components").iterdir()}
    assert shipped == {*filter(None, SOURCES), *EXTRAS}


@pytest.mark.parametrize("source", SOURCES)
def test_the_order_of_the_components_does_not_matter(source, tmp_path):
    """An order and its reverse have each pair of components both ways round."""
    names = with_extras(source)
    shuffled = random.Random(str(source)).sample(names, len(names))
    wanted = build(names, tmp_path / "listed")
    assert build(names[::-1], tmp_path / "reversed") == wanted
    assert build(shuffled, tmp_path / "shuffled") == wanted


@pytest.mark.parametrize("source", SOURCES)
def test_the_service_gets_settings_that_it_can_start_with(source, tmp_path):
    named = build(with_extras(source), tmp_path)
    pod = named["Deployment", "ophooks"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    mounts = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
    assert set(mounts.values()) == {volume["name"] for volume in pod["volumes"]}
    env = named["ConfigMap", container["envFrom"][0]["configMapRef"]["name"]]["data"]
    env |= {variable["name"]: variable.get("value", "") for variable in container["env"]}
    (tmp_path / "token").write_text("token")
    for name in [name for name in env if name.endswith("_FILE")]:
        assert env[name].startswith(tuple(mounts))
        env[name] = str(tmp_path / "token")
    if env["TEAM_TOKENS_DIR"]:
        assert mounts[env["TEAM_TOKENS_DIR"]] == "team-tokens"
        env["TEAM_TOKENS_DIR"] = str(tmp_path)
    loaded = settings.load(env | certificates.mount(tmp_path))
    assert isinstance(loaded.source, SOURCES[source])
    assert loaded.policy_file
    rules = (files.ROOT / "examples/install/policy.yaml").read_text()
    assert named["ConfigMap", "ophooks-policy"]["data"] == {"policy.yaml": rules}
    groups = {rule["apiGroups"][0] for rule in named["ClusterRole", "ophooks"]["rules"]}
    for name in ("ophooks-workloads", "ophooks-rollouts"):
        hooks = named["DecoratorController", name]["spec"]["hooks"]
        assert [hook["webhook"]["path"] for hook in hooks.values()] == [
            f"/v1/reloader/{hook_name}" for hook_name in hooks
        ]
    assert {"argoproj.io", "secretgenerator.mittwald.de"} <= groups


def test_an_overlay_that_lists_the_component_policy_and_patches_its_rules_gets_them(tmp_path):
    (patch,) = overlays.snippets("install.md", "A policy")
    listed = "components: [../../metacontroller/components/policy]\n"
    built = overlays.whole(listed + patch, tmp_path / "with")
    assert built == overlays.whole(patch, tmp_path / "without")
    (policy,) = (one for one in built if one["metadata"]["name"] == "ophooks-policy")
    assert yaml.safe_load(policy["data"]["policy.yaml"])["rules"][0]["vaults"] == ["Team A"]
