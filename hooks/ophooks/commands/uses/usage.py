"""Follow a reference to its Secrets, workloads and pods, and note all that cannot be told."""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from ophooks.base.problems import listed, printable
from ophooks.commands.diagnostics import Level
from ophooks.commands.doctor import facts, pod_states, secret_map
from ophooks.commands.doctor.checks import install, metacontroller, onepassword
from ophooks.commands.doctor.checks.workloads import remedy_for_old_pods
from ophooks.commands.doctor.pod_states import State, Verdict
from ophooks.commands.doctor.printing import aligned
from ophooks.commands.doctor.secret_map import MapEntry, MapItem
from ophooks.commands.doctor.survey import Survey, key_names, keys_ever
from ophooks.commands.uses import matching
from ophooks.commands.uses.matching import Wanted
from ophooks.kube import workloads
from ophooks.kube.objects import Resource, Secret, timestamp
from ophooks.onepassword.items import ItemPath
from ophooks.resources.requests import SecretRequest, Source
from ophooks.restart.times import LONG_AGO
from ophooks.secrets import nudges, records

_NO_MATCH = (
    "No Secret is known to come from it. Check the spelling. Where the manifests name the vault or "
    "the item only by ID, give that ID."
)
_UNTIL_RESTART = "A pod is outdated until it restarts, even if it rereads a mounted Secret."
_HEALTH_CHECKS = (
    metacontroller.check_health,
    install.check_controllers,
    install.check_service,
    install.check_hook_token,
    onepassword.check_access,
)


class SecretUse(msgspec.Struct, rename="camel"):
    namespace: str
    secret: str
    keys: list[str]
    items: list[MapItem]
    changed_at: str | None
    workloads: list[str]
    state: State
    reason: str


class PodUse(msgspec.Struct):
    namespace: str
    pod: str
    workload: str
    state: State
    reason: str


class Usage(msgspec.Struct):
    secrets: list[SecretUse]
    pods: list[PodUse]
    unchecked: list[str]
    remedies: list[str]

    @property
    def state(self) -> State:
        verdicts = [Verdict(use.state) for uses in (self.secrets, self.pods) for use in uses]
        rest = Verdict(State.UNKNOWN if self.unchecked else State.CURRENT)
        return pod_states.worst([*verdicts, rest]).state

    def summary(self) -> str:
        def count(uses: list[SecretUse] | list[PodUse]) -> str:
            return ", ".join(f"{sum(use.state is each for use in uses)} {each}" for each in State)

        counts = f"Secrets: {count(self.secrets)}. Pods: {count(self.pods)}."
        lines = [*(f"Unchecked: {text}" for text in self.unchecked), *self.remedies, counts]
        return "\n".join(map(printable, lines))

    def table(self) -> str:
        secrets = [
            (
                *(use.namespace, use.secret, ",".join(use.keys)),
                ",".join(str(item.version or "-") for item in use.items),
                *(use.changed_at, ",".join(use.workloads), use.state, use.reason),
            )
            for use in self.secrets
        ]
        tables = {
            "NAMESPACE SECRET KEYS VERSION CHANGED WORKLOADS STATE REASON": secrets,
            "NAMESPACE POD WORKLOAD STATE REASON": list(map(msgspec.structs.astuple, self.pods)),
        }
        parts = ("\n".join(aligned([head.split(), *rows])) for head, rows in tables.items() if rows)
        return "\n\n".join([*parts, self.summary()])


def find(survey: Survey, wanted: Wanted, version: int | None = None) -> Usage:
    """Return who has the wanted values. `version` is the item's, if the user knows it."""
    entries = [*secret_map.build(survey), *secret_map.copies(survey)]
    at = matching.paths(wanted, (item for entry in entries for item in entry.items))
    newest = _newest_versions(survey, entries)
    secrets: list[SecretUse] = []
    verdicts: dict[str, tuple[Resource, Verdict]] = {}
    doubts: list[str] = []
    to_restart: dict[str, set[str]] = {}  # The workloads, by remedy.
    for entry in entries:
        if not (items := [item for item in entry.items if item.path in at]):
            continue
        secret = _as_written_by(survey, entry)
        keys, maybe = _keys(survey, wanted, at, entry, secret)
        own = _secret_state(survey, entry, secret, items, newest, version)
        doubts += _under_other_names(survey, secret, keys, maybe, own) if secret else ()
        if secret and entry.writer and not keys:
            continue
        changed = pod_states.changed_at(secret, keys) if secret else LONG_AGO
        when = timestamp(changed) if changed != LONG_AGO else None
        readers = _readers(survey, entry, keys)
        secrets.append(SecretUse(entry.namespace, entry.secret, keys, items, when, readers, *own))
        for pod in survey.pods_reading(entry.namespace, entry.secret):
            verdict = pod_states.judge(pod, secret, keys, survey.facts.now) if secret else own
            if verdict:
                by_secret = Verdict(own.state, own.reason and f"its Secret is {own.state}")
                earlier = verdicts.get(pod.uid, (pod, verdict))[1]
                verdicts[pod.uid] = pod, pod_states.worst([earlier, verdict, by_secret])
                if secret and (own.state, verdict.state) == (State.CURRENT, State.OUTDATED):
                    workload = survey.workload_of(pod)
                    remedy = remedy_for_old_pods(survey, workload, secret)
                    to_restart.setdefault(remedy, set()).add(f"{workload.kind} {workload.address}")
    pods = [
        PodUse(pod.namespace, pod.name, survey.workload_of(pod).reference, *verdict)
        for pod, verdict in sorted(verdicts.values(), key=lambda pair: pair[0].address)
    ]
    unchecked = [*_unchecked(survey, has_version=bool(version)), *([] if secrets else [_NO_MATCH])]
    unchecked += [*doubts, *_untraced(survey)]
    remedies = [f"{listed(sorted(names))}: {remedy}" for remedy, names in to_restart.items()]
    remedies += [_UNTIL_RESTART] if remedies else []
    return Usage(secrets, pods, list(dict.fromkeys(unchecked)), remedies)


def _as_written_by(survey: Survey, entry: MapEntry) -> Secret | None:
    """Return the Secret with the record of the entry's parent selected."""
    secret = survey.secrets.get(f"{entry.namespace}/{entry.secret}")
    for view in records.views(secret) if secret else ():
        if (record := records.read(view)) and record.parent == entry.parent:
            return view
    return secret


def _request(survey: Survey, entry: MapEntry) -> SecretRequest | None:
    requests = survey.requests.get(f"{entry.namespace}/{entry.secret}", [])
    return next((each for each in requests if each.parent.reference == entry.parent), None)


def _keys(
    survey: Survey, wanted: Wanted, at: set[str], entry: MapEntry, secret: Secret | None
) -> tuple[list[str], set[str]]:
    """Return the keys that have a wanted value or had one until their removal, and those that may.

    A template can name a field by its ID or by its label, and only 1Password can pair the two.
    """
    record = records.read(secret) if secret else None
    present = keys_ever(record) if record else key_names(secret) if secret else set()
    request = _request(survey, entry)
    if request and request.source.spec and (not record or facts.is_synced(request.parent)):
        source = request.source
    elif entry.writer == "copy" or (record and record.spec_seal):
        return sorted(present), set()  # The spec that made these keys is not known.
    else:
        source = Source(tuple(ItemPath.parse(item.path) for item in entry.items))
    # Nothing tells which template made a key that has left the spec, or if a field was renamed.
    removed = present - set(record.keys) if record else set()
    keys = matching.keys_from(wanted, at, source, present) | (removed if source.spec else set())
    # With no key present, only those of templates and generators are found.
    maybe = matching.keys_from(Wanted(wanted.vault), at, source, set()) | removed
    return sorted(keys), maybe - keys


def _under_other_names(
    survey: Survey, secret: Secret, keys: list[str], maybe: set[str], own: Verdict
) -> Iterator[str]:
    """Yield what may have a wanted value in a key that is not known to take it."""
    if maybe and not keys and own.state is not State.CURRENT:
        yield f"The Secret {secret.address} is {own.state}, and may take it under another name."
    record = records.read(secret)
    change = record.changed if record else None
    edited = change and change.spec_changed_at
    if record and change and record.spec_seal:  # An earlier release notes no edit of the spec.
        edited = max(edited or LONG_AGO, change.key_times.get(records.ANY_KEY, LONG_AGO))
    for pod in survey.pods_reading(secret.namespace, secret.name):
        if _is_behind(survey, pod, secret, set(keys)):
            continue  # Its own row says so.
        if _is_behind(survey, pod, secret, maybe):
            yield _doubt(pod, secret.name, "where it may have another name")
        elif edited and _predates(survey, pod, secret, edited):
            yield _doubt(pod, secret.name, "whose manifest has been edited since")


def _readers(survey: Survey, entry: MapEntry, keys: list[str]) -> list[str]:
    """Return the map's workloads, less those that read only other keys."""
    return [
        workload.reference
        for workload in survey.workloads
        if workload.namespace == entry.namespace and workload.reference in entry.workloads
        if not (read := workloads.secrets_read_by(workload.pod_spec).get(entry.secret))
        or not set(keys).isdisjoint(read)
    ]


def _newest_versions(survey: Survey, entries: list[MapEntry]) -> dict[str | None, int]:
    """Return, by an item's IDs, the highest version that any record or nudge shows."""
    seen = [(item.resolved, item.version or 0) for entry in entries for item in entry.items]
    for view in (view for secret in survey.secrets.values() for view in records.views(secret)):
        refs = filter(None, (nudges.read(view, path) for path in nudges.followed(view)))
        seen += [(str(ref.path), ref.version) for ref in refs]
    return dict(sorted(seen, key=lambda pair: pair[1]))


def _secret_state(
    survey: Survey,
    entry: MapEntry,
    secret: Secret | None,
    items: list[MapItem],
    newest: dict[str | None, int],
    version: int | None,
) -> Verdict:
    """Tell whether a Secret has what its items have now."""
    for item in items:
        if not (secret and item.version):
            return Verdict(State.UNKNOWN, "it has not been written")
        if item.version < (latest := max(newest[item.resolved], version or 0)):
            return Verdict(State.OUTDATED, f"it has version {item.version} of {latest}")
    assert secret
    request = _request(survey, entry)
    if version:
        return Verdict(State.CURRENT)
    if not (nudges.followed(secret) and survey.is_served(secret.namespace)):
        return Verdict(State.UNKNOWN, "ophooks does not update it")
    if request and request.parent.kind in facts.PARENTS and not facts.is_synced(request.parent):
        return Verdict(State.UNKNOWN, f"{entry.parent} is not Synced")
    if nudges.is_pending(secret) or not (request or secret.reference == entry.parent):
        return Verdict(State.UNKNOWN, "an update is pending, or fails")
    return Verdict(State.CURRENT)


def _untraced(survey: Survey) -> Iterator[str]:
    """Yield the pods that have values of which the cluster no longer shows the source."""
    for pod in survey.facts.in_scope("Pod") if survey.facts.knows("Secret") else ():
        # What ophooks itself needs to start cannot have come through it.
        if survey.service and survey.workload_of(pod).uid == survey.service.workload.uid:
            continue
        optional = workloads.optional_sources(facts.dig(pod.raw, "spec"))
        is_running = facts.dig(pod.raw, "status").get("phase") == "Running"
        for name in sorted(pod_states.secret_names(pod)):
            secret = survey.secrets.get(f"{pod.namespace}/{name}")
            has_read = is_running and name not in optional
            if secret is None:
                yield from [_doubt(pod, name, "which is gone")] if has_read else []
                continue
            for record in records.read_all(secret):
                dropped = record.changed and record.changed.last_item_drop
                if dropped and _predates(survey, pod, secret, dropped):
                    yield _doubt(pod, name, "which has turned to another item")
                elif has_read and pod_states.is_older(pod, secret, survey.facts.now):
                    yield _doubt(pod, name, "which has been made again since")


def _predates(survey: Survey, pod: Resource, secret: Secret, at: datetime) -> bool:
    """Whether a pod read a Secret before this time, and a key that it read has changed."""
    is_older = pod_states.read_before(pod, secret, at, survey.facts.now)
    return is_older and _is_behind(survey, pod, secret, keys_ever(*records.read_all(secret)))


def _is_behind(survey: Survey, pod: Resource, secret: Secret, keys: set[str]) -> bool:
    verdict = pod_states.judge(pod, secret, keys, survey.facts.now)
    return verdict is not None and verdict.state is not State.CURRENT


def _doubt(pod: Resource, name: str, why: str) -> str:
    return f"The Pod {pod.address} has old values of the Secret {name}, {why}. A restart ends this."


def _unchecked(survey: Survey, *, has_version: bool) -> Iterator[str]:
    """Yield why a Secret or a pod may be missing, or a change may not have reached the cluster."""
    needs = facts.ASKING if has_version else (*facts.ASKING, *facts.ALL_PROGRAMS, "Event")
    yield from (f"{gap[0].upper()}{gap[1:]}." for gap in survey.facts.why_not(*needs))
    for check in () if has_version else _HEALTH_CHECKS:
        for finding in check(survey):
            if finding.level is Level.ERROR or finding.code == "1password-failed":
                yield f"{finding.message} See `ophooks doctor`, or give --item-version."
