"""An admission policy refuses the patch that records a write, or that takes a Lease."""

import pytest

from ophooks.kube.cluster import ClusterError
from tests.quick.helpers.custom_resources import message
from tests.quick.helpers.generators import STRING
from tests.quick.helpers.writing import Writer, fields, messages


@pytest.mark.parametrize("is_lease", [False, True])
@pytest.mark.parametrize("kind", ["Secret", "OnePasswordPush", STRING])
def test_a_refusal_is_reported_costs_few_requests_and_ends_by_itself(
    hooks, monkeypatch, kind, is_lease
):
    def patch(target, change, send=hooks.cluster.patch, **options):
        if target.kind != ("Lease" if is_lease else kind):
            return send(target, change, **options)
        error = ClusterError("422")
        error.refusal = "it is frozen"
        raise error

    writer = Writer(hooks, kind)
    assert writer.settle() == "Synced"
    hooks.clock.advance(20)
    writer.change_value()
    monkeypatch.setattr(hooks.cluster, "patch", patch)
    hooks.connect.requests.clear()
    for _ in range(40):
        if kind == "Secret":
            assert writer.parent.call().status_code == 200
        else:
            answer = writer.parent.sync()
            assert answer.conditions["Synced"]["status"] == "False"
            assert (answer.outcome[1], "it is frozen" in message(answer)) == ("SecretRefused", True)
        hooks.clock.advance(0.5)
    assert kind != "Secret" or "it is frozen" in messages(hooks, "SecretRefused")[0]
    gauge = hooks.context.unsynced if kind == STRING else hooks.context.unpushed
    assert [labels.reason for labels in gauge.counts()] == ["SecretRefused"]
    assert hooks.connect.count("item") <= (5 if is_lease else 1)
    assert len(hooks.account.writes) == 1

    monkeypatch.undo()
    hooks.clock.advance(20)
    assert writer.settle() == "Synced"
    assert (fields(hooks), len(hooks.account.writes)) == ({"password": writer.value}, 2)
