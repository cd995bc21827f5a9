"""The manifests for Flux, as far as its command can check them with no cluster."""

import re

import jsonschema
import pytest
import yaml

from tests.support import chart, clients, files

ENTRY = files.ROOT / "examples/flux/ophooks.yaml"
KUSTOMIZATIONS = {
    resource["metadata"]["name"]: resource["spec"]
    for resource in files.documents(ENTRY)
    if resource["kind"] == "Kustomization"
}


@pytest.fixture
def flux(tmp_path):
    def flux(*arguments):
        output = clients.run("flux", *arguments, home=tmp_path).stdout
        return [document for document in yaml.safe_load_all(output) if document]

    return flux


def build(flux, name):
    path = files.ROOT / KUSTOMIZATIONS[name]["path"]
    options = (f"--path={path}", f"--kustomization-file={ENTRY}", "--dry-run")
    return flux("build", "kustomization", name, *options)


def closed(schema):
    """Return a CRD's schema that refuses the keys which the API server would drop."""
    if "properties" not in schema:
        return schema | ({"items": closed(schema["items"])} if "items" in schema else {})
    properties = {key: closed(value) for key, value in schema["properties"].items()}
    return schema | {"properties": properties, "additionalProperties": False}


def test_every_key_is_one_that_flux_knows(flux):
    schemas = {
        (f"{crd['spec']['group']}/{version['name']}", crd["spec"]["names"]["kind"]): closed(
            version["schema"]["openAPIV3Schema"]
        )
        for crd in flux("install", "--export")
        if crd["kind"] == "CustomResourceDefinition"
        for version in crd["spec"]["versions"]
    }
    objects = files.documents(ENTRY) + build(flux, "metacontroller") + build(flux, "ophooks")
    custom = [resource for resource in objects if resource["apiVersion"] != "v1"]
    assert len(custom) == 6
    for resource in custom:
        validator = jsonschema.Draft7Validator(schemas[resource["apiVersion"], resource["kind"]])
        validator.validate(resource)
        assert not validator.is_valid(resource | {"spec": resource["spec"] | {"typo": 1}})


def test_metacontroller_gets_the_chart_and_the_values_of_the_docs(flux):
    built = {resource["kind"]: resource for resource in build(flux, "metacontroller")}
    source, release = built["OCIRepository"], built["HelmRelease"]["spec"]
    page = (files.ROOT / "docs/install.md").read_text()
    assert f"{source['spec']['url']} --version {source['spec']['ref']['tag']} " in page
    assert release["chartRef"]["name"] == source["metadata"]["name"]
    config = built["ConfigMap"]
    assert {source["name"] for source in release["valuesFrom"]} == {config["metadata"]["name"]}
    given = [
        config["data"][source.get("valuesKey", "values.yaml")] for source in release["valuesFrom"]
    ]
    named = re.findall(r"--values (metacontroller/\S+)", page)
    assert given == [(files.ROOT / path).read_text() for path in named]


def test_the_chart_takes_the_values_and_waits_for_metacontroller(flux, tmp_path):
    (release,) = (
        resource["spec"] for resource in build(flux, "ophooks") if resource["kind"] == "HelmRelease"
    )
    folder = files.ROOT / release["chart"]["spec"]["chart"]
    objects = chart.render(tmp_path, release["values"], chart=folder)
    assert ("ClusterRoleBinding", "ophooks-controllers") in objects
    (first,) = KUSTOMIZATIONS["ophooks"]["dependsOn"]
    assert KUSTOMIZATIONS[first["name"]]["path"].endswith("/metacontroller")
    assert KUSTOMIZATIONS[first["name"]]["wait"]
