"""Check policy files, and the vaults that manifests read and write against them.

A rule may go by a namespace or its labels, which the input need not tell. Where the answer depends
on such a rule, the result is a warning that says what is missing.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from itertools import product, starmap
from pathlib import Path
from typing import NamedTuple

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import ALLOW_PUSH
from ophooks.base.problems import Problem, listed, quoted
from ophooks.commands.diagnostics import Diagnostic, DiagnosticError, FileReport, Level, problem_of
from ophooks.commands.inputs import documents, files, helm_kustomize
from ophooks.commands.inputs.files import Input
from ophooks.commands.inputs.trees import Builder, Node
from ophooks.commands.inputs.variables import has_variable
from ophooks.commands.validate.parse_manifest import is_cluster_item, line_of_item
from ophooks.commands.validate.review import Ask, Review, StatedPush
from ophooks.onepassword import policy
from ophooks.onepassword.items import ItemPath, looks_like_id
from ophooks.onepassword.policy import ListedVaults, NamespaceRules, PolicyRule, Requirement
from ophooks.resources.requests import GeneratedSource

_NAME_LABEL = "kubernetes.io/metadata.name"
_NAMESPACE = re.compile(r"kind\W{1,9}Namespace")
_NEEDS_CONSENT = f'Its Secret needs {ALLOW_PUSH}: "true", or a policy rule\'s pushSecrets.'
_NO_NAMESPACE = "the namespace is not known. Set metadata.namespace, or give --namespace."
_NO_LABELS = 'the labels of the namespace "{}" are not known. Add its Namespace manifest, once.'
_NO_IDS = "only 1Password knows which ID has which title. Give a snapshot as --vault-file."
_NO_VALUE = "a vault's name has a ${VARIABLE}. Check the files with its value."


class Namespaces:
    """The labels of the input's Namespace manifests."""

    def __init__(self) -> None:
        # None where two manifests differ, or where a patch or a variable may change a label.
        self.labels: dict[str, Json | None] = {}

    def read(self, source: Input) -> Input:
        nodes: list[Node] = []
        for document in documents.split(source.content):
            with suppress(DiagnosticError):  # `review_file` reports it.
                roots = document.nodes(Builder()) if _NAMESPACE.search(document.text) else ()
                nodes += (node for root in roots for node in documents.unlisted(root))
        for node in (node for node in nodes if node.is_core("Namespace")):
            labels = {key: label.value for key, label in node.items("metadata", "labels").items()}
            may_change = re.search(r"[${]\{", repr(labels)) or helm_kustomize.is_patch(source.file)
            if self.labels.setdefault(node.name, labels) != labels or may_change:
                self.labels[node.name] = None
        return source

    def meets(self, terms: Sequence[Requirement], namespace: str) -> bool | None:
        """Whether a namespace meets a selector's terms, or None if that is not known."""
        stated = self.labels.get(namespace)
        labels = (stated or {}) | {_NAME_LABEL: namespace}
        known = [term for term in terms if stated is not None or term.key == _NAME_LABEL]
        if namespace and not all(term.is_met_by(labels) for term in known):
            return False
        return True if not terms or (namespace and len(known) == len(terms)) else None

    def selects(self, selector: Json, namespace: str) -> bool:
        """Whether a ClusterOnePasswordItem's selector is known to match."""
        return bool(self.meets(list(policy.requirements(selector)), namespace))


class _Access(NamedTuple):
    """What a manifest does with a vault. `secret` is one that only the policy can let it push."""

    vault: str
    write: bool = False
    secret: str = ""

    def unsure(self, why: str) -> Diagnostic:
        message = f"The policy may deny the vault {quoted(self.vault)}: {why}"
        return Diagnostic(None, message, Level.WARNING)

    def is_granted_by(self, rule: PolicyRule) -> bool:
        """Whether a rule gives this kind of access to its vaults."""
        return (rule.write or not self.write) and (not self.secret or rule.lets_push(self.secret))


class Policies:
    """The policy files of one run. A manifest must pass each.

    `vaults` gives those that a token sees, to match titles to IDs.
    """

    def __init__(self, paths: Sequence[Path], vaults: ListedVaults | None) -> None:
        self.namespaces = Namespaces()
        read = [_PolicyFile(path, self.namespaces, vaults) for path in paths]
        self.reports = [file.report for file in read]
        self._files = [file for file in read if not file.report.diagnostics]

    def read_labels(self, sources: Iterable[Input]) -> Iterable[Input]:
        """Return the sources again. A policy needs all labels before the first is checked."""
        sources = map(self.namespaces.read, sources)
        sources = list(sources) if self._files else sources
        for file in self._files:
            file.report.diagnostics += file.clashing_defaults()
        return sources

    def check(self, review: Review, source: Input, unsure: Level = Level.WARNING) -> None:
        """Check a file's reads and writes. `unsure` is the level of "may deny" for a Secret."""
        for file in self._files:
            # A kustomization's namespace replaces the one that a manifest states.
            given = helm_kustomize.namespace_of(source.file)
            suffix = f" ({file.report.name})" if len(self.reports) > 1 else ""
            for ask in review.asks:
                for fault in file.check_ask(ask, "" if is_cluster_item(ask.manifest) else given):
                    level = unsure if fault.level is Level.WARNING else fault.level
                    named = replace(fault, message=fault.message + suffix, level=level)
                    review.add(ask.manifest, [named])
                    ask.is_allowed &= level is Level.NOTE
            for push in review.pushes:
                if denial := file.check_push(push, given or push.manifest.namespace):
                    review.add(push.manifest, [replace(denial, message=denial.message + suffix)])
        for manifest, _, _, is_allowed in () if self._files else review.pushes:
            if is_allowed is False:
                review.add(manifest, [manifest.at("spec", "secretName").note(_NEEDS_CONSENT)])


class _PolicyFile:
    def __init__(self, path: Path, namespaces: Namespaces, vaults: ListedVaults | None) -> None:
        self._namespaces, self._vaults = namespaces, vaults
        self._nodes: dict[PolicyRule, Node] = {}  # Each rule, in the policy's order.
        self._matching, self._check = cache(self._find_matching), cache(self._judge)
        self.report, content = FileReport(str(path)), files.read(path)
        try:
            is_too_large = len(content) > policy.MAX_BYTES
            roots = [] if is_too_large else documents.roots(content, all_text=True)
            nodes = (node for root in roots for node in root.entries("rules"))
            self._nodes = dict(zip(policy.parse(content).rules, nodes, strict=True))
        except DiagnosticError as error:
            self.report.diagnostics.append(error.diagnostic)
        except Problem as problem:
            root = next(filter(_is_invalid, roots), None) if problem.where else None
            whole = Diagnostic(None, problem.message)
            self.report.diagnostics += root.errors(problem) if root else [whole]

    def clashing_defaults(self) -> Iterator[Diagnostic]:
        """Find each rule that gives a namespace, or a pattern of names, a second default."""
        patterns = [name for rule in self._nodes if rule.default_vault for name in rule.namespaces]
        for name in dict.fromkeys((*patterns, *self._namespaces.labels)) if patterns else ():
            rules = [rule for rule in self.rules(name).rules if rule.default_vault]
            for rule in rules:
                if rule.default_vault.casefold() != rules[0].default_vault.casefold():
                    message = (
                        f"The rule of line {self._nodes[rules[0]].line} gives {quoted(name)} the "
                        f"defaultVault {quoted(rules[0].default_vault)} already. Keep one."
                    )
                    yield self._nodes[rule].at("defaultVault").error(message)

    def check_ask(self, ask: Ask, given: str) -> Iterator[Diagnostic]:
        """Check what a manifest reads and stores, in each namespace that it is known to reach."""
        namespace = given or ask.request.parent.namespace
        ask.rules = ask.rules or self.rules(namespace)
        source, names, known = ask.request.source, [], self._namespaces
        if ask.selector is not None and not namespace:
            names = [name for name in known.labels if known.selects(ask.selector, name)]
        if names:
            message = f"Its selector was checked against the policy only for {listed(names)}."
            yield ask.manifest.at("spec", "namespaceSelector").note(message)
        store = source.generator.store if isinstance(source, GeneratedSource) else None
        for name, path in product(names or [namespace], source.paths):
            if fault := self._check(name, _Access(path.vault, write=path == store)):
                yield replace(fault, line=line_of_item(ask.manifest, ask.request, path))

    def check_push(self, stated: StatedPush, namespace: str) -> Diagnostic | None:
        manifest, at, push, is_allowed = stated
        if fault := self._check(namespace, _Access(push.path.vault, write=True)):
            return replace(fault, line=at.line)
        fault = self._check(namespace, _Access(push.path.vault, True, push.secret_name))
        if is_allowed or not fault:
            return None
        # A Secret that is made elsewhere may have the annotation.
        level = Level.NOTE if is_allowed is None else fault.level
        return Diagnostic(manifest.at("spec", "secretName").line, _NEEDS_CONSENT, level)

    def rules(self, namespace: str, also: int = -1) -> NamespaceRules:
        """Return the rules that are known to match a namespace, and the one at the index `also`."""
        rules, sure = self._matching(namespace)
        return NamespaceRules(namespace, tuple(rules[n] for n in sorted({*sure, also} - {-1})))

    def _find_matching(self, namespace: str) -> tuple[list[PolicyRule], set[int]]:
        """Return the rules that may match a namespace, and the indexes of those that surely do."""
        rules: list[PolicyRule] = []
        sure, namespace = set(), "" if has_variable(namespace) else namespace
        for rule in self._nodes:
            is_named = any(fnmatchcase(namespace, pattern) for pattern in rule.namespaces)
            meets = self._namespaces.meets(rule.selector, namespace)
            if (is_named or not namespace) and meets is not False:
                sure |= {len(rules)} if is_named and meets else set()
                rules.append(rule)
        return rules, sure

    def _judge(self, namespace: str, access: _Access) -> Diagnostic | None:
        """Return an error if the policy denies an access, and a warning if it may."""
        rules, sure = self._matching(namespace)
        # If some of the uncertain rules together lead to a denial, then one or none of them does.
        cases = [-1, *(index for index in range(len(rules)) if index not in sure)]
        faults = [self._fault(self.rules(namespace, index), access) for index in cases]
        if not any(faults):
            return None
        # It may take several to allow it: one with the default, and one with the vault.
        meant = {access.vault}
        if access.vault == ".":
            fixed = {rules[index].default_vault.casefold() for index in sure} - {""}
            meant = set() if len(fixed) > 1 else fixed or {rule.default_vault for rule in rules}
        able = (rule for rule in rules if access.is_granted_by(rule))
        may_pass = cases[2:] and any(starmap(PolicyRule.names, product(able, meant - {""})))
        if may_pass or not all(faults):
            is_known = namespace and not has_variable(namespace)
            return access.unsure(_NO_LABELS.format(namespace) if is_known else _NO_NAMESPACE)
        fault = max(filter(None, faults), key=lambda fault: fault.level is Level.WARNING)
        use = f"{'write to' if access.write else 'read'} the vault {quoted(access.vault)}"
        anywhere = Diagnostic(None, f"The policy lets no namespace {use}.")
        return fault if namespace or fault.level is Level.WARNING else anywhere

    def _fault(self, rules: NamespaceRules, access: _Access) -> Diagnostic | None:
        """Return what the hooks would say under these rules, as far as names can tell."""
        vaults = self._vaults or (lambda _: ())
        try:
            vault = rules.resolved(ItemPath(access.vault, "")).vault
        except Problem as problem:
            return Diagnostic(None, problem.message)
        if rule := rules.rule_for(vault, vaults):
            grant = rules.grant(rule.credential, write=access.write, secret=access.secret)
            if not access.write or grant.allows(vault, vaults(rule.credential)):
                return None
        names = [name for rule in rules.rules if access.is_granted_by(rule) for name in rule.vaults]
        if names and (has_variable(vault) or "${" in "".join((vault, *names))):
            return access.unsure(_NO_VALUE)
        if not self._vaults and any(looks_like_id(name) != looks_like_id(vault) for name in names):
            return access.unsure(_NO_IDS)
        denied = policy.write_denied if access.write else policy.denied
        return Diagnostic(None, denied(rules.namespace, vault).message)


def _is_invalid(root: Node) -> bool:
    return bool(problem_of(policy.parse, json.dumps(_as_text(root)).encode()))


def _as_text(node: Node) -> object:
    """Return a value as the policy's parser reads it, with "" for what is empty."""
    values = {key: _as_text(child) for key, child in node.children.items()}
    if isinstance(node.value, list):
        return list(values.values())
    return values if isinstance(node.value, dict) else node.value or ""
