"""Workloads with Reloader's annotations, whose ConfigMaps, Secrets and restart windows change."""

import secrets
from collections import Counter
from datetime import UTC, datetime, timedelta

from ophooks.base.metadata_keys import BASELINE, LAST_RESTARTED, RESTART_WINDOW
from tests.soak.history import RACE_SECONDS, Violation
from tests.soak.parts import Part
from tests.support import pods, reloader
from tests.support.api import encode

SOURCES = ("ConfigMap", "Secret")
WORKLOADS = ("Deployment", "StatefulSet")
ALWAYS = "00:00-24:00"


class Soak(Part):
    """Each workload reads the key `read` of a ConfigMap, and all of a Secret, of its own name."""

    def create(self):
        self.kinds = {f"web-{number}": WORKLOADS[number % 2] for number in range(self.size)}
        self.values, self.secret_values = {}, []
        for name, kind in self.kinds.items():
            for source in SOURCES:
                self.values[source, name] = {"read": "0", "unread": "0"}
                self._put(source, name)
            reads = reloader.of_kind("ConfigMap", pods.env(name, "read")) | pods.volume(name)
            spec = pods.spec(kind, name, reads=reads, replicas=0)
            self.api.create(kind, name, metadata={"annotations": reloader.AUTO}, spec=spec)
        # Whatever the seed, one restart waits.
        self.script = [lambda: self._set_window("web-0", "never"), lambda: self._edit("web-0")]

    def do_something(self):
        if self.script:
            return self.script.pop(0)()
        name = self.rng.choice(sorted(self.kinds))
        action = self.rng.choice([self._edit] * 3 + [self._remake, self._change_window])
        return action(name)

    def repair(self):
        for name in (*self.kinds, None):
            self._set_window(name, None)

    def violations(self, history):
        for versions, states in _workloads(history):
            started = versions[0]
            for restart in _restarts(versions):
                first, *others = (*_around(states, started), *_around(states, restart))
                if all(one == first for one in others):
                    what = f"it has had this data since {started.revision}"
                    yield Violation("restarted", restart.name, what, restart.revision)
                if not any(_is_open(text, restart) for text in _windows(history, restart)):
                    what = "its window was closed"
                    yield Violation("restarted", restart.name, what, restart.revision)
                started = restart

    def unmet(self, history):
        for versions, states in _workloads(history):
            last, started = versions[-1], [versions[0], *_restarts(versions)][-1]
            baseline = last.annotations.get(BASELINE)
            if not baseline or "waiting" in baseline:
                yield Violation("not restarted", last.name, "it has no baseline, or still waits")
            elif states[-1][1] not in _around(states, started):
                what = f"its data changed at revision {states[-1][0].revision}"
                yield Violation("not restarted", last.name, what)

    def checked(self, history):
        counts = Counter()
        for versions, states in _workloads(history):
            counts["changes that are read"] += len(states) - 1
            counts["restarts"] += len(_restarts(versions))
        return counts

    def generated_values(self, _history):
        return self.secret_values

    def _edit(self, name):
        kind = "ConfigMap" if name == "web-0" else self.rng.choice(SOURCES)
        key = "read" if name == "web-0" else self.rng.choice(["read", "unread"])
        value = secrets.token_hex(16)
        self.secret_values += [value] if kind == "Secret" else []
        # "0" may undo a change that waits.
        is_undo = self.values[kind, name][key] != "0" and self.rng.random() < 0.3
        self.values[kind, name][key] = "0" if is_undo else value
        self._put(kind, name)
        return f"edit a {kind}", name

    def _remake(self, name):
        kind = self.rng.choice(SOURCES)
        self.call(lambda: self.api.delete(kind, name))
        self.values[kind, name]["read"] = self.rng.choice([self.values[kind, name]["read"], "1"])
        self._put(kind, name)
        return f"remake a {kind}", name

    def _change_window(self, name):
        soon = datetime.now(UTC) + timedelta(minutes=1)
        minute = f"{soon:%H:%M}-{soon + timedelta(minutes=1):%H:%M}"
        text = self.rng.choice([None, None, ALWAYS, "never", "unreadable", minute])
        return self._set_window(self.rng.choice([name, name, None]), text)

    def _set_window(self, name, text):
        """With no name, it is the Namespace's."""
        api, kind = (self.api, self.kinds[name]) if name else (self.stack.plane.api, "Namespace")
        metadata = {"annotations": {RESTART_WINDOW: text}}
        self.call(lambda: api.patch(kind, name or self.namespace, metadata=metadata))
        return "set a restart window", name or self.namespace

    def _put(self, kind, name):
        data = (encode if kind == "Secret" else dict)(self.values[kind, name])

        def put():
            write = self.api.patch if self.api.get(kind, name) else self.api.create
            return write(kind, name, data=data)

        self.call(put)


def _workloads(history):
    """Yield each workload's versions, and each change of what it reads with the data after it."""
    versions, states, data = {}, {}, {}
    for change in history.changes:
        if change.kind in WORKLOADS:
            versions.setdefault(change.name, []).append(change)
        elif change.kind in SOURCES and not change.is_deletion:
            held = change.raw.get("data", {})
            read = held if change.kind == "Secret" else held.get("read")
            data[change.name] = now = data.get(change.name, {}) | {change.kind: read}
            known = states.setdefault(change.name, [])
            if len(now) == len(SOURCES) and (not known or known[-1][1] != now):
                known.append((change, now))
    return ((versions[name], states[name]) for name in versions)


def _restarts(versions):
    templates = [one.raw["spec"]["template"] for one in versions]
    return [one for n, one in enumerate(versions) if n and templates[n] != templates[n - 1]]


def _around(states, write):
    """Return the states that a hook can have read before this write."""
    before = [(change, state) for change, state in states if change.revision < write.revision]
    recent = sum(change.seconds > write.seconds - RACE_SECONDS for change, _ in before)
    return [state for _, state in before[-recent - 1 :]]


def _windows(history, restart):
    if own := restart.annotations.get(RESTART_WINDOW):
        return [own]
    namespaces = (one for one in history.changes if one.kind == "Namespace")
    return _around([(one, one.annotations.get(RESTART_WINDOW)) for one in namespaces], restart)


def _is_open(text, restart):
    """Any other window than these is closed, or open for one minute."""
    at = restart.raw["spec"]["template"]["metadata"]["annotations"][LAST_RESTARTED]
    return text in (None, ALWAYS) or text.startswith(f"{datetime.fromisoformat(at):%H:%M}-")
