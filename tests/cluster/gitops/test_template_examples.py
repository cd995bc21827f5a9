"""The examples of templates give what `render` prints, on either replica, and follow a rotation."""

from tests.cluster.strategies import server_side_only
from tests.support import authoring
from tests.support.api import data
from tests.support.sample_vault import EXAMPLES


@server_side_only
def test_the_secrets_are_those_of_render_and_rest_until_a_rotation(tenant, demo):
    folder, namespace = EXAMPLES / "templates", f"--namespace={tenant.namespace}"
    options = ("--show-values", namespace, "--vault-file", authoring.SAMPLE_VAULT)
    rendered = authoring.secrets(authoring.run("render", folder, *options))
    assert rendered.keys() == {"config", "tunnel", "users"}
    tenant.stack.plane.kubectl("apply", namespace, f"--filename={folder}")
    for name, secret in rendered.items():
        tenant.holds(name, secret["stringData"])

    before = tenant.settled()
    tenant.resynced("users")
    assert tenant.writes() == before

    demo.rotate("Mail", "PASSWORD", "new")
    config = data(tenant.secret("config"))["config.yaml"].replace("sample-mail-password", "new")
    tenant.holds("config", {"config.yaml": config})
