"""Follow a reference to its Secrets, workloads and pods, and note all that cannot be told."""

import contextlib
import math
from collections.abc import Iterator

import msgspec
from msgspec.structs import astuple

from ophooks.base import formats
from ophooks.base.formats import LONG_AGO, Json
from ophooks.base.problems import Problem, Reason, listed, printable
from ophooks.commands.diagnostics import Level
from ophooks.commands.doctor import facts, pod_states, report
from ophooks.commands.doctor.checks.workloads import old_pods_remedy
from ophooks.commands.doctor.pod_states import State, Verdict, keys_ever
from ophooks.commands.doctor.survey import MapEntry, Survey
from ophooks.commands.uses import matching
from ophooks.kube.objects import Resource, Secret, only, timestamp
from ophooks.kube.workloads import read_by
from ophooks.onepassword.items import ItemPath
from ophooks.resources.requests import Source
from ophooks.restart.times import created
from ophooks.secrets import nudges, records

_NO_MATCH = "No Secret comes from it. Check the spelling. If manifests use an ID, give that ID."
_DOUBT = "The Pod {} has old values of the Secret {}, maybe of this item. A restart ends this."
_UNTIL_RESTART = "A pod is outdated until it restarts, even if it rereads a mounted Secret."
_HEALTH_CHECKS = ("metacontroller", "controllers", "service", "hook-token", "1password")


class SecretUse(msgspec.Struct, rename="camel"):
    namespace: str
    secret: str
    keys: list[str]
    items: list[Json]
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
        secrets = (
            (*astuple(it)[:3], [item["version"] for item in it.items], *astuple(it)[4:])
            for it in self.secrets
        )
        tables = (
            report.aligned("NAMESPACE SECRET KEYS VERSION CHANGED WORKLOADS STATE REASON", secrets),
            report.aligned("NAMESPACE POD WORKLOAD STATE REASON", map(astuple, self.pods)),
        )
        return "\n\n".join([*filter(None, tables), self.summary()])


def find(survey: Survey, wanted: matching.Wanted, version: int | None = None) -> Usage:
    """Return who has the wanted values. `version` is the item's, if the user knows it."""
    entries = [*survey.secret_map(), *_copies(survey)]
    pairs = [_pairs(survey, entry) for entry in entries]
    in_vault = matching.named(wanted.vault, "vault", {it for each in pairs for it in each.values()})
    matched = matching.named(wanted.item, "item", in_vault)
    found = Usage([], [], list(_unchecked(survey, has_version=bool(version))), [])
    if len(ids := sorted({held.vault for _, held in matched if held})) > 1:
        found.unchecked.append(f"Several vaults have this title: {listed(ids)}. Give the ID.")
        version = None  # It is that of one vault's item.
    newest = _newest_versions(survey, entries)
    reads = {(it.namespace, it.reference): read_by(it.pod_spec) for it in survey.workloads}
    verdicts: dict[str, tuple[Resource, Verdict]] = {}
    to_restart: dict[str, set[str]] = {}  # The workloads, by remedy.
    for entry, by_path in zip(entries, pairs, strict=True):
        namespace, name, workloads, secret = entry[:4]
        paths = [path for path in by_path if by_path[path] in matched]
        if not paths or _was_never_allowed(survey, entry):
            continue
        keys, maybe = _keys(entry, wanted, set(paths))
        entry = entry._replace(items=only(entry.items, paths))
        own, items = _secret_state(survey, entry, newest, version), entry.items_as_json()
        found.unchecked += _under_other_names(survey, secret, keys, maybe, own) if secret else ()
        if secret and entry.writer and not keys:
            continue
        changed = pod_states.changed_at(secret, keys) if secret else LONG_AGO
        when = timestamp(changed) if changed != LONG_AGO else None
        read = {user: reads[namespace, user].get(name) for user in workloads}
        users = [user for user, some in read.items() if not some or not keys.isdisjoint(some)]
        found.secrets.append(SecretUse(namespace, name, sorted(keys), items, when, users, *own))
        by_secret = Verdict(own.state, own.reason and f"its Secret is {own.state}")
        for reader in survey.readers[f"{namespace}/{name}"]:
            if verdict := reader.judge(secret, keys) if secret else own:
                pod, earlier = verdicts.get(reader.pod.address, (reader.pod, verdict))
                verdicts[pod.address] = pod, pod_states.worst([earlier, verdict, by_secret])
                if secret and (own.state, verdict.state) == (State.CURRENT, State.OUTDATED):
                    remedy = old_pods_remedy(survey, workload := survey.workload_of(pod), secret)
                    to_restart.setdefault(remedy, set()).add(facts.full_name(workload))
    for _, (pod, verdict) in sorted(verdicts.items()):
        owner = survey.workload_of(pod).reference
        found.pods.append(PodUse(pod.namespace, pod.name, owner, *verdict))
    found.unchecked += [] if found.secrets else [_NO_MATCH]
    found.unchecked = list(dict.fromkeys([*found.unchecked, *_untraced(survey)]))
    found.remedies = [f"{listed(sorted(names))}: {remedy}" for remedy, names in to_restart.items()]
    found.remedies += [_UNTIL_RESTART] if to_restart else []
    return found


def watch_delay(survey: Survey, found: Usage) -> int:
    """Return the seconds within which the service notices an edit, by its settings."""

    def seconds(name: str, default: int) -> int:
        text = (survey.service and survey.service.setting(name)) or ""
        return int(text) if text.strip().isdecimal() else default

    slow = seconds("POLLING_INTERVAL", 600) * 4 // 5
    is_slow = survey.service and survey.service.uses_service_account
    interval = seconds("WATCH_INTERVAL", slow if is_slow else 2)
    # A team's token may be a service account's, unless its rule names a Connect server.
    rules = (rule for use in found.secrets for rule in survey.rules(use.namespace).rules)
    if any(rule.credential.token and not rule.credential.connect_host for rule in rules):
        interval = max(interval, slow)
    return math.ceil(1.5 * interval) + 3


def _copies(survey: Survey) -> Iterator[MapEntry]:
    """Yield the copies that a replicator has made of our Secrets, which the map leaves out."""
    for copy in filter(records.is_copy, survey.secrets.values()):
        original = str(formats.load(copy.annotations[records.key_of(copy)])["secret"])
        namespace, _, name = original.partition("/")
        metadata = copy.metadata | {"namespace": namespace, "name": name}
        for record in records.read_all(Secret({"metadata": metadata})):
            items = {str(path): ref for path, ref in record.items.items()}
            yield MapEntry(copy.namespace, copy.name, [], copy, "copy", None, items)


def _pairs(survey: Survey, entry: MapEntry) -> dict[str, matching.Pair]:
    """Return the valid paths, with the namespace's default vault for "." if there is one."""
    pairs = {}
    for text, ref in entry.items.items():
        with contextlib.suppress(Problem):
            path, held = ItemPath.parse(text), ref.path if ref else None
            pairs[text] = path, held
            pairs[text] = survey.rules(entry.namespace).resolved(path), held
    return pairs


def _was_never_allowed(survey: Survey, entry: MapEntry) -> bool:
    """Whether the policy has kept a Secret from being made. Any tenant could ask for one."""
    if entry.secret or not entry.request:
        return False
    parent = entry.request.parent
    synced = facts.condition(parent, "Synced")
    reasons = [each.reason for each in survey.warnings_about(parent)]
    return Reason.POLICY_DENIED in ([synced.reason] if facts.is_answered(parent) else reasons)


def _keys(entry: MapEntry, wanted: matching.Wanted, at: set[str]) -> tuple[set[str], set[str]]:
    """Return the keys that have a wanted value or had one until their removal, and those that may.

    A template can name a field by its ID or by its label, and only 1Password can pair the two.
    """
    secret, request = entry.secret, entry.request
    record = records.read(secret) if secret else None
    present = keys_ever(record) if record else facts.key_names(secret) if secret else set()
    if request and request.source.spec and (not record or facts.is_synced(request.parent)):
        source = request.source
    elif entry.writer == "copy" or (record and record.spec_seal):
        return present, set()  # The spec that made these keys is not known.
    else:
        source = Source(tuple(map(ItemPath.parse, entry.items)))
    # Nothing tells which template made a key that has left the spec, or if a field was renamed.
    removed = present - set(record.keys) if record else set()
    keys = matching.keys_from(wanted, at, source, present) | (removed if source.spec else set())
    # With no key present, only those of templates and generators are found.
    maybe = matching.keys_from(matching.Wanted(wanted.vault), at, source, set()) | removed
    return keys, maybe - keys


def _secret_state(
    survey: Survey, entry: MapEntry, newest: dict[ItemPath, int], version: int | None
) -> Verdict:
    """Tell whether a Secret has what the entry's items have now."""
    secret, request = entry.secret, entry.request
    for item in entry.items.values():
        if not (secret and item and item.version):
            return Verdict(State.UNKNOWN, "it has not been written")
        if item.version < (latest := max(newest[item.path], version or 0)):
            return Verdict(State.OUTDATED, f"it has version {item.version} of {latest}")
    if version:
        return Verdict(State.CURRENT)
    if not (secret and nudges.followed(secret) and survey.is_served(secret.namespace)):
        return Verdict(State.UNKNOWN, "ophooks does not update it")
    if request and request.parent.kind in facts.PARENTS and not facts.is_synced(request.parent):
        return Verdict(State.UNKNOWN, f"{entry.parent} is not Synced")
    if nudges.is_pending(secret) or not (request or secret.reference == entry.parent):
        return Verdict(State.UNKNOWN, "an update is pending, or fails")
    return Verdict(State.CURRENT)


def _under_other_names(
    survey: Survey, secret: Secret, keys: set[str], maybe: set[str], own: Verdict
) -> Iterator[str]:
    """Yield what may have a wanted value in a key that is not known to take it."""
    if maybe and not keys and own.state is not State.CURRENT:
        yield f"The Secret {secret.address} is {own.state}, and may take it under another name."
    record, edited = records.read(secret), None
    if record and (change := record.changed):
        edited = change.spec_changed_at
        if record.spec_seal:  # An earlier release notes no edit of the spec.
            edited = max(edited or LONG_AGO, change.key_times.get(records.ANY_KEY, LONG_AGO))
    for reader in survey.readers[secret.address]:
        is_listed = reader.is_behind(secret, keys)  # Its row says that it is behind.
        if not is_listed and (reader.is_behind(secret, maybe) or reader.predates(secret, edited)):
            yield _DOUBT.format(reader.pod.address, secret.address)


def _newest_versions(survey: Survey, entries: list[MapEntry]) -> dict[ItemPath, int]:
    """Return, by an item's IDs, the highest version that any record or nudge shows."""
    seen = [ref for entry in entries for ref in entry.items.values()]
    for view in (view for secret in survey.secrets.values() for view in records.views(secret)):
        seen += [nudges.read(view, path) for path in nudges.followed(view)]
    return {ref.path: ref.version for ref in sorted(filter(None, seen), key=lambda it: it.version)}


def _untraced(survey: Survey) -> Iterator[str]:
    """Yield the pods whose Secret is gone, has been made again, or has turned to another item."""
    for address, readers in sorted(survey.readers.items()) if survey.knows("Secret") else ():
        secret = survey.secrets.get(address)
        for reader in readers:
            has_read = reader.is_running and not reader.is_optional
            is_untraced = has_read and secret is None
            if secret and (recorded := records.read_all(secret)):
                drops = (record.changed.last_item_drop for record in recorded if record.changed)
                is_older = has_read and any(it.started < created(secret) for it in reader.readings)
                is_untraced = is_older or any(reader.predates(secret, at) for at in drops)
            # What ophooks itself needs to start cannot have come through it.
            if is_untraced and survey.workload_of(reader.pod).uid != survey.service_uid:
                yield _DOUBT.format(reader.pod.address, address)


def _unchecked(survey: Survey, *, has_version: bool) -> Iterator[str]:
    """Yield why a Secret or a pod may be missing, or a change may not have reached the cluster."""
    health = () if has_version else (*facts.ALL_PROGRAMS, "Event", facts.POLICY)
    yield from (f"{gap[0].upper()}{gap[1:]}." for gap in survey.why_not(*facts.ASKING, *health))
    for finding in report.Report(survey, "", () if has_version else _HEALTH_CHECKS).all_findings:
        if finding.level is Level.ERROR or finding.code == "1password-failed":
            yield f"{finding.message} See `ophooks doctor`, or give --item-version."
