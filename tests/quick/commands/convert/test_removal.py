"""`convert` names what would break without External Secrets, and says whether it can go."""

import cProfile
import re

import pytest
import yaml

from tests.support import authoring
from tests.support.convert_cases import convert, external, extract, store, stream

APP = external(dataFrom=[extract("app")])
CAN_GO = "External Secrets can go once the result is applied: nothing else here needs it."


def flux(name, kind="Kustomization", namespace=None, **spec):
    group = {"Kustomization": "kustomize", "HelmRelease": "helm"}.get(kind, "source")
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    typed = {"apiVersion": f"{group}.toolkit.fluxcd.io/v1", "kind": kind}
    return stream(typed | {"metadata": metadata, "spec": spec})


def needing(name, kind="Kustomization", **reference):
    return flux("app", kind, dependsOn=[{"name": name, **reference}])


def release(name, chart):
    return flux(name, "HelmRelease", chart={"spec": {"chart": chart}})


REPOSITORY = {
    "k8s/all.yaml": flux("all", path="./k8s"),
    "k8s/kustomization.yaml": "resources: [eso/ks.yaml, vault/ks.yaml]",
    "k8s/eso/ks.yaml": flux("operator", namespace="infra", path="./k8s/eso/app"),
    "k8s/eso/app/source.yaml": flux("oci", "OCIRepository", url="oci://host/external-secrets"),
    "k8s/eso/app/release.yaml": flux("eso", "HelmRelease", chartRef={"name": "oci"}),
    "k8s/vault/ks.yaml": flux("stores", path="k8s/vault/app"),
    "k8s/vault/app/kustomization.yaml": "resources: [connect.yaml, ../store]",
    "k8s/vault/app/connect.yaml": release("onepassword-connect", "connect"),
    "k8s/vault/store/kustomization.yaml": "resources: [op.yaml]",
    "k8s/vault/store/op.yaml": stream(store()),
    "k8s/shared/ks.yaml": flux("controllers", path="./k8s/shared/app"),
    "k8s/shared/app/all.yaml": f"{release('a', 'external-secrets')}---\n{release('b', 'other')}",
    "k8s/shop/ks.yaml": flux("external-secrets-of-shop", path="./k8s/shop"),
    "k8s/shop/secret.yaml": stream(APP),
}
STORE_CHECK = {"apiVersion": "external-secrets.io/v1", "kind": "ClusterSecretStore", "name": "op"}


def told(folder, added):
    for name, text in (REPOSITORY | added).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    result = authoring.run("convert", folder, "--in-place")
    assert result.exit_code == 0, result.stderr
    return result.stderr.replace(f"{folder}/", "")


@pytest.mark.parametrize(
    ("name", "text", "marker", "words"),
    [
        ("a.yaml", needing("operator"), "operator", "applies ESO's release"),
        ("a.yaml", needing("stores", namespace="any"), "stores", "applies a store"),
        ("a.yaml", needing("eso", "HelmRelease"), "eso", 'the HelmRelease "eso"'),
        ("a.yaml", needing("external-secrets"), "external", "by its name"),
        ("a.yaml", flux("a", healthChecks=[STORE_CHECK]), "Store", "health check"),
        ("a.yaml", flux("a", healthCheckExprs=[STORE_CHECK]), "Store", "health check"),
        ("a.yml", flux("a", healthChecks=[{"kind": "HelmRelease", "name": "eso"}]), "Helm", "eso"),
        ("a.yaml", flux("a", "HelmRelease", values={"extra": [APP]}), "ExternalS", "the kind"),
        ("up.sh", "set -e\nwait_for crd/secretstores.external-secrets.io\n", "crd", "CRD"),
        ("Makefile", "sync:\n\tkubectl get ExternalSecrets -A\n", "kubectl", "command"),
        (".justfile", "a:\n  kubectl apply -f clustersecretstore.yaml\n", "kubectl", "command"),
        ("helmfile.yaml", "needs:\n  - infra/external-secrets\n", "infra", "ESO's release"),
        ("secret.yaml.j2", stream(APP), "ExternalSecret", "the kind"),
        ("ks.yaml.j2", needing("external-secrets-stores"), "stores", "depends on"),
        ("rules.yaml", "expr: externalsecret_status_condition > 0\n", "expr", "metric"),
    ],
    ids=lambda text: "" if "\n" in text else text,
)
def test_each_reference_is_named_by_file_and_line_and_keeps_it(tmp_path, name, text, marker, words):
    printed = told(tmp_path, {name: text})
    ((file, line, message),) = re.findall(r"(.*):(\d+): warning: (.*)", printed)
    assert (file, marker in text.splitlines()[int(line) - 1], words in message) == (
        name,
        True,
        True,
    )
    assert printed.endswith("cannot go yet, because of 1 reference to it (see the warnings).\n")
    assert (tmp_path / name).read_text() == text


def test_what_outlives_it_is_not_named_and_then_it_can_go(tmp_path):
    printed = told(
        tmp_path,
        {
            "a.yaml": needing("all"),
            "b.yaml": needing("controllers"),
            "c.yaml": needing("operator", namespace="other"),
            "d.yaml": needing("external-secrets-of-shop"),
            "e.yaml": needing("onepassword-connect", "HelmRelease"),
            "f.sh": '# kubectl get externalsecret\necho "kubectl get externalsecret"\n',
            "README.md": "kubectl get externalsecret\n",
        },
    )
    assert "warning" not in printed
    assert "k8s/vault/store/op.yaml:1: note: Delete ClusterSecretStore/op when" in printed
    assert printed.endswith(f"{CAN_GO}\n")


GITHUB = {"sourceRef": {"generatorRef": {"kind": "GithubAccessToken", "name": "app"}}}


@pytest.mark.parametrize(
    ("objects", "is_out_of_scope"),
    [
        ([store(provider={"kubernetes": {}}), APP], True),
        ([external(dataFrom=[GITHUB])], True),
        ([store(), external(dataFrom=[{"find": {"path": "a"}}])], False),
    ],
)
def test_a_manifest_that_is_left_keeps_it(objects, is_out_of_scope):
    verdict = convert(*objects).stderr.splitlines()[-1]
    assert "cannot go yet, because of 1 unconverted manifest" in verdict
    assert ("outside the scope of ophooks" in verdict) == is_out_of_scope


def test_the_work_on_a_flux_repository_grows_with_its_apps_and_not_their_square(tmp_path):
    def calls(count):
        for number in range(count):
            (app := tmp_path / f"{count}/apps/a{number}/app").mkdir(parents=True)
            spec = {"targetNamespace": f"n{number}", "path": f"./apps/a{number}/app"}
            flux = {"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization"}
            (app.parent / "ks.yaml").write_text(yaml.dump(flux | {"spec": spec}))
            own = {"secretStoreRef": {"name": "op"}, "dataFrom": [extract("a")]}
            (app / "a.yaml").write_text(yaml.dump_all([store(kind="SecretStore"), external(**own)]))
        with cProfile.Profile() as profile:
            result = authoring.run("convert", tmp_path / str(count))
        assert f"- n{count - 1}\n" in result.stdout
        return sum(entry.callcount for entry in profile.getstats())

    calls(1)  # The imports.
    assert calls(60) < 7 * calls(10)
