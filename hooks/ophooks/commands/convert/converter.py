"""Convert the objects of all files of one run, and collect what the command prints."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import Copying
from ophooks.base.problems import did_you_mean, quoted
from ophooks.commands.convert import external_secrets, output, policy_rules, push_secrets
from ophooks.commands.convert.eso_objects import (
    PATCH_ADVICE,
    TO_CONVERT,
    EsoObject,
    Part,
    ScannedFile,
)
from ophooks.commands.convert.inventory import CONNECT, SDK, STORE_KINDS, Inventory, read_store
from ophooks.commands.diagnostics import DiagnosticError, Level
from ophooks.commands.inputs import helm_kustomize
from ophooks.commands.inputs.trees import Node
from ophooks.commands.validate import parse_manifest


class Converter:
    def __init__(self, files: list[ScannedFile], inventory: Inventory, *, in_place: bool) -> None:
        self.documents: list[str] = []
        self.policy = policy_rules.PolicyDraft(inventory.variables.restore)
        self.converted = 0
        self._inventory, self._variables, self._in_place = inventory, inventory.variables, in_place
        self._targets: defaultdict[Path | None, list[str]] = defaultdict(list)  # Flux's, by file.
        self._patched: dict[str, str] = {}  # The place that patches each name.
        for file in files:
            self._patched |= {name: f"{file.source.name}:{at}" for name, at in file.patched.items()}
            for node in file.flux_objects:
                target = node.text("spec", "targetNamespace")
                folder = target and helm_kustomize.flux_folder(file.source.file, node)
                for path in helm_kustomize.built_files(folder) if folder else ():
                    self._targets[path].append(target)

    def convert(self, file: ScannedFile) -> list[output.Edit]:
        """Convert a file's objects, and return the edits that --in-place makes to it."""
        edits, already_noted = [], len(self._inventory.assumed)
        for eso_object in file.objects:
            node, kind = eso_object.node, eso_object.node.kind
            try:
                if kind in TO_CONVERT:
                    edits += self._convert_object(eso_object, file)
                    continue
                if kind in STORE_KINDS:
                    self._add_rule(node, file)
                elif not node.text("apiVersion").startswith("generators."):
                    hint = did_you_mean(kind, (*TO_CONVERT, *STORE_KINDS))
                    raise DiagnosticError(None, f"ESO has no kind {quoted(kind)}.{hint}")
                file.report(node.line, f"Delete {node.title} when you remove ESO.", Level.NOTE)
            except DiagnosticError as error:
                message = f"{node.title} is left as it is: {error.diagnostic.message}"
                file.report(error.diagnostic.line or node.line, message)
        for name, line in list(self._inventory.assumed.items())[already_noted:]:
            message = (
                f"The store {quoted(name)} is not in the input, so --vault stands in for it. Add "
                "the namespaces that may use it to the policy."
            )
            file.report(line, message, Level.NOTE)
        return edits

    def _namespaces(self, node: Node, file: ScannedFile) -> list[str]:
        """Return the namespaces in which an object ends up, as far as the input tells."""
        path = file.source.file
        names = self._targets.get(path) or [helm_kustomize.namespace_of(path) or node.namespace]
        return [self._variables.hide(name) for name in dict.fromkeys(names) if name]

    def _add_rule(self, store: Node, file: ScannedFile) -> None:
        if not {CONNECT, SDK} & store.at("spec", "provider").children.keys():
            return
        try:
            manifest = replace(Part.root(store, self._variables), warnings=file.diagnostics)
            stated = read_store(manifest)
            vaults = dict.fromkeys((*stated.vaults, *self._inventory.chosen_vault(stated.name)))
            stated, own = replace(stated, vaults=tuple(vaults)), self._namespaces(store, file)
            self.policy.add(list(policy_rules.store_rules(manifest, stated, own)))
        except DiagnosticError as error:
            message = f"The policy has no rule for this store: {error.diagnostic.message}"
            file.report(error.diagnostic.line, message, Level.WARNING)

    def _convert_object(self, eso_object: EsoObject, file: ScannedFile) -> list[output.Edit]:
        node, kind = eso_object.node, eso_object.node.kind
        owners = node.entries("metadata", "ownerReferences")
        if any(owner.kind == f"Cluster{kind}" for owner in owners):
            message = f"{node.title} is skipped. Convert the Cluster{kind} that made it."
            file.report(node.line, message, Level.NOTE)
            return []
        if place := node.name and self._patched.get(node.name):
            message = f"{place} patches it, and that patch would break. {PATCH_ADVICE}"
            raise DiagnosticError(None, message)
        for diagnostic in node.all_diagnostics():
            if diagnostic.level is Level.ERROR:
                raise DiagnosticError(diagnostic.line, diagnostic.message)
        if kind == "ClusterPushSecret":
            message = "It has no equivalent. Write a OnePasswordPush for each namespace."
            raise DiagnosticError(None, message)
        if self._in_place and not file.is_editable:
            message = "Its file has an incomplete character. See whether it was cut short."
            raise DiagnosticError(None, message)

        manifest = Part.root(node, self._variables)
        rules: list[policy_rules.Rule] = []
        with manifest["spec"].as_subject():
            if kind == "PushSecret":
                namespaces = self._namespaces(node, file)
                manifests, rules = push_secrets.convert(manifest, self._inventory, namespaces)
            elif node.text("apiVersion").endswith("alpha1"):
                raise manifest["apiVersion"].refused("has other defaults than v1. Upgrade it.")
            else:
                manifests = external_secrets.convert(manifest, self._inventory)
        for converted in manifests:
            _validate(converted)
        text, edits = output.replacement(
            eso_object, manifests, self._variables, in_place=self._in_place
        )
        self.policy.add(
            [rule._replace(source=replace(manifest, warnings=file.diagnostics)) for rule in rules]
        )
        self.documents.append(f"---\n{text}")
        file.diagnostics += [*node.all_diagnostics(), *manifest.warnings]
        self.converted += 1
        return edits


def _validate(manifest: Json) -> None:
    """Raise what `validate --strict` would find, once Flux has replaced the variables."""
    parsed = parse_manifest.parse(Node.holding(manifest), Copying())
    for diagnostic in parsed.diagnostics if parsed else ():
        if diagnostic.level is not Level.NOTE:
            raise DiagnosticError(None, f"The result would not be valid. {diagnostic.message}")
