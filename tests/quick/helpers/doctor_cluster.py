"""The objects that the doctor reads, in a list: healthy, until a test changes it."""

import copy
import functools
import json
from datetime import UTC, datetime, timedelta

import yaml

from ophooks.base import metadata_keys
from ophooks.commands.doctor import gather, previews, report
from ophooks.commands.doctor.facts import (
    API_VERSIONS,
    CLUSTER_ITEM,
    CONTROLLERS,
    CRD,
    HOOK_TOKEN,
    ITEM,
    resource_name,
)
from ophooks.commands.doctor.survey import Survey
from ophooks.kube.objects import Resource, Secret
from tests.support import files, pods
from tests.support.api import encode
from tests.support.canary import CANARY

NOW = datetime(2026, 1, 1, 12, tzinfo=UTC)
PATH = "vaults/Prod/items/Postgres"
IDS = "vaults/v1/items/i1"
ENGINE_IMAGE = "ghcr.io/metacontroller/metacontroller:v4.17.2"
WATCH = {"kind": "ClusterRole", "metadata": {"name": "ophooks", "uid": "watch"}}
TOKEN_SECRET = "ophooks/ophooks-hook-token"


@functools.cache
def _shipped_json(name):
    return json.dumps(next(yaml.safe_load_all((files.ROOT / "metacontroller" / name).read_text())))


def shipped(name):
    return json.loads(_shipped_json(name))


def ago(seconds):
    return (NOW - timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def asking(name, path=PATH, suffix=""):
    return {metadata_keys.ITEM_PATH + suffix: path, metadata_keys.ITEM_NAME + suffix: name}


def applied(**manifest):
    return {metadata_keys.KUBECTL_LAST_APPLIED: json.dumps(manifest)}


def condition(kind, status, reason):
    return {"type": kind, "status": status, "reason": reason, "message": f"Because of {reason}."}


def survey_of(raws, now, namespace=""):
    reader = gather.Reader(None, namespace)
    reader._survey = survey = Survey(now, namespace)
    for resource in filter(None, map(reader._keep, raws)):
        survey.objects.setdefault(resource.kind, []).append(resource)
    crds = {crd.name: crd for crd in survey.anywhere(CRD)}
    survey.crds = {k: crds[resource_name(k)] for k in API_VERSIONS if resource_name(k) in crds}
    for each in survey.anywhere("ConfigMap"):
        survey.config_maps[each.address] = each.raw.get("data", {})
    survey.index()
    return survey


class DoctorCluster:
    def __init__(self):
        self.objects = []
        self.hook_tokens = {}
        self.gaps = {}
        self.probed = []
        self.previews = None
        self.namespace = ""
        self.version = "v1.34.1"
        self.sizes = {}
        self.add("Namespace", "app", namespace="")
        for kind in CONTROLLERS:
            self.crd(kind, "spec.hooks.sync.webhook.authorization")
        self.engine(ENGINE_IMAGE, "--apply-strategy=server-side-apply")

    @classmethod
    def healthy(cls):
        cluster = cls()
        cluster.install()
        cluster.secret("db", cluster.item("db"))
        cluster.workload("Deployment", "web", reads=pods.env_from("db"))
        return cluster

    @classmethod
    def before_the_move(cls):
        cluster = cls()
        cluster.crd(ITEM, "spec.itemPath", "type", "status.conditions")
        cluster.operator()
        cluster.operators_secret("db", cluster.operators_item("db"))
        cluster.workload("Deployment", "web", reads=pods.env_from("db"))
        return cluster

    def install(self):
        self.keep(shipped("crd.yaml"))
        self.keep(shipped("cluster-item-crd.yaml"))
        self.keep(shipped("push-crd.yaml"))
        for path in (files.ROOT / "metacontroller/controllers").iterdir():
            self.keep(shipped(path))
        self.keep(shipped("service.yaml") | {"status": {"readyReplicas": 2}})
        self.settings()
        self.hook_token(CANARY * 2)

    def keep(self, raw):
        raw = copy.deepcopy(raw)
        metadata = raw["metadata"]
        metadata.setdefault("annotations", {})
        metadata |= {"uid": f"{raw['kind']}-{metadata['name']}", "generation": 1}
        self.remove(raw["kind"], metadata["name"])
        self.objects.append(raw)
        return raw

    def add(self, kind, name, namespace="app", annotations=None, metadata=None, **fields):
        names = {"name": name, "namespace": namespace, "annotations": annotations or {}}
        typed = {"apiVersion": API_VERSIONS[kind], "kind": kind}
        return self.keep({**typed, "metadata": names | (metadata or {}), **fields})

    def get(self, kind, name):
        (match,) = (raw for raw in self.objects if _is(raw, kind, name))
        return match

    def remove(self, kind, name):
        self.objects = [raw for raw in self.objects if not _is(raw, kind, name)]

    def set_metadata(self, kind, name, **metadata):
        self.get(kind, name)["metadata"] |= metadata

    def crd(self, kind, *fields):
        schema = {}
        for field in fields:
            node = schema
            for name in field.split("."):
                node = node.setdefault("properties", {}).setdefault(name, {})
        spec = {"versions": [{"storage": True, "schema": {"openAPIV3Schema": schema}}]}
        return self.add(CRD, resource_name(kind), "", spec=spec)

    def generators(self):
        self.keep(shipped("components/generators/crds.yaml"))
        controller = shipped("controllers/items.yaml")
        controller["metadata"]["name"] = "ophooks-stringsecrets"
        served = {"apiVersion": API_VERSIONS["StringSecret"], "resource": "stringsecrets"}
        controller["spec"]["parentResource"] = served
        self.keep(controller)

    def program(self, name, image, args=(), replicas=1, ready=1, kind="Deployment", **env):
        variables = [
            {"name": key, **({"valueFrom": value} if isinstance(value, dict) else {"value": value})}
            for key, value in env.items()
        ]
        container = {"name": "manager", "image": image, "args": list(args), "env": variables}
        spec = {"replicas": replicas, "template": {"spec": {"containers": [container]}}}
        return self.add(kind, name, "system", spec=spec, status={"readyReplicas": ready})

    def engine(self, image, *args, ready=1):
        return self.program("engine", image, args, ready=ready, kind="StatefulSet")

    def operator(self, *args, image="1password/onepassword-operator:1.12.0", **options):
        return self.program("operator", image, args, OP_CONNECT_TOKEN=CANARY, **options)

    def settings(self, **data):
        self.add("ConfigMap", "ophooks", "ophooks", data={"POLICY_FILE": "/policy.yaml"} | data)

    def hook_token(self, token, key="token"):
        self.hook_tokens[TOKEN_SECRET] = Secret({"data": encode({key: token})})

    def item(self, name, ready="True", reason="Synced", *more, kind=ITEM, **fields):
        synced = condition("Synced", str(reason == "Synced"), reason)
        conditions = [condition("Ready", ready, reason), synced, *more]
        status = {"observedGeneration": 1, "conditions": conditions}
        return self.add(kind, name, **{"spec": {"itemPath": PATH}, "status": status} | fields)

    def fanned_out_item(self):
        parent = Resource(self.item("all", kind=CLUSTER_ITEM, namespace=""))
        return self.item("all", metadata={"ownerReferences": [parent.as_owner(controller=True)]})

    def generator(self, name, *status, **spec):
        spec["fields"] = [{"fieldName": "password"}]
        return self.item(name, *status, kind="StringSecret", spec=spec)

    def operators_item(self, name, ready="True", **fields):
        status = {"conditions": [{"type": "Ready", "status": ready, "message": CANARY}]}
        return self.item(name, status=status, **fields)

    def workload(self, kind, name, annotations=None, template=None, reads=None):
        spec = pods.spec(kind, name, template, reads)
        return self.add(kind, name, annotations=annotations, spec=spec)

    def secret(self, name, *owners, items=None, written=600, annotations=None):
        """One that ophooks has written. With no owner, it is a filled one."""
        record = {
            "secret": f"app/{name}",
            "parent": Resource(owners[0]).reference if owners else f"Secret/{name}",
            "items": {PATH: f"{IDS}@3"} if items is None else items,
            "keys": ["password"],
            "labels": [],
            "annotations": [],
            "seal": "",
        }
        ours = {
            metadata_keys.RECORD if owners else metadata_keys.FILLED: json.dumps(record),
            metadata_keys.ITEM_PATH: IDS,
        }
        metadata = {
            "ownerReferences": [
                Resource(owner).as_owner(controller=owner is owners[0]) for owner in owners
            ],
            "labels": {metadata_keys.CONTROLLER_UID: "x"}
            if owners and owners[0]["kind"] == ITEM
            else {},
            "managedFields": [{"time": ago(written), "fieldsV1": {"f:data": {}}}],
        }
        return self.add("Secret", name, annotations=ours | (annotations or {}), metadata=metadata)

    def operators_secret(self, name, *owners, annotations=None):
        written = {metadata_keys.ITEM_PATH: IDS, metadata_keys.ITEM_VERSION: "2"} | (
            annotations or {}
        )
        references = [Resource(owner).as_owner(controller=False) for owner in owners]
        return self.add("Secret", name, "app", written, {"ownerReferences": references})

    def event(self, about, reason, message="Fix it.", seconds=10, source="ophooks", count=1):
        number = len(self.objects) + 90
        self.add(
            "Event",
            f"event-{number}",
            metadata={"resourceVersion": str(number)},
            involvedObject={"kind": about["kind"], **about["metadata"]},
            type="Normal" if reason in ("Started", "Restarted") else "Warning",
            reason=reason,
            message=message,
            source={"component": source},
            lastTimestamp=ago(seconds),
            count=count,
        )

    def engine_event(self, about, reason, message="", seconds=10, count=1):
        self.event(about, reason, f"{message} {CANARY}", seconds, "metacontroller", count)

    def deny(self, subject):
        self.gaps[subject] = f"you may not read {subject}"
        kind, _, everywhere = subject.partition(" ")
        self.objects = [
            raw
            for raw in self.objects
            if raw["kind"] != kind or (everywhere and raw["metadata"]["namespace"] == "app")
        ]
        if subject == HOOK_TOKEN:
            self.hook_tokens = {}

    def survey(self):
        survey = survey_of(self.objects, NOW, self.namespace)
        survey.hook_tokens, survey.gaps = self.hook_tokens, self.gaps
        survey.version, survey.sizes = self.version, self.sizes
        survey.from_shell["1password"] = self.probed
        if self.previews:
            survey.from_shell["manifests"] = list(previews.check(survey, self.previews))
        return survey

    def report(self):
        return report.Report(self.survey(), "test")

    def findings(self):
        return self.report().all_findings

    def codes(self):
        return {f"{finding.level} {finding.code}" for finding in self.findings()}


def _is(raw, kind, name):
    return (raw["kind"], raw["metadata"]["name"]) == (kind, name)
