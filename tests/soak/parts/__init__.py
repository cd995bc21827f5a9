"""The soak's further parts: one module for each feature, with its users and its checks.

Each module has a subclass of `Part` named `Soak`. It runs beside the others, under the same kills,
faults of Connect and edits in 1Password. It keeps to the namespace `soak-MODULE`, and any further
namespace or cluster-scoped object of its own has a name that starts so too. A component that it
needs goes into tests/soak/install. tests/quick/soak gives each check a history that makes it fire.
"""

import importlib
import pkgutil
from typing import ClassVar

from tests.soak import manifests
from tests.soak.users import retry


class Part:
    """`history` is always one with this part's changes and Events only."""

    settings: ClassVar[dict[str, str]] = {}  # For the replicas.

    def __init__(self, stack, vaults, rng, size):
        """`size` is about how many objects to make: 4 in the short soak, and 20 in the full one."""
        self.name = type(self).__module__.rpartition(".")[2].replace("_", "-")
        self.namespace = f"{manifests.NAMESPACE}-{self.name}"
        self.stack, self.vaults, self.rng, self.size = stack, vaults, rng, size
        self.api = stack.plane.api.within(self.namespace)

    @classmethod
    def settings_in(cls, _folder):
        """Return the settings for the replicas, and write any files that those name."""
        return cls.settings

    def call(self, request, may_lack=False):
        """Send a request, and outlast a dead API server."""
        return retry(self.stack, request, may_lack)

    def create(self):
        """Make the objects. The namespace exists."""
        raise NotImplementedError

    def do_something(self):
        """Do one thing that `rng` chooses, and return what and to whom."""
        raise NotImplementedError

    def repair(self):
        """Undo, after the chaos, whatever would keep the part from converging."""

    def violations(self, history):
        """Yield a Violation for each change that breaks a promise."""
        raise NotImplementedError

    def unmet(self, history):
        """Yield a Violation for all that is not yet as asked, before the chaos and after it."""
        raise NotImplementedError

    def checked(self, history):
        """Return counts of what the checks have seen, by name. None may be 0 in the short soak."""
        raise NotImplementedError

    def generated_values(self, _history):
        """Return the values, besides those of the shared items, that must not leak."""
        return ()


def names():
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


def load(name):
    return importlib.import_module(f"{__name__}.{name}").Soak
