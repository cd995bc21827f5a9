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
from itertools import product
from pathlib import Path

from ophooks.base.formats import Json, present
from ophooks.base.metadata_keys import ALLOW_PUSH
from ophooks.base.problems import Problem, listed, quoted
from ophooks.commands.diagnostics import Diagnostic, DiagnosticError, FileReport, Level
from ophooks.commands.inputs import documents, files, helm_kustomize
from ophooks.commands.inputs.files import Input
from ophooks.commands.inputs.trees import Builder, Node
from ophooks.commands.inputs.variables import has_variable
from ophooks.commands.validate import parse_manifest
from ophooks.commands.validate.file_checks import Ask, StatedPush
from ophooks.commands.validate.review import Review
from ophooks.onepassword import policy
from ophooks.onepassword.items import ItemPath, looks_like_id
from ophooks.onepassword.policy import ListedVaults, NamespaceRules, PolicyRule, Requirement
from ophooks.resources.requests import GeneratedSource

_NAME_LABEL = "kubernetes.io/metadata.name"
_NAMESPACE = re.compile(r"kind\W{1,9}Namespace")
_NO_LABELS = (
    "the labels of the namespace {} are not known. Add one Namespace manifest that has them."
)
_NEEDS_CONSENT = f'Its Secret needs {ALLOW_PUSH}: "true", or a policy rule\'s pushSecrets.'


class Namespaces:
    """The labels of the input's Namespace manifests."""

    def __init__(self) -> None:
        # None where two manifests differ, or where a patch or a variable may change a label.
        self.labels: dict[str, Json | None] = {}

    def read(self, source: Input) -> Input:
        parts = (part for part in documents.split(source.content) if _NAMESPACE.search(part.text))
        for part in parts:
            with suppress(DiagnosticError):  # `review_file` reports it.
                for node in (
                    node for root in part.nodes(Builder()) for node in documents.unlisted(root)
                ):
                    if node.is_core("Namespace"):
                        self._add(node, is_patch=helm_kustomize.is_patch(source.path))
        return source

    def _add(self, node: Node, *, is_patch: bool) -> None:
        labels = {key: label.value for key, label in node.items("metadata", "labels").items()}
        labels[_NAME_LABEL] = node.name
        is_other = self.labels.setdefault(node.name, labels) != labels
        if is_other or is_patch or re.search(r"\$\{|\{\{", repr(labels)):
            self.labels[node.name] = None

    def meets(self, terms: Iterable[Requirement], namespace: str) -> bool | None:
        """Whether a namespace meets a selector's terms, or None if that is not known."""
        labels = self.labels.get(namespace)
        results = {
            term.is_met_by(labels or {_NAME_LABEL: namespace})
            if labels or (namespace and term.key == _NAME_LABEL)
            else None
            for term in terms
        }
        return False if False in results else None if None in results else True

    def selects(self, selector: Json, namespace: str) -> bool:
        """Whether a ClusterOnePasswordItem's selector is known to match."""
        wanted = present(selector.get("matchLabels") or {})
        terms = [Requirement(key, "In", (value,)) for key, value in wanted.items()]
        for term in selector.get("matchExpressions") or ():
            terms.append(Requirement(term["key"], term["operator"], term.get("values") or ()))
        return bool(self.meets(terms, namespace))


class Policies:
    """The policy files of one run. A manifest must pass each.

    `listed` gives a token's vaults, to match titles to IDs.
    """

    def __init__(self, paths: Sequence[Path], listed: ListedVaults | None) -> None:
        self.namespaces = Namespaces()
        self._files = [_PolicyFile(path, self.namespaces, listed) for path in paths]
        self.reports = [file.report for file in self._files]
        self._files = [file for file in self._files if not file.report.diagnostics]

    def read_labels(self, sources: Iterable[Input]) -> Iterable[Input]:
        """Return the sources again. A policy needs all labels before the first is checked."""
        sources = map(self.namespaces.read, sources)
        sources = list(sources) if self._files else sources
        for file in self._files:
            file.check_defaults()
        return sources

    def check(self, review: Review, source: Input, unsure: Level = Level.WARNING) -> None:
        """Check a file's reads and writes. `unsure` is the level of "may deny" for a Secret."""
        # A kustomization's namespace replaces the one that a manifest states.
        given = helm_kustomize.namespaces_of(source.path) if source.path and self._files else []
        for file in self._files:
            suffix = f" ({file.report.name})" if self._files[1:] else ""
            for ask in review.asks:
                stated = [ask.request.parent.namespace]
                is_own = parse_manifest.is_cluster_item(ask.manifest)
                namespace = (stated if is_own else given or stated)[0]
                ask.rules = ask.rules or file.rules(namespace)
                for fault in file.check_ask(ask, namespace):
                    level = unsure if fault.level is Level.WARNING else fault.level
                    review.add(
                        ask.manifest, [replace(fault, message=fault.message + suffix, level=level)]
                    )
                    ask.is_allowed &= level is Level.NOTE
            for push in review.pushes:
                if denial := file.check_push(push, (given or [push.manifest.namespace])[0]):
                    review.add(push.manifest, [replace(denial, message=denial.message + suffix)])
        for push in () if self._files else review.pushes:
            if push.is_allowed is False:
                review.add(
                    push.manifest, [push.manifest.at("spec", "secretName").note(_NEEDS_CONSENT)]
                )


class _PolicyFile:
    def __init__(self, path: Path, namespaces: Namespaces, listed: ListedVaults | None) -> None:
        self._namespaces, self._listed = namespaces, listed
        self._nodes: dict[PolicyRule, Node] = {}  # Each rule, in the policy's order.
        self._matching = cache(self._find_matching)
        self.report, content = FileReport(str(path)), files.read(path)
        try:
            roots = (
                documents.roots(content, all_text=True) if len(content) <= policy.MAX_BYTES else []
            )
            nodes = (node for root in roots for node in root.entries("rules"))
            self._nodes = dict(zip(policy.parse(content).rules, nodes, strict=True))
        except DiagnosticError as error:
            self.report.diagnostics.append(error.diagnostic)
        except Problem as problem:
            root = next(filter(_is_invalid, roots), None)
            for fault in (problem, *problem.others):
                line = root.at(*fault.where).line if root and fault.where else None
                self.report.diagnostics.append(Diagnostic(line, fault.message))

    def check_defaults(self) -> None:
        """Report each rule that gives a namespace, or a pattern of names, a second default."""
        patterns = [name for rule in self._nodes if rule.default_vault for name in rule.namespaces]
        for name in dict.fromkeys((*patterns, *self._namespaces.labels)) if patterns else ():
            rules = [rule for rule in self.rules(name).rules if rule.default_vault]
            for rule in rules:
                if rule.default_vault.casefold() != rules[0].default_vault.casefold():
                    message = (
                        f"The rule of line {self._nodes[rules[0]].line} gives {quoted(name)} the "
                        f"defaultVault {quoted(rules[0].default_vault)} already. Keep one."
                    )
                    self.report.diagnostics.append(
                        self._nodes[rule].at("defaultVault").error(message)
                    )

    def check_ask(self, ask: Ask, namespace: str) -> Iterator[Diagnostic]:
        """Check what a manifest reads and stores, in each namespace that it is known to reach."""
        source, names = ask.request.source, [namespace]
        if ask.selector is not None and not namespace:
            known = self._namespaces
            if selected := [name for name in known.labels if known.selects(ask.selector, name)]:
                names = selected
                message = f"Its selector was checked against the policy only for {listed(names)}."
                yield ask.manifest.at("spec", "namespaceSelector").note(message)
        store = source.generator.store if isinstance(source, GeneratedSource) else None
        for name, path in product(names, source.paths):
            if fault := self._check(name, path, write=path == store):
                yield replace(
                    fault, line=parse_manifest.line_of_item(ask.manifest, ask.request, path)
                )

    def check_push(self, stated: StatedPush, namespace: str) -> Diagnostic | None:
        manifest, at, push, is_allowed = stated
        if fault := self._check(namespace, push.path, write=True):
            return replace(fault, line=at.line)
        fault = self._check(namespace, push.path, write=True, secret=push.secret_name)
        if is_allowed or not fault:
            return None
        # A Secret that is made elsewhere may have the annotation.
        level = Level.NOTE if is_allowed is None else fault.level
        return Diagnostic(manifest.at("spec", "secretName").line, _NEEDS_CONSENT, level)

    def rules(self, namespace: str, also: PolicyRule | None = None) -> NamespaceRules:
        """Return the rules that are known to match a namespace, and `also` in its place."""
        matching = self._matching(namespace).items()
        return NamespaceRules(
            namespace, tuple(rule for rule, is_sure in matching if is_sure or rule is also)
        )

    def _find_matching(self, namespace: str) -> dict[PolicyRule, bool]:
        """Return the rules that may match a namespace, and whether they surely do."""
        matching, namespace = {}, "" if has_variable(namespace) else namespace
        for rule in self._nodes:
            is_named = any(fnmatchcase(namespace, pattern) for pattern in rule.namespaces)
            meets = self._namespaces.meets(rule.selector, namespace)
            if (is_named or not namespace) and meets is not False:
                matching[rule] = bool(is_named and meets)
        return matching

    def _check(
        self, namespace: str, path: ItemPath, *, write: bool, secret: str = ""
    ) -> Diagnostic | None:
        """Return an error if the policy denies a path, and a warning if it may."""
        matching = self._matching(namespace)
        # If some of the uncertain rules together lead to a denial, then one or none of them does.
        uncertain = (rule for rule in matching if not matching[rule])
        cases = [self.rules(namespace, rule) for rule in (None, *uncertain)]
        faults = [self._fault(rules, path, write, secret) for rules in cases]
        if not any(faults):
            return None
        if all(faults) and not _may_pass(matching, path, write, secret):
            fault = max(filter(None, faults), key=lambda fault: fault.level is Level.WARNING)
            use = f"{'write to' if write else 'read'} the vault {quoted(path.vault)}"
            anywhere = Diagnostic(None, f"The policy lets no namespace {use}.")
            return fault if namespace or fault.level is Level.WARNING else anywhere
        if namespace and not has_variable(namespace):
            return _unsure(path, _NO_LABELS.format(quoted(namespace)))
        return _unsure(
            path, "the namespace is not known. Set metadata.namespace, or give --namespace."
        )

    def _fault(
        self, rules: NamespaceRules, path: ItemPath, write: bool, secret: str
    ) -> Diagnostic | None:
        """Return what the hooks would say under these rules, as far as names can tell."""
        vaults = self._listed or (lambda _: ())
        try:
            vault = rules.resolved(path).vault
            if rule := rules.rule_for(vault, vaults):
                grant = rules.grant(rule.credential, write=write, secret=secret)
                if not write or grant.allows(vault, vaults(rule.credential)):
                    return None
        except Problem as problem:
            return Diagnostic(None, problem.message)
        names = [name for rule in rules.rules if rule.write or not write for name in rule.vaults]
        if names and (has_variable(vault) or "${" in "".join((vault, *names))):
            return _unsure(path, "a vault's name has a ${VARIABLE}. Check the substituted files.")
        if not self._listed and any(looks_like_id(name) != looks_like_id(vault) for name in names):
            return _unsure(
                path,
                "only 1Password knows which ID has which title. Give a snapshot as --vault-file.",
            )
        return Diagnostic(
            None, (policy.write_denied if write else policy.denied)(rules.namespace, vault).message
        )


def _may_pass(matching: dict[PolicyRule, bool], path: ItemPath, write: bool, secret: str) -> bool:
    """Whether uncertain rules may allow a path together: with a default, a token and a right."""
    vaults = {path.vault}
    if path.vault == ".":
        sure = {rule.default_vault.casefold() for rule in matching if matching[rule]} - {""}
        vaults = set() if len(sure) > 1 else sure or {rule.default_vault for rule in matching}
    rules = [rule for rule in matching if any(map(rule.names, vaults - {""}))]
    is_able = any(rule.write >= write and (not secret or rule.lets_push(secret)) for rule in rules)
    return is_able and sum(not is_sure for is_sure in matching.values()) > 1


def _unsure(path: ItemPath, why: str) -> Diagnostic:
    return Diagnostic(
        None, f"The policy may deny the vault {quoted(path.vault)}: {why}", Level.WARNING
    )


def _is_invalid(root: Node) -> bool:
    with suppress(Problem):
        policy.parse(json.dumps(root.value).encode())
        return False
    return True
