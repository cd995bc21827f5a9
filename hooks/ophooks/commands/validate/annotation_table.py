"""The annotations that users write, and the kinds of object that each is read on."""

from collections.abc import Callable, Mapping
from enum import Flag, auto
from typing import NamedTuple

from ophooks.base import metadata_keys as keys
from ophooks.base.metadata_keys import AUTO_RESTART, ITEM_NAME, ITEM_PATH, MITTWALD, REFRESH
from ophooks.base.problems import invalid, quoted
from ophooks.commands.inputs.trees import Node
from ophooks.kube import workloads
from ophooks.resources import kinds, mittwald_annotations
from ophooks.restart import reloader, windows

OWN_KINDS = {(kind.api_version, kind.name): kind for kind in (*kinds.ALL, kinds.PUSH)}


class Place(Flag):
    """The kinds of object that an annotation can be on."""

    CUSTOM_RESOURCE = auto()  # One of ophooks' own kinds.
    RESTARTABLE = auto()  # A workload such as a Deployment.
    JOB = auto()  # A workload that is never restarted.
    WRITTEN_SECRET = auto()  # A Secret that ophooks writes, or may write.
    OTHER_SECRET = auto()
    CONFIG_MAP = auto()
    NAMESPACE = auto()
    CERTIFICATE = auto()  # One of cert-manager's kinds.
    BUILT_IN = auto()  # Any other kind of Kubernetes or Flux.
    NO_KIND = auto()
    UNKNOWN = auto()  # Its operator may pass annotations on to its pods.

    WORKLOAD = RESTARTABLE | JOB
    SECRET = WRITTEN_SECRET | OTHER_SECRET


class Annotation(NamedTuple):
    read_on: Place
    parse: Callable[[str], object] = str  # For a value that no parser of a whole object checks.
    misplaced: Mapping[Place, str] = {}  # The warning for each place where it is surely a mistake.


def _parse_consent(text: str) -> None:
    if text not in ("true", "false"):
        raise invalid(f'{quoted(text)} counts as false. Write "true" or "false".')


def _parse_switch(text: str) -> None:
    if text and keys.parse_switch(text) is None:
        raise invalid(f'{quoted(text)} is neither true nor false. Write "true" or "false".')


def _parse_window(text: str) -> None:
    if text.strip() and (problem := windows.parse(text).problem):
        raise problem.with_traceback(None)


_UNREAD = "Nothing reads {key} on this {kind}."
_NO_KIND = "Nothing reads {key} on an object with no kind. Add the kind."
_RESTART_PLACES = Place.RESTARTABLE | Place.NAMESPACE | Place.CUSTOM_RESOURCE
_NEAR_A_SECRET = Place.WORKLOAD | Place.NAMESPACE | Place.CONFIG_MAP | Place.CERTIFICATE
_ON_THE_SECRET = f"{_UNREAD} Put it on the Secret, or in a Certificate's secretTemplate."
_ITEM = Annotation(
    Place.WORKLOAD | Place.SECRET,
    misplaced={
        Place.NO_KIND: _NO_KIND,
        Place.CUSTOM_RESOURCE: f"{_UNREAD} Name the item and the Secret in its spec.",
        Place.NAMESPACE | Place.CONFIG_MAP | Place.BUILT_IN: (
            f"{_UNREAD} Put it on a workload or a Secret, or write a OnePasswordItem."
        ),
    },
)
ANNOTATIONS = {
    ITEM_PATH: _ITEM,
    ITEM_NAME: _ITEM,
    AUTO_RESTART: Annotation(
        _RESTART_PLACES | Place.WRITTEN_SECRET,
        lambda text: keys.auto_restart({AUTO_RESTART: text}, AUTO_RESTART),
        misplaced={
            Place.NO_KIND: _NO_KIND,
            Place.JOB: (
                f"{_UNREAD} Its pods are never restarted, and each new one reads the current "
                "values. Remove it."
            ),
            Place.OTHER_SECRET: (
                f"{_UNREAD} It counts only on a Secret that ophooks writes. Add {ITEM_PATH}, or "
                "remove it."
            ),
            Place.CONFIG_MAP | Place.BUILT_IN: (
                f"{_UNREAD} Put it on the workload, its Namespace, or the manifest that makes the "
                "Secret."
            ),
        },
    ),
    keys.RESTART_WINDOW: Annotation(
        Place.RESTARTABLE | Place.NAMESPACE,
        _parse_window,
        misplaced={
            Place.CUSTOM_RESOURCE | Place.SECRET | Place.CONFIG_MAP: (
                "Nothing reads {key} here. Put it on the workload or its Namespace."
            )
        },
    ),
    keys.PUSH_TO: Annotation(
        Place.SECRET,
        misplaced={
            Place.CUSTOM_RESOURCE | Place.CERTIFICATE: (
                "Only a Secret's {key} is read. Annotate the Secret, or use a Certificate's "
                "secretTemplate or a generator's store."
            )
        },
    ),
    keys.PUSH_KEYS: Annotation(Place.SECRET),
    REFRESH: Annotation(Place.CUSTOM_RESOURCE | Place.WORKLOAD | Place.WRITTEN_SECRET),
    keys.ACCEPT_VAULT: Annotation(Place.CUSTOM_RESOURCE | Place.WORKLOAD | Place.SECRET),
    keys.STAGED_RESTART: Annotation(
        _RESTART_PLACES | Place.SECRET | Place.CONFIG_MAP, _parse_switch
    ),
    keys.ALLOW_PUSH: Annotation(
        Place.SECRET, _parse_consent, {_NEAR_A_SECRET | Place.CUSTOM_RESOURCE: _ON_THE_SECRET}
    ),
    keys.ALLOW_MERGE: Annotation(
        Place.SECRET | Place.CUSTOM_RESOURCE, _parse_consent, {_NEAR_A_SECRET: _ON_THE_SECRET}
    ),
    **dict.fromkeys((keys.ADOPT, keys.PREFER), Annotation(Place.SECRET | Place.CUSTOM_RESOURCE)),
    **{MITTWALD + name: Annotation(Place.SECRET) for name in mittwald_annotations.STATED_NAMES},
    **dict.fromkeys(reloader.ON_WORKLOADS, Annotation(Place.RESTARTABLE)),
    **dict.fromkeys(reloader.ON_SOURCES, Annotation(Place.SECRET | Place.CONFIG_MAP)),
}


def row_of(key: str) -> Annotation:
    return ANNOTATIONS.get(key, _ITEM)  # item-path and item-name may have a suffix.


def own_kind(manifest: Node) -> kinds.Kind | None:
    return OWN_KINDS.get((manifest.text("apiVersion"), manifest.kind))


def place_of(manifest: Node) -> Place:
    typed, kind = manifest.typed, manifest.kind
    version = typed["apiVersion"]
    if (version, kind) in OWN_KINDS:
        return Place.CUSTOM_RESOURCE
    if workload := workloads.kind_of(typed):
        return Place.RESTARTABLE if workload.restarts else Place.JOB
    group = version.rpartition("/")[0]
    if version.startswith("cert-manager.io/"):
        return Place.CERTIFICATE
    if version == "None" or ("." in group and not group.endswith((".k8s.io", ".fluxcd.io"))):
        return Place.UNKNOWN
    if kind == "Secret":
        ours = (ITEM_PATH, "ophooks/", MITTWALD)
        is_written = any(key.startswith(ours) for key in manifest.annotations())
        return Place.WRITTEN_SECRET if is_written else Place.OTHER_SECRET
    by_kind = {"Namespace": Place.NAMESPACE, "ConfigMap": Place.CONFIG_MAP, "": Place.NO_KIND}
    return by_kind.get(kind, Place.BUILT_IN)
