"""Run build tools on a copy of the source, so that they leave nothing in the checkout."""

import shutil
import subprocess

from tests.support.files import ROOT

# An old build's file list could stand in for package data that the project fails to declare.
_LEFTOVERS = shutil.ignore_patterns("__pycache__", "*.egg-info")


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True, ignore=_LEFTOVERS, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


def copy_source(names, folder):
    for name in names:
        copy(ROOT / name, folder / name)
    return folder
