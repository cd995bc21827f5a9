"""Gather the remarks on all files, and print them for a person, a script or GitHub Actions."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ophooks.base.problems import printable
from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.inputs.files import Input
from ophooks.commands.inputs.variables import Variables
from ophooks.commands.validate.review import Review

_GITHUB_COMMANDS = {Level.ERROR: "error", Level.WARNING: "warning", Level.NOTE: "notice"}
_IN_MESSAGE = str.maketrans({"%": "%25"})  # No line break is left after `printable`.
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({"\r": "%0D", "\n": "%0A", ":": "%3A", ",": "%2C"})


@dataclass(frozen=True)
class Finding:
    file: str
    remark: Diagnostic
    helm_source: str
    is_in_stream: bool  # Nobody can open it, so the line alone says little.

    def as_text(self) -> str:
        names = [self.remark.manifest, self.helm_source]
        origin = ", from ".join(filter(None, names))
        is_needed = origin and (self.is_in_stream or self.helm_source)
        return self.remark.as_text(self.file) + (f" [{printable(origin)}]" if is_needed else "")

    def as_github(self) -> str:
        """Return a workflow command, which GitHub shows beside the line in a pull request."""
        remark = self.remark
        properties = {"title": f"ophooks: {printable(remark.manifest)}".removesuffix(": ")}
        if not self.is_in_stream:
            # A name that is not UTF-8 cannot be printed as it is.
            file = self.file.encode(errors="replace").decode()
            properties = {"file": file, "line": str(remark.line or "")} | properties
        stated = (f"{key}={one.translate(_IN_PROPERTY)}" for key, one in properties.items() if one)
        # The job's log shows only the message, so that has the place too.
        message = self.as_text().translate(_IN_MESSAGE)
        return f"::{_GITHUB_COMMANDS[remark.level]} {','.join(stated)}::{message}"

    def as_json(self) -> dict[str, str | int | None]:
        return {
            "file": self.file,
            "line": self.remark.line,
            "level": self.remark.level,
            "message": self.remark.message,
            "manifest": self.remark.manifest or None,
            "source": self.helm_source or None,
        }


class Report:
    """It keeps no file's content. Remarks may still be added to a review after `add`."""

    def __init__(self) -> None:
        self.variables = Variables()  # Those that are hidden in the reviews.
        self._files: list[tuple[str, bool, Review]] = []
        self._checked: Counter[str] = Counter()

    def add(self, source: Input, found: Review) -> None:
        is_stream = not (source.path and source.path.is_file())
        kept = Review(found.remarks, helm_sources=found.helm_sources)
        self._files.append((source.name, is_stream, kept))
        self._checked.update(files=1, manifests=found.checked)

    def add_policy(self, name: str, remarks: list[Diagnostic]) -> None:
        self._files.append((name, False, Review(remarks)))
        self._checked.update(policies=1)

    def findings(self) -> Iterator[Finding]:
        restore = self.variables.restore
        for name, is_stream, found in self._files:
            for remark in sorted(dict.fromkeys(found.remarks), key=lambda one: one.line or 0):
                message, manifest = restore(remark.message), restore(remark.manifest)
                shown = replace(remark, message=message, manifest=manifest)
                yield Finding(name, shown, found.helm_source_at(remark.line), is_stream)

    def count(self, level: Level) -> int:
        return sum(one.remark.level is level for one in self.findings())

    def lines(self, form: str) -> Iterable[str]:
        """Return the findings as text, or for GitHub."""
        return map(Finding.as_github if form == "github" else Finding.as_text, self.findings())

    def summary(self, *, has_paths: bool) -> str:
        manifests, files = self._checked["manifests"], self._checked["files"]
        subjects = [f"{counted(manifests, 'manifest')} in {counted(files, 'file')}"] * has_paths
        if policies := self._checked["policies"]:
            subjects.append(counted(policies, "policy file"))
        levels = (counted(self.count(one), one) for one in (Level.ERROR, Level.WARNING))
        return f"Checked {' and '.join(subjects)}: {', '.join(levels)}."

    def as_json(self) -> str:
        document = {
            "checked": {name: self._checked[name] for name in ("manifests", "files", "policies")},
            "errors": self.count(Level.ERROR),
            "warnings": self.count(Level.WARNING),
            "findings": [one.as_json() for one in self.findings()],
        }
        return json.dumps(document, indent=2)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
