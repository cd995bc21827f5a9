"""Parse the annotations of Stakater's Reloader into what a workload follows."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from ophooks.base.problems import Problem, Reason, did_you_mean, listed, quoted
from ophooks.kube.managed_fields import ANNOTATIONS
from ophooks.kube.objects import Resource
from ophooks.kube.workloads import CONFIG_MAP, SECRET, Workload
from ophooks.restart.following import Followed, FollowRule, read_by_pods

MAX_NAMES = 100

_DOMAIN = "reloader.stakater.com"
AUTO, SEARCH, MATCH, IGNORE = (f"{_DOMAIN}/{key}" for key in ("auto", "search", "match", "ignore"))
_TYPED_AUTO = {kind: f"{kind.lower()}.{_DOMAIN}/auto" for kind in (SECRET, CONFIG_MAP)}
_NAMED = {kind: f"{kind.lower()}.{_DOMAIN}/reload" for kind in (SECRET, CONFIG_MAP)}
_EXCLUDED = {kind: f"{kind.lower()}s.exclude.{_DOMAIN}/reload" for kind in (SECRET, CONFIG_MAP)}
_STRATEGY = f"{_DOMAIN}/rollout-strategy"

_AUTOS = (AUTO, *_TYPED_AUTO.values())
_LISTS = (*_NAMED.values(), *_EXCLUDED.values())
ON_WORKLOADS = (*_AUTOS, SEARCH, *_LISTS)
ON_SOURCES = (MATCH, IGNORE)
_WRITTEN_BY_RELOADER = (f"{_DOMAIN}/last-reloaded-from", f"deployment.{_DOMAIN}/paused-at")
_ONLY_TWO_KINDS = "Only Secrets and ConfigMaps are followed."
_NOT_SERVED = {
    f"deployment.{_DOMAIN}/pause-period": "Changes close together give one rollout anyway.",
    _STRATEGY: "A Rollout is always restarted through spec.restartAt.",
    f"secretproviderclass.{_DOMAIN}/auto": _ONLY_TWO_KINDS,
    f"secretproviderclass.{_DOMAIN}/reload": _ONLY_TWO_KINDS,
    f"secretproviderclasses.exclude.{_DOMAIN}/reload": _ONLY_TWO_KINDS,
}

_TRUE = ("1", "t", "T", "true", "True", "TRUE")
_FALSE = ("", "0", "f", "F", "false", "False", "FALSE")
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


def followed(workload: Workload) -> list[Followed]:
    """Return the sources that the annotations select. `admits` may still exclude each."""
    places = workload.annotation_places
    sources: list[Followed] = []
    for kind in (SECRET, CONFIG_MAP) if workload.traits.restarts else ():
        # As in Reloader, the pod template counts only where the workload is silent on this kind.
        keys = {AUTO, SEARCH, _TYPED_AUTO[kind], _NAMED[kind]}
        place = next((place for place in places if not keys.isdisjoint(place)), {})
        names = list(filter(_NAME.fullmatch, _names(place.get(_NAMED[kind], ""))))
        of_kind = [Followed(kind, name, FollowRule.NAME) for name in names[:MAX_NAMES]]
        if place.get(AUTO) in _TRUE or place.get(_TYPED_AUTO[kind]) in _TRUE:
            of_kind += read_by_pods(workload, kind, FollowRule.AUTO)
        elif place.get(SEARCH) == "true":
            of_kind += read_by_pods(workload, kind, FollowRule.SEARCH)
        excluded = {name for other in places for name in _names(other.get(_EXCLUDED[kind], ""))}
        # A volume may give any text as a name, and a slash in it would read as a kind.
        named = (source for source in of_kind if _NAME.fullmatch(source.name))
        sources += [source for source in named if source.name not in excluded]
    return sources


def admits(source: Resource, rule: FollowRule) -> bool:
    """Whether a Secret's or a ConfigMap's own annotations let it be followed."""
    is_matched = rule is not FollowRule.SEARCH or source.annotations.get(MATCH) == "true"
    return is_matched and source.annotations.get(IGNORE) != "true"


def problems(workload: Workload) -> Iterator[Problem]:
    """Yield a problem for each annotation that does less than it seems to."""
    places = zip(((), *workload.traits.templates), workload.annotation_places, strict=True)
    for template, place in () if workload.is_passed_down else places:
        for key in filter(is_meant_for_it, place):
            if fault := _fault(key, place[key], workload):
                yield Problem(Reason.ANNOTATION_IGNORED, fault, (*template, *ANNOTATIONS, key))


def source_problems(source: Resource) -> Iterator[Problem]:
    for key in filter(is_meant_for_it, source.annotations):
        if fault := _fault(key, source.annotations[key], None):
            message = f"On the {source.kind} {quoted(source.name)}: {fault}"
            yield Problem(Reason.ANNOTATION_IGNORED, message, (*ANNOTATIONS, key))


def is_meant_for_it(key: str) -> bool:
    """Whether a key is in Reloader's domain, or in a misspelling of that."""
    domain, _, name = key.lower().rpartition("/")
    if _DOMAIN in key.lower():
        return True
    # Stakater's other tools have annotations too, by other names.
    is_named_alike = name in ("auto", "reload", "search", "match", "ignore")
    return is_named_alike and bool(get_close_matches(domain[-len(_DOMAIN) :], [_DOMAIN], 1, 0.75))


def _fault(key: str, text: str, workload: Workload | None) -> str | None:
    """Return what is wrong with an annotation on a workload, or else on a source."""
    served, names = (*ON_WORKLOADS, *ON_SOURCES), _names(text) if key in _LISTS else []
    if key not in (*served, *_NOT_SERVED, *_WRITTEN_BY_RELOADER):
        return f"ophooks reads no annotation {quoted(key)}.{did_you_mean(key, served)}"
    if workload and key in ON_SOURCES:
        return f"{key} does nothing on a workload. Put it on the Secret or ConfigMap."
    if workload and key in _NOT_SERVED and (key, text) != (_STRATEGY, "restart"):
        return f"ophooks does not serve {key}. {_NOT_SERVED[key]} Remove it."
    # Kustomize may copy a workload's annotations to a source.
    if key not in (ON_WORKLOADS if workload else ON_SOURCES):
        return None
    if workload and not workload.traits.restarts and text not in _FALSE:
        return (
            f"{key} does nothing on a {workload.kind}, which ophooks never starts or restarts. "
            "Its next pod reads the new data. Remove the annotation."
        )
    if patterns := [name for name in names if not _NAME.fullmatch(name)]:
        return (
            f"{key} has {listed(patterns)}, which is skipped: ophooks takes no patterns. "
            "Write whole names, with commas between them."
        )
    if len(names) > MAX_NAMES and key in _NAMED.values():
        return f"{key} has more than {MAX_NAMES} names, and the rest is skipped. Use {AUTO}."
    if key not in _LISTS and text not in (*_FALSE, *(_TRUE if key in _AUTOS else ["true"])):
        return f'{key} is {quoted(text)}, which counts as false. Write "true" or "false".'
    return None


def _names(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
