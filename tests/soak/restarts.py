"""Judge restarts by what each workload reads, and not by the product's own baseline."""

from dataclasses import dataclass, field

from ophooks.base import metadata_keys
from tests.soak import manifests
from tests.soak.history import RACE_SECONDS, Change, Violation


@dataclass
class _Workload:
    last: Change
    secret: str
    key: str | None
    started: Change  # Its creation or its last restart.
    edited: Change  # Its creation, or its last edit before it had a baseline.
    counts_from: Change | None = None  # Its first baseline or its last restart.
    restarts: list[tuple[Change, Change]] = field(default_factory=list)  # With the start before.


def count(history):
    return sum(len(workload.restarts) for workload, _ in _workloads(history))


def needless(history):
    """Each restart is of a workload that has opted in, and has a change of its own to answer.

    A change between the hook's read of a Secret and its patch of the workload rolls twice.
    """
    for workload, changes in _workloads(history):
        unanswered = [change for change, _ in changes[1:]]
        for started, restart in workload.restarts:
            causes = [
                change
                for change in unanswered
                if change.seconds > started.seconds - RACE_SECONDS
                and change.revision < restart.revision
            ]
            if metadata_keys.AUTO_RESTART not in restart.annotations:
                yield Violation("restarted", restart.name, "it has not opted in", restart.revision)
            elif causes:
                unanswered.remove(causes[0])
            else:
                what = f"it has had this data of {workload.secret} since {started.revision}"
                yield Violation("restarted", restart.name, what, restart.revision)


def missing(history):
    """At the end, no workload that has opted in runs with older data."""
    secrets = {one.name for one in history.latest() if one.kind == "Secret"}
    for workload, changes in _workloads(history):
        last, since = workload.last, workload.counts_from
        is_opted_in = metadata_keys.AUTO_RESTART in last.annotations
        if last.is_deletion or not is_opted_in or workload.secret not in secrets:
            continue
        if since is None:
            yield Violation("not restarted", last.name, "it has no baseline")
            continue
        had = [data for change, data in changes if change.revision < since.revision]
        if had[-1:] != [changes[-1][1]] or _missed_before_baseline(history, workload, changes):
            what = f"{workload.secret} changed at revision {changes[-1][0].revision}"
            yield Violation("not restarted", last.name, what)


def _missed_before_baseline(history, workload, changes):
    """Whether a rotation came between a workload's last edit and its baseline, to no effect.

    It must be the last change that the Secret's record can tell of, and bring a new item version.
    """
    rotation = changes[-1][0]
    if workload.restarts or len(changes) < 2 or rotation.revision > workload.counts_from.revision:
        return False
    versions = [
        one
        for one in history.changes
        if (one.kind, one.name) == ("Secret", workload.secret)
        and one.revision < workload.counts_from.revision
    ]
    index = versions.index(rotation)
    before = versions[index - 1]
    item_versions = {one.annotations.get(metadata_keys.ITEM_VERSION) for one in (before, rotation)}
    return (
        not before.is_deletion
        and len(item_versions - {None}) == 2
        and all(one.data == rotation.data and not one.is_deletion for one in versions[index:])
        and rotation.seconds > workload.edited.seconds + 2 * RACE_SECONDS
    )


def _workloads(history):
    """Yield each workload, with every change of what it reads and the data after that."""
    workloads, versions = {}, {}
    for change in history.changes:
        if change.kind == "Secret" and not change.is_deletion:
            versions.setdefault(change.name, []).append(change)
        if change.kind not in manifests.RESTARTING:
            continue
        workload = workloads.setdefault(
            change.uid, _Workload(change, *_reads(change), change, change)
        )
        if change.raw["spec"]["template"] != workload.last.raw["spec"]["template"]:
            workload.restarts.append((workload.started, change))
            workload.started = workload.counts_from = change
        if workload.counts_from is None and metadata_keys.BASELINE in change.annotations:
            workload.counts_from = change
        last = workload.last
        is_edit = (change.labels, change.annotations) != (last.labels, last.annotations)
        if workload.counts_from is None and is_edit:
            workload.edited = change
        workload.last = change
    for workload in workloads.values():
        changes = []
        for version in versions.get(workload.secret, []):
            data = version.data.get(workload.key) if workload.key else version.data
            if not changes or changes[-1][1] != data:
                changes.append((version, data))
        yield workload, changes


def _reads(workload):
    (container,) = workload.raw["spec"]["template"]["spec"]["containers"]
    if "envFrom" in container:
        return container["envFrom"][0]["secretRef"]["name"], None
    source = container["env"][0]["valueFrom"]["secretKeyRef"]
    return source["name"], source["key"]
