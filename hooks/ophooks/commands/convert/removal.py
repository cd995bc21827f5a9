"""Find what would break if ESO were removed, beside the manifests that could not be converted."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ophooks.base.problems import quoted
from ophooks.commands.convert.eso_objects import GROUP, NEEDS_ESO, TO_CONVERT, ScannedFile
from ophooks.commands.convert.inventory import STORE_KINDS
from ophooks.commands.diagnostics import Level, counted
from ophooks.commands.inputs import helm_kustomize
from ophooks.commands.inputs.trees import Node

_CHART = "external-secrets"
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
_OUT_OF_SCOPE = (
    "GitHub App tokens and the kubernetes store are outside the scope of ophooks, so keep ESO for "
    "those."
)


def report(files: Sequence[ScannedFile]) -> None:
    """Add a warning to the files for each line that depends on ESO."""
    flux = _FluxObjects(files)
    for file in files:
        messages = dict(_search_text(file)) | dict(flux.references(file))
        for line, message in messages.items():
            file.report(line, f"{message} Change or remove it.", Level.WARNING, NEEDS_ESO)


def verdict(files: Sequence[ScannedFile], left: int) -> str:
    """Say whether ESO can be removed once the converted manifests are applied."""
    places = {
        (file.source.name, diagnostic.line)
        for file in files
        for diagnostic in file.diagnostics
        if diagnostic.code == NEEDS_ESO
    }
    if not (left or places):
        return "External Secrets can go once the result is applied: nothing else here needs it."
    causes = [f"{counted(left, 'unconverted manifest')} (see the errors)"] if left else []
    causes += [f"{counted(len(places), 'reference')} to it (see the warnings)"] if places else []
    nodes = (eso_object.node for file in files for eso_object in file.objects)
    scope = f" {_OUT_OF_SCOPE}" if left and any(map(_is_out_of_scope, nodes)) else ""
    return f"External Secrets cannot go yet, because of {' and '.join(causes)}.{scope}"


def _is_out_of_scope(node: Node) -> bool:
    is_store = "kubernetes" in node.at("spec", "provider").children
    return is_store or node.line_of("GithubAccessToken") is not None


def _search_text(file: ScannedFile) -> Iterator[tuple[int, str]]:
    """Search line by line, since scripts, templates and patches cannot be parsed."""
    for document in file.mentions:
        text = document.text
        if "notification.toolkit.fluxcd.io/" in text:
            continue  # Its patterns only filter events.
        kinds = (*TO_CONVERT, *(() if "secretStoreRef" in text else STORE_KINDS))
        runs_commands = "kind: PrometheusRule" not in text  # An alert only suggests them.
        is_flux_template = file.source.is_script and "dependsOn" in text
        for number, whole in enumerate(text.split("\n"), document.first_line):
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

    def __init__(self, files: Sequence[ScannedFile]) -> None:
        objects = [(file.source.file, node) for file in files for node in file.flux_objects]
        self._sources = {_CHART} | {
            node.name for _, node in objects if node.text("spec", "url").endswith(f"/{_CHART}")
        }
        releases = [(path, node) for path, node in objects if node.kind == "HelmRelease"]
        eso = {path for path, node in releases if self._installs_eso(node)}
        stores = {
            file.source.file
            for file in files
            for each in file.objects
            if each.node.kind in STORE_KINDS
        }
        self._contents = {"ESO's release": eso, "a store of ESO": stores}
        self._other_releases = {
            path
            for path, node in releases
            if not (self._installs_eso(node) or _CONNECT.search(node.name))
        }
        # By kind and name: each object's namespace, and the part of ESO that it applies, if any.
        self._roles: dict[tuple[str, str], list[tuple[str, str]]] = {}
        for path, node in objects:
            role = (node.namespace, self._role(path, node))
            self._roles.setdefault((node.kind, node.name), []).append(role)

    def references(self, file: ScannedFile) -> Iterator[tuple[int, str]]:
        for node in file.flux_objects:
            for entry in node.entries("spec", "dependsOn"):
                if target := self._describe(node.kind, entry, node.namespace):
                    yield entry.line, f"This depends on {target}."
            is_release = self._role(file.source.file, node) == "ESO's release"
            for name in ("healthChecks", "healthCheckExprs"):
                for entry in node.entries("spec", name):
                    kind, line = entry.text("kind"), entry.at("kind").line
                    if GROUP.match(entry.text("apiVersion")):
                        yield line, f"This health check waits for ESO's kind {quoted(kind)}."
                    elif not is_release and (target := self._describe(kind, entry, "")):
                        yield line, f"This health check waits for {target}."

    def _describe(self, kind: str, reference: Node, namespace: str) -> str:
        """Describe the object that a reference names, or return "" if that outlives ESO."""
        name, namespace = reference.text("name"), reference.text("namespace") or namespace
        # kustomize often sets the namespace, so an object or a reference without one fits any.
        roles = [
            role
            for own, role in self._roles.get((kind, name), [])
            if own == namespace or not (own and namespace)
        ]
        role = next(filter(None, roles), "") if roles else _role_by_name(name)
        return role and f"the {kind} {quoted(name)}, which applies {role}"

    def _installs_eso(self, release: Node) -> bool:
        chart = release.text("spec", "chart", "spec", "chart")
        return chart == _CHART or release.text("spec", "chartRef", "name") in self._sources

    def _role(self, file: Path | None, node: Node) -> str:
        """Return the part of ESO that an object applies, unless it also installs something else."""
        if node.kind != "Kustomization":
            return "ESO's release" if self._installs_eso(node) else ""
        if not (folder := helm_kustomize.flux_folder(file, node)):
            return _role_by_name(node.name)
        applies = helm_kustomize.built_files(folder).intersection
        role = next((role for role, paths in self._contents.items() if applies(paths)), "")
        return "" if applies(self._other_releases) else role


def _role_by_name(name: str) -> str:
    """Go by the name of an object whose content is not in the input."""
    return "a part of ESO, to judge by its name" if _CHART in name else ""
