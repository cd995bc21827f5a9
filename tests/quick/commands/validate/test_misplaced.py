"""`ophooks validate`: our annotations on objects where nothing reads them."""

import pytest

from ophooks.base.metadata_keys import AUTO_RESTART, ITEM_NAME, ITEM_PATH
from tests.support import authoring
from tests.support.authoring import findings
from tests.support.key_references import item, manifest, stream

PATH = {ITEM_PATH: "vaults/Demo/items/Mail"}
SWITCH = {AUTO_RESTART: "true"}
TEMPLATE = {"template": {"metadata": {"annotations": SWITCH}}}


@pytest.mark.parametrize(
    ("resource", "advice"),
    [
        (manifest("v1 ConfigMap", "a", annotations=PATH), "Put it on a workload or a Secret"),
        (manifest("v1 Namespace", "a", annotations=PATH), "Put it on a workload or a Secret"),
        (manifest("v1 Service", "a", annotations={f"{ITEM_NAME}.db": "a"}), "on this Service"),
        (item("A", annotations=PATH), "in its spec"),
        (manifest("v1 ConfigMap", "a", annotations=SWITCH), "Put it on the workload"),
        (manifest("networking.k8s.io/v1 Ingress", "a", annotations=SWITCH), "on this Ingress"),
        (manifest("helm.toolkit.fluxcd.io/v2 HelmRelease", "a", annotations=SWITCH), "workload"),
        (manifest("v1 Secret", "a", annotations=SWITCH), "a Secret that ophooks writes"),
        (manifest("v1 Pod", "a", annotations=SWITCH), "never restarted"),
        (manifest("batch/v1 Job", "a", spec=TEMPLATE), "never restarted"),
        (manifest("batch/v1 CronJob", "a", spec={"jobTemplate": {"spec": TEMPLATE}}), "never"),
    ],
)
def test_it_is_a_warning_on_the_annotations_line(resource, advice):
    text = stream(resource)
    (finding,) = findings("-", stdin=text)
    assert (finding["level"], advice in finding["message"]) == ("warning", True)
    assert "operator.1password.io/" in text.split("\n")[finding["line"] - 1]
    assert [authoring.validate(text, *more).exit_code for more in ([], ["--strict"])] == [0, 1]


@pytest.mark.parametrize(
    "resource",
    [
        manifest("v1 Namespace", "a", annotations=SWITCH),
        manifest("v1 Secret", "a", annotations=SWITCH | PATH),
        manifest("v1 Secret", "a", annotations=SWITCH | {"ophooks/allow-merge": "true"}),
        manifest("argoproj.io/v1alpha1 Rollout", "a", spec=TEMPLATE),
        manifest("batch/v1 Job", "a", annotations=PATH | {ITEM_NAME: "a"}),
        manifest("serving.knative.dev/v1 Service", "a", annotations=SWITCH | PATH),
        manifest(
            "v1 Pod",
            "a",
            annotations=SWITCH,
            ownerReferences=[
                {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "a"}
            ],
        ),
        item("A", annotations=SWITCH),
    ],
)
def test_where_it_is_read_or_passed_on_there_is_no_finding(resource):
    assert findings("-", stdin=stream(resource)) == []
