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


@dataclass(frozen=True)
class SecretRequests:
    requests: dict[str, SecretRequest]  # By the name of the Secret.
    problems: list[Problem]


def parse(workload: Workload) -> SecretRequests:
    parsed = SecretRequests({}, [])
    places = [] if workload.is_passed_down else workload.annotation_places
    matches = (ASKING_KEY.fullmatch(key) for place in places for key in place)
    suffixes = sorted({match[1] or "" for match in matches if match})
    if len(suffixes) > MAX_ITEMS:
        return SecretRequests({}, [invalid(f"A workload may ask for {MAX_ITEMS} items at most.")])
    for suffix in suffixes:
        try:
            request = _request(workload, places, suffix)
        except Problem as problem:
            parsed.problems.append(problem)
            continue
        name = request.target.name
        if parsed.requests.setdefault(name, request).source != request.source:
            message = (
                f"Two different items ask for the Secret {quoted(name)}, and the first "
                f"keeps it. Change {ITEM_NAME}{suffix}."
            )
            where = _where(workload, places, ITEM_NAME + suffix)
            parsed.problems.append(Problem(Reason.CONFLICT, message, where))
    return parsed


def secret_name(text: str) -> str | None:
    """Return the name that the official operator makes of a text, or None if it is not valid."""
    # Go lower-cases this one letter to a plain "i". Python adds a combining dot.
    lower = text.replace("\u0130", "i").lower()
    name = re.sub(r"[^a-z0-9.-]+", "-", lower)[:_MAX_NAME_LENGTH].strip("-.")
    return name if _VALID_NAME.fullmatch(name) else None


def _request(workload: Workload, places: list[dict[str, str]], suffix: str) -> SecretRequest:
    path_key, name_key = ITEM_PATH + suffix, ITEM_NAME + suffix
    # Half a pair in one place is never joined with half a pair in another.
    place = next((place for place in places if place.get(path_key) and place.get(name_key)), None)
    if place is None:
        if any(place.get(path_key) for place in places):
            message = f"Add the annotation {name_key} beside {path_key}, to name the Secret."
            raise invalid(message, *_where(workload, places, path_key))
        message = f"Add the annotation {path_key} beside {name_key}, to name the item."
        raise invalid(message, *_where(workload, places, name_key))
    only_there = [other if other is place else {} for other in places]
    name = secret_name(place[name_key])
    if name is None:
        raise invalid(
            f"{name_key} is {quoted(place[name_key])}, which gives no valid Secret name. "
            'Use Latin letters, digits and "-".',
            *_where(workload, only_there, name_key),
        )
    with located(*_where(workload, only_there, path_key)):
        path = ItemPath.parse(place[path_key])
    target = Target(name, annotations={ITEM_NAME: place[name_key]})
    return SecretRequest(workload, Source((path,)), target)


def _where(workload: Workload, places: list[dict[str, str]], key: str) -> Where:
    templates = zip(((), *workload.traits.templates), places, strict=True)
    template = next((template for template, place in templates if key in place), ())
    return (*template, "metadata", "annotations", key)
