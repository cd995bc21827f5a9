"""The labels and annotations that carry meaning, and which of a parent's may reach its Secret."""

from collections.abc import Mapping
from dataclasses import dataclass

from ophooks.base.problems import invalid, quoted

ITEM_PATH = "operator.1password.io/item-path"
ITEM_VERSION = "operator.1password.io/item-version"
ITEM_NAME = "operator.1password.io/item-name"
LAST_RESTARTED = "operator.1password.io/last-restarted"
RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
AUTO_RESTART = "operator.1password.io/auto-restart"
IGNORE_TAG = "operator.1password.io:ignore-secret"
OPERATOR_FINALIZER = "onepassword.com/finalizer.secret"

MITTWALD = "secret-generator.v1.mittwald.de/"
AUTOGENERATE, GENERATOR_TYPE = f"{MITTWALD}autogenerate", f"{MITTWALD}type"
GENERATED_RECORD_ID = "generated"  # Of the values that those annotations ask for.
KUBECTL_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

RECORD = "ophooks/record"  # On a Secret that a parent owns.
FILLED = "ophooks/filled"  # The same record, on a Secret that we only fill.
MERGED = "ophooks/merged-"  # With an ID after it, the record of each further writer.
ALLOW_MERGE = "ophooks/allow-merge"  # "true" lets manifests add keys to a Secret.
MERGES_INTO = "ophooks/merges-into"  # A label by which a Secret's hook finds those manifests.
NUDGE = "ophooks/nudge"
VAULT_LABEL = "ophooks/vault"  # By these two the watch selects Secrets.
ITEM_LABEL = "ophooks/item"
SEVERAL = "several"  # Their value on a Secret that draws on more than one.
GENERATED_FOR = "ophooks/generated-for"  # A label that finds generated values by their manifest.
BACKUP_LABEL = "ophooks/backup"  # On the copy of the values that a generator merges.
ADOPT = "ophooks/adopt"  # KIND/NAME, by which a Secret's keeper gives it to a parent.
REFRESH = "ophooks/refresh"  # On a parent. Each new value has its items read past the cache.
ACCEPT_VAULT = "ophooks/accept-vault"  # On a parent: the IDs of vaults that "." may move to.
RESTART_WINDOW = "ophooks/restart-window"  # On a workload or its Namespace.
STAGED_RESTART = "ophooks/staged-restart"  # On those, a manifest, a Secret or a ConfigMap.
RESTART_GROUP = "ophooks/restart-group"  # On a Lease: its state, and as a label its last day.
TEMPLATE_FIELDS = "ophooks/template-fields"  # On an item: what its ClusterOnePasswordItem set.
BASELINE = "ophooks/baseline"  # On a workload that restarts.

PUSH_TO = "ophooks/push-to"  # On any Secret: the item that its keys are copied to.
PUSH_KEYS = "ophooks/push-keys"
ALLOW_PUSH = "ophooks/allow-push"  # "true" lets a OnePasswordPush copy a Secret.
PREFER = "ophooks/prefer"  # secret@VERSION or item@VERSION, which ends a conflict with an item.
WRITTEN = "ophooks/written"  # Our record of writes to 1Password, on the object that asks for them.
TAKEN_AT = "ophooks/taken-at"  # A label on a Lease: the hour of the last write that took it.
CONFLICT_AT = "ophooks/conflict-at"  # On a vault's Lease: when a write last met a conflict.
WRITE_TAG = "ophooks:write"  # On an item that we may change.
TITLE_TAG = "ophooks:title/"  # With a digest of the title under which a generator created the item.

CONTROLLER_UID = "controller-uid"
DECORATOR = "metacontroller.k8s.io/decorator-controller"
LAST_APPLIED = "metacontroller.k8s.io/last-applied-configuration"

_SWITCHES = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}

# A copy of any of these would let a deployment tool claim the Secret, and prune it.
# Argo CD finds its own Secrets by other keys under the same prefixes, so those must pass.
_TRACKING = (
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "argocd.argoproj.io/compare-options",
    "argocd.argoproj.io/installation-id",
    "argocd.argoproj.io/instance",
    "argocd.argoproj.io/sync-options",
    "argocd.argoproj.io/sync-wave",
    "argocd.argoproj.io/tracking-id",
    KUBECTL_LAST_APPLIED,
)
_TRACKING_PREFIXES = (
    "applyset.kubernetes.io/",
    "argocd.argoproj.io/hook",
    "helm.sh/",
    "helm.toolkit.fluxcd.io/",
    "kapp.k14s.io/",
    "kustomize.toolkit.fluxcd.io/",
    "meta.helm.sh/",
)


def is_reserved(key: str) -> bool:
    """Whether only we or Metacontroller may set this label or annotation."""
    prefixes = "metacontroller.k8s.io/", "ophooks/"
    return key in (CONTROLLER_UID, ITEM_PATH, ITEM_VERSION) or key.startswith(prefixes)


def is_applied(key: str) -> bool:
    """Whether this is a reserved label or annotation that our answers to Metacontroller hold."""
    others = (PUSH_TO, PUSH_KEYS, PREFER, WRITTEN, NUDGE, ADOPT, REFRESH, MERGED, ALLOW_MERGE)
    is_other = key.startswith((*others, ALLOW_PUSH, STAGED_RESTART, ACCEPT_VAULT))
    return key in (ITEM_PATH, ITEM_VERSION) or (key.startswith("ophooks/") and not is_other)


def is_record(key: str) -> bool:
    return key in (RECORD, FILLED) or key.startswith(MERGED)


def nudge_of(record_id: str) -> str:
    return f"{NUDGE}-{record_id}" if record_id else NUDGE


def asks_to_generate(annotations: Mapping[str, str]) -> bool:
    """Whether a Secret asks for values. mittwald's generator leaves `type: string` behind."""
    named = annotations.get(GENERATOR_TYPE)
    is_left_behind = named == "string" and f"{MITTWALD}secure" in annotations
    return AUTOGENERATE in annotations or (bool(named) and not is_left_behind)


def is_tracking(key: str) -> bool:
    return key in _TRACKING or key.startswith(_TRACKING_PREFIXES)


def inherited(metadata: Mapping[str, str], also_tracking: frozenset[str]) -> dict[str, str]:
    """Return the labels or annotations of a parent that its Secret may have too."""
    return {
        key: value
        for key, value in metadata.items()
        if not (is_reserved(key) or is_tracking(key) or key in also_tracking)
    }


def parse_switch(text: str) -> bool | None:
    """Read a boolean as the official operator does. None means that it is neither."""
    return _SWITCHES.get(text.lower())


def auto_restart(annotations: Mapping[str, str], subject: str, effect: str = "") -> bool | None:
    """Return the restart switch, or None if it is unset. The other arguments word a bad value."""
    text = annotations.get(AUTO_RESTART, "")
    if text and parse_switch(text) is None:
        raise invalid(f'{subject} is {quoted(text)}{effect}. Write "true" or "false".')
    return parse_switch(text)


@dataclass(frozen=True)
class Copying:
    """Which of a parent's labels and annotations its Secret gets."""

    annotations: bool = False
    also_tracking: frozenset[str] = frozenset()
