"""`ophooks create-hook-token` when the API does not simply agree."""

import pytest
from click.testing import CliRunner

from ophooks import cli
from ophooks.commands.demo.loopback import Reply
from tests.support.loopback import LoopbackServer
from tests.support.service import write_kubeconfig


@pytest.mark.parametrize(
    ("statuses", "code", "message"),
    [
        ([404, 201], 0, "The Secret mine/ophooks-hook-token was created."),
        ([200], 0, "exists already"),
        ([404, 409], 0, "exists already"),
        ([404, 403], 1, "get and create Secrets in mine"),
        ([404, 404], 1, "answers 404 to create Secret mine/ophooks-hook-token"),
        ([429], 1, "busy"),
    ],
)
def test_the_outcome_is_one_line(statuses, code, message, tmp_path):
    left = list(statuses)

    def answer(*_):
        return Reply.json({"kind": "Secret"}, left.pop(0))

    api = LoopbackServer(answer, write=answer)
    api.start()
    try:
        env = {"KUBECONFIG": write_kubeconfig(tmp_path / "kubeconfig", api.url, "token")}
        result = CliRunner().invoke(cli.main, ["create-hook-token", "--namespace=mine"], env=env)
    finally:
        api.stop()
    (line,) = result.output.splitlines()
    assert (result.exit_code, message in line, left) == (code, True, [])
