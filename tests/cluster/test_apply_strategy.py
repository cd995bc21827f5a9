"""Metacontroller's apply strategy can be switched both ways under Secrets that are in use."""

from ophooks.base.metadata_keys import LAST_APPLIED
from ophooks.kube import managed_fields
from ophooks.kube.objects import Secret
from tests.cluster import own_cluster
from tests.cluster.sample_app import SampleApp
from tests.cluster.stack import NO_POLLING
from tests.cluster.tenant import Tenant
from tests.support.waiting import eventually


def switch(app, strategy):
    """Restart Metacontroller, and see that the data stays and no copy of it does."""
    tenant, is_default = app.tenant, strategy == "dynamic-apply"
    before = app.secrets()
    tenant.stack.strategy = strategy
    tenant.stack.start_metacontroller()

    def is_switched(name):
        secret = Secret(tenant.secret(name))
        if is_default:
            return LAST_APPLIED in secret.annotations and not managed_fields.has_applied_copy(
                secret
            )
        return LAST_APPLIED not in secret.annotations and managed_fields.applied_keys(secret)

    eventually(lambda: all(map(is_switched, ("db", "mail", "tls"))))
    assert {name: app.secrets()[name] for name in app.values} == {
        name: before[name] for name in app.values
    }


def test_the_strategy_is_switched_there_and_back(tmp_path):
    with own_cluster.started(tmp_path) as stack:
        stack.install(**NO_POLLING)
        tenant = Tenant(stack)
        app = SampleApp(tenant)
        large = tenant.synced("large", {"key": "1"}, {"file": b"x" * 400_000})
        app.served()
        uids = app.uids("Secret")

        # Each strategy must remove a key that the other wrote.
        switch(app, "dynamic-apply")
        tenant.account.edit(large, {"key": "2"})
        app.edit("db", retired=None, later="1")
        app.edit("mail", retired=None, later="1")
        app.rotate("2")
        tenant.holds("large", {"key": "2", "file": "x" * 400_000})

        switch(app, "server-side-apply")
        tenant.account.edit(large, {"key": "3"})
        tenant.holds("large", {"key": "3", "file": "x" * 400_000})
        app.edit("db", later=None)
        app.edit("mail", later=None)
        assert app.rotate("3") == {"web": 2, "first": 2, "second": 2}
        assert app.uids("Secret") == uids
        assert own_cluster.refused(stack) == []
