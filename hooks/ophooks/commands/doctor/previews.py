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
from ophooks.commands.render import preview
from ophooks.commands.validate import review
from ophooks.generate import resolve as generate
from ophooks.kube.cluster import Address, Cluster, ClusterError
from ophooks.kube.objects import Resource, Secret
from ophooks.resources import cluster_item_spec, kinds
from ophooks.resources.requests import GeneratedSource, Mode, SecretRequest
from ophooks.secrets import plan_owned, resolve, writers
from ophooks.secrets.plans import Observed, Requested

_NO_ACCESS = "Set OP_CONNECT_HOST and OP_CONNECT_TOKEN, or OP_SERVICE_ACCOUNT_TOKEN."


class Previewer:
    def __init__(self, cluster: Cluster, survey: Survey, environment: Mapping[str, str]) -> None:
        # This setting decides which keys there are, so the install's value counts.
        allows_empty = survey.service.switch("ALLOW_EMPTY_VALUES") if survey.service else None
        installed = (
            {} if allows_empty is None else {"ALLOW_EMPTY_VALUES": str(allows_empty).lower()}
        )
        self._context = preview.context({**environment, **installed}, None)
        self._context.cluster = cluster
        self._namespace = survey.facts.namespace
        self._by_name: dict[str, list[Secret]] = {}
        for secret in survey.secrets.values():
            self._by_name.setdefault(secret.name, []).append(secret)

    def of(self, paths: Sequence[str]) -> Iterator[Preview]:
        for source in files.gather(tuple(paths), (), repository=False):
            found = review.review_file(source, self._context.settings.copying, self._namespace)
            for remark in dict.fromkeys(found.remarks):
                if remark.level is Level.ERROR:
                    yield Preview(f"{source.name}:{remark.line or 1}", problem=remark.message)
            for manifest, request in found.requests:
                if kinds.kind_of(manifest.typed):
                    yield from self._of_manifest(
                        f"{source.name}:{manifest.line}", manifest, request
                    )

    def _of_manifest(self, place: str, manifest: Node, request: SecretRequest) -> Iterator[Preview]:
        try:
            for namespace in self._namespaces(manifest, request):
                if self._namespace in ("", namespace):
                    parent = request.parent
                    placed = parent.raw | {"metadata": parent.metadata | {"namespace": namespace}}
                    yield self._compare(replace(request, parent=Resource(placed)))
        except Problem as problem:
            yield Preview(place, unknown=problem.message)
        except (ClusterError, AskAgain) as error:
            yield Preview(place, unknown=f"A read failed: {str(error).rstrip('.')}.")

    def _namespaces(self, manifest: Node, request: SecretRequest) -> Sequence[str]:
        """Return where a manifest applies. kustomize or Flux often sets the namespace later."""
        if request.parent.namespace:
            return [request.parent.namespace]
        if kinds.kind_of(manifest.typed) is kinds.CLUSTER_ITEM:
            selection = cluster_item_spec.selection(Resource(manifest.value))
            selected = self._context.cluster.labelled(Address("v1", "Namespace"), selection.query)
            return selection.names or [Resource(one).name for one in selected]
        found = sorted(
            secret.namespace
            for secret in self._by_name.get(request.target.name, [])
            if request.parent.name in external_secrets.writers_of(secret)
            or any(one.parent == request.parent.reference for one in writers.records_of(secret))
        )
        if len(found) != 1:
            rivals = f", and fits Secrets in {listed(found)}" if found else ""
            message = f"It has no namespace{rivals}. Give --namespace, or pipe in the built YAML."
            raise Problem(Reason.INVALID_SPEC, message)
        return found

    def _compare(self, request: SecretRequest) -> Preview:
        context, parent = self._context, request.parent
        live = context.live_secret(parent.namespace, request.target.name)
        is_owner = request.target.mode is Mode.OWN
        preview = Preview(f"Secret {request.address}", request.address, parent.kind, is_owner)
        theirs = external_secrets.keys_of(live, request) if live else set()
        if live and (patch := external_secrets.handover(live, request, context.settings.copying)):
            preview = replace(preview, handover={"metadata": patch})
            live = external_secrets.patched(live, patch)
        if isinstance(request.source, GeneratedSource) and request.source.generator.store:
            return replace(preview, unknown="Its values are settled by a write to spec.store.")
        live = writers.view(live, request.target.writer) if live else None
        try:
            produce = resolve.item_values if request.source.is_recoverable else generate.values
            intent = Requested(request, resolve.resolve(context, request, live, produce))
        except AskAgain as error:
            return replace(preview, unknown=f"{error}. Try again.")
        observed = Observed(
            parent, live=live, lifecycle=request.target, writer=request.target.writer
        )
        plan = plan_owned.plan(intent, observed, context.keyring())
        if problem := plan.problem:
            if problem.reason is Reason.NOT_CONFIGURED:
                return replace(preview, unknown=_NO_ACCESS)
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
