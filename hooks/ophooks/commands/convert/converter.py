"""Convert the objects of all files of one run, write the result and report on it."""

import json
from collections import defaultdict
from pathlib import Path

import click

from ophooks.base.metadata_keys import Copying
from ophooks.base.problems import did_you_mean, quoted
from ophooks.commands import diagnostics
from ophooks.commands.convert import manifests, output, removal
from ophooks.commands.convert.eso_objects import PATCH_ADVICE, STORE_KINDS, TO_CONVERT, Manifest
from ophooks.commands.convert.stores import PolicyDraft, Stores, as_comments
from ophooks.commands.diagnostics import Diagnostic, DiagnosticError, FileReport, Level, counted
from ophooks.commands.inputs import documents
from ophooks.commands.inputs.files import Input
from ophooks.commands.validate import parse_manifest


def run(stores: Stores, policy_file: Path | None, *, in_place: bool) -> int:
    """Return the command's exit code."""
    repository, draft, converted = stores.repository, PolicyDraft(stores), []
    edits: defaultdict[Input, output.Edits] = defaultdict(dict)
    removal.report(repository)
    if not (repository.has_objects or repository.manifests or any(repository.diagnostics.values())):
        raise diagnostics.CannotRun("The input has no Kubernetes object. Check the paths.")
    for manifest in repository.manifests:
        earlier, title = len(manifest.diagnostics), manifest.node.title
        try:
            if _is_to_convert(manifest, draft):
                text, own_edits = _convert(manifest, stores, draft, in_place=in_place)
                converted.append(f"---\n{text}")
                edits[manifest.source] |= own_edits
        except DiagnosticError as error:
            # The error replaces the warnings about a result that is not written.
            line, message = error.diagnostic.line, f"{title} is left as it is: {error}"
            manifest.diagnostics[earlier:] = [Diagnostic(line or manifest.line, message)]
    policy = draft.finish()
    reports = [FileReport(name, found) for name, found in repository.diagnostics.items()]
    for told in diagnostics.Reporter(repository.variables.restore, files=reports).lines("text"):
        click.echo(told, err=True)
    left = sum(entry.level is Level.ERROR for report in reports for entry in report.diagnostics)

    if policy_file:
        output.write_policy(policy_file, policy)
    for source, changes in edits.items():
        if in_place and source.path:
            output.edit_file(source.path, source.content, changes)
    comments = "" if policy_file else as_comments(policy)
    click.echo((comments if in_place else "".join(converted) + comments).encode(), nl=False)
    if converted or policy:
        place = "that --write-policy wrote" if policy_file else "that ends the output"
        click.echo(draft.advice(policy, place), err=True)
    if total := len(converted) + left:
        click.echo(f"Converted {len(converted)} of {counted(total, 'manifest')}.", err=True)
    else:
        click.echo("There is no ExternalSecret, ClusterExternalSecret or PushSecret.", err=True)
    click.echo(removal.verdict(repository, left), err=True)
    return 1 if left else 0


def _is_to_convert(manifest: Manifest, draft: PolicyDraft) -> bool:
    """Whether the object gets a replacement. Any other gets a note, and a store its rules."""
    node, kind = manifest.node, manifest.kind
    note = f"Delete {node.title} when you remove ESO."
    if kind in TO_CONVERT:
        owners = node.entries("metadata", "ownerReferences")
        if not any(owner.kind == f"Cluster{kind}" for owner in owners):
            return True
        note = f"{node.title} is skipped. Convert the Cluster{kind} that made it."
    elif kind in STORE_KINDS:
        draft.add_store(manifest)
    elif not node.text("apiVersion").startswith("generators."):
        hint = did_you_mean(kind, (*TO_CONVERT, *STORE_KINDS))
        raise manifest.refused(f"ESO has no kind {quoted(kind)}.{hint}")
    manifest.warn(note, Level.NOTE)
    return False


def _convert(
    manifest: Manifest, stores: Stores, draft: PolicyDraft, *, in_place: bool
) -> tuple[str, output.Edits]:
    if place := manifest.node.name and stores.repository.patched.get(manifest.node.name):
        raise manifest.refused(f"{place} patches it, and that patch would break. {PATCH_ADVICE}")
    for diagnostic in manifest.node.all_diagnostics():
        if diagnostic.level is Level.ERROR:
            raise DiagnosticError(diagnostic.line, diagnostic.message)
        manifest.diagnostics.append(diagnostic)
    if manifest.kind == "ClusterPushSecret":
        raise manifest.refused("It has no equivalent. Write a OnePasswordPush for each namespace.")
    if in_place and not output.is_editable(manifest.source.content):
        message = "Its file has an incomplete character. See whether it was cut short."
        raise manifest.refused(message)

    if manifest.kind == "PushSecret":
        results, rules = manifests.convert_push(manifest, stores)
    else:
        results, rules = manifests.convert_external(manifest, stores), []
    for result in results:  # Check it as `validate --strict` would, after Flux's substitution.
        parsed = parse_manifest.parse(documents.roots(json.dumps(result).encode())[0], Copying())
        for fault in parsed.diagnostics if parsed else ():
            if fault.level is not Level.NOTE:
                raise manifest.refused(f"The result would not be valid. {fault.message}")
    replacement = output.replacement(manifest, results, in_place=in_place)
    draft.add(rules)
    return replacement
