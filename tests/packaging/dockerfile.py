"""Follow the Dockerfile's steps in a folder, with this machine's Python in place of the image's."""

import os
import re
import sys
from pathlib import Path

from tests.packaging.tools import copy, copy_source, run
from tests.support.files import ROOT


def instructions():
    lines = (ROOT / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    return [tuple(line.split(maxsplit=1)) for line in lines if line and not line.startswith("#")]


def last(word):
    return dict(instructions())[word]


def build(folder):
    """Return the PATH of the last stage. Each stage starts from an empty root."""
    root, context = folder / "root", _context(folder / "context")
    (folder / "base").mkdir()
    (folder / "base/python").symlink_to(Path(sys.executable).resolve())
    env = os.environ | {"PATH": f"{folder / 'base'}:{os.defpath}", "PIP_REQUIRE_VIRTUALENV": "1"}
    stage, workdir = None, root
    for word, text in instructions():
        rooted = re.sub(r"(?<![^\s=:])/", f"{root}/", text)
        match word:
            case "FROM":
                if stage:
                    root.rename(folder / f"stage-{stage}")
                root.mkdir()
                stage, workdir = text.split()[-1], root
            case "ENV":
                name, value = rooted.split("=", 1)
                env[name] = value.replace("$PATH", env["PATH"])
            case "WORKDIR":
                workdir = workdir / rooted
                workdir.mkdir(parents=True)
            case "COPY":
                *sources, target = text.split()
                origin = context
                if sources[0].startswith("--from="):
                    origin = folder / f"stage-{sources.pop(0).removeprefix('--from=')}"
                for source in (origin / name.lstrip("/") for name in sources):
                    into = workdir / rooted.split()[-1]
                    is_into_folder = target.endswith("/") and source.is_file()
                    copy(source, into / source.name if is_into_folder else into)
            case "RUN":
                run("sh", "-c", rooted, cwd=workdir, env=env)
            case _:
                assert word in ("USER", "EXPOSE", "LABEL", "ENTRYPOINT", "CMD"), "An unknown step."
    return env["PATH"]


def _context(folder):
    first, *rules = (ROOT / ".dockerignore").read_text().split()
    assert first == "*", ".dockerignore must list what it lets in."
    return copy_source([rule[1:] for rule in rules if rule.startswith("!")], folder)
