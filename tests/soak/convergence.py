"""What must hold once the chaos is over."""

from ophooks.base import metadata_keys
from tests.soak import checks, exemptions, manifests, restarts
from tests.soak.history import Violation


def unmet(history):
    latest = [one for one in history.latest() if history.group(one)]
    secrets = {one.name: one for one in latest if one.kind == "Secret"}
    requesters = {
        name: [] for name, one in secrets.items() if history.group(one).variant == "filled"
    }
    for parent in latest:
        if name := manifests.asked_name(parent):
            requesters.setdefault(name, []).append(parent)
    exempt = exemptions.left_behind(history) | exemptions.not_collected(history)
    for name in sorted(requesters.keys() | secrets.keys() - exempt):
        if name not in requesters:
            yield Violation("not converged", name, "no parent asks for this Secret")
        elif name not in secrets:
            yield Violation("not converged", name, "there is no such Secret")
        else:
            for what in _differences(history, secrets[name], requesters[name]):
                yield Violation("not converged", name, what)
    yield from restarts.missing(history)


def _differences(history, secret, parents):
    group, editions = history.group(secret), checks.editions_of(secret)
    claimed = secret.annotations.get(metadata_keys.ITEM_VERSION)
    for title in group.items:
        _, version, edition = history.saves[title][-1]
        if editions.get(title) != edition:
            yield f"it has edition {editions.get(title)} of {title}, not {edition}"
        elif title == group.items[0] and not group.random_key and claimed != str(version):
            yield f"it has version {claimed} of {title}, not {version}"
    if lacking := [parent.name for parent in parents if parent.uid not in secret.owners]:
        yield f"{lacking} do not own it"
    references = secret.metadata.get("ownerReferences", [])
    controllers = {one["uid"] for one in references if one.get("controller")}
    if parents and controllers.isdisjoint(parent.uid for parent in parents):
        yield "none of its parents controls it"
    if group.variant in manifests.COMPOSITES:
        yield from _differences_from_spec(secret, *parents)


def _differences_from_spec(secret, parent):
    literals = parent.raw["spec"].get("data", {})
    for key in ("edit", "revision"):
        if secret.data.get(key) != literals.get(key):
            yield f"its {key} is {secret.data.get(key)}, not {literals.get(key)}"
    if (
        not (parent.labels | {metadata_keys.CONTROLLER_UID: parent.uid}).items()
        <= secret.labels.items()
    ):
        yield "it lacks a label"
    status = parent.raw.get("status", {})
    conditions = [(one["status"], one["reason"]) for one in status.get("conditions", [])[:2]]
    if status.get("observedGeneration") != parent.metadata["generation"]:
        yield "its parent's status is for an earlier spec"
    elif [verdict for verdict, _ in conditions] != ["True", "True"]:
        yield f"its parent reports {conditions}"
    elif status.get("secretUID") != secret.uid:
        yield "its parent's status names another Secret"
