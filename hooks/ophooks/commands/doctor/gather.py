"""Read a cluster. Each kind is listed once, and a call that fails is noted as a gap."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import msgspec

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import KUBECTL_LAST_APPLIED, LAST_APPLIED
from ophooks.base.problems import AskAgain, Problem, quoted
from ophooks.commands.diagnostics import CannotRun
from ophooks.commands.doctor import facts, pod_states
from ophooks.commands.doctor.facts import API_VERSIONS, CRD, dig, resource_name
from ophooks.commands.doctor.survey import Survey
from ophooks.commands.validate import placeholders
from ophooks.kube import credentials
from ophooks.kube.client import ApiClient
from ophooks.kube.cluster import Address, ClusterError, Forbidden
from ophooks.kube.objects import Resource, Secret, section
from ophooks.kube.workloads import Workload, read_by
from ophooks.onepassword import policy
from ophooks.secrets import records
from ophooks.settings import SettingError

TIMEOUT_SECONDS = 30

_SELECTORS = {"Event": "source!=kubelet", "Secret": "type!=helm.sh/release.v1"}
_ONLY_METADATA = ("Secret", "Namespace")


def connect(context: str | None) -> tuple[str, ApiClient]:
    """Return the name of the kubeconfig's context, and a client for its cluster."""
    try:
        context, configuration = credentials.from_kubeconfig(os.environ.get("KUBECONFIG"), context)
        return context, ApiClient(credentials.connect(configuration), TIMEOUT_SECONDS)
    except SettingError as error:
        raise CannotRun(str(error)) from None


class Reader:
    """Reads a cluster. It keeps no Secret's data but the hook token."""

    def __init__(self, client: ApiClient, namespace: str) -> None:
        self._client = client
        self._survey = Survey(datetime.now(UTC), namespace)

    def read(self, *, with_secret_data: bool = True) -> Survey:
        survey = self._survey
        self._read_namespaces()
        # CRDs are read by name, since a list of them all can be hundreds of megabytes.
        for kind in facts.CUSTOM_KINDS:
            with self._attempt(CRD, f"get {resource_name(CRD)}"):
                raw = self._client.get(Address(API_VERSIONS[CRD], CRD, "", resource_name(kind)))
                survey.crds |= {kind: Resource(raw)} if raw else {}
        cluster_wide = (*facts.CONTROLLERS, *([] if survey.namespace else [facts.CLUSTER_ITEM]))
        for kind in (*cluster_wide, *facts.ASKING, facts.PUSH, "Event"):
            if everywhere := facts.EVERYWHERE.get(kind):
                self._list(kind, "", everywhere)
            # RBAC refuses a kind that is not installed too, which is no gap.
            is_absent = kind in facts.CUSTOM_KINDS and survey.lacks_crd(kind)
            if not is_absent and kind not in survey.objects:
                self._list(kind, "" if kind in cluster_wide else survey.namespace, kind)
        survey.index()
        for program in filter(None, (survey.service, *survey.operators)):
            # A ConfigMap that holds a token is left out.
            env = [each for name, each in program.variables.items() if "TOKEN" not in name]
            for name in read_by({"containers": [program.container | {"env": env}]}, "ConfigMap"):
                self._read_config_map(program.namespace, name)
        self._read_policy()
        if with_secret_data:
            self._read_secret_data()
        with self._attempt(facts.VERSION, "get /version"):
            survey.version = self._client.version()
        survey.now = datetime.now(UTC)  # Reading a large cluster takes a while.
        return survey

    def _read_namespaces(self) -> None:
        """Read the namespaces. As the first call, it also tells whether there is a cluster."""
        name = self._survey.namespace or "default"
        try:
            raw = self._client.get(Address("v1", "Namespace", name=name))
        except Forbidden:
            self._survey.gaps["Namespace"] = "you may not get namespaces"
            return
        except (ClusterError, AskAgain, ValueError) as error:
            advice = "Check the context and your login with `kubectl get namespaces`."
            raise CannotRun(f"The cluster cannot be read: {_why(error)}. {advice}") from None
        if raw is None:
            raise CannotRun(f"The cluster has no namespace {quoted(name)}.")
        if dig(raw).get("kind") != "Namespace":
            raise CannotRun("The context's server is not a Kubernetes API server.")
        if self._survey.namespace:
            self._survey.objects["Namespace"] = [Resource(raw)]
        else:
            self._list("Namespace", "", "Namespace")

    def _list(self, kind: str, namespace: str, subject: str) -> None:
        """List a kind. A failure is noted as a gap under the name `subject`."""
        where = f"in {namespace}" if namespace else "across the cluster"
        address, fields = Address(API_VERSIONS[kind], kind, namespace), _SELECTORS.get(kind, "")
        with self._attempt(subject, f"list {resource_name(kind)} {where}"):
            raws = self._client.list(address, fields=fields, only_metadata=kind in _ONLY_METADATA)
            self._survey.objects[kind] = list(filter(None, map(self._keep, raws)))

    def _keep(self, raw: Json) -> Resource | None:
        """Count an object's size. Return it without copies of values, if any check reads it."""
        survey, resource = self._survey, Resource(raw)
        if resource.kind in (*facts.PARENTS, *facts.WORKLOADS):
            survey.sizes[resource.kind] += len(msgspec.json.encode(raw))
        if resource.kind == "Pod":
            for name, reader in pod_states.readers(resource, survey.now).items():
                survey.readers[f"{resource.namespace}/{name}"].append(reader)
        if resource.kind in facts.WORKLOADS and Workload(raw).is_passed_down:
            return pod_states.outline(resource)
        if resource.kind in facts.CONTROLLERS:
            return resource if resource.name.startswith("ophooks-") else None
        if resource.kind == "Event":
            source = section(raw, "source").get("component")
            return resource if source in ("ophooks", "metacontroller") else None
        if resource.kind == "Secret":
            for key in resource.annotations.keys() & {LAST_APPLIED, KUBECTL_LAST_APPLIED}:
                resource.annotations[key] = placeholders.without_values(resource.annotations[key])
        return resource

    def _read_config_map(self, namespace: str, name: str) -> None:
        with self._attempt("ConfigMap", f"get configmaps in {namespace}"):
            if raw := self._client.get(Address("v1", "ConfigMap", namespace, name)):
                self._survey.config_maps[f"{namespace}/{name}"] = section(raw, "data")

    def _read_policy(self) -> None:
        """Read the rules, and the names of the team tokens. Their values are never requested."""
        survey = self._survey
        if not (service := survey.service):
            for record in (it for each in survey.secrets.values() for it in records.read_all(each)):
                has_token = any(listed.token for listed in record.list_versions.values())
                if has_token or any(path.vault == "." for path in record.items):
                    survey.gaps[facts.POLICY] = "the service, and so its policy, was not found"
            return
        source, key = service.volume("POLICY_FILE", "configMap")
        if name := source.get("name"):
            self._read_config_map(service.namespace, name)
            text = survey.config_maps.get(f"{service.namespace}/{name}", {}).get(key)
            try:
                survey.policy = None if text is None else policy.parse(text.encode())
            except Problem as problem:
                survey.policy_fault = problem.message
        # A service from before team tokens is known well enough without its rules.
        if not survey.policy and service.setting("TEAM_TOKENS_DIR") != "":
            why = survey.gaps.get("ConfigMap", "POLICY_FILE leads to no ConfigMap's key")
            survey.gaps[facts.POLICY] = "the policy is not valid" if survey.policy_fault else why
        if survey.policy and survey.policy.needs_labels and not survey.knows("Namespace"):
            survey.gaps[facts.POLICY] = survey.gaps["Namespace"]
        if not (survey.policy and any(each.token for each in survey.policy.credentials)):
            return
        name = service.volume("TEAM_TOKENS_DIR", "secret")[0].get("secretName")
        with self._attempt(facts.TEAM_TOKENS, f"list secrets in {service.namespace}"):
            address, fields = Address("v1", "Secret", service.namespace), f"metadata.name={name}"
            raws = self._client.list(address, fields=fields, only_metadata=True) if name else ()
            secret = next(map(Secret, raws), None)
            survey.team_tokens = facts.key_names(secret) if secret else set()
            is_elsewhere = service.setting("TEAM_TOKENS_DIR") != "" and not name
            if is_elsewhere or (secret and not secret.managed_fields):
                survey.gaps[facts.TEAM_TOKENS] = "no Secret's metadata shows the team tokens' names"

    def _read_secret_data(self) -> None:
        """Read the hook tokens. If Metacontroller has a memory limit, count all Secrets' bytes."""
        survey = self._survey
        refs = (ref for each in survey.controllers.values() for ref in each.token_refs)
        names = {(ref.get("namespace", ""), ref["name"]) for ref in refs if ref.get("name")}
        for namespace, name in sorted(names):
            with self._attempt(facts.HOOK_TOKEN, f"get the Secret {namespace}/{name}"):
                raw = self._client.get(Address("v1", "Secret", namespace, name))
                survey.hook_tokens[f"{namespace}/{name}"] = Secret(raw) if raw else None
        if not survey.namespace and any(engine.memory_limit for engine in survey.metacontrollers):
            # With the component reloader it caches ConfigMaps too, which cost as Secrets do.
            for kind in ("Secret", "ConfigMap") if survey.has_reloader_component else ("Secret",):
                with self._attempt(facts.SIZES, f"list {resource_name(kind)} across the cluster"):
                    survey.sizes["Secret"] += self._client.size(Address("v1", kind))

    @contextmanager
    def _attempt(self, subject: str, action: str) -> Iterator[None]:
        try:
            yield
        except Forbidden:
            self._survey.gaps[subject] = f"you may not {action}"
        except (ClusterError, AskAgain, ValueError) as error:
            self._survey.gaps[subject] = f"the call to {action} failed ({_why(error)})"


def _why(error: Exception) -> str:
    return "the reply is not JSON" if isinstance(error, ValueError) else str(error).rstrip(".")
