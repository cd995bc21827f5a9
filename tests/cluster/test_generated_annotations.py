"""mittwald's annotations on a plain Secret, as kubectl applies and compares it."""

import json

import pytest
import yaml

from ophooks.base.metadata_keys import AUTO_RESTART, ITEM_PATH, MITTWALD
from tests.cluster.gitops.demo_vault import has_baseline, last_restart
from tests.cluster.stack import NO_POLLING
from tests.cluster.strategies import server_side_only
from tests.support import pods
from tests.support.api import data
from tests.support.sample_vault import EXAMPLES
from tests.support.waiting import eventually

pytestmark = [pytest.mark.usefixtures("generators"), pytest.mark.settings(**NO_POLLING)]

MODES = pytest.mark.parametrize("mode", [(), ("--server-side",)], ids=["client", "server"])


def example(annotations=None, **fields):
    manifest = yaml.safe_load((EXAMPLES / "annotations/database.yaml").read_text())
    manifest["metadata"]["annotations"] |= annotations or {}
    return manifest | fields


def kubectl(tenant, verb, manifest, *options):
    arguments = (verb, f"--namespace={tenant.namespace}", "--filename=-", *options)
    result = tenant.stack.plane.kubectl(
        *arguments, stdin=json.dumps(manifest), check=verb != "diff"
    )
    return result.returncode


def filled(tenant, *keys, name="database"):
    eventually(lambda: all(map(data(tenant.secret(name)).get, keys)))
    return data(tenant.secret(name))


@server_side_only
@MODES
def test_no_diff_shows_and_git_renews_once_for_each_value(tenant, mode):
    tenant.store("App", {"host": "db"})
    manifest = example({ITEM_PATH: tenant.path("App"), f"{MITTWALD}regenerate": "yes"})
    kubectl(tenant, "apply", manifest, *mode)
    first = filled(tenant, "password", "session-key", "host")
    assert kubectl(tenant, "diff", manifest, *mode) == 0

    tenant.annotate("Secret", "database", {f"{MITTWALD}regenerate": "password,2"})
    eventually(lambda: data(tenant.secret("database"))["password"] != first["password"])
    second = data(tenant.secret("database"))
    assert second == first | {"password": second["password"]}
    kubectl(tenant, "apply", manifest, *mode, *["--force-conflicts"] * len(mode))
    tenant.settled()
    assert (data(tenant.secret("database")), kubectl(tenant, "diff", manifest, *mode)) == (
        second,
        0,
    )


@server_side_only
@MODES
def test_an_empty_placeholder_is_a_diff_and_a_warning_but_costs_no_value(tenant, mode):
    manifest, force = example(data={"password": ""}), ["--force-conflicts"] * len(mode)
    kubectl(tenant, "apply", manifest, *mode)
    first = filled(tenant, "password")
    assert kubectl(tenant, "diff", manifest, *mode, *force) == 1
    for applied in (manifest, example(), *[example(data=None)] * 2 * (not mode), example()):
        kubectl(tenant, "apply", applied, *mode, *force)
        assert filled(tenant, "password") == first
    assert kubectl(tenant, "diff", example(), *mode) == 0
    # These applies undo up to six writes in a row. A replica that made them all reports that too.
    reasons = {reason for _, reason, _ in tenant.events("database")} - {"WriteReverted"}
    assert reasons == {"EmptyPlaceholder"}


@server_side_only
@MODES
def test_empty_data_is_no_diff_and_a_replace_costs_no_value_and_no_restart(tenant, mode):
    manifest = example({AUTO_RESTART: "true"}, data={})
    kubectl(tenant, "apply", manifest, *mode)
    first = filled(tenant, "password", "session-key")
    assert kubectl(tenant, "diff", manifest, *mode) == 0
    tenant.run("Deployment", "web", {"any": "x"}, reads=pods.env_from("database"))
    has_baseline(tenant, "web")
    kubectl(tenant, "replace", manifest)
    assert filled(tenant, "password", "session-key") == first
    tenant.settled()
    assert (last_restart(tenant, "web"), tenant.events("database")) == (None, [])

    manifest["metadata"]["annotations"][f"{MITTWALD}regenerate"] = "password"
    kubectl(tenant, "replace", manifest)
    second = filled(tenant, "password", "session-key")
    assert {key for key in first if first[key] != second[key]} == {"password"}
    eventually(lambda: last_restart(tenant, "web"))


@server_side_only
def test_a_type_alone_is_served_and_a_renewal_restarts_its_reader(tenant):
    annotations = {f"{MITTWALD}type": "basic-auth", AUTO_RESTART: "true"}
    tenant.api.create("Secret", "login", metadata={"annotations": annotations})
    filled(tenant, "username", "password", "auth", name="login")
    tenant.run("Deployment", "web", {"any": "x"}, reads=pods.env_from("login"))
    has_baseline(tenant, "web")
    assert last_restart(tenant, "web") is None
    tenant.annotate("Secret", "login", {f"{MITTWALD}regenerate": "yes"})
    eventually(lambda: last_restart(tenant, "web"))
