"""Gather the facts: read a cluster, and ask 1Password if the OP_* variables say how.

Each kind is listed once, and a few objects are read by name. A call that fails is noted as a gap.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from ophooks import settings
from ophooks.base import metadata_keys
from ophooks.base.formats import Json
from ophooks.base.problems import AskAgain, Problem, quoted
from ophooks.commands.diagnostics import CannotRun
from ophooks.commands.doctor import facts, pod_states, programs
from ophooks.commands.doctor.facts import API_VERSIONS, CRD, Facts, Probe, resource_name
from ophooks.commands.validate import placeholders
from ophooks.kube import workloads
from ophooks.kube.client import ApiClient
from ophooks.kube.cluster import Address, ClusterError, Forbidden
from ophooks.kube.objects import Resource, Secret, only, section
from ophooks.kube.workloads import Workload
from ophooks.onepassword.connect import health
from ophooks.onepassword.connect.client import ConnectClient
from ophooks.server import wiring

TIMEOUT_SECONDS = 30

# The install is found among these, in whichever namespace it is.
_READ_EVERYWHERE = ("Deployment", "StatefulSet", "Event")
_SELECTORS = {"Event": "source!=kubelet", "Secret": "type!=helm.sh/release.v1"}
# These annotations can hold a Secret's values.
_COPIES = {metadata_keys.LAST_APPLIED, metadata_keys.KUBECTL_LAST_APPLIED}

# Connect's token alone names no server. The install leaves it in the user's shell.
_SOURCES = ("OP_CONNECT_HOST", "OP_SERVICE_ACCOUNT_TOKEN", "OP_SERVICE_ACCOUNT_TOKEN_FILE")
_CREDENTIALS = (*_SOURCES, "OP_CONNECT_TOKEN", "OP_CONNECT_TOKEN_FILE")
_TRUST = ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")


class Reader:
    """Reads a cluster. It keeps no Secret's data but the hook token."""

    def __init__(self, client: ApiClient, namespace: str) -> None:
        self._client = client
        self._facts = Facts(datetime.now(UTC), namespace)

    def read(self, *, with_secret_data: bool = True) -> Facts:
        self._read_namespaces()
        # CRDs are read by name, since a list of them all can be hundreds of megabytes.
        for kind in facts.CUSTOM_KINDS:
            self._get(CRD, "", resource_name(kind))
        for kind in filter(self._may_exist, facts.CONTROLLERS):
            self._list(kind, "", kind)
        for kind in filter(self._may_exist, (*facts.ASKING, facts.PUSH, "Event")):
            self._list_in_scope(kind)
        if not self._facts.namespace and self._may_exist(facts.CLUSTER_ITEM):
            self._list(facts.CLUSTER_ITEM, "", facts.CLUSTER_ITEM)
        if with_secret_data:
            self._read_hook_tokens()
            self._measure_secrets()
        with self._attempt(facts.VERSION, "get /version"):
            self._facts.version = self._client.version()
        for namespace, name in programs.config_maps(self._facts):
            self._get("ConfigMap", namespace, name)
        self._facts.now = datetime.now(UTC)  # Reading a large cluster takes a while.
        return self._facts

    def _read_namespaces(self) -> None:
        """Read the namespaces. As the first call, it also tells whether there is a cluster."""
        name = self._facts.namespace or "default"
        try:
            raw = self._client.get(Address("v1", "Namespace", name=name))
        except Forbidden:
            self._facts.gaps["Namespace"] = "you may not get namespaces"
            return
        except (ClusterError, AskAgain, ValueError) as error:
            advice = "Check the context and your login with `kubectl get namespaces`."
            raise CannotRun(f"The cluster cannot be read: {_why(error)}. {advice}") from None
        if raw is None:
            raise CannotRun(f"The cluster has no namespace {quoted(name)}.")
        if facts.dig(raw).get("kind") != "Namespace":
            raise CannotRun("The context's server is not a Kubernetes API server.")
        if self._facts.namespace:
            self._facts.objects["Namespace"] = [Resource(raw)]
        else:
            self._list("Namespace", "", "Namespace")

    def _may_exist(self, kind: str) -> bool:
        """Whether a kind may be installed. RBAC refuses absent kinds too, which is no gap."""
        return not (kind in facts.CUSTOM_KINDS and self._facts.lacks_crd(kind))

    def _list_in_scope(self, kind: str) -> None:
        if kind in _READ_EVERYWHERE:
            self._list(kind, "", facts.everywhere(kind))
            if kind in self._facts.objects:
                return
            if not self._facts.namespace:
                self._facts.gaps[kind] = self._facts.gaps[facts.everywhere(kind)]
                return
        self._list(kind, self._facts.namespace, kind)

    def _list(self, kind: str, namespace: str, subject: str) -> None:
        """List a kind. A failure is noted as a gap under the name `subject`."""
        where = f" in {namespace}" if namespace else " across the cluster"
        with self._attempt(subject, f"list {resource_name(kind)}{where}"):
            items = self._client.select(
                Address(API_VERSIONS[kind], kind, namespace),
                _SELECTORS.get(kind, ""),
                only_metadata=kind in ("Secret", "Namespace"),
            )
            self._facts.objects[kind] = list(filter(None, map(self._keep, items)))

    def _keep(self, raw: Json) -> Resource | None:
        """Count an object's size. Return it without copies of values, if any check reads it."""
        resource = Resource(raw)
        if resource.kind in (*facts.PARENTS, *facts.WORKLOADS):
            self._facts.sizes[resource.kind] += len(json.dumps(raw, separators=(",", ":")))
        if workloads.kind_of(raw):
            return _outline(resource) if Workload(raw).is_passed_down else resource
        if resource.kind in facts.CONTROLLERS:
            return resource if resource.name.startswith("ophooks-") else None
        if resource.kind == "Event":
            source = section(raw, "source").get("component")
            return resource if source in ("ophooks", "metacontroller") else None
        if resource.kind == "Secret":
            for key in resource.annotations.keys() & _COPIES:
                resource.annotations[key] = placeholders.without_values(resource.annotations[key])
        return resource

    def _measure_secrets(self) -> None:
        """Download every Secret to count its bytes, if Metacontroller has a limit to compare.

        With the component reloader it caches ConfigMaps too, which cost as Secrets do.
        """
        engines = filter(programs.is_metacontroller, programs.find(self._facts))
        if not self._facts.namespace and any(engine.memory_limit for engine in engines):
            with self._attempt(facts.SIZES, "list secrets across the cluster"):
                self._facts.sizes["Secret"] = self._client.size(Address("v1", "Secret"))
            if any(map(programs.serves_reloader, self._facts.anywhere("DecoratorController"))):
                with self._attempt(facts.SIZES, "list configmaps across the cluster"):
                    self._facts.sizes["Secret"] += self._client.size(Address("v1", "ConfigMap"))

    def _get(self, kind: str, namespace: str, name: str) -> None:
        where = f" in {namespace}" if namespace else ""
        with self._attempt(kind, f"get {resource_name(kind)}{where}"):
            if raw := self._client.get(Address(API_VERSIONS[kind], kind, namespace, name)):
                self._facts.objects.setdefault(kind, []).append(Resource(raw))

    def _read_hook_tokens(self) -> None:
        ours = self._facts.anywhere(*facts.CONTROLLERS)
        keys = (key for controller in ours for key in programs.token_keys(controller))
        for namespace, name in sorted({(namespace, name) for namespace, name, _ in keys if name}):
            with self._attempt(facts.HOOK_TOKEN, f"get the Secret {namespace}/{name}"):
                raw = self._client.get(Address("v1", "Secret", namespace, name))
                self._facts.hook_tokens[f"{namespace}/{name}"] = Secret(raw) if raw else None

    @contextmanager
    def _attempt(self, subject: str, action: str) -> Iterator[None]:
        try:
            yield
        except Forbidden:
            self._facts.gaps[subject] = f"you may not {action}"
        except (ClusterError, AskAgain, ValueError) as error:
            self._facts.gaps[subject] = f"the call to {action} failed ({_why(error)})"


def _why(error: Exception) -> str:
    return "the reply is not JSON" if isinstance(error, ValueError) else str(error).rstrip(".")


def _outline(made: Resource) -> Resource:
    """Return only what tells whose a pod is and what it has read, since a cluster has many."""
    names = ("name", "namespace", "uid", "creationTimestamp", "deletionTimestamp")
    metadata = only(made.metadata, [*names, "ownerReferences"])
    typed = only(made.raw, ["apiVersion", "kind"])
    return Resource(typed | {"metadata": metadata} | pod_states.outline(made))


def probe(environment: settings.Environment) -> Probe | None:
    """Ask 1Password for its vaults and Connect for its health, unless no variable says how."""
    if not any(environment.get(name, "").strip() for name in _SOURCES):
        return None
    ours = {name: environment.get(name, "") for name in (*_CREDENTIALS, *_TRUST)}
    try:
        loaded = settings.load(ours | {"HOOK_TOKEN": "unused"})
        source = wiring.source(loaded)
    except settings.SettingError as error:
        return Probe(bad_setting=str(error))
    through = "Connect" if isinstance(loaded.source, settings.Connect) else "a service account"
    try:
        vaults = len(source.vaults())
    except Problem as problem:
        return Probe(through, problem=problem)
    parts = health.ask(source) if isinstance(source, ConnectClient) else {}
    return Probe(through, vaults, unhealthy=tuple(part for part in parts if not parts[part]))
