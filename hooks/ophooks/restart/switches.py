"""The switch auto-restart, which is read from the Secret, the workload and the Namespace."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from ophooks.base import metadata_keys
from ophooks.base.metadata_keys import AUTO_RESTART, RESTART_WINDOW
from ophooks.base.problems import Problem, Reason, quoted
from ophooks.kube.objects import Resource
from ophooks.kube.workloads import Workload
from ophooks.restart import times

# Nothing tells when the setting AUTO_RESTART was switched on.
_SETTING_PRESUMED_ON = timedelta(minutes=15)


@dataclass(frozen=True)
class Defaults:
    """What the Namespace and the install say."""

    namespace: Mapping[str, str]  # Its annotations.
    auto_restart: bool
    namespace_since: datetime = times.LONG_AGO  # Since when it has had its switch.
    reloader_since: datetime = times.LONG_AGO  # Since when the component is on, if that is known.


def is_switched_on(
    workload: Workload, secret: Resource | None, defaults: Defaults, places: int | None = None
) -> bool:
    """Whether a change to a Secret restarts a workload. Raise if the switch is not a boolean.

    `places` limits how many of the workload's annotation places are read.
    """
    chain = [
        *([(f"the Secret {quoted(secret.name)}", secret.annotations)] if secret else []),
        *((f"this {workload.kind}", place) for place in workload.annotation_places[:places]),
        ("the Namespace", defaults.namespace),
    ]
    for where, annotations in chain:
        subject = f"{AUTO_RESTART} on {where}"
        switch = metadata_keys.auto_restart(annotations, subject, ", which counts as false")
        if switch is not None:
            return switch
    return defaults.auto_restart


def on_since(workload: Workload, secret: Resource, defaults: Defaults, now: datetime) -> datetime:
    """Return a time since which the switch that decides has been as it is."""
    if secret.annotations.get(AUTO_RESTART):
        return times.annotated(secret, AUTO_RESTART)
    if any(place.get(AUTO_RESTART) for place in workload.annotation_places):
        return times.annotated(workload, AUTO_RESTART)
    if defaults.namespace.get(AUTO_RESTART):
        return defaults.namespace_since
    return now - _SETTING_PRESUMED_ON


def overridden(
    workload: Workload, name: str, of_secret: Mapping[str, str], namespace: Mapping[str, str]
) -> Problem | None:
    """Return a problem if a Secret's "true" beats the workload's "false", and no window is set."""
    places = workload.annotation_places
    own = next(filter(None, (place.get(AUTO_RESTART) for place in places)), "")
    switches = [metadata_keys.parse_switch(one) for one in (of_secret.get(AUTO_RESTART, ""), own)]
    has_window = any(place.get(RESTART_WINDOW, "").strip() for place in (*places, namespace))
    if switches != [True, False] or has_window:
        return None
    return Problem(
        Reason.AUTO_RESTART_OVERRIDDEN,
        f'{AUTO_RESTART} is "false" on this {workload.kind}, but "true" on the Secret '
        f"{quoted(name)} or its manifest, and that wins: a change restarts the pods. To prevent "
        f"it, give the {workload.kind} the annotation {RESTART_WINDOW}: never.",
    )
