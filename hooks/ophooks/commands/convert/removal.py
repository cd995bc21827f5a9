"""Find what would break if ESO were removed, beside the manifests that could not be converted."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ophooks.base.problems import quoted
from ophooks.commands.convert import eso_objects
from ophooks.commands.convert.eso_objects import NEEDS_ESO, STORE_KINDS, TO_CONVERT, Repository
from ophooks.commands.diagnostics import Diagnostic, Level, counted
from ophooks.commands.inputs import helm_kustomize
from ophooks.commands.inputs.documents import Document
from ophooks.commands.inputs.trees import Node

_CHART = "external-secrets"
_RELEASE, _STORE = "ESO's release", "a store of ESO"
_CONNECT = re.compile(r"(?:1|one-?)password|\bconnect\b")
_KIND = re.compile(r"""(?<![\w`])kind["']?:\W{0,3}((?:Cluster)?\w{0,8}Secret(?:Store)?)\b""")
_RESOURCE = r"(?:cluster)?(?:externalsecret|secretstore|pushsecret)"
_COMMAND = re.compile(r"\bkubectl\b|--filename\b")
_ARGUMENT = re.compile(rf"\b{_RESOURCE}s?\b", re.IGNORECASE)
_NO_CODE = re.compile(r"(?:^|\s)#.*|^\s*+echo\s[^|]*+$")
_IN_A_LINE = {
    re.compile(rf"\b{_RESOURCE}s\.external-secrets\.io"): "This waits for or uses a CRD of ESO.",
    re.compile(rf"^\s*+- [\w-]++/{_CHART}\s*+$"): "This needs ESO's release.",
    re.compile(r"\bexternalsecret_(?:status|sync|provider)_"): "This reads a metric of ESO.",
}
_LISTED = re.compile(rf"^\s*+- name: {_CHART}")


def report(repository: Repository) -> None:
    """Add a warning for each line that depends on ESO."""
    flux, messages = _FluxObjects(repository), {}
    for source, document in repository.mentions:
        for line, message in _search_text(document, source.is_script):
            messages[source.name, line] = message
    for source, node in repository.flux_objects:
        for line, message in flux.references(source.file, node):
            messages[source.name, line] = message
    for (file, line), message in messages.items():
        warning = Diagnostic(line, f"{message} Change or remove it.", Level.WARNING, code=NEEDS_ESO)
        repository.diagnostics[file].append(warning)


def verdict(repository: Repository, left: int) -> str:
    """Say whether ESO can be removed once the converted manifests are applied."""
    files = repository.diagnostics.values()
    places = sum(len({each.line for each in file if each.code == NEEDS_ESO}) for file in files)
    if not (left or places):
        return "External Secrets can go once the result is applied: nothing else here needs it."
    causes = [f"{counted(left, 'unconverted manifest')} (see the errors)"] if left else []
    causes += [f"{counted(places, 'reference')} to it (see the warnings)"] if places else []
    verdict = f"External Secrets cannot go yet, because of {' and '.join(causes)}."
    for node in (manifest.node for manifest in repository.manifests) if left else ():
        if "kubernetes" in node.items("spec", "provider") or node.line_of("GithubAccessToken"):
            scope = "GitHub App tokens and the kubernetes store are outside the scope of ophooks"
            return f"{verdict} {scope}, so keep ESO for those."
    return verdict


def _search_text(document: Document, is_script: bool) -> Iterator[tuple[int, str]]:
    """Search line by line, since scripts, templates and patches cannot be parsed."""
    if "notification.toolkit.fluxcd.io/" in (text := document.text):
        return  # Its patterns only filter events.
    kinds = (*TO_CONVERT, *(() if "secretStoreRef" in text else STORE_KINDS))
    runs_commands = "kind: PrometheusRule" not in text  # An alert only suggests them.
    is_flux_template = is_script and "dependsOn" in text
    for number, whole in document.lines.items():
        line = _NO_CODE.sub("", whole)
        named = (kind for kind in _KIND.findall(line) if kind in kinds)
        yield from ((number, f"This names the kind {kind}.") for kind in named)
        if runs_commands and _COMMAND.search(line) and _ARGUMENT.search(line):
            yield number, "This command needs ESO's CRDs."
        if is_flux_template and _LISTED.match(line):
            yield number, "This depends on a part of ESO."
        yield from ((number, why) for form, why in _IN_A_LINE.items() if form.search(line))


class _FluxObjects:
    """Flux's Kustomizations and HelmReleases, and which of them go when ESO does."""

    def __init__(self, repository: Repository) -> None:
        objects = [(source.file, node) for source, node in repository.flux_objects]
        charts = (node for _, node in objects if node.text("spec", "url").endswith(f"/{_CHART}"))
        self._sources = {_CHART, *(node.name for node in charts)}
        # The files with each part of ESO, after those with a release that outlives it.
        self._files: dict[str, set[Path | None]] = {"": set(), _RELEASE: set(), _STORE: set()}
        for manifest in repository.manifests:
            if manifest.kind in STORE_KINDS:
                self._files[_STORE].add(manifest.source.file)
        for path, node in (pair for pair in objects if pair[1].kind == "HelmRelease"):
            if (role := self._role(path, node)) or not _CONNECT.search(node.name):
                self._files[role].add(path)
        # By kind and name: each object's namespace, and the part of ESO that it applies, if any.
        self._roles: defaultdict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
        for path, node in objects:
            self._roles[node.kind, node.name].append((node.namespace, self._role(path, node)))

    def references(self, file: Path | None, node: Node) -> Iterator[tuple[int, str]]:
        for entry in node.entries("spec", "dependsOn"):
            if target := self._describe(node.kind, entry, node.namespace):
                yield entry.line, f"This depends on {target}."
        is_release = self._role(file, node) == _RELEASE
        checks = node.entries("spec", "healthChecks") + node.entries("spec", "healthCheckExprs")
        for entry in checks:
            kind, line = entry.text("kind"), entry.at("kind").line
            if eso_objects.GROUP.match(entry.text("apiVersion")):
                yield line, f"This health check waits for ESO's kind {quoted(kind)}."
            elif not is_release and (target := self._describe(kind, entry, "")):
                yield line, f"This health check waits for {target}."

    def _describe(self, kind: str, reference: Node, namespace: str) -> str:
        """Describe the object that a reference names, or return "" if that outlives ESO."""
        name, namespace = reference.text("name"), reference.text("namespace") or namespace
        # kustomize often sets the namespace, so an object or a reference without one fits any.
        named = self._roles[kind, name]
        roles = [role for own, role in named if not namespace or own in ("", namespace)]
        role = next(filter(None, roles), "") if roles else _role_by_name(name)
        return role and f"the {kind} {quoted(name)}, which applies {role}"

    def _role(self, file: Path | None, node: Node) -> str:
        """Return the part of ESO that an object applies, unless it also installs something else."""
        if node.kind != "Kustomization":
            is_chart = node.text("spec", "chart", "spec", "chart") == _CHART
            has_source = node.text("spec", "chartRef", "name") in self._sources
            return _RELEASE if is_chart or has_source else ""
        if not (folder := helm_kustomize.flux_folder(file, node)):
            return _role_by_name(node.name)
        applied = helm_kustomize.built_files(folder)
        return next((role for role, files in self._files.items() if applied & files), "")


def _role_by_name(name: str) -> str:
    """Go by the name of an object whose content is not in the input."""
    return "a part of ESO, to judge by its name" if _CHART in name else ""
