"""Plain Secrets with mittwald's annotations, half of them with an item path too."""

from functools import partial

from ophooks.base.metadata_keys import AUTOGENERATE, ITEM_PATH, MITTWALD
from tests.soak import vaults
from tests.soak.history import Violation
from tests.soak.parts import Part

KEY, REGENERATE = "generated", f"{MITTWALD}regenerate"


class Soak(Part):
    def create(self):
        titles = list(self.vaults.editions)
        self.titles = {f"plain-{n}": n % 2 and self.rng.choice(titles) for n in range(self.size)}
        for name in self.titles:
            self._create(name)

    def do_something(self):
        name = self.rng.choice(sorted(self.titles))
        action = self.rng.choice(["regenerate", "regenerate", "change the length", "make again"])
        if action == "make again":
            self.call(partial(self.api.delete, "Secret", name))
            self._create(name)
            return action, name
        # With so few values, most are put back.
        edit = {REGENERATE: self.rng.choice([None, "yes", "1", "2"])}
        if action == "change the length":
            edit = {f"{MITTWALD}length": str(self.rng.randint(30, 50))}
        self.call(partial(self.api.patch, "Secret", name, metadata={"annotations": edit}))
        return action, name

    def violations(self, history):
        return faults(_secrets(history.changes))

    def unmet(self, history):
        found = {one.name: one for one in _secrets(history.latest())}
        for name, title in self.titles.items():
            data = found[name].data if name in found else {}
            token = title and vaults.values(title, self.vaults.editions[title])["token"]
            if not data.get(KEY) or (title and data.get("token") != token):
                yield Violation("not converged", name, "it lacks a value")

    def checked(self, history):
        return {"annotated values": len(self.generated_values(history))}

    def generated_values(self, history):
        return {one.data[KEY] for one in _secrets(history.changes) if KEY in one.data}

    def _create(self, name):
        title = self.titles[name]
        annotations = {AUTOGENERATE: KEY} | ({ITEM_PATH: vaults.path(title)} if title else {})
        self.call(partial(self.api.create, "Secret", name, metadata={"annotations": annotations}))


def faults(secrets):
    """Yield each change of a value that no new value of regenerate has asked for."""
    values, spent = {}, set()
    for one in secrets:
        value, request = one.data.get(KEY), one.annotations.get(REGENERATE)
        before = values.get(one.uid)
        if value != before:
            if before and (not value or not request or (one.uid, request) in spent):
                yield Violation("replaced unasked", one.name, "its value changed", one.revision)
            spent.add((one.uid, request))
        values[one.uid] = value


def _secrets(changes):
    return [one for one in changes if one.kind == "Secret" and not one.is_deletion]
