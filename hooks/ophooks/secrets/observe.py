"""Read from the cluster what a plan needs. Nothing here writes."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from ophooks.base import metadata_keys
from ophooks.base.problems import Outdated
from ophooks.kube import managed_fields, workloads
from ophooks.kube.cluster import Address, Forbidden
from ophooks.kube.objects import Resource, Secret, encoded, only
from ophooks.kube.workloads import Workload
from ophooks.resources import generators, kinds, manifests, workload_spec
from ophooks.resources.requests import GeneratedSource, ReportedStatus, SecretRequest
from ophooks.secrets import ownership, records
from ophooks.secrets.ownership import Peer
from ophooks.secrets.plans import Observed, is_synced
from ophooks.secrets.resolve import Resolver
from ophooks.sync.context import Context

MANIFEST_KINDS = {kind.name: kind for kind in (kinds.ITEM, *kinds.GENERATORS)}
_MAX_VERSIONS_BACK = 3


def live(context: Context, observed: Observed, name: str, record_id: str = "") -> Observed:
    """Read a Secret past Metacontroller's copy, which lags behind its own writes."""
    # An apply has no precondition, so it could undo a newer write or overwrite a stranger's Secret.
    secret = context.live_secret(observed.parent.namespace, name)
    return observed._replace(live=secret and records.view(secret, record_id))


def check_unchanged(context: Context, before: Secret | None, namespace: str, name: str) -> None:
    """Raise if a Secret is no longer as it was observed, after a step that took a while."""
    secret = context.live_secret(namespace, name)
    if (secret and secret.version) != (before and before.version):
        raise Outdated(f"the Secret {name} changed in the meantime")


def manifest(context: Context, namespace: str, reference: str) -> Resource | None:
    """Read the manifest that a record names as its parent. A workload or a Secret is none."""
    kind_name, _, name = reference.partition("/")
    kind = MANIFEST_KINDS.get(kind_name) if name else None
    return context.read(Address(kind.api_version, kind.name, namespace, name)) if kind else None


def earlier_versions(context: Context, secret: Secret) -> Iterator[Secret]:
    """Yield a Secret's last versions, newest first. The API server keeps them for some minutes."""
    version = secret
    for _ in range(_MAX_VERSIONS_BACK):
        raw = context.cluster.at_version(version, version.version - 1)
        if not raw or Resource(raw).uid != secret.uid:
            return
        yield (version := replace(secret, raw=raw | {"apiVersion": "v1", "kind": "Secret"}))


def previous_secrets(
    context: Context, observed: Observed, request: SecretRequest | None
) -> Iterator[Secret]:
    """Yield a custom resource's Secrets under other names than the one that it asks for."""
    parent, reported = observed.parent, observed.reported
    names = [reported.secret_name, *observed.children]
    is_first = not (reported.secret_name or reported.generated_at)
    if is_first and not (request and request.source.is_recoverable):
        names.append(parent.name)
        # A backup may have the values under the name that the manifest had then.
        selector = f"{metadata_keys.GENERATED_FOR}={generators.tag_of(parent)}"
        search = partial(context.cluster.list, only_metadata=True, cached=True)
        tagged = search(Address("v1", "Secret"), labels=selector) if request else ()
        names += (Resource(raw).name for raw in tagged)
    edits = parent.generation - max(reported.observed_generation or 0, 0)
    if parent.generation > 1 and edits > (1 if is_synced(reported) else 0):
        # After an edit before its sync, a Secret may be in neither the status nor the request.
        address = Address("v1", "Secret", parent.namespace)
        every = map(Resource, context.cluster.list(address, only_metadata=True))
        names += (secret.name for secret in every if ownership.is_recorded_for(parent, secret))
    current = [request.target.name] if request else []
    if observed.lifecycle and observed.lifecycle.record_id:
        current.append(manifests.backup_name(parent))
    for name in dict.fromkeys(name for name in names if name and name not in current):
        if not (secret := context.live_secret(parent.namespace, name)):
            continue
        if records.read(merged := records.view(secret, manifests.record_id(parent))):
            yield merged
        elif ownership.is_ownable(secret) and ownership.was_made_for(parent, reported, secret):
            yield secret


def newest(parent: Resource, secrets: Iterable[Secret]) -> Secret | None:
    """Return the Secret whose generated values are the most recent."""

    def recency(secret: Secret) -> tuple[int, float, bool]:
        state = records.generation_state(secret)
        at = state.made_at.timestamp() if state else 0
        return _generation(parent, secret), at, metadata_keys.BACKUP_LABEL not in secret.labels

    return max(secrets, key=recency, default=None)


def in_use(parent: Resource, secret: Secret | None, previous: Secret | None) -> Secret | None:
    """Return the Secret whose values are in use. A name that comes back may hold older ones."""
    if not (secret and previous):
        return secret or previous
    if records.generation_state(secret):
        return previous if _generation(parent, secret) < _generation(parent, previous) else secret
    # A path may have led the two Secrets to two items. Then the later one is in use.
    theirs, ours = records.read(previous), records.read(secret)
    if not (theirs and ours):
        return secret
    for path, ref in theirs.items.items():
        if (own := ours.items.get(path, ref)).path == ref.path:
            continue
        lists = theirs.list_versions.get(ref.path), ours.list_versions.get(own.path)
        if lists[0] and lists[1] and ref.vault_id == own.vault_id:
            return previous if lists[0].is_after(lists[1]) else secret
        times = managed_fields.last_written(previous), managed_fields.last_written(secret)
        return previous if times[0] and times[1] and times[0] >= times[1] else secret
    return secret


def with_backup(context: Context, request: SecretRequest, merged: Secret | None) -> Secret | None:
    """Return the Secret to take a generator's values from: the backup, if it has a lost one."""
    assert isinstance(request.source, GeneratedSource)
    parent, keys = request.parent, request.source.generator.keys
    held = {key: value for key, value in merged.data.items() if value} if merged else {}
    if held.keys() >= keys:
        return merged
    backup = context.live_secret(parent.namespace, manifests.backup_name(parent))
    is_ours = backup and ownership.was_made_for(parent, ReportedStatus(), backup)
    if not (backup and is_ours and records.generation_state(backup)):
        return merged
    saved = records.with_own_keys(backup).data
    if saved.keys() <= held.keys():
        return merged
    return Secret(backup.raw | {"data": encoded(saved | only(held, {*saved, *keys}))})


def with_released_secret(
    context: Context, parent: Resource, reported: ReportedStatus
) -> ReportedStatus:
    """Add a Secret of mittwald's generator to a status that does not name it."""
    if reported.secret_uid or reported.conditions:
        return reported
    secret = context.live_secret(parent.namespace, parent.name)
    if secret is None or secret.owners or metadata_keys.RECORD in secret.annotations:
        return reported
    # Metacontroller strips its owner just before it first calls us, for lack of controller-uid.
    before = Resource(
        context.cluster.at_version(secret, secret.version - 1, only_metadata=True) or {}
    )
    if not parent.controls(before):
        return reported
    return replace(reported, secret_name=secret.name, secret_uid=before.uid)


def peers(context: Context, observed: Observed, secret: Secret) -> list[Peer]:
    """Return the other workloads that ask for a Secret. Owners come first: they are served."""
    # Owner references alone cannot say who asks. A workload that drops its annotations does not
    # know what it once shared, and a new one may not have been synced yet.
    in_namespace: list[Workload] = []
    for kind in workloads.KINDS:
        address = Address(kind.api_version, kind.name, secret.namespace)
        with contextlib.suppress(Forbidden) if kind.optional else contextlib.nullcontext():
            in_namespace += map(Workload, context.cluster.list(address))
    candidates = []
    for workload in sorted(in_namespace, key=lambda each: not each.owns(secret)):
        # Pods may have been left out of the install, and nobody would write the Secret then.
        is_served = workload.kind != "Pod" or workload.owns(secret)
        if is_served and workload.uid != observed.parent.uid and not workload.is_terminating:
            parsed, values = workload_spec.parse(workload), None
            if request := parsed.requests.get(secret.name):
                values = Resolver(context, request, observed).values(secret, None)
            candidates.append(ownership.peer(workload, parsed, secret, values))
    return list(filter(None, candidates))


def _generation(parent: Resource, secret: Secret) -> int:
    """Return the generation of this very parent that the generated values follow, or else 0."""
    state = records.generation_state(secret)
    return state.generation if state and state.uid == parent.uid else 0
