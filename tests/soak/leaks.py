"""Seek the canary, the tokens and every generated value in all that is not a Secret's data."""

import base64
import json
import re

from ophooks.base import metadata_keys
from tests.soak import exemptions
from tests.soak.history import Violation
from tests.support.canary import CANARY

_SHORTEST = 20
# Every value sought is such a run, as it is and in base64. Logs shrink to their distinct runs.
_RUN = re.compile(rf"[A-Za-z0-9+/=.$_-]{{{_SHORTEST},}}")


def found(history):
    sought = _sought(history)
    for place, texts in _places(history).items():
        runs = " ".join({run for text in texts for run in _RUN.findall(text)})
        for what in sorted({what for form, what in sought.items() if form in runs}):
            yield Violation("leaked", place, f"it holds {what}")


def bugs(history):
    """No fault of the chaos is one that the hooks do not expect."""
    for place, text in history.texts.items():
        if "met a bug" in text:
            yield Violation("bug", place, 'search it for "met a bug"')


def _sought(history):
    values = {CANARY: "an item's value"} | dict.fromkeys(history.tokens, "a token")
    values |= {one: "a generated value" for one in history.generated_values if _RUN.fullmatch(one)}
    for change, group, _ in history.secrets():
        lines = change.data.get(group.random_key, "").splitlines()
        # A private key starts with two lines that all keys of its kind share.
        for line in [*(lines[2:-1] or lines), change.data.get("auth", "").partition(":")[2]]:
            if len(line) >= _SHORTEST:
                values[line.strip()] = f"a generated value of {group.name}"
    return {form: what for value, what in values.items() for form in _forms(value)}


def _forms(value):
    encodings = (base64.b64encode(b"x" * shift + value.encode()).decode() for shift in range(3))
    return [value, *(encoded[4:-4] for encoded in encodings)]


def _places(history):
    places = {place: [text] for place, text in history.texts.items()}
    first_copies, last = {}, {change.uid: change for change in history.changes}
    # No hook is called for these, so nothing can remove their copy.
    uncollected = exemptions.not_collected(history)
    for change in history.changes:
        shown = change.raw
        if change.kind == "Secret":
            # The default strategy copies the data when it creates a Secret. That copy may not
            # outlast the run, be replaced by another, or come back once it is gone.
            copy = change.annotations.get(metadata_keys.LAST_APPLIED)
            is_first = first_copies.setdefault(change.uid, copy) == copy
            first_copies[change.uid] = copy if is_first else None
            is_passing = change is not last[change.uid] or change.is_deletion
            is_passing |= change.name in uncollected
            is_allowed = history.strategy == "dynamic-apply" and is_first and is_passing
            hidden = {metadata_keys.LAST_APPLIED: ""} if is_allowed else {}
            shown = change.metadata | {"annotations": change.annotations | hidden}
        places.setdefault(f"an object of kind {change.kind}", []).append(json.dumps(shown))
    return places
