"""What the tests of the examples share: the vault Demo, and a way to see a workload restart."""

from ophooks.base import metadata_keys
from tests.support import sample_vault
from tests.support.waiting import eventually


class Demo:
    """The sample vault, in the stand-in. Any Demo that another test left is hidden meanwhile."""

    def __init__(self, stack):
        self.stack = stack
        self.account = stack.connect.account

    def __enter__(self):
        self.vaults = self.account.vaults
        self.account.vaults = {
            vault_id: vault for vault_id, vault in self.vaults.items() if vault["name"] != "Demo"
        }
        self.ids = sample_vault.load(self.account)
        # The replicas would remember the hidden vaults.
        settings = self.stack.settings
        self.stack.kill_service()
        self.stack.serve(**settings)
        return self

    def __exit__(self, *_):
        self.stack.kill_service()
        self.account.vaults = self.vaults

    def rotate(self, title, label, value):
        sample_vault.rotate(self.account, self.ids[title], label, value)


def has_baseline(tenant, name):
    eventually(
        lambda: (
            metadata_keys.BASELINE in tenant.api.get("Deployment", name)["metadata"]["annotations"]
        )
    )


def last_restart(tenant, name):
    template = tenant.api.get("Deployment", name)["spec"]["template"]
    return template["metadata"].get("annotations", {}).get(metadata_keys.LAST_RESTARTED)
