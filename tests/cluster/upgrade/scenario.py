"""Objects of every kind that a release serves, for each version of the stored format.

After a change to what a scenario creates, run `record` again.
"""

import contextlib
from typing import ClassVar

from ophooks.base import metadata_keys
from tests.cluster.rollouts import ON, Rollouts
from tests.cluster.stack import NO_POLLING
from tests.cluster.tenant import GENERATORS, ITEM, Tenant
from tests.cluster.upgrade import recording
from tests.support import pods, reloader
from tests.support.api import data, encode
from tests.support.waiting import eventually

# Seals are made with it.
HOOK_TOKEN = "sample-hook-token-of-the-recording"

CLUSTER_ITEM = "ClusterOnePasswordItem"

_GENERATED = ("string", "scheduled", "forced", "template", "login", "key-pair")
# The workloads that restart for the item "db", and for the generator "revised".
DB_READERS = (
    *("reads-plain", "reads-key", "reads-shaped", "reads-filled", "reads-template"),
    *("alone-deployment", "alone-statefulset", "alone-daemonset"),
    *("shares-deployment", "shares-statefulset", "shares-daemonset"),
)
GENERATOR_READER = "reads-generated"

_ITEMS = {
    "db": {"username": "app", "password": "sample-db-1"},
    "mail": {"token": "sample-mail"},
    "tls": {"tls.crt": "sample certificate", "tls.key": "sample key"},
    "nudged": {"key": "sample-before"},
    "blank": {},
}
PASSWORD = {"fields": [{"fieldName": "password"}]}
KEEP = {"secret": {"onDelete": "Keep"}}
REGENERATE = f"{metadata_keys.MITTWALD}regenerate"


class Format1:
    """What release 0.1.0 (commit efb6f62) can do."""

    version = 1
    namespace = "released"
    overlay = "tests/cluster/with_generators"
    settings = {"HOOK_TOKEN": HOOK_TOKEN} | NO_POLLING
    kinds = (ITEM, *GENERATORS, *pods.KINDS, "ControllerRevision", "Secret")
    # The Secrets that a hook is called for, because of their annotations.
    annotated_secrets = ("filled",)
    past_restarts: ClassVar = {"reads-nudged": 1}
    # The upgrade makes the Namespace a second owner of generated values and others' keys.
    newly_kept = (*_GENERATED, "moved-to", "plain", "revised")
    # The Secrets that the upgrade adds, each with the one whose generated password it copies.
    backups: ClassVar = {}

    def __init__(self, stack):
        """Make the namespace and the vault. IDs are fixed, since the recording has them."""
        self.tenant = Tenant(stack, self.namespace, id=self._id_for("vault"))
        self.rollouts = Rollouts(self.tenant)
        self.password = _ITEMS["db"]["password"]
        for title, values in _ITEMS.items():
            attach = {"ca.crt": b"sample authority"} if title == "db" else None
            self.tenant.store(title, values, attach, id=self._id_for(title))

    def create(self):
        """Create all objects, and give them a past: a nudge, a restart, renewals and renames."""
        self._create_items()
        self._create_generators()
        tenant = self.tenant
        for name in ("plain", "revised"):
            tenant.api.patch("Secret", name, manager="argocd", data=encode({"theirs": "sample"}))
        self._create_workloads()
        self._edit_nudged_item()
        tenant.holds("nudged", {"key": "sample-after"})
        eventually(lambda: len(tenant.secret("shared")["metadata"]["ownerReferences"]) == 7)
        self.rollouts.stay(**self.past_restarts)

    def objects(self):
        """Return all objects. A list leaves the kind out of its built-in items."""
        lists = (self.tenant.api.call("GET", self.tenant.api.path(kind)) for kind in self.kinds)
        return [
            {"apiVersion": listed["apiVersion"], "kind": kind} | resource
            for kind, listed in zip(self.kinds, lists, strict=True)
            for resource in listed["items"]
            if resource["metadata"]["name"] not in self.backups
        ]

    def save(self):
        recording.save(self.version, self.tenant.stack.strategy, self.objects())

    def recorded(self):
        return recording.load(self.version, self.tenant.stack.strategy)

    def restore(self):
        """Put the cluster and the vault in the state in which the release left them."""
        self._restore_vault()
        objects = self.recorded()
        recording.restore(self.tenant.stack.plane, objects)
        self.rollouts.kinds = {
            resource["metadata"]["name"]: resource["kind"]
            for resource in objects
            if resource["kind"] in pods.KINDS and "ownerReferences" not in resource["metadata"]
        }

    def clear(self):
        self.tenant.clear()

    def secrets(self):
        """Return the UID and data of each Secret."""
        return {
            secret["metadata"]["name"]: (secret["metadata"]["uid"], data(secret))
            for secret in self.tenant.api.list("Secret")
            if secret["metadata"]["name"] not in self.backups
        }

    def rotate(self, password):
        """Rotate the item "db", and return what `secrets` must become."""
        old, self.password, before = self.password, password, self.secrets()
        self.tenant.account.edit(self._id_for("db"), {"password": password})
        return {
            name: (uid, {key: value.replace(old, password) for key, value in values.items()})
            for name, (uid, values) in before.items()
        }

    def renew(self, name, revision):
        """Renew a StringSecret, and return its new password."""
        with self.new_password(name):
            self.tenant.api.patch("StringSecret", name, spec={"revision": revision})
        return self.password_in(name)

    @contextlib.contextmanager
    def new_password(self, name):
        """Wait, after the block, until a Secret has another password than before it."""
        before = self.password_in(name)
        yield
        eventually(lambda: self.password_in(name) not in (None, before))

    def password_in(self, name):
        return data(self.tenant.secret(name)).get("password")

    def _edit_nudged_item(self):
        self.tenant.account.edit(self._id_for("nudged"), {"key": "sample-after"})

    def _restore_vault(self):
        self._edit_nudged_item()

    def _create_items(self):
        tenant = self.tenant
        metadata = {"labels": {"team": "sample"}, "annotations": ON}
        tenant.ask("plain", "db", metadata=metadata)
        tenant.ask("by-id", self._id_for("db"))
        tenant.ask("tls", "tls", type="kubernetes.io/tls")
        tenant.ask("nudged", "nudged")
        tenant.ask("shaped", "db", spec={"data": {"URL": "db://{{ username }}:{{ password }}@h"}})
        include = [{"itemPath": tenant.path(title), "prefix": "X_"} for title in ("mail", "blank")]
        several = {"data": {"KEY": "op://./tls/tls.key", "PASSWORD": "{{ password }}"}}
        tenant.ask("several", "db", spec=several | {"include": include})
        login = {"server": "registry.example.com", "username": "app", "password": "{{ token }}"}
        tenant.ask("registry", "mail", spec={"registry": login})
        tenant.api.create(ITEM, "literal", spec={"data": {"type": "git"}})
        tenant.ask("renamed", "db")
        tenant.ask("typo", "no such item")
        self._rename(ITEM, "renamed")
        metadata = {"annotations": tenant.asking("db", "ignored")}
        tenant.api.create("Secret", "filled", metadata=metadata, data=encode({"own": "sample"}))
        eventually(lambda: "password" in data(tenant.secret("filled")))

    def _create_generators(self):
        tenant = self.tenant
        template = f"{{{{ password }}}}@{{{{ op://{self.namespace}/db/password }}}}"
        generators = {
            "string": ("StringSecret", PASSWORD | {"data": {"user": "app"}}),
            "revised": ("StringSecret", PASSWORD | {"revision": "1"}),
            # A century, so that the recording does not become due.
            "scheduled": ("StringSecret", PASSWORD | {"rotateEvery": "36500d"}),
            "forced": ("StringSecret", PASSWORD | {"forceRegenerate": True}),
            "template": ("StringSecret", PASSWORD | {"templates": {"url": template}}),
            "moved": ("StringSecret", PASSWORD),
            "login": ("BasicAuth", {"username": "app"}),
            "key-pair": ("SSHKeyPair", {"algorithm": "ed25519"}),
        }
        for name, (kind, spec) in generators.items():
            tenant.api.create(kind, name, spec=spec)
        for name, (kind, _) in generators.items():
            tenant.status(name, "True", "Synced", kind)
        self.renew("revised", "2")
        tenant.api.patch("StringSecret", "forced", spec={"data": {"user": "app"}})
        tenant.status("forced", "True", "Synced", "StringSecret")
        tenant.api.patch("Secret", "moved", data=encode({"carried": "sample"}))
        self._rename("StringSecret", "moved")

    def _rename(self, kind, name):
        self.tenant.status(name, "True", "Synced", kind)
        self.tenant.api.patch(kind, name, spec={"secret": {"name": f"{name}-to"}})
        self.tenant.status(name, "True", "Synced", kind)
        self.tenant.gone("Secret", name)

    def _create_workloads(self):
        tenant, run = self.tenant, self.rollouts.run
        idle = {"Job": {"suspend": True}, "ReplicaSet": {"replicas": 0}}
        for kind in pods.KINDS:
            restarts = kind in ("Deployment", "StatefulSet", "DaemonSet")
            alone = f"alone-{kind.lower()}"
            for name, secret in ((alone, alone), (f"shares-{kind.lower()}", "shared")):
                annotations = tenant.asking("db", secret) | ON
                run(name, pods.env_from(secret), annotations, kind, restarts, **idle.get(kind, {}))
        asking = tenant.asking("mail", "On_Template") | tenant.asking("tls", "second", ".tls")
        run("asks-on-template", {}, template_annotations=asking)
        run("reads-plain", pods.env_from("plain"), {})
        run("reads-key", pods.env("by-id", "password"), kind="StatefulSet")
        run("reads-other-key", pods.env("by-id", "username"))
        run("reads-shaped", pods.env_from("shaped", "several", "renamed-to"), kind="DaemonSet")
        run("reads-filled", pods.volume("filled"))
        run("reads-template", pods.projected("template", "url"))
        run("reads-generated", pods.env("revised", "password"))
        run("reads-nudged", pods.env_from("nudged"))

    def _id_for(self, title):
        return f"{self.namespace}{title}".ljust(26, "0")


class Format2(Format1):
    """What release 0.2.0 (commit a936079) can do, which includes all of the above."""

    version = 2
    namespace = "second"
    overlay = "tests/cluster/with_generators_and_reloader"
    settings = Format1.settings | {"ALLOW_WRITES": "true", "MAX_READ_LAG": "1"}
    kinds = (*Format1.kinds, "ConfigMap")
    annotated_secrets = ("filled", "merged", "pushed", "mittwald", "mittwald-login")
    past_restarts = Format1.past_restarts | {"reloads-both": 1}
    newly_kept = _GENERATED
    backups: ClassVar = {"merges-generator-backup-652cb873": "merged"}

    def create(self):
        self._create_merged()
        self._create_kept()
        self._create_paused()
        self._create_written()
        self._create_fanned_out()
        self._create_with_mittwalds_annotations()
        self._create_with_reloaders_annotations()
        super().create()

    def objects(self):
        """Add the objects outside the namespace. A kept Secret has the Namespace's UID."""
        api = self.tenant.stack.plane.api
        outside = [api.get("Namespace", self.namespace), api.get(CLUSTER_ITEM, "fanned-out")]
        return outside + super().objects()

    def save(self):
        """Also save the vault, because the release has written to it."""
        super().save()
        recording.save_vault(self.version, self.tenant)

    def clear(self):
        self.tenant.stack.plane.api.delete(CLUSTER_ITEM, "fanned-out")
        super().clear()

    def item(self, title):
        """Return the item of the vault that has this title, or None."""
        items = list(self.tenant.account.items.values())
        in_vault = (item for item in items if item["vault"]["id"] == self.tenant.vault)
        return next((item for item in in_vault if item["title"] == title), None)

    def item_holds(self, title, label, value):
        """Wait until a field of an item has this value."""

        def values():
            item = self.item(title) or {"fields": []}
            return {field["label"]: field.get("value") for field in item["fields"]}

        eventually(lambda: values().get(label) == value)

    def delete_manifest(self, kind, name):
        """Delete the manifest of a kept Secret, and wait until the garbage collector has acted."""

        def owners():
            references = self.tenant.secret(name)["metadata"]["ownerReferences"]
            return [reference["kind"] for reference in references]

        self.tenant.api.delete(kind, name)
        eventually(lambda: owners() == ["Namespace"])

    def _restore_vault(self):
        recording.restore_vault(self.version, self.tenant)

    def _create_merged(self):
        tenant, into = self.tenant, {"secret": {"name": "merged", "mode": "Merge"}}
        metadata = {"annotations": {metadata_keys.ALLOW_MERGE: "true"}}
        tenant.api.create("Secret", "merged", metadata=metadata, data=encode({"own": "sample"}))
        tenant.ask("merges-item", "db", spec=into | {"data": {"DB": "{{ password }}"}})
        tenant.ask("merged-before", "mail", spec=into)
        tenant.api.create("StringSecret", "merges-generator", spec=PASSWORD | into)
        tenant.status("merges-item", "True", "Synced")
        tenant.status("merged-before", "True", "Synced")
        tenant.status("merges-generator", "True", "Synced", "StringSecret")
        tenant.api.delete(ITEM, "merged-before")

    def _create_kept(self):
        tenant = self.tenant
        tenant.ask("kept", "db", spec=KEEP)
        tenant.status("kept", "True", "Synced")
        tenant.api.create("StringSecret", "left-over", spec=PASSWORD | KEEP)
        tenant.status("left-over", "True", "Synced", "StringSecret")
        self.delete_manifest("StringSecret", "left-over")

    def _create_paused(self):
        """Their item is edited later, so the recording has them behind 1Password."""
        tenant = self.tenant
        tenant.ask("once", "nudged", spec={"updates": "Once"})
        tenant.ask("suspended", "nudged")
        tenant.status("suspended", "True", "Synced")
        tenant.api.patch(ITEM, "suspended", spec={"suspend": True})
        tenant.status("suspended", "True", "Suspended")
        tenant.status("once", "True", "LeftToOthers")

    def _create_written(self):
        tenant = self.tenant
        generators = {
            "stored": ("StringSecret", PASSWORD | {"revision": "1"}),
            "stored-login": ("BasicAuth", {"username": "app"}),
        }
        for name, (kind, spec) in generators.items():
            tenant.api.create(kind, name, spec=spec | {"store": {"itemPath": tenant.path(name)}})
        metadata = {"annotations": {metadata_keys.PUSH_TO: tenant.path("pushed")}}
        # A value with a carriage return is stored as base64.
        values = {"key": "sample-pushed-1", "encoded": "sample\r\n"}
        tenant.api.create("Secret", "pushed", metadata=metadata, data=encode(values))
        for name, (kind, _) in generators.items():
            tenant.status(name, "True", "Synced", kind)
        self.item_holds("stored", "password", self.renew("stored", "2"))
        self.item_holds("pushed", "key", "sample-pushed-1")

    def _create_fanned_out(self):
        tenant = self.tenant
        spec = {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.namespace}},
            "template": {"spec": {"itemPath": tenant.path("db"), "data": {"A": "{{ password }}"}}},
        }
        tenant.stack.plane.api.create(CLUSTER_ITEM, "fanned-out", spec=spec)
        eventually(lambda: tenant.secret("fanned-out"))

    def _create_with_mittwalds_annotations(self):
        tenant = self.tenant
        for name, annotations in {
            "mittwald": {metadata_keys.AUTOGENERATE: "password,other"},
            "mittwald-login": {metadata_keys.GENERATOR_TYPE: "basic-auth"},
        }.items():
            tenant.api.create("Secret", name, metadata={"annotations": annotations})
        eventually(lambda: self.password_in("mittwald") and self.password_in("mittwald-login"))
        with self.new_password("mittwald"):
            tenant.annotate("Secret", "mittwald", {REGENERATE: "password"})

    def _create_with_reloaders_annotations(self):
        api, run = self.tenant.api, self.rollouts.run
        for name in ("changes", "changed-before"):
            api.create("ConfigMap", name, data={"key": "1"})
            api.create("Secret", name, data=encode({"key": "1"}))
        run("reloads-config-map", {}, reloader.named("ConfigMap", "changes"))
        run("reloads-secret", pods.env_from("changes"), reloader.AUTO, kind="StatefulSet")
        run("reloads-both", reloader.both("changed-before", "changed-before"), reloader.AUTO)
        api.patch("ConfigMap", "changed-before", data={"key": "2"})


SCENARIOS = {scenario.version: scenario for scenario in (Format1, Format2)}
