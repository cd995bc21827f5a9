"""docs/tutorial.md, block by block. Each `console` block must print what the page shows.

The cluster has no 1Password account and may have no network, so these are replaced:

- `op` edits the Connect stand-in, and Helm is told to use that in place of a Connect server.
- The image is already built and the chart's dependency downloaded. The app runs our image too.
"""

import re
import shlex
import sys

import pytest

from tests.e2e import connect_pod
from tests.e2e.cluster import CONNECT_HOST, eventually
from tests.support import files

PAGE = (files.ROOT / "docs/tutorial.md").read_text()
STAND_INS = """
ophooks() {{ {python} -m ophooks "$@"; }}
make() {{ test "$1" = image; }}
helm() {{
  case $1 in
    dependency) ;;
    install) command helm "$@" {helm_options} ;;
    *) return 1 ;;
  esac
}}
op() {{
  case "$1 $2 $3" in
    "connect server create") echo '{{}}' > 1password-credentials.json ;;
    "connect token create") echo {token} ;;
    *) echo "$*" >> op.log ;;
  esac
}}
"""


@pytest.fixture
def shell(release, cluster, tenant, tmp_path):
    """Return a function that runs a script in a checkout, against a cluster with no install."""
    release.remove()
    (tmp_path / "charts").mkdir()
    (tmp_path / "charts/ophooks").symlink_to(release.chart)
    connect = f"--set=connect.enabled=false,onepassword.connectHost={CONNECT_HOST}"
    stand_ins = STAND_INS.format(
        python=shlex.quote(sys.executable),
        helm_options=shlex.join([*release.image_options, connect]),
        token=connect_pod.TOKEN,
    )

    def run(script):
        # The stand-in outlives the test, so each run needs a vault of another name.
        script = script.replace("Tutorial", tenant.name)
        script = re.sub(r"image: busybox\S*", f"image: {release.image}", script)
        log = tmp_path / "op.log"
        log.write_text("")
        output = cluster.run("bash", "-ec", f"cd {shlex.quote(str(tmp_path))}{stand_ins}{script}")
        for command in log.read_text().splitlines():
            play_op(tenant, command.split())
        return output.stdout.strip()

    yield run
    cluster.kubectl("delete", "namespace", "tutorial", "--ignore-not-found")
    release.remove()


def play_op(tenant, words):
    """Do to the stand-in what a command of 1Password's CLI does."""
    fields = dict(word.split("=") for word in words if "=" in word)
    match words:
        case ["vault", "create", name]:
            assert name == tenant.name  # The fixture has made it.
        case ["item", "create", *options]:
            tenant.add_item(options[options.index("--title") + 1], **fields)
        case ["item", "edit", title, *_]:
            tenant.edit_item(title, **fields)
        case _:
            pytest.fail(f"No stand-in for op {shlex.join(words)}")


def test_the_tutorial_works_as_written(shell):
    shown = []
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE):
        if language == "sh":
            shell(block)
            continue
        for command, output in re.findall(r"^\$ (.*)\n(.*)\n", block, re.MULTILINE):
            # `kubectl exec` can pick, or lose, a pod that is still terminating.
            eventually(lambda c=command, o=output: shell(f"{c} || true") == o)
            shown.append(output)
    assert [url.split(":")[2] for url in shown[:2]] == ["first-try@db/shop", "second-try@db/shop"]
