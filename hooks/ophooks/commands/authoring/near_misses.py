"""Notice what was meant for ophooks, and is spelt so that nothing would ever read it."""

from difflib import SequenceMatcher

from ophooks.base import metadata_keys
from ophooks.base.problems import did_you_mean, quoted
from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.inputs.trees import Node
from ophooks.resources import kinds, workload_spec

_DOMAIN = metadata_keys.ITEM_PATH.partition("/")[0]
_OURS = (metadata_keys.ITEM_PATH, metadata_keys.ITEM_NAME, metadata_keys.AUTO_RESTART)
_WRITTEN = (metadata_keys.ITEM_VERSION, metadata_keys.LAST_RESTARTED)
# 1Password's secrets injector has the same prefix.
_INJECTORS = tuple(
    f"{_DOMAIN}/{name}" for name in ("inject", "injector-init-first", "status", "version")
)
_BY_NAME = {key.partition("/")[2]: key for key in (*_OURS, *_WRITTEN, *_INJECTORS)}


def of_type(manifest: Node) -> Diagnostic | None:
    """Return a remark on a misspelt kind or apiVersion. Other projects have a BasicAuth too."""
    if not manifest.children.keys() & {"metadata", "spec"}:
        return None
    version, name = (str(manifest.at(key).value or "") for key in ("apiVersion", "kind"))
    group = version.partition("/")[0]
    in_group = [one for one in kinds.ALL if _is_near(group, one.api_version.partition("/")[0])]
    named = [one for one in kinds.ALL if _is_near(name, one.name)]
    is_ours_by_name = name == kinds.ITEM.name or (named and "." not in version)
    is_ours_by_group = any(one.api_version.startswith(f"{group}/") for one in in_group)
    if not (is_ours_by_name or is_ours_by_group or (named and in_group)):
        return None
    meant = max(named or in_group, key=lambda one: _likeness(name, one.name))
    key, wrong, right = ("kind", name, meant.name)
    if name == meant.name:
        key, wrong, right = ("apiVersion", version, meant.api_version)
    fault = f"ophooks serves no {key} {quoted(wrong)} here" if wrong else f"There is no {key}"
    return Diagnostic(manifest.at(key).line, f"{fault}. Did you mean {quoted(right)}?")


def is_meant_for_us(key: str) -> bool:
    domain, _, name = key.rpartition("/")
    is_ours_by_name = _BY_NAME.get(name.partition(".")[0]) in _OURS
    is_in_domain = _is_near(domain, _DOMAIN) or key.lower().startswith(_DOMAIN)
    if _is_near(key, metadata_keys.REFRESH):
        return True
    return key not in _INJECTORS and (is_in_domain or (is_ours_by_name and "password" in domain))


def of_annotation(key: str, line: int) -> Diagnostic | None:
    if key in (*_BY_NAME.values(), metadata_keys.REFRESH) or workload_spec.ASKING_KEY.fullmatch(
        key
    ):
        return None
    fault = f"ophooks reads no annotation {quoted(key)}."
    if _is_near(key, metadata_keys.REFRESH) or key == f"{_DOMAIN}/refresh":
        return Diagnostic(line, f"{fault} Did you mean {quoted(metadata_keys.REFRESH)}?")
    name, dot, suffix = key.removeprefix(_DOMAIN).rpartition("/")[2].lstrip(".:").partition(".")
    nearest = max(_BY_NAME, key=lambda known: _likeness(name, known))
    if not did_you_mean(name, [nearest]):
        return Diagnostic(line, f"{fault} It reads {', '.join(_OURS)}.", Level.WARNING)
    meant = _BY_NAME[nearest]
    if workload_spec.ASKING_KEY.fullmatch(meant):
        meant += dot + suffix
    return Diagnostic(line, f"{fault} Did you mean {quoted(meant)}?")


def _is_near(text: str, known: str) -> bool:
    return abs(len(text) - len(known)) <= 4 and _likeness(text, known) >= 0.85


def _likeness(text: str, known: str) -> float:
    return SequenceMatcher(None, text[:120].casefold(), known.casefold()).ratio()
