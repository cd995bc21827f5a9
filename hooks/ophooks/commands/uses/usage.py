"""Follow a reference to its Secrets, workloads and pods, and note all that cannot be told."""

import contextlib
import math
from collections.abc import Iterator

import msgspec

from ophooks.base.problems import Problem, listed, printable
from ophooks.commands.diagnostics import Level
from ophooks.commands.doctor import facts, pod_states, report, secret_map
from ophooks.commands.doctor.checks.workloads import old_pods_remedy
from ophooks.commands.doctor.pod_states import PodReader, State, Verdict
from ophooks.commands.doctor.secret_map import MapEntry, MapItem
from ophooks.commands.doctor.survey import Survey
from ophooks.commands.uses import matching
from ophooks.kube import workloads
from ophooks.kube.objects import Resource, Secret, timestamp
from ophooks.onepassword.items import ItemPath
from ophooks.resources.requests import Source
from ophooks.restart.times import LONG_AGO, created
from ophooks.secrets import nudges, records

_NO_MATCH = "No Secret comes from it. Check the spelling. If manifests use an ID, give that ID."
_UNTIL_RESTART = "A pod is outdated until it restarts, even if it rereads a mounted Secret."
_HEALTH_CHECKS = ("metacontroller", "controllers", "service", "hook-token", "1password")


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
        rows = [
            (
                *(use.namespace, use.secret, ",".join(use.keys)),
                ",".join(str(item.version or "-") for item in use.items),
                *(use.changed_at, ",".join(use.workloads), use.state, use.reason),
            )
            for use in self.secrets
        ]
        secrets = report.aligned(
            "NAMESPACE SECRET KEYS VERSION CHANGED WORKLOADS STATE REASON", rows
        )
        pods = map(msgspec.structs.astuple, self.pods)
        tables = secrets, report.aligned("NAMESPACE POD WORKLOAD STATE REASON", pods)
        return "\n\n".join([*filter(None, tables), self.summary()])


class _Origin:
    """One writer's part of a Secret, and those of its items that are wanted."""

    def __init__(self, survey: Survey, entry: MapEntry, items: list[MapItem]) -> None:
        self.survey, self.entry, self.items = survey, entry, items
        self.address = f"{entry.namespace}/{entry.secret}"
        self.secret, self.record = survey.secrets.get(self.address), None
        for view in records.views(self.secret) if self.secret else ():
            if (record := records.read(view)) and record.parent == entry.parent:
                self.secret, self.record = view, record
        asking = survey.requests.get(self.address, [])
        self.request = next((it for it in asking if it.parent.reference == entry.parent), None)
        parent = self.request.parent if self.request else None
        is_answered = parent and facts.is_answered(parent)
        self.is_synced = (
            parent and is_answered and facts.condition(parent, "Synced").status == "True"
        )

    def keys(self, wanted: matching.Wanted) -> tuple[set[str], set[str]]:
        """Return the keys that have a wanted value or had one until removed, and those that may.

        A template can name a field by its ID or by its label, and only 1Password can pair the two.
        """
        record, secret, at = self.record, self.secret, {item.path for item in self.items}
        unrecorded = facts.key_names(secret) if secret and not record else set()
        present = pod_states.keys_ever(record) if record else unrecorded
        if self.request and self.request.source.spec and (not record or self.is_synced):
            source = self.request.source
        elif self.entry.writer == "copy" or (record and record.spec_seal):
            return present, set()  # The spec that made these keys is not known.
        else:
            source = Source(tuple(ItemPath.parse(item.path) for item in self.entry.items))
        # Nothing tells which template made a key that has left the spec, or if a field was renamed.
        removed = present - set(record.keys) if record else set()
        keys = matching.keys_from(wanted, at, source, present) | (removed if source.spec else set())
        # With no key present, only those of templates and generators are found.
        maybe = matching.keys_from(matching.Wanted(wanted.vault), at, source, set()) | removed
        return keys, maybe - keys

    def state(self, newest: dict[str | None, int], version: int | None) -> Verdict:
        """Tell whether the Secret has what its items have now."""
        secret, request = self.secret, self.request
        for item in self.items:
            if not (secret and item.version):
                return Verdict(State.UNKNOWN, "it has not been written")
            if item.version < (latest := max(newest[item.resolved], version or 0)):
                return Verdict(State.OUTDATED, f"it has version {item.version} of {latest}")
        assert secret
        if version:
            return Verdict(State.CURRENT)
        if not (nudges.followed(secret) and self.survey.is_served(secret.namespace)):
            return Verdict(State.UNKNOWN, "ophooks does not update it")
        if request and request.parent.kind in facts.PARENTS and not self.is_synced:
            return Verdict(State.UNKNOWN, f"{self.entry.parent} is not Synced")
        if nudges.is_pending(secret) or not (request or secret.reference == self.entry.parent):
            return Verdict(State.UNKNOWN, "an update is pending, or fails")
        return Verdict(State.CURRENT)

    def doubts(self, secret: Secret, keys: set[str], maybe: set[str], own: State) -> Iterator[str]:
        """Yield what may have a wanted value in a key that is not known to take it."""
        if maybe and not keys and own is not State.CURRENT:
            yield f"The Secret {self.address} is {own}, and may take it under another name."
        change = self.record.changed if self.record else None
        edited = change.spec_changed_at if change else None
        if self.record and change and self.record.spec_seal:  # An earlier release notes no edit.
            edited = max(edited or LONG_AGO, change.key_times.get(records.ANY_KEY, LONG_AGO))
        for reader in self.survey.readers[self.address]:
            if reader.is_behind(secret, keys):
                continue  # Its own row says so.
            if reader.is_behind(secret, maybe):
                yield _doubt(reader, secret.name, "where it may have another name")
            elif reader.predates(secret, edited):
                yield _doubt(reader, secret.name, "whose manifest has been edited since")


def find(survey: Survey, wanted: matching.Wanted, version: int | None = None) -> Usage:
    """Return who has the wanted values. `version` is the item's, if the user knows it."""
    entries = [*secret_map.build(survey), *secret_map.copies(survey)]
    pairs = {(it.namespace, item): _pair(survey, it, item) for it in entries for item in it.items}
    in_vault = matching.named(wanted.vault, "vault", set(filter(None, pairs.values())))
    matched = matching.named(wanted.item, "item", in_vault)
    doubts: list[str] = []
    if len(ids := sorted({held.vault for _, held in matched if held})) > 1:
        doubts, version = [f"Several vaults have this title: {listed(ids)}. Give the ID."], None
    newest = _newest_versions(survey, entries)
    specs = {(each.namespace, each.reference): each.pod_spec for each in survey.workloads}
    secrets: list[SecretUse] = []
    verdicts: dict[str, tuple[Resource, Verdict]] = {}
    to_restart: dict[str, set[str]] = {}  # The workloads, by remedy.
    for entry in entries:
        if not (items := [item for item in entry.items if pairs[entry.namespace, item] in matched]):
            continue
        origin = _Origin(survey, entry, items)
        secret, (keys, maybe), own = (
            origin.secret,
            origin.keys(wanted),
            origin.state(newest, version),
        )
        doubts += origin.doubts(secret, keys, maybe, own.state) if secret else ()
        if secret and entry.writer and not keys:
            continue
        changed = pod_states.changed_at(secret, keys) if secret else LONG_AGO
        when = timestamp(changed) if changed != LONG_AGO else None
        users = [
            name
            for name in entry.workloads
            if not (
                read := workloads.secrets_read_by(specs[entry.namespace, name]).get(entry.secret)
            )
            or not keys.isdisjoint(read)
        ]
        use = SecretUse(entry.namespace, entry.secret, sorted(keys), items, when, users, *own)
        secrets.append(use)
        by_secret = Verdict(own.state, own.reason and f"its Secret is {own.state}")
        for reader in survey.readers[origin.address]:
            if verdict := reader.judge(secret, keys) if secret else own:
                pod, earlier = verdicts.get(reader.pod.uid, (reader.pod, verdict))
                verdicts[pod.uid] = pod, pod_states.worst([earlier, verdict, by_secret])
                if secret and (own.state, verdict.state) == (State.CURRENT, State.OUTDATED):
                    workload = survey.workload_of(pod)
                    remedy = old_pods_remedy(survey, workload, secret)
                    to_restart.setdefault(remedy, set()).add(facts.full_name(workload))
    pods = [
        PodUse(pod.namespace, pod.name, survey.workload_of(pod).reference, *verdict)
        for pod, verdict in sorted(verdicts.values(), key=lambda pair: pair[0].address)
    ]
    unchecked = [*_unchecked(survey, has_version=bool(version)), *([] if secrets else [_NO_MATCH])]
    unchecked += [*doubts, *(_untraced(survey) if survey.knows("Secret") else ())]
    remedies = [f"{listed(sorted(names))}: {remedy}" for remedy, names in to_restart.items()]
    remedies += [_UNTIL_RESTART] if remedies else []
    return Usage(secrets, pods, list(dict.fromkeys(unchecked)), remedies)


def _pair(survey: Survey, entry: MapEntry, item: MapItem) -> matching.Pair | None:
    """Return an item's path, with its namespace's default vault for "." if there is one."""
    pair = None
    with contextlib.suppress(Problem):
        pair = ItemPath.parse(item.path), ItemPath.parse(item.resolved) if item.resolved else None
        pair = survey.rules(entry.namespace).resolved(pair[0]), pair[1]
    return pair


def watch_delay(survey: Survey, found: Usage) -> int:
    """Return the seconds within which the service notices an edit, by its settings."""

    def seconds(name: str, default: int) -> int:
        text = (survey.service and survey.service.setting(name)) or ""
        return int(text) if text.strip().isdecimal() else default

    # A team's token may be a service account's, unless its rule names a Connect server.
    rules = (
        survey.rules(namespace).rules for namespace in {use.namespace for use in found.secrets}
    )
    tokens = {
        rule.credential.token for each in rules for rule in each if not rule.credential.connect_host
    }
    is_slow = any(tokens) or (tokens and survey.service and survey.service.uses_service_account)
    interval = seconds("POLLING_INTERVAL", 600) * 4 // 5 if is_slow else 2
    return math.ceil(1.5 * seconds("WATCH_INTERVAL", interval)) + 3


def _newest_versions(survey: Survey, entries: list[MapEntry]) -> dict[str | None, int]:
    """Return, by an item's IDs, the highest version that any record or nudge shows."""
    seen = [(item.resolved, item.version or 0) for entry in entries for item in entry.items]
    for view in (view for secret in survey.secrets.values() for view in records.views(secret)):
        refs = filter(None, (nudges.read(view, path) for path in nudges.followed(view)))
        seen += [(str(ref.path), ref.version) for ref in refs]
    return dict(sorted(seen, key=lambda pair: pair[1]))


def _untraced(survey: Survey) -> Iterator[str]:
    """Yield the pods that have values of which the cluster no longer shows the source."""
    for address, readers in sorted(survey.readers.items()):
        secret, name = survey.secrets.get(address), address.partition("/")[2]
        # What ophooks itself needs to start cannot have come through it.
        for reader in (it for it in readers if not survey.is_service(survey.workload_of(it.pod))):
            is_running = facts.dig(reader.pod.raw, "status").get("phase") == "Running"
            has_read = is_running and not reader.is_optional
            if secret is None:
                yield from [_doubt(reader, name, "which is gone")] if has_read else []
                continue
            for record in records.read_all(secret):
                if record.changed and reader.predates(secret, record.changed.last_item_drop):
                    yield _doubt(reader, name, "which has turned to another item")
                elif has_read and any(it.started < created(secret) for it in reader.readings):
                    yield _doubt(reader, name, "which has been made again since")


def _doubt(reader: PodReader, name: str, why: str) -> str:
    pod = reader.pod.address
    return f"The Pod {pod} has old values of the Secret {name}, {why}. A restart ends this."


def _unchecked(survey: Survey, *, has_version: bool) -> Iterator[str]:
    """Yield why a Secret or a pod may be missing, or a change may not have reached the cluster."""
    needs = (
        facts.ASKING if has_version else (*facts.ASKING, *facts.ALL_PROGRAMS, "Event", facts.POLICY)
    )
    yield from (f"{gap[0].upper()}{gap[1:]}." for gap in survey.why_not(*needs))
    for finding in report.Report(survey, "", () if has_version else _HEALTH_CHECKS).all_findings:
        if finding.level is Level.ERROR or finding.code == "1password-failed":
            yield f"{finding.message} See `ophooks doctor`, or give --item-version."
