"""The watch over many Secrets, on the clock that the test moves."""

from ophooks.onepassword.freshness import TICK_SECONDS


def run(hooks, seconds):
    """Call the watch for so long, and return the Secrets that it nudged."""
    hooks.cluster.patches.clear()
    for _ in range(round(seconds / TICK_SECONDS)):
        hooks.clock.advance(TICK_SECONDS)
        hooks.tick()
    return [address.name for address, _ in hooks.cluster.patches]


def many(hooks, count, item=None):
    ids = {}
    for name in (f"app-{number}" for number in range(count)):
        ids[name] = None if item else hooks.store(name, {"key": "one"})
    for name in ids:
        hooks.ask(item or name, name)
        hooks.settle(name)
    assert run(hooks, 40) == []
    hooks.connect.requests.clear()
    return ids
