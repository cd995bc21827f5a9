"""Which of an item's labels and annotations reach its Secret."""

import pytest

from ophooks.base import metadata_keys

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


def copied(hooks, keys):
    """Return those of the keys that reach the Secret: as labels, and as annotations."""
    entries = dict.fromkeys(keys, "from-the-item")
    hooks.store("App", {"key": "one"})
    hooks.ask(metadata={"labels": entries, "annotations": entries})
    answer = hooks.sync()
    return [
        {key for key, value in metadata.items() if value == "from-the-item"}
        for metadata in (answer.labels, answer.annotations)
    ]


def test_labels_are_copied_but_for_tracking_and_reserved_ones(hooks):
    assert copied(hooks, TRACKING + RESERVED + COPIED) == [set(COPIED), set()]


def test_annotations_are_copied_when_asked_and_filtered_like_labels(hooks):
    hooks.restart(ENABLE_ANNOTATIONS="true")
    assert copied(hooks, TRACKING + RESERVED + COPIED) == [set(COPIED), set(COPIED)]


def test_tracking_labels_adds_to_what_is_held_back(hooks):
    hooks.restart(ENABLE_ANNOTATIONS="true", TRACKING_LABELS="corp/app, corp/release")
    keys = ["corp/app", "corp/release", "corp/app-owner", "helm.sh/chart"]
    assert copied(hooks, keys) == [{"corp/app-owner"}] * 2


@pytest.mark.parametrize("switch", ["true", "T", "1", "False", "f", "0"])
def test_auto_restart_is_always_copied_as_written(hooks, switch):
    hooks.synced(metadata={"annotations": {metadata_keys.AUTO_RESTART: switch}})
    assert hooks.sync().annotations[metadata_keys.AUTO_RESTART] == switch


def test_an_empty_auto_restart_is_left_out(hooks):
    hooks.synced(metadata={"annotations": {metadata_keys.AUTO_RESTART: ""}})
    assert metadata_keys.AUTO_RESTART not in hooks.sync().annotations


def test_a_label_that_the_item_drops_goes_and_another_writers_stays(hooks):
    hooks.synced(metadata={"labels": {"team": "a"}})
    hooks.edit_secret(metadata={"labels": {"theirs": "x"}})
    hooks.edit(metadata={"labels": {"team": None}})
    assert "theirs" not in hooks.settle().labels
    assert hooks.secret()["metadata"]["labels"].keys() & {"team", "theirs"} == {"theirs"}
