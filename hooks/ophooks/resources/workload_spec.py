"""Parse a workload's annotations into requests."""

import re
from dataclasses import dataclass

from ophooks.base.metadata_keys import ITEM_NAME, ITEM_PATH
from ophooks.base.problems import Problem, Reason, Where, invalid, located, quoted
from ophooks.kube.workloads import Workload
from ophooks.onepassword.items import ItemPath
from ophooks.resources.requests import SecretRequest, Source, Target

MAX_ITEMS = 100
ASKING_KEY = re.compile(rf"(?:{re.escape(ITEM_PATH)}|{re.escape(ITEM_NAME)})(\..+)?")

_MAX_NAME_LENGTH = 253
_DNS_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_VALID_NAME = re.compile(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*")

# The annotations of a workload and of each of its templates, by where they are.
_Places = dict[Where, dict[str, str]]


@dataclass(frozen=True)
class SecretRequests:
    requests: dict[str, SecretRequest]  # By the name of the Secret.
    problems: list[Problem]


def parse(workload: Workload) -> SecretRequests:
    parsed = SecretRequests({}, [])
    if workload.is_passed_down:
        return parsed
    paths = ((*path, "metadata", "annotations") for path in ((), *workload.traits.templates))
    places: _Places = dict(zip(paths, workload.annotation_places, strict=True))
    matches = (ASKING_KEY.fullmatch(key) for place in places.values() for key in place)
    suffixes = sorted({match[1] or "" for match in matches if match})
    if len(suffixes) > MAX_ITEMS:
        return SecretRequests({}, [invalid(f"A workload may ask for {MAX_ITEMS} items at most.")])
    for suffix in suffixes:
        try:
            request = _request(workload, places, suffix)
            name, key = request.target.name, ITEM_NAME + suffix
            if parsed.requests.setdefault(name, request).source != request.source:
                why = f"Two different items ask for the Secret {quoted(name)}"
                message = f"{why}, and the first keeps it. Change {key}."
                raise Problem(Reason.CONFLICT, message, _where(places, key))
        except Problem as problem:
            parsed.problems.append(problem)
    return parsed


def secret_name(text: str) -> str | None:
    """Return the name that the official operator makes of a text, or None if it is not valid."""
    # Go lower-cases this one letter to a plain "i". Python adds a combining dot.
    lower = text.replace("\u0130", "i").lower()
    name = re.sub(r"[^a-z0-9.-]+", "-", lower)[:_MAX_NAME_LENGTH].strip("-.")
    return name if _VALID_NAME.fullmatch(name) else None


def _request(workload: Workload, places: _Places, suffix: str) -> SecretRequest:
    path_key, name_key = ITEM_PATH + suffix, ITEM_NAME + suffix
    with_path = [where for where, place in places.items() if place.get(path_key)]
    if not with_path:
        message = f"Add the annotation {path_key} beside {name_key}, to name the item."
        raise invalid(message, *_where(places, name_key))
    # Half a pair in one place is never joined with half a pair in another.
    where = next((where for where in with_path if places[where].get(name_key)), None)
    if where is None:
        message = f"Add the annotation {name_key} beside {path_key}, to name the Secret."
        raise invalid(message, *_where(places, path_key))
    stated = places[where][name_key]
    name = secret_name(stated)
    if name is None:
        message = f"{name_key} is {quoted(stated)}, which gives no valid Secret name."
        raise invalid(f'{message} Use Latin letters, digits and "-".', *where, name_key)
    with located(*where, path_key):
        path = ItemPath.parse(places[where][path_key])
    return SecretRequest(workload, Source((path,)), Target(name, annotations={ITEM_NAME: stated}))


def _where(places: _Places, key: str) -> Where:
    having = (where for where, place in places.items() if key in place)
    return (*next(having, ("metadata", "annotations")), key)
