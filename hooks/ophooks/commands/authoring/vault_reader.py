"""Resolve the requests of a review against 1Password or a vault file."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ophooks.commands.authoring.made_secrets import ResolvedKeys
from ophooks.commands.authoring.snapshots import Snapshot
from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.inputs.trees import Node
from ophooks.commands.inputs.variables import has_variable
from ophooks.commands.render import preview, vault_files
from ophooks.commands.validate.review import Review
from ophooks.resources.requests import SecretRequest
from ophooks.secrets.desired_secrets import DesiredSecret


class VaultReader:
    def __init__(self, environment: Mapping[str, str], vault_file: Path | None) -> None:
        vault = vault_files.load(vault_file) if vault_file else None
        self._context = preview.context(environment, vault_file, vault)
        self.is_snapshot = isinstance(vault, Snapshot)
        self.copying = self._context.settings.copying

    def secret(self, found: Review, manifest: Node, request: SecretRequest) -> DesiredSecret | None:
        """Return a request's Secret, and add what is wrong with it to the review."""
        secret, remarks = preview.of(self._context, manifest, request, is_snapshot=self.is_snapshot)
        found.add(manifest, map(_unless_variable, remarks))
        return secret

    def keys(self, found: Review) -> ResolvedKeys:
        """Resolve each request that reads an item, and return the keys of those that work."""
        return {
            id(request): frozenset(secret.data)
            for manifest, request in found.requests
            if request.source.paths and (secret := self.secret(found, manifest, request))
        }


def _unless_variable(remark: Diagnostic) -> Diagnostic:
    """Return a note in place of an error about a name that has one of Flux's variables."""
    if remark.level is not Level.ERROR or not has_variable(remark.message):
        return remark
    message = "A name here has a ${VARIABLE}, so it was not looked up in the vault file."
    return replace(remark, message=message, level=Level.NOTE)
