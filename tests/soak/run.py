"""One soak: start, converge, chaos, converge again, and check."""

import json
import time
from collections import Counter
from dataclasses import asdict, dataclass, replace
from itertools import chain

from tests.cluster import sentinels
from tests.soak import (
    audit,
    checks,
    convergence,
    exemptions,
    leaks,
    manifests,
    missed_parents,
    parts,
    request_counts,
    restarts,
    vaults,
)
from tests.soak.chaos import Chaos, seeded_rng
from tests.soak.history import OPHOOKS, History, Violation
from tests.soak.killable_stack import KillableStack
from tests.soak.recorder import Recorder
from tests.soak.users import Users
from tests.support.waiting import WAIT_TIMEOUT

CHECKS = (
    checks.deletions,
    checks.completeness,
    checks.rollbacks,
    checks.generated_values,
    restarts.needless,
    leaks.found,
    leaks.bugs,
    exemptions.too_many,
    missed_parents.too_many,
    request_counts.too_many,
)

# README.md adds up the back-offs. It is well below POLLING_INTERVAL, which must not be needed.
CONVERGENCE_SECONDS = 240
# Each takes as long as changes take to settle, and nothing may be written meanwhile.
_SENTINEL_RESTARTS = 2


@dataclass(frozen=True)
class Options:
    seed: int
    seconds: int
    parents: int
    strategy: str
    parts: tuple[str, ...] = tuple(parts.names())

    def __str__(self):
        values = vars(self) | {"parts": ",".join(self.parts)}
        flags = " ".join(f"--{name}={value}" for name, value in values.items())
        return f'make soak ARGS="{flags}"'


@dataclass(frozen=True)
class Outcome:
    counts: dict[str, dict]
    violations: list[Violation]


def soak(options, folder, say=print):
    """Leave the logs, actions.log, changes.jsonl and evidence.jsonl in the folder."""
    stack = KillableStack(folder, options.strategy)
    try:
        settings = (parts.load(name).settings_in(folder).items() for name in options.parts)
        stack.start(**dict(chain.from_iterable(settings)))
        return _soak(options, stack, say)
    finally:
        stack.stop()


def check_history(history):
    main = history.within(manifests.NAMESPACE)
    everywhere = (leaks.found, missed_parents.too_many)
    return [one for check in CHECKS for one in check(history if check in everywhere else main)]


def _soak(options, stack, say):
    titles = vaults.titles(max(6, options.parents // 4))
    items = vaults.Vaults(stack.connect.account, titles)
    # Another label would give each seed other parents.
    parents = manifests.assemble(seeded_rng(options.seed, "cast"), options.parents, titles)
    users = Users(stack, parents, seeded_rng(options.seed, "users"))
    size = max(4, options.parents // 10)
    further = [
        parts.load(name)(stack, items, seeded_rng(options.seed, f"part {name}"), size)
        for name in options.parts
    ]
    chaos = Chaos(stack, users, items, options.seed, further)
    groups = {parent.group.name: parent.group for parent in parents}
    history = History(options.strategy, groups, items.saves, [], users.deleted, {}, (stack.token,))
    history.chaos_seconds = options.seconds
    recorder = Recorder(stack.plane.etcd_url)

    for parent in parents:
        users.create_parent(parent)
    for part in further:
        stack.plane.api.create("Namespace", part.namespace)
        part.create()
    seconds = Counter()
    history, unmet, seconds["to converge at first"] = _converge(history, recorder, stack, further)
    if not unmet:
        say(f"{len(parents)} parents have converged. The chaos begins.")
        started = time.monotonic()
        chaos.run(options.seconds)
        seconds["of chaos"] = round(time.monotonic() - started)
        say("The chaos is over.")
        history, unmet, seconds["to converge after it"] = _converge(
            history, recorder, stack, further
        )

    died = [Violation("died", name, "nobody killed it") for name in stack.dead()]
    history.texts = stack.texts()
    _save(stack.plane.folder, history, chaos.actions)
    counts = {"Parents": Counter(one.group.variant if one.asks else "reader" for one in parents)}
    for _, schedule, what, _ in chaos.actions:
        counts.setdefault(schedule, Counter())[what] += 1
    counts["Hook answers"] = stack.answers.statuses
    main, broken = history.within(manifests.NAMESPACE), []
    counts["Checked"] = _checked(main)
    for part in further:
        own = _of(part, history)
        broken += part.violations(own)
        history.generated_values += tuple(part.generated_values(own))
        counts["Checked"].update(
            {f"{what} ({part.name})": n for what, n in part.checked(own).items()}
        )
    counts["Allowed"] = exemptions.counts(main) | {"missed": missed_parents.count(history)}
    counts["Their ceilings"] = exemptions.ceilings(main) | {"missed": missed_parents.ceiling(main)}
    counts["Requests a sync, at worst"] = request_counts.worst(history)
    counts["Seconds"] = seconds
    return Outcome(counts, [*check_history(history), *broken, *unmet, *died])


def _of(part, history):
    return history.within(part.namespace, with_suffixes=True)


def _converge(history, recorder, stack, further):
    """Wait until all is as asked and nothing more is written. Touch only the missed parents."""
    started, quiet_rounds, previous = time.monotonic(), 0, None
    while True:
        history = replace(
            history,
            changes=recorder.changes(),
            api_requests=audit.read(stack.plane.folder / "audit.log"),
            hook_calls=list(stack.answers.syncs),
            connect_requests=list(stack.connect.requests),
            api_server_kills=stack.api_server_kills,
        )
        unmet = list(convergence.unmet(history.within(manifests.NAMESPACE)))
        unmet += [one for part in further for one in part.unmet(_of(part, history))]
        last = next(one for one in reversed(history.changes) if one.kind != "Event")
        if unmet or last is not previous:
            quiet_rounds, previous = 0, last
        if quiet_rounds == _SENTINEL_RESTARTS:
            return history, [], round(max(0, last.seconds - started))
        seconds_left = started + CONVERGENCE_SECONDS - time.monotonic()
        if seconds_left < 0:
            restless = Violation("not converged", last.name, "it is still written", last.revision)
            return history, unmet or [restless], CONVERGENCE_SECONDS
        if unmet:
            if time.monotonic() - last.seconds > missed_parents.QUIET_SECONDS:
                missed_parents.touch(stack.plane.api, history)
            time.sleep(2)
            continue
        try:
            sentinels.wait_for_restart(stack, max(seconds_left, WAIT_TIMEOUT))
        except AssertionError:
            stuck = Violation("not converged", "a new workload", "it is not restarted")
            return history, [stuck], CONVERGENCE_SECONDS
        quiet_rounds += 1


def _checked(history):
    secrets = list(history.secrets())
    values = {one.data.get(group.random_key) for one, group, _ in secrets} - {None}
    return Counter(
        {
            "changes": len(history.changes),
            "versions of Secrets": sum(not one.is_deletion for one, _, _ in secrets),
            "deletions of Secrets": sum(one.is_deletion for one, _, _ in secrets),
            "generated values": len(values),
            "requests to Connect": len(history.connect_requests),
            "requests to the API server": sum(
                one.client == OPHOOKS for one in history.api_requests
            ),
            "restarts": restarts.count(history),
            "kB of logs, metrics and errors": sum(map(len, history.texts.values())) // 1000,
        }
    )


def _save(folder, history, actions):
    lines = (
        f"{at:.2f} {schedule}: {what} {whom}\n" for at, schedule, what, whom in sorted(actions)
    )
    (folder / "actions.log").write_text("".join(lines))
    with (folder / "changes.jsonl").open("w") as file:
        for one in history.changes:
            fields = {"revision": one.revision, "seconds": round(one.seconds, 2)}
            print(json.dumps(fields | {"deleted": one.is_deletion, "object": one.raw}), file=file)
    with (folder / "evidence.jsonl").open("w") as file:
        kills = ({"seconds": at, "killed": "the API server"} for at in history.api_server_kills)
        connect = ({"seconds": at, "request to": "Connect"} for at in history.connect_requests)
        for one in (*kills, *connect, *map(asdict, [*history.api_requests, *history.hook_calls])):
            print(json.dumps(one), file=file)
