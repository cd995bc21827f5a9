"""Plan manifests against the live Secrets, by the hooks' own path. Only keys' names are kept."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ophooks.base.problems import AskAgain, Problem, Reason, Remedy, listed
from ophooks.commands.diagnostics import Level
from ophooks.commands.doctor import external_secrets
from ophooks.commands.doctor.facts import Preview
from ophooks.commands.doctor.survey import Survey
from ophooks.commands.inputs import files
from ophooks.commands.inputs.trees import Node
from ophooks.commands.render.preview import SET_CREDENTIALS, VaultAccess, plan_secret
from ophooks.commands.validate import parse_manifest, review
from ophooks.kube.cluster import Address, Cluster, ClusterError
from ophooks.kube.objects import Resource, Secret
from ophooks.resources import cluster_item_spec, kinds
from ophooks.resources.requests import GeneratedSource, Mode, SecretRequest
from ophooks.secrets import records


class Previewer:
    def __init__(self, cluster: Cluster, survey: Survey, environment: Mapping[str, str]) -> None:
        # This setting decides which keys there are, so the install's value counts.
        allows_empty = survey.service.switch("ALLOW_EMPTY_VALUES") if survey.service else None
        if allows_empty is not None:
            environment = {**environment, "ALLOW_EMPTY_VALUES": str(allows_empty).lower()}
        self._vault = VaultAccess(environment)
        self._cluster = cluster
        self._namespace = survey.facts.namespace
        self._by_name: dict[str, list[Secret]] = {}
        for secret in survey.secrets.values():
            self._by_name.setdefault(secret.name, []).append(secret)

    def previews(self, paths: Sequence[str]) -> Iterator[Preview]:
        for source in files.gather(tuple(paths), (), repository=False):
            reviewed = review.review_file(source, self._vault.settings.copying, self._namespace)
            for fault in dict.fromkeys(reviewed.report.diagnostics):
                if fault.level is Level.ERROR:
                    yield Preview(f"{source.name}:{fault.line or 1}", problem=fault.message)
            for manifest, request in reviewed.requests:
                if kinds.kind_of(manifest.typed):
                    yield from self._preview(f"{source.name}:{manifest.line}", manifest, request)

    def _preview(self, place: str, manifest: Node, request: SecretRequest) -> Iterator[Preview]:
        try:
            for namespace in self._namespaces(manifest, request):
                if self._namespace in ("", namespace):
                    yield self._compare(parse_manifest.in_namespace(request, namespace))
        except Problem as problem:
            yield Preview(place, unknown=problem.message)
        except (ClusterError, AskAgain) as error:
            yield Preview(place, unknown=f"A read failed: {str(error).rstrip('.')}.")

    def _namespaces(self, manifest: Node, request: SecretRequest) -> Sequence[str]:
        """Return where a manifest applies. kustomize or Flux often sets the namespace later."""
        if request.parent.namespace:
            return [request.parent.namespace]
        if parse_manifest.is_cluster_item(manifest):
            selection = cluster_item_spec.selection(Resource(manifest.value))
            selected = self._cluster.labelled(Address("v1", "Namespace"), selection.query)
            return selection.names or [Resource(raw).name for raw in selected]
        namespaces = sorted(
            secret.namespace
            for secret in self._by_name.get(request.target.name, [])
            if request.parent.name in external_secrets.writers_of(secret)
            or request.parent.reference in (record.parent for record in records.read_all(secret))
        )
        if len(namespaces) != 1:
            rivals = f", and fits Secrets in {listed(namespaces)}" if namespaces else ""
            message = f"It has no namespace{rivals}. Give --namespace, or pipe in the built YAML."
            raise Problem(Reason.INVALID_SPEC, message)
        return namespaces

    def _compare(self, request: SecretRequest) -> Preview:
        parent, copying = request.parent, self._vault.settings.copying
        raw = self._cluster.get(Address("v1", "Secret", parent.namespace, request.target.name))
        live = Secret(raw) if raw else None
        is_owner = request.target.mode is Mode.OWN
        preview = Preview(f"Secret {request.address}", request.address, parent.kind, is_owner)
        theirs = external_secrets.keys_of(live, request) if live else set()
        if live and (patch := external_secrets.handover(live, request, copying)):
            preview = replace(preview, handover={"metadata": patch})
            live = external_secrets.patched(live, patch)
        if isinstance(request.source, GeneratedSource) and request.source.generator.store:
            return replace(preview, unknown="Its values are settled by a write to spec.store.")
        try:
            plan = plan_secret(request, self._vault, live)
        except AskAgain as error:
            return replace(preview, unknown=f"{error}. Try again.")
        if problem := plan.problem:
            if problem.reason is Reason.NOT_CONFIGURED:
                return replace(preview, unknown=SET_CREDENTIALS)
            if problem.reason.remedy is Remedy.TIME:
                return replace(preview, unknown=problem.message)
            return replace(preview, problem=f"{problem.reason}: {problem.message}")
        if live is None:
            return replace(preview, is_new=True)
        changes = plan.patch.get("data", {}) if plan.patch else {}
        keys = sorted(changes)
        written = plan.desired.data if plan.desired and not plan.paused else theirs
        return replace(
            preview,
            changed=tuple(key for key in keys if key in live.data and changes[key] is not None),
            added=tuple(key for key in keys if key not in live.data),
            removed=tuple(key for key in keys if changes[key] is None),
            stale=tuple(sorted(theirs - {*written, *keys})),
        )
