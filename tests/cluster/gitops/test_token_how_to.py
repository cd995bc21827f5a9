"""docs/how-to/change-the-token.md changes one key, and copies no token into an annotation."""

from tests.cluster import migration_guide
from tests.cluster.strategies import server_side_only
from tests.support.api import encode

IN_OTHER_NAMESPACE = """kubectl() {
  if [ "$1" = --namespace ]; then shift 2; fi
  command kubectl --namespace "$NS" "$@"
}"""


@server_side_only
def test_the_commands_change_one_token_each_and_keep_the_other_keys(tenant, tmp_path):
    tenant.api.create("Secret", "onepassword-token", data=encode({"token": "old", "ca.crt": "ca"}))
    tenant.api.create("Secret", "ophooks-team-tokens", data=encode({"shop": "old", "data": "old"}))
    (tmp_path / "new-token").write_text("new")
    # The install's own namespace is shared with other tests.
    setup = f"cd {tmp_path}; {IN_OTHER_NAMESPACE}"
    migration_guide.follow(
        tenant.stack.plane, "change-the-token", "Steps", 2, setup, NS=tenant.namespace
    )
    own, teams = tenant.secret("onepassword-token"), tenant.secret("ophooks-team-tokens")
    assert own["data"] == encode({"token": "new", "ca.crt": "ca"})
    assert teams["data"] == encode({"shop": "new", "data": "old"})
    assert "annotations" not in own["metadata"] | teams["metadata"]
