"""Run the real Helm on the chart, with no registry."""

import json
import shutil

import yaml

from tests.support import clients, files

FOLDER = files.ROOT / "charts/ophooks"
IMAGE = "--set=image.repository=ophooks"
EVERY_VAULT = [{"namespaces": ["*"], "vaults": ["*"], "write": True}]
POLICY = f"--set-json=policy.rules={json.dumps(EVERY_VAULT)}"

_STAND_IN = {
    "Chart.yaml": "{apiVersion: v2, name: metacontroller-helm, version: 4.17.2}",
    "templates/_names.tpl": """
        {{- define "metacontroller.namespace" }}{{ .Release.Namespace }}{{ end }}
        {{- define "metacontroller.serviceAccountName" }}{{ .Values.fullnameOverride }}{{ end }}
        {{- define "metacontroller.selectorLabels" }}stand-in: metacontroller{{ end }}
    """,
    "templates/rbac.yaml": """
{apiVersion: v1, kind: ServiceAccount, metadata: {name: {{ .Values.fullnameOverride }} }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stand-in
  labels: {app.kubernetes.io/name: metacontroller, app.kubernetes.io/instance: {{ .Release.Name }} }
rules: {{ toJson .Values.clusterRole.rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: stand-in
  labels: {app.kubernetes.io/name: metacontroller, app.kubernetes.io/instance: {{ .Release.Name }} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: stand-in}
subjects:
  - kind: ServiceAccount
    name: {{ .Values.fullnameOverride }}
    namespace: {{ .Release.Namespace }}
""",
}


def values_file(folder, values):
    """Return the option for these values. Unless they say otherwise, every vault is allowed."""
    (folder / "values.json").write_text(json.dumps({"policy": {"rules": EVERY_VAULT}} | values))
    return f"--values={folder / 'values.json'}"


def template(home, values=None, *options, chart=FOLDER, check=True):
    arguments = ("template", "ophooks", chart, values_file(home, values or {}), *options)
    return clients.run("helm", *arguments, home=home, check=check)


def render(home, values=None, namespace="ophooks", chart=FOLDER):
    """Return the chart's objects by kind and name."""
    text = template(home, values, IMAGE, f"--namespace={namespace}", chart=chart).stdout
    return by_name(filter(None, yaml.load_all(text, yaml.CSafeLoader)))


def by_name(objects):
    return {(one["kind"], one["metadata"]["name"]): one for one in objects}


def with_dependency(folder, crds=None):
    """Return a copy of the chart, with a stand-in where `helm dependency update` puts the real one.

    It has the names and the rights that the values ask for, and no pod.
    """
    shutil.copytree(FOLDER, folder, ignore=shutil.ignore_patterns("*.tgz"))
    texts = _STAND_IN | ({"crds/all.yaml": crds.read_text()} if crds else {})
    for name, text in texts.items():
        path = folder / "charts/stand-in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return folder
