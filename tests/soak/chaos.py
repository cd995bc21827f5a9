"""Schedules that run at once: users, each part's users, 1Password's, kills and Connect's faults.

The seed decides each schedule's actions and their order. The machine decides how they interleave.
"""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from tests.support.connect import Fault

# In a second. With fewer parents, each is hit more often.
_USER_ACTIONS = 6
_ITEM_ACTIONS = 1
_PART_ACTIONS = 0.5
# One kill, or one fault, for so many seconds of chaos.
_KILL_SECONDS = 12
_FAULT_SECONDS = 6

_KILLS = ("one replica", "both replicas", "Metacontroller", "the API server")
_FAULTS = {
    "401": Fault(401),
    "404": Fault(404),
    "429": Fault(429),
    "500": Fault(500),
    "hang": Fault("hang"),
    "delay": Fault("delay", seconds=1.5),
    "trickle": Fault("trickle"),
    "cut": Fault("cut"),
    "HTML": Fault(b"<html>Bad gateway</html>"),
    "empty list": Fault(b"[]"),
}
_OTHER_FAULTS = ("down", "older versions", "older versions", "stuck contentVersion")


def seeded_rng(seed, schedule):
    return random.Random(f"{seed} {schedule}")


class Chaos:
    def __init__(self, stack, users, vaults, seed, parts):
        self._parts = parts
        self.actions = []  # Each: when, the schedule, what, and to whom.
        self._stack, self._users, self._vaults, self._seed = stack, users, vaults, seed
        self._failed = threading.Event()

    def run(self, seconds):
        """Return once every action is done, all programs run, and all damage is repaired."""
        kills, faults, items = (seeded_rng(self._seed, one) for one in ("kill", "connect", "item"))
        targets = _in_rounds(kills, _KILLS, seconds // _KILL_SECONDS)
        failures = _in_rounds(faults, [*_FAULTS, *_OTHER_FAULTS], seconds // _FAULT_SECONDS)
        schedules = {
            "Cluster": [self._users.do_something] * (seconds * _USER_ACTIONS),
            "1Password": [partial(self._change_item, items)] * (seconds * _ITEM_ACTIONS),
            "Killed": [partial(self._kill, kills, target) for target in targets],
            "Connect": [partial(self._fail_connect, faults, failure) for failure in failures],
        }
        for part in self._parts:
            schedules[part.name] = [part.do_something] * round(seconds * _PART_ACTIONS)
        with ThreadPoolExecutor(len(schedules)) as pool:
            try:
                list(pool.map(partial(self._run, seconds), schedules, schedules.values()))
            finally:
                self._failed.set()
        self._users.repair_all()
        for part in self._parts:
            part.repair()
        for title in sorted(self._vaults.editions.keys() - self._vaults.ids.keys()):
            self._vaults.rotate(title)

    def _run(self, seconds, schedule, steps):
        started, rng = time.monotonic(), seeded_rng(self._seed, schedule)
        for index, step in enumerate(steps):
            # Uneven gaps, so that some actions come within one sync.
            due = started + seconds * (index + rng.uniform(-1, 1)) / len(steps)
            if self._failed.wait(max(0, due - time.monotonic())):
                return
            self.actions.append((time.monotonic(), schedule, *step()))

    def _change_item(self, rng):
        vaults = self._vaults
        gone = sorted(vaults.editions.keys() - vaults.ids.keys())
        title = rng.choice(gone if gone and rng.random() < 0.2 else list(vaults.editions))
        if title in gone:
            vaults.rotate(title)
            return "create again", title
        action = rng.choices([vaults.rotate, vaults.save_unchanged, vaults.delete], [6, 3, 1])[0]
        action(title)
        return action.__name__.replace("_", " "), title

    def _kill(self, rng, target):
        seconds, index = rng.uniform(0, 3), rng.randrange(2)
        if target == "Metacontroller":
            self._stack.kill_metacontroller(seconds)
        elif target == "the API server":
            self._stack.kill_api_server(seconds)
        else:
            self._stack.kill_replicas([index] if target == "one replica" else [0, 1], seconds)
        return target, f"for {seconds:.1f} s"

    def _fail_connect(self, rng, failure):
        connect, account = self._stack.connect, self._vaults.account
        route = rng.choice([None, None, "vaults", "items", "item", "file"])
        if failure == "down":
            connect.server.stop()
        elif failure == "older versions":
            connect.account = self._vaults.lagging()
        elif failure == "stuck contentVersion":
            account.moves_content_version = False
        else:
            fault = _FAULTS[failure]
            connect.misbehave(replace(fault, route=route))
        time.sleep(seconds := rng.uniform(1, _FAULT_SECONDS - 1))
        connect.account, account.moves_content_version = account, True
        connect.behave()
        connect.server.start()
        return failure, f"{route or 'all routes'} for {seconds:.1f} s"


def _in_rounds(rng, choices, count):
    """Every choice comes once before any comes twice."""
    rounds = (rng.sample(choices, len(choices)) for _ in range(count))
    return [choice for one in rounds for choice in one][:count]
