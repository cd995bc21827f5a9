"""The CPU time of each command that reads files: for one app, for many, and for ten times that."""

import compileall
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.peers import ExternalSecrets
from tests.support import files
from tests.support.key_references import item, manifest, stream, write_repository


def table(apps):
    compileall.compile_dir(files.ROOT / "hooks", quiet=1)  # As pip does when it installs.
    columns = {count: _seconds(count) for count in (1, apps, 10 * apps)}
    heads = " | ".join(f"{count:,}" for count in columns)
    lines = [f"\n| CPU, by the number of apps | {heads} |", f"|{' --- |' * 4}"]
    for command in columns[1]:
        cells = " | ".join(f"{column[command]:.1f} s" for column in columns.values())
        lines.append(f"| {command} | {cells} |")
    return "\n".join(lines)


def _seconds(apps):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ways = write_repository(folder, apps)
        return {
            **{f"validate: {way}": cpu_seconds("Checked ", "validate", *ways[way]) for way in ways},
            "render": cpu_seconds(f"name: app-{apps - 1}", "render", *_write_items(folder, apps)),
            "convert": cpu_seconds(
                f"name: app-{apps - 1}", "convert", _write_external_secrets(folder, apps)
            ),
        }


def _write_items(folder, count):
    names = [f"app-{number}" for number in range(count)]
    data = {"url": "postgres://{{ username }}:{{ password | urlencode }}@db"}
    items = (item(name=name, itemPath=f"vaults/Bench/items/{name}", data=data) for name in names)
    (folder / "items.yaml").write_text(stream(*items))
    vault = {name: {"fields": {"username": "app", "password": name}} for name in names}
    (folder / "vault.yaml").write_text(stream({"vaults": {"Bench": vault}}))
    return folder / "items.yaml", "--vault-file", folder / "vault.yaml"


def _write_external_secrets(folder, count):
    store = ExternalSecrets.store_spec("http://connect.example.com:8080")
    specs = [("SecretStore", "bench", store)]
    specs += [
        ("ExternalSecret", f"app-{n}", ExternalSecrets().spec(f"app-{n}")) for n in range(count)
    ]
    objects = (
        manifest(f"external-secrets.io/v1 {kind}", name, spec=spec, namespace="apps")
        for kind, name, spec in specs
    )
    (folder / "external.yaml").write_text(stream(*objects))
    return folder / "external.yaml"


def cpu_seconds(expected, *arguments, env=None):
    """Run a command whose output must have `expected`, and return its CPU time."""
    before = os.times()
    command = [sys.executable, "-m", "ophooks", *arguments]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert expected in result.stdout, result.stderr
    after = os.times()
    return (
        after.children_user + after.children_system - before.children_user - before.children_system
    )
