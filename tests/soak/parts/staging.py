"""Workloads with running pods in two namespaces, whose items get good and wrong values."""

from collections import Counter

from ophooks.base.metadata_keys import AUTO_RESTART, BASELINE
from tests.soak.history import Violation
from tests.soak.parts import Part
from tests.support import kubelet, pods
from tests.support.canary import CANARY

WORKLOADS = ("Deployment", "Deployment", "StatefulSet")
WRONG = "wrong"
MAX_TRIES = 2
# Ten, less one because Kubernetes notes whole seconds.
STAYS_UP_SECONDS = 9
NO_POD_SECONDS = 119  # Likewise, for 120.
# Three changes at most with the last good value, so that no restart backs off.
SCRIPTS = ((WRONG,), ("good", WRONG), ("good", "good"))


class Soak(Part):
    """Each item has the three workloads in each namespace. A wrong password crashes a pod."""

    def create(self):
        self.apis = (self.api, self.api.within(f"{self.namespace}-other"))
        self.stack.plane.api.create("Namespace", self.apis[1].namespace)
        self.node = kubelet.Kubelet(self.api, self.namespace, _works)
        self.stack.exits.enter_context(self.node)
        account = self.vaults.account
        vault = account.add_vault("Staging")
        self.ids, self.passwords, self.scripts = {}, {}, {}
        for number in range(max(2, self.size // 4)):
            title = f"db{number}"
            self.passwords[title] = [f"{CANARY}.{title}.first"]
            self.scripts[title] = list(SCRIPTS[number % len(SCRIPTS)])
            self.ids[title] = account.add_item(vault, title, {"password": self.passwords[title][0]})
            for api in self.apis:
                self._deploy(api, title)

    def do_something(self):
        """Give an item its next value once all pods have the last, or else change no data."""
        title = self.rng.choice(sorted(self.ids))
        api, number = self.rng.choice(self.apis), self.rng.randrange(len(WORKLOADS))
        is_save = self.rng.random() < 0.3
        started = Counter(values["password"] for values in list(self.node.variables.values()))
        if self.scripts[title] and started[self.passwords[title][-1]] >= 2 * len(WORKLOADS):
            quality = self.scripts[title].pop(0)
            self._save(title, f"{CANARY}.{title}.{len(self.passwords[title])}.{quality}")
            return f"save a {quality} value", title
        if is_save:
            self.vaults.account.edit(self.ids[title], {})
            return "save unchanged", title
        name, metadata = f"{title}-{number}", {"labels": {"edit": str(self.rng.randrange(1000))}}
        self.call(lambda: api.patch(WORKLOADS[number], name, metadata=metadata))
        return "label a workload", name

    def repair(self):
        """Restore the value from before a wrong one, or save a new one, in turn."""
        for number, (title, passwords) in enumerate(self.passwords.items()):
            if passwords[-1].endswith(WRONG):
                self._save(title, f"{CANARY}.{title}.last" if number % 2 else passwords[-2])

    def violations(self, history):
        for (title, password), restarts in _restarts_by_value(history).items():
            first = restarts[0][0]
            for index, (restart, earlier) in enumerate(restarts):
                if password.endswith(WRONG):
                    tries = [one for one, _ in restarts[:index] if _counts(history, one, restart)]
                    if len(tries) >= MAX_TRIES and not _came_late(history, tries, restart):
                        yield _not_staged(restart, f"{MAX_TRIES} had tried that value of {title}")
                    if restart.kind == "StatefulSet":
                        yield _not_staged(restart, "it took a wrong value, and keeps no old pod")
                elif earlier.endswith(WRONG):
                    continue  # One that has failed takes the next value at once.
                elif index and restart.seconds < first.seconds + STAYS_UP_SECONDS:
                    yield _not_staged(restart, f"{first.name} had not stayed up yet")
        for restart, password, earlier in _restarts(history):
            if password == earlier:
                what = "its pods have this value"
                yield Violation("restarted", _address(restart), what, restart.revision)

    def unmet(self, history):
        latest = history.latest()
        for workload in (one for one in latest if one.kind in WORKLOADS):
            held = [
                self.node.variables.get(pod.uid, {}).get("password")
                for pod in latest
                if (pod.kind, pod.namespace) == ("Pod", workload.namespace)
                and pod.labels["app"] == workload.name
            ]
            if BASELINE not in workload.annotations:
                yield Violation("not restarted", _address(workload), "it has no baseline")
            elif held != self.passwords[_title(workload)][-1:]:
                what = "it does not have just one pod, with the last value"
                yield Violation("not restarted", _address(workload), what)

    def checked(self, history):
        values = [password for _, password, _ in _restarts(history)]
        wrong = sum(password.endswith(WRONG) for password in values)
        return {"restarts into a wrong value": wrong, "other restarts": len(values) - wrong}

    def _deploy(self, api, title):
        api.create("OnePasswordItem", title, spec={"itemPath": f"vaults/Staging/items/{title}"})
        for number, kind in enumerate(WORKLOADS):
            name, reads = f"{title}-{number}", kubelet.probed(pods.env_from(title))
            spec = pods.spec(kind, name, reads=reads, replicas=1)
            api.create(kind, name, metadata={"annotations": {AUTO_RESTART: "true"}}, spec=spec)

    def _save(self, title, password):
        self.passwords[title].append(password)
        self.vaults.account.edit(self.ids[title], {"password": password})


def _works(variables):
    return not variables["password"].endswith(WRONG)


def _title(workload):
    return workload.name.partition("-")[0]


def _address(workload):
    return f"{workload.namespace}/{workload.name}"


def _not_staged(restart, what):
    return Violation("not staged", _address(restart), what, restart.revision)


def _restarts(history):
    """Yield each restart, the password that it was for, and that of the workload's last start.

    A Secret can change between a sync's read and its patch. Since a change settles for 3 s, a
    restart within a second of one was for the password before it.
    """
    secrets, started, templates = {}, {}, {}
    for change in history.changes:
        if change.kind == "Secret":
            secrets.setdefault((change.namespace, change.name), []).append(change)
            # A workload may be older than its Secret.
            started.setdefault((change.namespace, change.name), change.data["password"])
        elif change.kind in WORKLOADS:
            template, source = change.raw["spec"]["template"], (change.namespace, _title(change))
            if templates.setdefault(change.uid, template) != template:
                read = [one for one in secrets[source] if one.seconds <= change.seconds - 1]
                password = read[-1].data["password"] if read else started[source]
                yield change, password, started.get(change.uid, started[source])
                templates[change.uid], started[change.uid] = template, password


def _restarts_by_value(history):
    by_value = {}
    for restart, password, earlier in _restarts(history):
        by_value.setdefault((_title(restart), password), []).append((restart, earlier))
    return by_value


def _came_late(history, tries, restart):
    """Whether all tries were in one other namespace, before any reader of this one was waiting."""
    baselines = {
        one.uid: one.annotations.get(BASELINE) or ""
        for one in history.changes
        if one.kind in WORKLOADS and one.revision < tries[-1].revision
        if (one.namespace, _title(one)) == (restart.namespace, _title(restart))
    }
    where = {one.namespace for one in tries}
    is_elsewhere = len(where) == 1 and restart.namespace not in where
    return is_elsewhere and not any('"waiting"' in text for text in baselines.values())


def _counts(history, trial, later):
    """Whether a trial is under way at a later restart, or has had a running pod by then.

    After kills of the API server, the ReplicaSet controller can create no pod for minutes.
    """
    return later.seconds < trial.seconds + NO_POD_SECONDS or any(
        (pod.kind, pod.namespace, pod.labels.get("app")) == ("Pod", trial.namespace, trial.name)
        and pod.raw["status"].get("phase") == "Running"
        for pod in history.changes
        if trial.revision < pod.revision < later.revision
    )
