"""Which of an item's labels and annotations reach its Secret."""

import pytest

from ophooks import settings
from ophooks.base import metadata_keys
from ophooks.resources import manifests
from ophooks.secrets import plan_owned
from tests.quick.helpers.plans import item, observed, values

TRACKING = [
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "applyset.kubernetes.io/part-of",
    "argocd.argoproj.io/compare-options",
    "argocd.argoproj.io/hook",
    "argocd.argoproj.io/hook-delete-policy",
    "argocd.argoproj.io/installation-id",
    "argocd.argoproj.io/instance",
    "argocd.argoproj.io/sync-options",
    "argocd.argoproj.io/sync-wave",
    "argocd.argoproj.io/tracking-id",
    "helm.sh/chart",
    "helm.sh/hook",
    "helm.toolkit.fluxcd.io/name",
    "kapp.k14s.io/app",
    "kubectl.kubernetes.io/last-applied-configuration",
    "kustomize.toolkit.fluxcd.io/namespace",
    "meta.helm.sh/release-name",
]
RESERVED = [
    "controller-uid",
    "metacontroller.k8s.io/decorator-controller",
    "operator.1password.io/item-path",
    "operator.1password.io/item-version",
    "ophooks/record",
]
COPIED = [
    "team",
    "app.kubernetes.io/name",
    "app.kubernetes.io/part-of",
    "argocd.argoproj.io/secret-type",
]


def desired(metadata, **variables):
    """Return the Secret of an item with this metadata, under these settings."""
    parent, copying = (
        item(metadata=metadata),
        settings.load({"HOOK_TOKEN": "x"} | variables).copying,
    )
    request = manifests.parse(parent, copying)
    return plan_owned.with_values(request, values(), observed(parent)).desired


@pytest.mark.parametrize(
    ("variables", "keys", "labels", "annotations"),
    [
        ({}, TRACKING + RESERVED + COPIED, COPIED, []),
        ({"ENABLE_ANNOTATIONS": "true"}, TRACKING + RESERVED + COPIED, COPIED, COPIED),
        (
            {"ENABLE_ANNOTATIONS": "true", "TRACKING_LABELS": "corp/app, corp/release"},
            ["corp/app", "corp/release", "corp/app-owner", "helm.sh/chart"],
            ["corp/app-owner"],
            ["corp/app-owner"],
        ),
    ],
)
def test_tracking_and_reserved_keys_are_never_copied(variables, keys, labels, annotations):
    entries = dict.fromkeys(keys, "from-the-item")
    secret = desired({"labels": entries, "annotations": entries}, **variables)
    assert [labels, annotations] == [
        [key for key, value in metadata.items() if value == "from-the-item"]
        for metadata in (secret.labels, secret.annotations)
    ]


@pytest.mark.parametrize("switch", ["true", "T", "1", "False", "f", "0", ""])
def test_auto_restart_is_copied_as_written_unless_it_is_empty(switch):
    secret = desired({"annotations": {metadata_keys.AUTO_RESTART: switch}})
    assert secret.annotations.get(metadata_keys.AUTO_RESTART) == (switch or None)


def test_the_hook_copies_by_the_settings(hooks):
    hooks.restart(ENABLE_ANNOTATIONS="true")
    hooks.synced(metadata={"annotations": {"team": "a"}})
    assert hooks.sync().annotations["team"] == "a"


def test_a_label_that_the_item_drops_goes_and_another_writers_stays(hooks):
    hooks.synced(metadata={"labels": {"team": "a"}})
    hooks.edit_secret(metadata={"labels": {"theirs": "x"}})
    hooks.edit(metadata={"labels": {"team": None}})
    assert "theirs" not in hooks.settle().labels
    assert hooks.secret()["metadata"]["labels"].keys() & {"team", "theirs"} == {"theirs"}
