"""Work out the Secret that a request would give, with the hooks' own reader and planner."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from ophooks import settings
from ophooks.base.formats import Keyring
from ophooks.base.problems import NO_SUCH_ITEM, AskAgain, Problem, Reason, Remedy
from ophooks.commands.diagnostics import CannotRun, Diagnostic, Level, problem_of
from ophooks.commands.inputs.trees import Node
from ophooks.commands.inputs.variables import has_variable
from ophooks.commands.render import vault_files
from ophooks.commands.validate import samples
from ophooks.commands.validate.parse_manifest import item_body, line_of_item, templates_of
from ophooks.commands.validate.review import Review
from ophooks.generate.hook import composed
from ophooks.generate.plan_values import ObservedGenerator
from ophooks.generate.randomness import SystemRandomSource
from ophooks.kube.objects import Secret
from ophooks.onepassword import lookup
from ophooks.onepassword.connections import Connections
from ophooks.onepassword.fetcher import GIVE_UP_SECONDS
from ophooks.onepassword.items import ItemPath, Vault
from ophooks.onepassword.policy import Credential, NamespaceRules, Policy, PolicyRule
from ophooks.onepassword.values import ResolvedData
from ophooks.resources.requests import GeneratedSource, Mode, SecretRequest, Source, Updates
from ophooks.secrets import reconcile, records, resolve
from ophooks.secrets.item_reader import ItemReader
from ophooks.secrets.plans import DesiredSecret, Observed, Plan
from ophooks.settings import Settings
from ophooks.templates.recipes import ItemValues, Recipe, Renderer

SET_CREDENTIALS = "Set OP_CONNECT_HOST and OP_CONNECT_TOKEN, or OP_SERVICE_ACCOUNT_TOKEN."

_CONTENT_SETTINGS = ("ALLOW_EMPTY_VALUES", "ENABLE_ANNOTATIONS", "TRACKING_LABELS")
_ACCESS_SETTINGS = ("OP_", "TEAM_TOKENS_DIR", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")

_ALLOW_ALL = Policy((PolicyRule(namespaces=("*",), vaults=("*",)),))

_Faults = Iterator[tuple[int, Problem]]


class VaultAccess:
    """1Password or a vault file, with the settings that decide what a Secret gets from it."""

    def __init__(self, environment: Mapping[str, str], vault_file: Path | None = None) -> None:
        from_file = vault_files.load(vault_file) if vault_file else None
        self.is_snapshot = bool(from_file and from_file.is_snapshot)
        self.settings = load_settings(environment, with_access=not vault_file)
        self.keyring = Keyring(self.settings.hook_tokens.read())
        # Whoever runs a command holds the token, so only a policy that they name applies.
        self.rules: Callable[[str], NamespaceRules] = lambda name: _ALLOW_ALL.matching(name, {})
        self._connections = Connections(self.settings, timeout=GIVE_UP_SECONDS, stand_in=from_file)

    def vaults(self, credential: Credential) -> list[Vault]:
        try:
            return self._connections.get(credential).catalog.vaults()
        except Problem as problem:
            raise CannotRun(problem.message) from None

    def reader(self, request: SecretRequest, live: Secret | None) -> ItemReader:
        return ItemReader(self._connections, self.rules, request, live, datetime.now(UTC))


def load_settings(environment: Mapping[str, str], *, with_access: bool) -> Settings:
    """Return the settings that bear on a Secret's content, and those for 1Password if wanted."""
    prefixes = (*_CONTENT_SETTINGS, *_ACCESS_SETTINGS) if with_access else _CONTENT_SETTINGS
    variables = {name: text for name, text in environment.items() if name.startswith(prefixes)}
    try:
        # The token keys only the seals, which are never printed.
        return settings.load(variables | {"HOOK_TOKEN": "render"})
    except settings.SettingError as error:
        raise CannotRun(str(error)) from None


def plan_secret(
    request: SecretRequest, vault: VaultAccess, live: Secret | None, held: Secret | None = None
) -> Plan:
    """Return what the hooks would do to `live`. A generator keeps the values of `held`, if given.

    It writes nothing, so it ignores spec.store.
    """
    target, now = request.target, datetime.now(UTC)
    live = records.view(live, target.record_id) if live else None
    observed = Observed(request.parent, vault.keyring, now, lifecycle=target, live=live)

    def read() -> ResolvedData:
        reader = vault.reader(request, held or live)
        if request.source.is_recoverable:
            values = reader.values()
        else:
            randomness = SystemRandomSource()
            generator = ObservedGenerator(request, held or live, randomness, vault.keyring, now)
            values = composed(generator, reader)
        if vault.is_snapshot and request.source.paths:
            values = replace(values, data=dict.fromkeys(values.data, vault_files.STAND_IN))
        return reader.with_origins(values)

    planner = reconcile.planner_for(target)
    plan = planner.without_values(request, observed)
    return plan or planner.with_values(request, resolve.or_problem(read, request.address), observed)


def previews(
    review: Review, vault: VaultAccess, *, is_check: bool
) -> list[tuple[SecretRequest, DesiredSecret]]:
    """Return the Secrets of a file. Its review gets their keys, and the faults of the others.

    A check passes over what reads no item, and needs no answer where the vault is ".".
    """
    secrets = []
    for ask in review.asks:
        paths = ask.request.source.paths
        if not ask.is_allowed or (is_check and not paths):
            continue
        if not ask.rules and (path := next((path for path in paths if path.vault == "."), None)):
            line = line_of_item(ask.manifest, ask.request, path)
            message = 'Only a policy\'s defaultVault says which vault "." is. Give --policy.'
            level = Level.NOTE if is_check else Level.ERROR
            review.add(ask.manifest, [Diagnostic(line, message, level)])
            continue
        if ask.rules:  # A kustomization may give it another namespace than the one it states.
            vault.rules = {ask.request.parent.namespace: ask.rules}.__getitem__
        secret, diagnostics = _preview(ask.request, vault, ask.manifest)
        review.add(ask.manifest, diagnostics)
        if secret:
            ask.keys = frozenset(secret.data)
            secrets.append((ask.request, secret))
    return secrets


def _preview(
    request: SecretRequest, vault: VaultAccess, manifest: Node
) -> tuple[DesiredSecret | None, list[Diagnostic]]:
    """Return the Secret that an empty cluster would get, or every fault with its line.

    Generated values are samples. From a snapshot, only the keys are true.
    """
    request = _for_empty_cluster(request)
    if is_stand_in := vault.is_snapshot and bool(request.source.paths):
        request = samples.without_value_checks(request)
    source, parent = request.source, request.parent
    live = parent if isinstance(parent, Secret) else None
    is_generated = isinstance(source, GeneratedSource)
    try:
        plan = plan_secret(request, vault, live, None if live else samples.held_secret(request))
        # `validate` gives a generator's other notes, with their lines.
        diagnostics = [
            manifest.warning(note.message)
            for note in plan.notes
            if not is_generated or note.topic == lookup.DUPLICATE_TITLE
        ]
        if source.recipe and source.recipe.hashes and not (parent.namespace or is_stand_in):
            why = "The cluster will have other bcrypt hashes, since they depend on the namespace."
            diagnostics.append(manifest.note(f"{why} Give --namespace."))
        if not plan.problem:
            return plan.desired, diagnostics
        if plan.problem.reason is Reason.POLICY_DENIED and not parent.namespace:
            message = "The policy goes by namespace. For a selector, give --namespace."
            return None, [manifest.at("metadata").error(message)]
        first = _error(manifest.line, plan.problem, is_stand_in)
        faults = list(_located_faults(request, vault, manifest))
    except AskAgain as error:
        raise CannotRun(f"{error}. Try again.") from None
    errors = [_error(line, problem, is_stand_in) for line, problem in faults]
    # A fault of the Secret as a whole, such as its size, belongs to no item or template.
    is_located = plan.problem.args in (problem.args for _, problem in faults)
    return None, [*errors, *([] if is_located else [first]), *diagnostics]


def _for_empty_cluster(request: SecretRequest) -> SecretRequest:
    """Return a request that writes a whole Secret at once, and needs no stored item."""
    source, target = request.source, request.target
    if isinstance(source, GeneratedSource):
        paths = source.recipe.paths if source.recipe else ()
        source = replace(source, paths=paths, generator=replace(source.generator, store=None))
    if not isinstance(request.parent, Secret):
        target = replace(target, mode=Mode.OWN, record_id="", updates=Updates.ALWAYS)
    return replace(request, source=source, target=target)


def _error(line: int, problem: Problem, is_snapshot: bool) -> Diagnostic:
    """Describe a problem. Raise if it is no fault of this manifest, and would hit all others."""
    if problem.reason is Reason.NOT_CONFIGURED:
        raise CannotRun(f"Give --vault-file, or a token. {problem.message}")
    if problem.reason.remedy is Remedy.TIME:
        raise CannotRun(problem.message)
    if has_variable(problem.message):
        message = "A name here has a ${VARIABLE}, so it was not looked up in the vault file."
        return Diagnostic(line, message, Level.NOTE)
    may_be_new = is_snapshot and problem.reason in (*NO_SUCH_ITEM, Reason.FIELD_NOT_FOUND)
    return Diagnostic(line, problem.message + (" If it is new, renew the snapshot." * may_be_new))


def _located_faults(request: SecretRequest, vault: VaultAccess, manifest: Node) -> _Faults:
    """Yield the fault of each item and template with its line. The hooks stop at the first."""

    def read(*paths: ItemPath) -> ItemValues:
        reader = vault.reader(replace(request, source=Source(paths)), None)
        return reader.with_items(lambda items: items)

    readable = []
    for path in request.source.paths:
        if fault := problem_of(read, path):
            yield line_of_item(manifest, request, path), fault
        else:
            readable.append(path)
    try:
        items = read(*readable)
    except Problem as problem:
        yield item_body(manifest).line, problem
        return

    recipe = request.source.recipe or Recipe()
    renderer = Renderer(items.value, items.allow_empty or recipe.is_exact, request.address)
    for (name, key), template in templates_of(request).items():
        usable = [ref for ref in template.references if ref.paths and {*ref.paths} <= {*readable}]
        problems = [problem_of(items.value, reference) for reference in usable]
        has_vars = renderer.variables.keys() >= {*template.var_names}
        if has_vars and usable == template.references and not any(problems):
            render = renderer.define if name == "vars" else renderer.render
            problems = [problem_of(render, key, template)]
        for fault in filter(None, problems):
            yield item_body(manifest).at("spec", name, key).line, fault
