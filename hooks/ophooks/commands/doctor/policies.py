"""Compare what a cluster reads and writes with its policy, and work out the narrowest policy."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ophooks.base.formats import Json, present
from ophooks.base.metadata_keys import ALLOW_PUSH, ITEM_PATH, Copying
from ophooks.base.problems import Problem, Reason, printable, quoted
from ophooks.commands.doctor import facts
from ophooks.commands.doctor.checks import Findings, error, warning
from ophooks.commands.doctor.facts import ClusterEvent
from ophooks.commands.doctor.survey import Survey
from ophooks.commands.inputs import yaml_writer
from ophooks.kube.objects import Resource, Secret, only
from ophooks.onepassword import policy
from ophooks.onepassword.items import ItemPath, ItemVersion, looks_like_id
from ophooks.onepassword.policy import PolicyRule
from ophooks.push import write_records
from ophooks.push.write_records import WriteFailure
from ophooks.resources import cluster_item_spec, push_spec
from ophooks.resources.requests import Condition, GeneratedSource
from ophooks.secrets import nudges, records

_NEEDS = (*facts.ASKING, facts.CLUSTER_ITEM, facts.PUSH, *facts.CONTROLLERS, "Event", facts.POLICY)
_PRINT_RULES = "Install the rules that `ophooks doctor --output policy` prints."


class _Access(NamedTuple):
    by: Resource
    namespace: str
    path: ItemPath
    held: ItemVersion | None = None  # What the path has led to.
    write: bool = False
    secret: Secret | None = None
    push_secret: str = ""  # One that is pushed with the policy's consent, and not with its own.


def check_policy(survey: Survey) -> Findings:
    """Report missing rules, a token that a rule lacks, and a "." that has no meaning."""
    service, accesses = survey.service, list(_with_rules(survey))
    told = [facts.condition(parent, "Synced").message for parent in survey.parents]
    if policy.no_rules().message in (*told, *(event.message for _, event in survey.open_warnings)):
        yield error("policy-missing", None, "With no rules, every vault is denied.", _PRINT_RULES)
    elif service and accesses and service.setting("POLICY_FILE") == "":
        message = "ophooks has no policy. That allows every vault before 0.3.0, and none since."
        yield warning("policy-missing", None, message, _PRINT_RULES)
    if survey.policy_fault:
        message = "The policy is not valid, so every vault is denied."
        yield error("policy-invalid", service, message, survey.policy_fault)
    if not (service and survey.policy and survey.knows(facts.POLICY)):
        return

    used = {rule.credential.token for _, _, rules in accesses for rule in rules}
    for token in {rule.credential.token for rule in survey.policy.rules if rule.vaults}:
        level = error if token in used else warning
        if token and token not in survey.team_tokens and survey.knows(facts.TEAM_TOKENS):
            name = service.volume("TEAM_TOKENS_DIR", "secret")[0].get("secretName")
            message = f"A rule names the token {quoted(token)}, which ophooks does not have."
            place = f"the Secret {service.namespace}/{name}" if name else "TEAM_TOKENS_DIR"
            remedy = f"Add the key {quoted(token)} to {place}."
            yield level("team-token-missing", service, message, remedy)
        elif not token and service.lacks_own_token:
            message = "A rule names no token, and ophooks has none of its own."
            yield level("own-token-missing", service, message, "Give the rule a token.")

    with_dot = [each for each, _, _ in accesses if each.path.vault == "."]
    for name in survey.namespaces.keys() | {each.namespace for each in with_dot}:
        users = [each.by for each in with_dot if each.namespace == name]
        try:
            default = survey.rules(name).default_vault()
        except Problem as clash:
            message, level = "Its rules have different default vaults.", error if users else warning
            yield level("default-vault-clash", f"Namespace {name}", message, clash.message)
        else:
            message = 'It names the vault ".", and no rule gives its namespace a defaultVault.'
            for user in () if default else users:
                yield error("default-vault-missing", user, message, "Set one, or name the vault.")


def gaps(survey: Survey) -> list[str]:
    """Return why the cluster was not seen in full."""
    narrowed = [f"only the namespace {survey.namespace} was read"] if survey.namespace else []
    return [*narrowed, *survey.why_not(*_NEEDS)]


def as_yaml(survey: Survey) -> str:
    """Return the policy file. After a partial view it is all comments, which nothing accepts."""
    vaults: dict[tuple[int, PolicyRule], set[str]] = {}  # By the place of the present rule.
    present_rules = survey.policy.rules if survey.policy else ()
    order = {id(rule): index for index, rule in enumerate(present_rules)}
    remarks = set()
    servers = [*survey.operators, *([survey.service] if survey.service else [])]
    knows_servers = servers and (survey.service or not survey.is_installed)
    for access, names, possible in _with_rules(survey):
        by = facts.full_name(access.by)
        if knows_servers and not any(program.serves(access.namespace) for program in servers):
            remarks.add(f"Left out, since nothing serves {access.namespace}: {by}")
        elif not possible or _is_denied(survey, access):
            remarks.add(f"Left out, since the present policy denies it: {by}")
        elif len({rule.credential for rule in possible}) > 1:
            remarks.add(f"Left out, since only 1Password can tell which token it uses: {by}")
        elif names:
            for rule in _narrowed(survey, access, possible):
                place = order.get(id(possible[-1]), 0), replace(rule, vaults=())
                vaults.setdefault(place, set()).update(names if rule.vaults else ())
        else:
            remarks.add(f'Left out, since "*" would allow every vault. Add the ID for {by}')
    for parent in survey.in_scope(facts.CLUSTER_ITEM):
        if "namespaceSelector" in facts.dig(parent.raw, "spec"):
            remarks.add(f"Each namespace that {parent.reference} selects later needs a rule.")

    rules = []
    # The first rule that has a vault chooses the token, so the present order stays.
    for index, rule in sorted(vaults, key=lambda key: (key[0], key[1].namespaces, key[1].write)):
        written = set() if rule.write else vaults.get((index, replace(rule, write=True)), set())
        if (names := vaults[index, rule] - written) or not written:
            rules.append(_as_json(rule, names))
    lines = yaml_writer.as_yaml({"rules": rules}).removesuffix("\n").split("\n")
    head = "The vaults that each namespace uses, as its manifests name them and by ID."
    notes = sorted(remarks)
    if missing := "; ".join(gaps(survey)):
        head, notes, lines = f"INCOMPLETE, so the rules are comments: {missing}.", notes + lines, []
    return "\n".join([*(f"# {printable(note)}" for note in (head, *notes)), *lines, ""])


def _with_rules(survey: Survey) -> Iterator[tuple[_Access, set[str], list[PolicyRule]]]:
    """Yield each access with its vault's names, and the rule that allows it, if there is one.

    For an ID whose title no record shows, yield all the rules that may.
    """
    accesses = list(_accesses(survey))
    pairs = ((each.held.vault_id, each.path.vault) for each in accesses if each.held)
    titles = {held: name for held, name in pairs if name not in (".", held)}
    for access in accesses:
        rules = survey.rules(access.namespace)
        try:
            vault = rules.resolved(access.path).vault
        except Problem:
            yield access, set(), []
            continue
        # A title leads to only one of the vaults that have it, so the ID in use is named too.
        names = {vault, access.held.vault_id if access.held else vault} - {policy.ALL_VAULTS}
        known = {*names, *only(titles, names).values()} or {policy.ALL_VAULTS}
        is_id = all(map(looks_like_id, known))
        possible = [
            rule
            for rule in rules.rules
            if any(map(rule.names, known)) or (is_id and not all(map(looks_like_id, rule.vaults)))
        ]
        sure = (index for index, rule in enumerate(possible) if any(map(rule.names, known)))
        first = possible[: next(sure, len(possible)) + 1]
        writers = {rule.credential for rule in possible if rule.write}
        is_allowed = not access.write or any(rule.credential in writers for rule in first)
        yield access, names, first if is_allowed else []


def _narrowed(survey: Survey, access: _Access, possible: list[PolicyRule]) -> Iterator[PolicyRule]:
    """Yield the present rule, cut down to one namespace unless it has a selector."""
    rule, secret, default = possible[-1], access.push_secret, ""
    with contextlib.suppress(Problem):  # A clash gives "." no meaning, just as no default does.
        default = survey.rules(access.namespace).default_vault() or ""
    narrow = replace(rule, write=access.write, push_secrets=(secret,) if secret else ())
    # What another rule of this namespace allows must not reach all that the selector matches.
    allows = (rule.write or not access.write) and (rule.lets_push(secret) or not secret)
    if not (rule.selector and allows and len(possible) == 1):
        yield replace(narrow, namespaces=(access.namespace,), selector=(), default_vault=default)
        return
    yield narrow
    if default and not rule.default_vault:
        yield PolicyRule((access.namespace,), (), default_vault=default)


def _as_json(rule: PolicyRule, vaults: set[str]) -> Json:
    terms = [present(term._asdict() | {"values": [*term.values] or None}) for term in rule.selector]
    fields = {
        "namespaces": not terms and [*rule.namespaces],
        "namespaceSelector": terms and {"matchExpressions": terms},
        "vaults": sorted(vaults),
        "token": rule.credential.token,
        "connectHost": rule.credential.connect_host,
        "defaultVault": rule.default_vault,
        "write": rule.write,
        "pushSecrets": [*rule.push_secrets],
    }
    return {name: value for name, value in fields.items() if value or name == "vaults"}


def _accesses(survey: Survey) -> Iterator[_Access]:
    for address, requests in survey.requests.items():
        for request in requests:
            parent, source, secret = request.parent, request.source, survey.secrets.get(address)
            view = records.view(secret, request.target.record_id) if secret else None
            held = records.read_or_infer(view, request).items if view else request.reported.held
            store = source.generator.store if isinstance(source, GeneratedSource) else None
            for path in source.paths:
                yield _Access(parent, parent.namespace, path, held.get(path), path == store, view)
    # These have no request: filled Secrets, and those whose manifest is invalid for now.
    unclaimed = {secret.address for secret in survey.unclaimed if not records.is_copy(secret)}
    for secret in survey.secrets.values():
        if secret.address in unclaimed or survey.has_invalid_owner(secret):
            record = records.read(secret)
            items: dict[ItemPath, ItemVersion | None] = dict(record.items) if record else {}
            with contextlib.suppress(Problem):
                items.setdefault(ItemPath.parse(secret.annotations.get(ITEM_PATH, "")))
            for path, ref in items.items():
                yield _Access(secret, secret.namespace, path, ref, secret=secret)
    for pusher in (*survey.pushed_secrets, *survey.in_scope(facts.PUSH)):
        with contextlib.suppress(Problem):
            push = push_spec.parse(pusher)
            known = write_records.read(pusher, push.path).known
            pushed = survey.secrets.get(push.request.address)
            consents = pushed and pushed.annotations.get(ALLOW_PUSH) == "true"
            is_refused = facts.condition(pusher, "Synced").reason == Reason.PUSH_NOT_ALLOWED
            by_policy = known and pusher.kind == facts.PUSH and not (consents or is_refused)
            named = push.secret_name if by_policy else ""
            yield _Access(pusher, pusher.namespace, push.path, known, True, push_secret=named)
    # The items that these have made are among the requests. A named namespace may come later.
    for parent in survey.in_scope(facts.CLUSTER_ITEM):
        with contextlib.suppress(Problem):
            paths = cluster_item_spec.parse(parent, Copying()).source.paths
            for name in set(cluster_item_spec.selection(parent).names) - survey.namespaces.keys():
                yield from (_Access(parent, name, path) for path in paths)


def _is_denied(survey: Survey, access: _Access) -> bool:
    """Whether rules that somebody wrote deny this. Having no rules at all does not count."""
    told: list[Condition | ClusterEvent | WriteFailure] = []
    secret = access.secret
    if facts.has_our_status(access.by):
        told = [facts.condition(access.by, "Synced")]
    elif access.write:
        written = write_records.stored(access.by)
        told = [written.problem] if written and written.problem else []
    elif not (secret and facts.holds_items(secret)) or nudges.is_denied(secret):
        told = [*survey.warnings_about(access.by)]
    refused = {each.message for each in told if each.reason == Reason.POLICY_DENIED}
    refused.discard(policy.no_rules().message)
    # A message names only the first vault that was denied. Another counts if it has been read.
    denials = (policy.denied, policy.write_denied)
    messages = {deny(access.namespace, access.path.vault).message for deny in denials}
    return bool(refused & messages or (refused and not access.held))
