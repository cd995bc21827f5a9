"""What the cluster's users do during the chaos. No choice depends on how the cluster answers."""

import time

import urllib3

from ophooks.base import metadata_keys
from tests.soak import manifests
from tests.support.api import ApiError

_TRIES = 20


class Users:
    def __init__(self, stack, parents, rng):
        self.parents = parents
        self.deleted = set()
        self._stack, self._api, self._rng = stack, stack.api, rng
        self._last = parents[0]

    def do_something(self):
        """Do one thing, and return what and to whom."""
        rng = self._rng
        # Races need several actions on one parent, and what is broken should not stay so for long.
        broken = [one for one in self.parents if one.mistake or one.has_left or not one.exists]
        pool = rng.choices([[self._last], broken or self.parents, self.parents], [4, 1, 5])[0]
        parent = self._last = rng.choice(pool)
        action = rng.choice(self._choices(parent))
        action(parent)
        return action.__name__.replace("_", " "), parent.name

    def repair_all(self):
        """Repair each bad spec. A parent that is deleted stays so."""
        for parent in self.parents:
            if parent.exists and parent.mistake:
                self.repair_spec(parent)

    def _choices(self, parent):
        if not parent.exists:
            return [self.create_parent]
        if not parent.asks:
            # A reader must live for a while to be restarted.
            return [self.edit_label] * 9 + [self.delete_parent]
        # parts/lifecycle.py deletes the manifests of kept Secrets.
        is_kept = parent.group.variant == manifests.KEPT
        actions = [self.edit_label] if is_kept else [self.edit_label, self.delete_parent]
        if parent.has_left:
            return actions
        variant = parent.group.variant
        actions += [self.repair_spec] * 4 if parent.mistake else [self.break_spec]
        if variant != "filled":
            actions += [self.delete_secret]
        if variant == "shared":
            actions += [self.stop_sharing]
        if variant in manifests.COMPOSITES:
            actions += [self.rename_secret, self.rename_secret, self.remove_controller_uid]
        if variant in manifests.COMPOSITES and variant != "plain":
            actions += [self.edit_data]
        if variant in manifests.GENERATORS:
            actions += [self.change_revision] * 2
        return actions

    def create_parent(self, parent):
        parent.exists, parent.has_left = True, False
        fields = manifests.manifest(parent)
        self._retry(lambda: self._api.create(parent.kind, parent.name, **fields))

    def delete_parent(self, parent):
        parent.exists = False
        self._delete(parent.kind, parent.name)

    def delete_secret(self, parent):
        self._delete("Secret", manifests.secret_name(parent))

    def edit_label(self, parent):
        parent.label += 1
        self._update(parent)

    def edit_data(self, parent):
        parent.edit += 1
        self._update(parent)

    def change_revision(self, parent):
        parent.revision += 1
        self._update(parent)

    def rename_secret(self, parent):
        """There are few names, so that earlier ones come back."""
        parent.alias = (parent.alias + self._rng.randint(1, 2)) % 3
        self._update(parent)

    def break_spec(self, parent):
        parent.mistake = self._rng.randint(1, 2)
        self._update(parent)

    def repair_spec(self, parent):
        parent.mistake = 0
        self._update(parent)

    def stop_sharing(self, parent):
        parent.has_left, parent.mistake = True, 0
        self._update(parent)

    def remove_controller_uid(self, parent):
        name, metadata = (
            manifests.secret_name(parent),
            {"labels": {metadata_keys.CONTROLLER_UID: None}},
        )
        self._retry(lambda: self._api.patch("Secret", name, metadata=metadata), may_lack=True)

    def _update(self, parent):
        fields = manifests.manifest(parent)
        if parent.kind not in manifests.COMPOSITES.values():
            metadata = fields["metadata"]
            self._retry(lambda: self._api.patch(parent.kind, parent.name, metadata=metadata))
            return
        steps = [
            {"op": "replace", "path": "/spec", "value": fields["spec"]},
            {"op": "replace", "path": "/metadata/labels", "value": fields["metadata"]["labels"]},
        ]
        path = self._api.path(parent.kind, parent.name)
        self._retry(lambda: self._api.call("PATCH", path, steps, "application/json-patch+json"))

    def _delete(self, kind, name):
        if found := self._retry(lambda: self._api.get(kind, name)):
            uid = found["metadata"]["uid"]
            self.deleted.add(uid)
            options = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
            self._retry(lambda: self._api.delete(kind, name, **options))

    def _retry(self, call, may_lack=False):
        return retry(self._stack, call, may_lack)


def retry(stack, call, may_lack=False):
    """Outlast a dead API server. A conflict means that the lost try had gone through."""
    for _ in range(_TRIES):
        stack.api_is_up.wait(300)
        try:
            return call()
        except ApiError as error:
            status = int(str(error)[:3])
            if status == 409 or (status == 404 and may_lack):
                return None
            if status < 500 and status != 429:
                raise
        except urllib3.exceptions.HTTPError:
            pass
        time.sleep(0.5)
    raise TimeoutError("The API server does not answer.")
