"""Work out the narrowest policy that allows what a cluster reads and writes now."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import yaml

from ophooks.base.metadata_keys import ALLOW_PUSH, ITEM_PATH, Copying
from ophooks.base.problems import Problem, Reason, printable
from ophooks.commands.doctor import facts
from ophooks.commands.doctor.facts import ClusterEvent
from ophooks.commands.doctor.survey import Survey
from ophooks.kube.objects import Resource, Secret
from ophooks.onepassword import policy
from ophooks.onepassword.items import ItemPath, ItemVersion
from ophooks.push import write_records
from ophooks.push.write_records import WriteFailure
from ophooks.resources import cluster_item_spec, push_spec
from ophooks.resources.requests import Condition, GeneratedSource
from ophooks.secrets import nudges, records

_NEEDS = (*facts.ASKING, facts.CLUSTER_ITEM, facts.PUSH, *facts.CONTROLLERS, "Event")


class _Access(NamedTuple):
    by: Resource
    namespace: str
    path: ItemPath
    held: ItemVersion | None = None  # What the path has led to.
    write: bool = False
    secret: Secret | None = None
    push_secret: str = ""  # One that is pushed with the policy's consent, and not with its own.


def gaps(survey: Survey) -> list[str]:
    """Return why the cluster was not seen in full."""
    narrowed = [f"only the namespace {survey.namespace} was read"] if survey.namespace else []
    return [*narrowed, *survey.why_not(*_NEEDS)]


def as_yaml(survey: Survey) -> str:
    """Return the policy file. After a partial view it is all comments, which nothing accepts."""
    vaults: dict[tuple[str, bool, str], set[str]] = {}
    remarks = set()
    for access in _accesses(survey):
        # A title leads to only one of the vaults that have it, so the ID in use is named too.
        names = {access.path.vault, *([access.held.vault_id] if access.held else [])}
        names.discard(policy.ALL_VAULTS)
        by = facts.full_name(access.by)
        if not _is_served(survey, access.namespace):
            remarks.add(f"Left out, since nothing serves {access.namespace}: {by}")
        elif _is_denied(survey, access):
            remarks.add(f"Left out, since the present policy denies it: {by}")
        elif not names:
            remarks.add(f'Left out, since "*" would allow every vault. Add the ID for {by}')
        else:
            rule = (access.namespace, access.write, access.push_secret)
            vaults.setdefault(rule, set()).update(names)
    for parent in survey.in_scope(facts.CLUSTER_ITEM):
        if "namespaceSelector" in facts.dig(parent.raw, "spec"):
            remarks.add(f"Add a rule for each namespace that {parent.reference} selects later.")

    rules = []
    for (namespace, write, secret), names in sorted(vaults.items()):
        if needed := sorted(names if write else names - vaults.get((namespace, True, ""), set())):
            rules.append(f"  - namespaces: {_quoted([namespace])}\n    vaults: {_quoted(needed)}")
            rules += ["    write: true"] if write else []
            rules += [f"    pushSecrets: {_quoted([secret])}"] if secret else []
    text = "\n".join(["rules:", *rules]) if rules else "rules: []"
    head = ["The vaults that each namespace uses, as its manifests name them and by ID."]
    if missing := gaps(survey):
        head = [f"INCOMPLETE, so the rules are comments: {'; '.join(missing)}."]
    lines = [*head, *sorted(remarks), *(text.split("\n") if missing else ())]
    return "".join(f"# {printable(line)}\n" for line in lines) + ("" if missing else f"{text}\n")


def _quoted(names: list[str]) -> str:
    """Return a list on one line, which any YAML reader takes for text."""
    return yaml.dump(
        names, default_style='"', default_flow_style=True, allow_unicode=True, width=2**30
    ).strip()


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
            named = push.secret_name if known and _rests_on_policy(survey, push) else ""
            yield _Access(pusher, pusher.namespace, push.path, known, True, push_secret=named)
    # The items that these have made are among the requests. A named namespace may come later.
    for parent in survey.in_scope(facts.CLUSTER_ITEM):
        with contextlib.suppress(Problem):
            paths = cluster_item_spec.parse(parent, Copying()).source.paths
            for name in set(cluster_item_spec.selection(parent).names) - survey.namespaces.keys():
                yield from (_Access(parent, name, path) for path in paths)


def _rests_on_policy(survey: Survey, push: push_spec.Push) -> bool:
    """Whether a OnePasswordPush may copy a Secret that has no annotation to allow it."""
    secret = survey.secrets.get(push.request.address)
    is_annotated = secret and secret.annotations.get(ALLOW_PUSH) == "true"
    is_refused = facts.condition(push.parent, "Synced").reason == Reason.PUSH_NOT_ALLOWED
    return push.parent.kind == facts.PUSH and not (is_annotated or is_refused)


def _is_served(survey: Survey, namespace: str) -> bool:
    servers = [*survey.operators, *([survey.service] if survey.service else [])]
    is_unknown = not servers or (survey.is_installed and not survey.service)
    return is_unknown or any(program.serves(namespace) for program in servers)


def _is_denied(survey: Survey, access: _Access) -> bool:
    """Whether rules that somebody wrote deny this. Having no rules at all does not count."""
    told: list[Condition | ClusterEvent | WriteFailure] = []
    if facts.has_our_status(access.by):
        told = [facts.condition(access.by, "Synced")]
    elif access.write:
        written = write_records.stored(access.by)
        told = [written.problem] if written and written.problem else []
    elif not (access.secret and facts.holds_items(access.secret)) or nudges.is_denied(
        access.secret
    ):
        told = [*survey.warnings_about(access.by)]
    refused = {each.message for each in told if each.reason == Reason.POLICY_DENIED}
    refused.discard(policy.no_rules().message)
    # A message names only the first vault that was denied. Another counts if it has been read.
    denials = (policy.denied, policy.write_denied)
    messages = {deny(access.namespace, access.path.vault).message for deny in denials}
    return bool(refused & messages or (refused and not access.held))
