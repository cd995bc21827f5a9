"""Make a request's Secret by the hooks' own path, for a cluster that has nothing yet."""

import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import cast

from ophooks import settings
from ophooks.base.problems import NO_SUCH_ITEM, AskAgain, Problem, Reason, Remedy
from ophooks.commands.authoring import cluster_items, samples, stand_ins, tracing
from ophooks.commands.diagnostics import CannotRun, Diagnostic, Level
from ophooks.commands.inputs.trees import Node
from ophooks.commands.render import vault_files
from ophooks.generate import resolve as generate
from ophooks.kube.cluster import Cluster
from ophooks.kube.objects import Secret
from ophooks.onepassword import lists, lookup
from ophooks.onepassword.catalog import Catalog
from ophooks.onepassword.fetcher import GIVE_UP_SECONDS
from ophooks.onepassword.sender import Sender
from ophooks.onepassword.source import VaultReader
from ophooks.resources.requests import GeneratedSource, Mode, SecretRequest, Updates
from ophooks.secrets import plan_owned, resolve
from ophooks.secrets.desired_secrets import DesiredSecret
from ophooks.secrets.plans import Observed, Requested
from ophooks.server import wiring
from ophooks.settings import Connect, Tokens
from ophooks.sync.context import Context

_CONTENT_SETTINGS = ("ALLOW_EMPTY_VALUES", "ENABLE_ANNOTATIONS", "POLICY_FILE", "TRACKING_LABELS")
_ACCESS_SETTINGS = ("OP_", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")

_Rendered = tuple[DesiredSecret | None, list[Diagnostic]]


def context(
    environment: Mapping[str, str], vault_file: Path | None, vault: VaultReader | None = None
) -> Context:
    """Return a context that reads 1Password, or a vault file. `vault` is that file, if loaded."""
    loaded = _settings(environment, with_access=not vault_file)
    source = vault or (vault_files.load(vault_file) if vault_file else wiring.source(loaded))
    if vault_file:
        loaded = replace(loaded, source=Connect(str(vault_file), Tokens("unused"), None))
    catalog = Catalog(source, lists.ttls_for(loaded), timeout=GIVE_UP_SECONDS)
    no_cluster = cast(Cluster, None)  # Resolving and planning never ask for one.
    return Context(
        loaded, catalog, cast(Sender, None), no_cluster, time.monotonic, partial(datetime.now, UTC)
    )


def onepassword(environment: Mapping[str, str]) -> tuple[VaultReader, bool]:
    """Return the client that the environment names, and whether its requests have a quota."""
    loaded = _settings(environment, with_access=True)
    if loaded.source is None:
        raise CannotRun("Set OP_CONNECT_HOST and OP_CONNECT_TOKEN, or OP_SERVICE_ACCOUNT_TOKEN.")
    return wiring.source(loaded), not isinstance(loaded.source, Connect)


def _settings(environment: Mapping[str, str], *, with_access: bool) -> settings.Settings:
    prefixes = (*_CONTENT_SETTINGS, *_ACCESS_SETTINGS) if with_access else _CONTENT_SETTINGS
    variables = {name: text for name, text in environment.items() if name.startswith(prefixes)}
    try:
        # The token keys only the seals, which are never printed.
        return settings.load(variables | {"HOOK_TOKEN": "render"})
    except settings.SettingError as error:
        raise CannotRun(str(error)) from None


def of(
    context: Context, manifest: Node, request: SecretRequest, *, is_snapshot: bool = False
) -> _Rendered:
    """Return a request's Secret, or why it has none. From a snapshot, only the keys are true."""
    request = _without_store(request)
    is_made_up = is_snapshot and bool(request.source.paths)
    try:
        return _of(context, manifest, request, is_made_up)
    except AskAgain as error:
        raise CannotRun(f"{error}. Try again.") from None


def _of(context: Context, manifest: Node, request: SecretRequest, is_made_up: bool) -> _Rendered:
    if is_made_up:
        request = stand_ins.without_value_checks(request)
    live = request.parent if isinstance(request.parent, Secret) else None
    if live is None:
        # Show what it would write, whenever that is, and whatever Secret it merges into.
        target = replace(request.target, mode=Mode.OWN, writer="", updates=Updates.ALWAYS)
        request = replace(request, target=target)
    generator = request.source.generator if isinstance(request.source, GeneratedSource) else None
    held = samples.secret(request, generator) if generator and not live else live
    produce = generate.values if generator else resolve.item_values
    values = resolve.resolve(context, request, held, produce)
    intent = Requested(request, stand_ins.for_any_type(values) if is_made_up else values)
    plan = plan_owned.plan(intent, Observed(request.parent, live=live), context.keyring())
    # A generator's notes are among the pitfalls, with their lines.
    notes = [one for one in plan.notes if not generator or one.topic == lookup.DUPLICATE_TITLE]
    warnings = [Diagnostic(manifest.line, one.message, Level.WARNING) for one in notes]
    recipe = request.source.recipe
    if recipe and recipe.hashes and not (request.parent.namespace or is_made_up):
        message = "The cluster will have other bcrypt hashes, since they depend on the namespace."
        warnings.append(Diagnostic(manifest.line, f"{message} Give --namespace.", Level.NOTE))
    if not plan.problem:
        return plan.desired, warnings
    if plan.problem.reason is Reason.POLICY_DENIED and not request.parent.namespace:
        advice = "Set metadata.namespace. For a selector, give --namespace."
        message = f"POLICY_FILE is set, and a policy goes by namespace. {advice}"
        return None, [Diagnostic(manifest.at("metadata").line, message)]
    first = _error(manifest.line, plan.problem, is_made_up)
    faults = tracing.faults(context, cluster_items.body(manifest), request)
    errors = [_error(*one, is_made_up) for one in faults]
    if all(one.message != first.message for one in errors):
        errors.append(first)
    return None, errors + warnings


def _without_store(request: SecretRequest) -> SecretRequest:
    """Return a generator's request without its item, which may not exist yet. It gets samples."""
    source = request.source
    if not isinstance(source, GeneratedSource):
        return request
    paths = source.recipe.paths if source.recipe else ()
    generator = replace(source.generator, store=None)
    return replace(request, source=replace(source, paths=paths, generator=generator))


def _error(line: int, problem: Problem, is_snapshot: bool) -> Diagnostic:
    """Return a problem as a remark. Raise if it is no fault of the manifest, and would hit all."""
    if problem.reason is Reason.NOT_CONFIGURED:
        raise CannotRun("Give --vault-file, or set OP_CONNECT_HOST and OP_CONNECT_TOKEN.")
    if problem.reason.remedy is Remedy.TIME:
        raise CannotRun(problem.message)
    may_be_new = is_snapshot and problem.reason in (*NO_SUCH_ITEM, Reason.FIELD_NOT_FOUND)
    return Diagnostic(line, problem.message + (" If it is new, renew the snapshot." * may_be_new))
