"""The how-tos on a Secret's lifecycle: each command prints what the page says."""

import re
import shlex

from tests.cluster.strategies import server_side_only
from tests.support import certificates
from tests.support.api import encode
from tests.support.files import ROOT


def follow(tenant, name):
    page = (ROOT / f"docs/how-to/{name}.md").read_text()
    (example,) = set(re.findall(r"examples/lifecycle/\w+\.yaml", page))
    assert (ROOT / example).read_text().partition("\n")[2] in page
    steps = re.findall(r"^\$ kubectl (.*)\n((?:[^$`].*\n)*)", page, re.MULTILINE)
    assert len(steps) >= 3
    for command, output in steps:
        arguments = [str(ROOT / one) if one == example else one for one in shlex.split(command)]
        result = tenant.stack.plane.kubectl(f"--namespace={tenant.namespace}", *arguments)
        assert result.stdout.strip() == output.strip()


def kubectl(tenant, verb, name, *options):
    path = ROOT / f"examples/lifecycle/{name}.yaml"
    return tenant.stack.plane.kubectl(verb, "-n", tenant.namespace, "-f", str(path), *options)


@server_side_only
def test_each_how_to_works_as_written(tenant, demo):
    tenant.api.create("Secret", "argocd-secret", data=encode({"server.secretkey": "theirs"}))
    # A certificate that is written once must be a real one.
    real = certificates.of_the_service()
    files = {"fullchain.pem": real["tls.crt"].encode(), "privkey.pem": real["tls.key"].encode()}
    demo.account.edit(demo.ids["Web certificate"], attach=files)
    for name in ("protect-from-pruning", "add-keys-to-a-secret", "write-a-secret-once"):
        follow(tenant, name)
    kubectl(tenant, "apply", "keep")
    tenant.status("database", "True", "Synced")
    follow(tenant, "roll-back")
    tenant.holds("database", {"password": "sample/p@ss:word"})

    for mode in ("--server-side=false", "--server-side=true"):
        kubectl(tenant, "apply", "merge", mode)
        demo.rotate("Git", "token", mode)
        tenant.holds("argocd-secret", {"server.secretkey": "theirs", "webhook.github.secret": mode})
        assert kubectl(tenant, "diff", "merge", mode).stdout == ""
