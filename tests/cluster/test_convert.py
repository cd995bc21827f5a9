"""The API server stores what `ophooks convert` prints, and the Secrets are those that ESO made."""

from tests.cluster.strategies import dynamic_only
from tests.support import authoring, convert_cases
from tests.support.api import raw_data
from tests.support.convert_cases import CASES, external, stream
from tests.support.waiting import eventually


@dynamic_only
def test_converted_manifests_give_the_same_bytes(tenant):
    convert_cases.fill(tenant.account, tenant.vault)
    chosen = {name: CASES[name] for name in CASES if not name.startswith("template-")}
    theirs = stream(*(external({"name": name}, **spec) for name, (spec, _) in chosen.items()))
    options = "--vault", tenant.namespace, "--provider", "connect"
    ours = authoring.run("convert", "-", *options, stdin=theirs).stdout
    tenant.stack.plane.kubectl("apply", "-n", tenant.namespace, "--filename=-", stdin=ours)

    eventually(lambda: len(tenant.api.list("Secret")) == len(chosen))
    made = {one["metadata"]["name"]: raw_data(one) for one in tenant.api.list("Secret")}
    assert made == {name: convert_cases.in_bytes(data) for name, (_, data) in chosen.items()}
