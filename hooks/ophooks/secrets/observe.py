"""Read from the cluster what a plan needs. Nothing here writes."""

from collections.abc import Iterator
from dataclasses import replace

from ophooks.base import metadata_keys
from ophooks.kube import workloads
from ophooks.kube.cluster import Address, Forbidden
from ophooks.kube.objects import Resource, Secret
from ophooks.kube.workloads import Workload
from ophooks.resources import generators, manifests, workload_spec
from ophooks.resources.reported_status import ReportedStatus
from ophooks.resources.requests import SecretRequest
from ophooks.secrets import ownership, records, resolve, writers
from ophooks.secrets.ownership import Peer
from ophooks.secrets.plans import Observed
from ophooks.sync.context import Context


def live(context: Context, observed: Observed, name: str) -> Observed:
    """Read a Secret from the API server.

    Metacontroller's copy lags behind its own writes, and its server-side apply has no precondition:
    an answer built on that copy could undo a newer write, or overwrite a stranger's Secret.
    """
    found = context.live_secret(observed.parent.namespace, name)
    found = found and writers.view(found, observed.writer)
    # An equal object that is known already has its record parsed.
    known = (one for one in (observed.live, observed.children.get(name)) if one == found)
    return replace(observed, live=next(known, found))


def previous_secrets(
    context: Context, observed: Observed, request: SecretRequest | None
) -> Iterator[Secret]:
    """Yield a custom resource's Secrets under other names than the one that it asks for."""
    names = dict.fromkeys(_previous_names(context, observed, request))
    names.pop(request.target.name if request else "", None)
    for found in filter(None, (live(context, observed, name).live for name in names)):
        is_ours = ownership.was_made_for(observed.parent, observed.reported, found)
        if records.read(merged := writers.view(found, manifests.record_id(observed.parent))):
            yield merged
        elif is_ours and ownership.is_ownable(found):
            yield found


def with_released_secret(
    context: Context, parent: Resource, reported: ReportedStatus
) -> ReportedStatus:
    """Add a Secret of mittwald's generator to a status that does not name it.

    Metacontroller strips its owner reference just before it first calls us, because the Secret
    lacks the label controller-uid. The version before that write still has the reference.
    """
    if reported.secret_uid or reported.conditions:
        return reported
    found = context.live_secret(parent.namespace, parent.name)
    if found is None or found.owners or metadata_keys.RECORD in found.annotations:
        return reported
    before = Resource(context.cluster.previous_metadata(found) or {})
    if not parent.controls(before):
        return reported
    return replace(reported, secret_name=found.name, secret_uid=before.uid)


def peers(context: Context, parent: Resource, secret: Secret) -> tuple[Peer, ...]:
    """Return the other workloads that ask for a Secret. Owners come first: they are served.

    Owner references alone cannot say who asks. A workload that drops its annotations does not know
    what it once shared, and a new one may not have been synced yet.
    """
    found = []
    for workload in sorted(
        _workloads(context, secret.namespace), key=lambda one: not one.owns(secret)
    ):
        # Pods may have been left out of the install, and nobody would write the Secret then.
        is_served = workload.kind != "Pod" or workload.owns(secret)
        if is_served and workload.uid != parent.uid and not workload.is_terminating:
            parsed = workload_spec.parse(workload)
            request = parsed.requests.get(secret.name)
            values = (
                resolve.resolve(context, request, secret, resolve.item_values) if request else None
            )
            found.append(ownership.peer(workload, parsed, secret, values))
    return tuple(filter(None, found))


def _workloads(context: Context, namespace: str) -> Iterator[Workload]:
    for kind in workloads.KINDS:
        try:
            address = Address(kind.api_version, kind.name, namespace)
            yield from map(Workload, context.cluster.list(address))
        except Forbidden:
            if not kind.optional:
                raise


def _previous_names(
    context: Context, observed: Observed, request: SecretRequest | None
) -> Iterator[str]:
    parent, reported = observed.parent, observed.reported
    yield from filter(None, [reported.secret_name, *observed.children])
    is_first = not (reported.secret_name or reported.generated_at)
    if is_first and not (request and request.source.is_recoverable):
        yield parent.name
    if is_first and request and not request.source.is_recoverable:
        # A backup may have the values under the name that the manifest had then.
        selector = f"{metadata_keys.GENERATED_FOR}={generators.tag_of(parent)}"
        yield from (
            Resource(raw).name for raw in context.cluster.secret_metadata(selector, few=True)
        )
    if _was_edited_before_synced(parent, reported):
        # Its Secret may then be in neither the status nor Metacontroller's cache.
        address = Address("v1", "Secret", parent.namespace)
        every = map(Resource, context.cluster.select(address, "", only_metadata=True))
        yield from (one.name for one in every if ownership.is_recorded_for(parent, one))


def _was_edited_before_synced(parent: Resource, reported: ReportedStatus) -> bool:
    edits = parent.generation - max(reported.observed_generation or 0, 0)
    synced = reported.conditions.get("Synced")
    return parent.generation > 1 and edits > (1 if synced and synced.status == "True" else 0)
