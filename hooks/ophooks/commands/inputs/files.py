"""The PATH arguments of the commands, and the files that they lead to."""

import gc
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import BinaryIO, NoReturn

import click

from ophooks.commands.diagnostics import CannotRun

MAX_BYTES = 32 * 1024 * 1024

# Scripts, task files and templates. Those with no suffix include Makefile and .justfile.
_SCRIPT = re.compile(r"|\.(?:(?:ba|z|fi)?sh|ps1|py|just|mk|tf|nix|j2|(?:go)?tm?pl|cue|\w+sonnet)")
_MAX_SCRIPT_BYTES = 1024 * 1024
_NEVER_SEARCHED = {".git", ".terraform", ".venv", "node_modules"}

FILE = click.Path(dir_okay=False, path_type=Path)
paths_argument = click.argument("paths", nargs=-1, metavar="PATH...")
exclude_option = click.option(
    "--exclude",
    multiple=True,
    metavar="GLOB",
    help="Skip files and folders that match, such as base or '*.tmpl.yaml'. May be repeated.",
)


@dataclass(frozen=True)
class Input:
    name: str
    content: bytes = field(repr=False)
    path: Path | None = None
    file: Path | None = None  # The real path. Standard input and a pipe have none.
    is_chosen: bool = True  # Somebody named it as a manifest. A repository has all sorts of files.

    @property
    def is_script(self) -> bool:
        return bool(self.path and not self.is_chosen and not _is_manifest(self.path))


def gather(
    paths: Sequence[str], excluded: Sequence[str], *, repository: bool, scripts: bool = False
) -> Iterator[Input]:
    """Yield each file once. With `scripts`, folders are also searched for those."""
    gc.set_threshold(50_000)  # Parsed files are many objects that stay, so most scans are in vain.
    seen = set()
    for name in dict.fromkeys(paths):
        if name == "-":
            if not (content := sys.stdin and _read_limited(sys.stdin.buffer, "Standard input")):
                raise CannotRun("Standard input is empty. Did the command before this one fail?")
            yield Input("<stdin>", content)
            continue
        try:
            is_folder = Path(name).is_dir()
            for path in _search(Path(name), excluded, scripts) if is_folder else [Path(name)]:
                real = Path(os.path.realpath(path))
                if real not in seen and not _is_excluded(path, excluded):
                    seen.add(real)
                    file = real if is_folder or real.is_file() else None
                    yield Input(str(path), read(path), path, file, not (is_folder or repository))
        except OSError as error:
            _stop(error)


def read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return _read_limited(file, str(path))
    except OSError as error:
        _stop(error)


def _read_limited(file: BinaryIO, name: str) -> bytes:
    if len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES:
        limit = f"is larger than {MAX_BYTES >> 20} MiB."
        raise CannotRun.about(name, f"{limit} Split it, or exclude it.")
    return content


def _search(root: Path, excluded: Sequence[str], scripts: bool) -> Iterator[Path]:
    for folder, folders, names in os.walk(root, onerror=_stop):
        searched = sorted(set(folders) - _NEVER_SEARCHED)
        folders[:] = [name for name in searched if not _is_excluded(Path(folder, name), excluded)]
        for path in filter(Path.is_file, (Path(folder, name) for name in sorted(names))):
            is_script = scripts and _SCRIPT.fullmatch(path.suffix) and os.access(path, os.R_OK)
            if _is_manifest(path) or (is_script and path.stat().st_size <= _MAX_SCRIPT_BYTES):
                yield path


def _is_manifest(path: Path) -> bool:
    return path.name.lower().endswith((".yaml", ".yml", ".json"))


def _is_excluded(path: Path, patterns: Sequence[str]) -> bool:
    """Whether a pattern matches any run of whole names in the path."""
    globs = filter(None, (_names(Path(pattern)) for pattern in patterns))
    return any(_starts_with(_names(path), ("**", *glob)) for glob in globs)


def _names(path: Path) -> tuple[str, ...]:
    """Return a path's names below the current folder. Those above are not the project's."""
    is_inside = path.is_absolute() and path.is_relative_to(Path.cwd())
    return (path.relative_to(Path.cwd()) if is_inside else path).parts


def _starts_with(names: Sequence[str], pattern: Sequence[str]) -> bool:
    if not pattern:
        return True
    first, *rest = pattern
    if first == "**":
        return any(_starts_with(names[start:], rest) for start in range(len(names) + 1))
    return bool(names) and fnmatchcase(names[0], first) and _starts_with(names[1:], rest)


def _stop(error: OSError) -> NoReturn:
    raise CannotRun.about(error.filename, f"cannot be read: {error.strerror}.") from None


def or_standard_input(paths: tuple[str, ...]) -> tuple[str, ...]:
    if not paths and sys.stdin and sys.stdin.isatty():
        raise click.UsageError("Name a file or a folder, or - for standard input.")
    return paths or ("-",)
