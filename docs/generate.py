"""Write the reference pages that the schemas, the table of annotations and `--help` already hold.

`make generate` runs this, and a test fails when its output is not what is committed.
"""

import json
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import click

from ophooks import cli
from ophooks.base.formats import Json
from ophooks.commands.validate.annotation_table import ANNOTATIONS, Place

DOCS = Path(__file__).parent
HEADER = "<!-- Written by `make generate`. Do not edit. -->"

# Each schema's heading, its file, and the page that shows how to use it.
SCHEMAS = (
    ("OnePasswordItem", "onepassword.com/onepassworditem_v1", "onepassworditem"),
    (
        "ClusterOnePasswordItem",
        "onepassword.com/clusteronepassworditem_v1",
        "how-to/sync-to-many-namespaces",
    ),
    ("StringSecret", "secretgenerator.mittwald.de/stringsecret_v1alpha1", "generators"),
    ("BasicAuth", "secretgenerator.mittwald.de/basicauth_v1alpha1", "generators"),
    ("SSHKeyPair", "secretgenerator.mittwald.de/sshkeypair_v1alpha1", "generators"),
    ("OnePasswordPush", "onepassword.com/onepasswordpush_v1", "writing"),
    ("The policy file", "ophooks/policy", "how-to/set-up-teams"),
)
# Fields whose parts are Kubernetes' own, are described elsewhere, or are only ever read by users.
NOT_OPENED = ("*.namespaceSelector", ".spec.template.spec", ".status.*")

PLACES = {
    Place.CUSTOM_RESOURCE: "manifest",
    Place.WORKLOAD: "workload",
    Place.SECRET: "Secret",
    Place.CONFIG_MAP: "ConfigMap",
    Place.NAMESPACE: "Namespace",
}
_OPERATOR, _MITTWALD = "operator.1password.io", "secret-generator.v1.mittwald.de"
_RELOADER = "reloader.stakater.com"
# What each key of the table means, in the order of the page.
MEANINGS = {
    f"{_OPERATOR}/item-path": "The item [to read](workloads.md#a-secret-from-annotations)",
    f"{_OPERATOR}/item-name": "The Secret to make of that item",
    f"{_OPERATOR}/auto-restart": "Turns [restarts](workloads.md#restarts) on or off",
    "ophooks/restart-window": "[When](workloads.md#restart-windows) restarts may start",
    "ophooks/staged-restart": '`"false"` restarts [without waiting](workloads.md#staged-restarts)',
    "ophooks/refresh": "Each new value [rereads the items](how-to/rotate-a-password.md)",
    "ophooks/accept-vault": "The ID of a [new default vault](how-to/set-up-teams.md) to accept",
    "ophooks/adopt": "[Gives it](onepassworditem.md#a-secret-that-already-exists) to `KIND/NAME`",
    "ophooks/allow-merge": '`"true"` allows [merging](lifecycle.md#merging-into-a-secret)',
    "ophooks/allow-push": '`"true"` allows a [OnePasswordPush](writing.md#onepasswordpush)',
    "ophooks/push-to": "The item to [copy keys to](writing.md#pushing-a-secret)",
    "ophooks/push-keys": "Those keys, as `KEY,KEY=FIELD`. The default is all.",
    "ophooks/prefer": "Ends a [write conflict](writing.md#conflicts)",
    f"{_MITTWALD}/autogenerate": "Keys [to generate](how-to/generate-in-a-secret.md), as `a,b`",
    f"{_MITTWALD}/type": "`string` (default), `basic-auth` or `ssh-keypair`",
    f"{_MITTWALD}/regenerate": "[Renews values](how-to/generate-in-a-secret.md#renewing-a-value)",
    f"{_MITTWALD}/length": "As in a [StringSecret](fields.md#stringsecret)",
    f"{_MITTWALD}/encoding": "As in a StringSecret",
    f"{_MITTWALD}/basic-auth-username": "The default is `admin`.",
    f"{_RELOADER}/auto": '`"true"` [restarts](workloads.md#reloaders-annotations) for all it reads',
    f"secret.{_RELOADER}/auto": "The same, for Secrets",
    f"configmap.{_RELOADER}/auto": "The same, for ConfigMaps",
    f"{_RELOADER}/search": "The same, for those with `match`",
    f"{_RELOADER}/match": '`"true"` opts in to `search`',
    f"{_RELOADER}/ignore": '`"true"` opts out of Reloader\'s annotations',
    f"secret.{_RELOADER}/reload": "Restarts for these Secrets, even if unread: `a,b`",
    f"configmap.{_RELOADER}/reload": "The same, for ConfigMaps",
    f"secrets.exclude.{_RELOADER}/reload": "Never restarts for these Secrets",
    f"configmaps.exclude.{_RELOADER}/reload": "The same, for ConfigMaps",
}


def generated_files() -> dict[Path, str]:
    pages = {"Fields": fields(), "Annotations": annotations(), "Commands": commands()}
    return {
        DOCS / f"{title.lower()}.md": "\n".join([HEADER, f"# {title}", "", *lines]).strip() + "\n"
        for title, lines in pages.items()
    }


def fields() -> Iterator[str]:
    yield "`kubectl explain` shows the same texts, and [editors](authoring.md#json-schemas) can.\n"
    described: set[tuple[str, str]] = set()
    for heading, name, page in SCHEMAS:
        schema = json.loads((DOCS.parent / f"schemas/{name}.json").read_text())
        yield f"## {heading}\n\n[Example]({page}.md)\n"
        yield from _field_list(schema, described)
        yield ""


def _field_list(schema: Json, described: set[tuple[str, str]], path: str = "") -> Iterator[str]:
    """Yield a nested list. A field that an earlier entry has described is only named."""
    indent, repeated = "  " * path.count("."), []
    for name, field in schema.get("items", schema).get("properties", {}).items():
        text = field.get("description", "")
        if not path and name in ("apiVersion", "kind", "metadata"):
            continue
        if not path and name in ("spec", "status"):
            yield f"- `{name}`"
        elif (name, text) in described:
            repeated.append(f"`{name}`")
            continue
        else:
            described.add((name, text))
            yield f"{indent}- `{name}`: {text}".removesuffix(": ")
        if not any(fnmatchcase(f"{path}.{name}", pattern) for pattern in NOT_OPENED):
            yield from _field_list(field, described, f"{path}.{name}")
    if repeated:
        yield f"{indent}- As above: {', '.join(repeated)}"


def annotations() -> Iterator[str]:
    if missing := ANNOTATIONS.keys() - MEANINGS.keys():
        raise SystemExit(f"Add to MEANINGS in docs/generate.py: {', '.join(sorted(missing))}")
    yield "A manifest is one of [our kinds](fields.md). `ophooks validate` checks each annotation."
    yield "[Stored formats](stored-formats.md) lists those that ophooks writes.\n"
    yield "| Annotation | On | Meaning |\n| --- | --- | --- |"
    for key in sorted(ANNOTATIONS, key=list(MEANINGS).index):
        places = (name for place, name in PLACES.items() if place & ANNOTATIONS[key].read_on)
        yield f"| `{key}` | {', '.join(places)} | {MEANINGS[key]} |"


def commands() -> Iterator[str]:
    yield "To install `ophooks`, run `pip install .` in a checkout. Every command exits with 70"
    yield "after a bug, 130 after Ctrl-C and 141 after a closed pipe.\n"
    for name, command in sorted(cli.main.commands.items()):
        context = click.Context(
            command, info_name=f"ophooks {name}", help_option_names=[], terminal_width=110
        )
        yield f"## {name}\n\n```text\n{command.get_help(context)}\n```\n"


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text)
