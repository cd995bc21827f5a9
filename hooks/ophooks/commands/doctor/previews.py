"""Plan manifests against the live Secrets, by the hooks' own path. Only keys' names are kept.

A Secret of External Secrets Operator (ESO) is compared as it will be after its handover.
"""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ophooks.base.formats import Json, present
from ophooks.base.metadata_keys import ADOPT, ALLOW_MERGE, RECORD, Copying, is_tracking
from ophooks.base.problems import AskAgain, Problem, Reason, Remedy, invalid, listed
from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.doctor import facts
from ophooks.commands.doctor.checks import Findings, error, explained, note, unchecked, warning
from ophooks.commands.doctor.survey import Survey
from ophooks.commands.inputs import files
from ophooks.commands.inputs.trees import Node
from ophooks.commands.render.preview import SET_CREDENTIALS, VaultAccess, plan_secret
from ophooks.commands.validate import parse_manifest, review
from ophooks.kube import managed_fields
from ophooks.kube.cluster import Address, Cluster, ClusterError
from ophooks.kube.managed_fields import DATA, EXTERNAL_SECRETS, owned_names
from ophooks.kube.objects import OwnerReference, Resource, Secret, section
from ophooks.resources import cluster_item_spec, kinds
from ophooks.resources.requests import GeneratedSource, Mode, SecretRequest
from ophooks.secrets import records

_FAILS = "The manifest would not work."
_HAND_OVER = "First run `--output script`, as docs/how-to/move-from-external-secrets.md shows."
_FOR_TEAMS = "For a team's token, set TEAM_TOKENS_DIR to a folder with a file of that name."
MANAGED_LABEL = "reconcile.external-secrets.io/managed"


class Preview(NamedTuple):
    """What a manifest from a file would do to its Secret. Of the data it has only keys' names."""

    finding: Diagnostic
    address: str = ""  # The Secret's, if it is known.
    kind: str = ""  # The manifest's.
    is_owner: bool = True
    handover: Json | None = None  # The patch of metadata that takes it from External Secrets.


class Previewer:
    def __init__(self, cluster: Cluster, survey: Survey, environment: Mapping[str, str]) -> None:
        # This setting decides which keys there are, so the install's value counts.
        allows_empty = survey.service.switch("ALLOW_EMPTY_VALUES") if survey.service else None
        if allows_empty is not None:
            environment = {**environment, "ALLOW_EMPTY_VALUES": str(allows_empty).lower()}
        self._vault = VaultAccess(environment)
        # A cluster that knows no teams is compared with the shell's token, whatever it allows.
        present = survey.policy.rules if survey.policy else ()
        if any(rule.credential.token or rule.default_vault for rule in present):
            self._vault.rules = survey.rules
        self._cluster, self._survey, self._namespace = cluster, survey, survey.namespace

    def previews(self, paths: Sequence[str]) -> Iterator[Preview]:
        for source in files.gather(tuple(paths), (), repository=False):
            reviewed = review.review_file(source, self._vault.settings.copying, self._namespace)
            for fault in dict.fromkeys(reviewed.report.diagnostics):
                if fault.level is Level.ERROR:
                    place = f"{source.name}:{fault.line or 1}"
                    yield Preview(error("manifest-fails", place, _FAILS, fault.message))
            for ask in reviewed.asks:
                if kinds.kind_of(ask.manifest.typed):
                    place = f"{source.name}:{ask.manifest.line}"
                    yield from self._preview(place, ask.manifest, ask.request)

    def _preview(self, place: str, manifest: Node, request: SecretRequest) -> Iterator[Preview]:
        try:
            for namespace in self._namespaces(manifest, request):
                if self._namespace in ("", namespace):
                    yield self._plan(parse_manifest.in_namespace(request, namespace))
        except Problem as problem:
            yield Preview(_not_compared(place, problem.message))
        except (ClusterError, AskAgain) as fault:
            yield Preview(_not_compared(place, f"A read failed: {str(fault).rstrip('.')}."))

    def _namespaces(self, manifest: Node, request: SecretRequest) -> Sequence[str]:
        """Return where a manifest applies. kustomize or Flux often sets the namespace later."""
        if request.parent.namespace:
            return [request.parent.namespace]
        if parse_manifest.is_cluster_item(manifest):
            selection = cluster_item_spec.selection(Resource(manifest.value))
            selected = self._cluster.list(Address("v1", "Namespace"), labels=selection.query)
            return selection.names or [Resource(raw).name for raw in selected]
        namespaces = sorted(
            secret.namespace
            for secret in self._survey.secrets.values()
            if secret.name == request.target.name
            if request.parent.name in (owner["name"] for owner in _eso_owners(secret))
            or managed_fields.entries(secret, EXTERNAL_SECRETS + request.parent.name)
            or request.parent.reference in (record.parent for record in records.read_all(secret))
        )
        if len(namespaces) != 1:
            rivals = f", and fits Secrets in {listed(namespaces)}" if namespaces else ""
            message = f"It has no namespace{rivals}. Give --namespace, or pipe in the built YAML."
            raise invalid(message)
        return namespaces

    def _plan(self, request: SecretRequest) -> Preview:
        parent, is_owner = request.parent, request.target.mode is Mode.OWN
        raw = self._cluster.get(Address("v1", "Secret", parent.namespace, request.target.name))
        live, theirs = Secret(raw) if raw else None, set[str]()
        patch: Json = {}
        if live:
            entries = managed_fields.entries(live, EXTERNAL_SECRETS + parent.name)
            has_all = is_owner and _eso_owners(live)
            theirs = set(live.data) if has_all else live.data.keys() & owned_names(entries, DATA)
        if live and _is_by_eso(live):
            patch, live = _handover(live, request, self._vault.settings.copying)
        finding = self._compare(request, live, theirs)
        return Preview(finding, request.address, parent.kind, is_owner, patch)

    def _compare(self, request: SecretRequest, live: Secret | None, theirs: set[str]) -> Diagnostic:
        """Tell which keys would change. External Secrets has kept `theirs` current."""
        subject, source = f"Secret {request.address}", request.source
        if isinstance(source, GeneratedSource) and source.generator.store:
            return _not_compared(subject, "Its values are settled by a write to spec.store.")
        if source.paths and (gaps := self._survey.why_not(facts.POLICY)):
            return _not_compared(subject, f"Its token is not known, since {gaps[0]}.")
        if any(path.vault == "." for path in source.paths) and not self._survey.policy:
            return _not_compared(subject, 'The policy that gives "." a meaning was not found.')
        try:
            plan = plan_secret(request, self._vault, live)
        except AskAgain as fault:
            return _not_compared(subject, f"{fault}. Try again.")
        if problem := plan.problem:
            if problem.reason is Reason.NOT_CONFIGURED:
                return _not_compared(subject, f"{SET_CREDENTIALS} {_FOR_TEAMS}")
            if problem.reason.remedy is Remedy.TIME:
                return _not_compared(subject, problem.message)
            return error("manifest-fails", subject, _FAILS, explained(problem))
        if live is None:
            return note("secret-new", subject, "It does not exist, and would be made.")
        data = plan.patch.get("data", {}) if plan.patch else {}
        gone = {key for key, value in data.items() if value is None}
        written = plan.desired.data if plan.desired and not plan.paused else theirs
        changes = {
            "change": (data.keys() & live.data.keys()) - gone,
            "be added": data.keys() - live.data.keys(),
            "go": gone,
            "stay, but no longer be updated": theirs - {*written, *data},
        }
        named = {how: listed(sorted(keys), limit=1000) for how, keys in changes.items() if keys}
        if not named:
            return note("keys-same", subject, "It would keep its keys and bytes.")
        message = " ".join(f"{keys} would {how}." for how, keys in named.items())
        return warning("keys-differ", subject, message, "Check that. Its readers may restart.")


def _not_compared(subject: str, why: str) -> Diagnostic:
    return unchecked("not-compared", subject, "Its keys were not compared.", why)


def check(survey: Survey, previews: list[Preview]) -> Findings:
    """Report what the manifests would do, and which Secrets stay with External Secrets."""
    for preview in previews:
        yield preview.finding
        (subject,) = preview.finding.objects
        if preview.handover:
            message = "External Secrets has it, and pruning the ExternalSecret could delete it."
            yield warning("eso-handover", subject, message, _HAND_OVER)
        if preview.kind and survey.is_installed and survey.lacks_controller(preview.kind):
            message, remedy = f"No controller serves {preview.kind}.", "Enable its component."
            yield error("manifest-not-served", subject, message, remedy)
    for program in survey.running(facts.ESO) if any(each.handover for each in previews) else ():
        # Its two other jobs have the same image.
        if {"webhook", "certcontroller"}.isdisjoint(program.container.get("args") or []):
            message = "External Secrets runs, and would take its Secrets back."
            yield warning("eso-running", program, message, "Scale it to 0 before the handover.")
    owned = {preview.address for preview in previews if preview.is_owner}
    written = {preview.address for preview in previews}
    for secret in filter(_is_by_eso, survey.secrets.values()):
        is_unasked = secret.address not in written and not records.read_all(secret)
        if secret.address not in owned if _eso_owners(secret) else is_unasked:
            message = "External Secrets writes it, and none of these manifests takes it over."
            remedy = "Keep its ExternalSecret and the operator, or it is deleted or goes stale."
            yield warning("eso-remains", secret, message, remedy)


def as_script(previews: list[Preview], context: str) -> str:
    """Return the commands that hand the Secrets of External Secrets over, one a line."""
    commands = []
    for preview in (each for each in previews if each.handover):
        namespace, _, name = preview.address.partition("/")
        kubectl = ("kubectl", f"--context={context}", f"--namespace={namespace}")
        patch = ("patch", "secret", name, "-p", json.dumps({"metadata": preview.handover}))
        commands.append(shlex.join([*kubectl, *patch]))
    return "".join(f"{line}\n" for line in dict.fromkeys(["set -e", *commands])) if commands else ""


def _eso_owners(secret: Secret) -> list[OwnerReference]:
    owners = (owner for owner in secret.owners if owner["kind"] == "ExternalSecret")
    return [owner for owner in owners if owner["apiVersion"].startswith("external-secrets.io/")]


def _is_by_eso(secret: Secret) -> bool:
    return secret.labels.get(MANAGED_LABEL) == "true" or bool(_eso_owners(secret))


def _handover(secret: Secret, request: SecretRequest, copying: Copying) -> tuple[Json, Secret]:
    """Return a strategic merge patch of metadata that gives ESO's Secret away, and its result.

    ESO's own label and hash stay. If it ran again without them, it would make new passwords.
    """
    owners, after = _eso_owners(secret), dict(secret.metadata)
    patch: Json = {}
    entries = managed_fields.entries(secret, prefix=EXTERNAL_SECRETS)
    for name in ("labels", "annotations"):
        # With no owner it may be in Git itself. A restore from backup loses only managedFields.
        copied = section(after, name) if owners else owned_names(entries, ("metadata", name))
        # Once it has no owner, Argo CD would take it for a Secret that has left Git, and prune it.
        tracking = (key for key in copied if is_tracking(key) or key in copying.also_tracking)
        patch[name] = dict.fromkeys(sorted(section(after, name).keys() & tracking))
    if request.target.mode is Mode.MERGE and not records.allows_merge(secret):
        patch["annotations"][ALLOW_MERGE] = "true"
    elif request.target.mode is not Mode.MERGE and not secret.annotations.keys() & {RECORD, ADOPT}:
        patch["annotations"][ADOPT] = request.parent.reference
    after |= {name: present(section(after, name) | changes) for name, changes in patch.items()}
    # A Secret that is merged into is another ExternalSecret's, which may be staying.
    if request.target.mode is Mode.OWN and owners:
        patch["ownerReferences"] = [{"$patch": "delete", "uid": owner["uid"]} for owner in owners]
        after["ownerReferences"] = [ref for ref in after["ownerReferences"] if ref not in owners]
    patch = {name: changes for name, changes in patch.items() if changes}
    return patch, Secret(secret.raw | {"metadata": after})
