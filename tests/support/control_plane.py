"""etcd, kube-apiserver, kube-controller-manager and Metacontroller, on loopback.

Each inherits no environment and gets a kubeconfig of this cluster, so none can find another.
"""

import json
import secrets
import subprocess
import threading
from pathlib import Path

import trustme
import urllib3
import yaml

from tests.support import files
from tests.support.api import Api, ApiError
from tests.support.loopback import free_port
from tests.support.service import write_kubeconfig
from tests.support.waiting import eventually

SERVICE_USER = "system:serviceaccount:ophooks:ophooks"

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "kustomize")

_NARROW_VALUES = "metacontroller/narrow-role/helm-values.yaml"
# Metacontroller has only the shipped narrow role, and is queued as a pod's requests are.
_GROUPS = {"admin": "system:masters", "metacontroller": "system:serviceaccounts"}

# Collecting garbage less often takes more memory, and leaves more CPU for the other tests.
_TEST_ENV = {"GOGC": "300"}

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {
            "level": "Metadata",
            "users": ["metacontroller", SERVICE_USER],
            "verbs": ["create", "update", "patch", "delete"],
        },
        {"level": "None"},
    ],
}


class ControlPlane:
    audit_policy = _AUDIT_POLICY

    def __init__(self, folder, env=_TEST_ENV):
        files.require(*PROGRAMS, "metacontroller", files.METACONTROLLER_CRDS)
        self.programs = {name: files.program(name) for name in (*PROGRAMS, "metacontroller")}
        self.engine_crds = files.documents(files.METACONTROLLER_CRDS)
        self.folder, self.env = folder, env
        self.processes = {}
        self.etcd_url = None
        self._audit_entries, self._audit_offset = [], 0
        self._audit_lock = threading.Lock()
        self.port = free_port()
        self.tokens = {user: secrets.token_hex(16) for user in _GROUPS}
        self.api = Api(f"https://127.0.0.1:{self.port}", self.tokens["admin"], folder / "ca.crt")

    def start(self):
        self._write_credentials()
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.run(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",  # Its data need not outlive a crash of the machine.
        )
        self.etcd_url = clients
        self._start_api_server(clients)
        self.apply(self.engine_crds)
        values = yaml.safe_load((files.ROOT / _NARROW_VALUES).read_text())
        self.let_metacontroller("start", values["clusterRole"]["rules"])
        self.run(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig('admin')}",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
            "--controllers=garbagecollector,namespace,serviceaccount,deployment,replicaset,"
            "statefulset,daemonset,job,cronjob,clusterrole-aggregation",
        )

    def let_metacontroller(self, purpose, rules):
        """Add to Metacontroller's rights."""
        group, name = "rbac.authorization.k8s.io", f"test-engine-{purpose}"
        named = {"apiVersion": f"{group}/v1", "metadata": {"name": name}}
        binding = {
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "User", "name": "metacontroller"}],
        }
        for kind, fields in (("ClusterRole", {"rules": rules}), ("ClusterRoleBinding", binding)):
            path = f"/apis/{group}/v1/{kind.lower()}s/{name}?fieldManager=test"
            body = named | {"kind": kind} | fields
            self.api.call("PATCH", path, body, "application/apply-patch+yaml")

    def start_metacontroller(self, *overrides, name="metacontroller", env=None):
        """Run it with the shipped Helm values."""
        values = yaml.safe_load((files.ROOT / "metacontroller/helm-values.yaml").read_text())
        self.programs.setdefault(name, self.programs["metacontroller"])
        self.run(
            name,
            *values["commandArgs"],
            f"--kubeconfig={self.kubeconfig('metacontroller')}",
            *overrides,
            "--discovery-interval=2s",
            "--metrics-address=0",
            f"--health-probe-bind-address=127.0.0.1:{free_port()}",
            env=env,
        )

    def run(self, name, *arguments, env=None):
        self.stop(name)
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                [self.programs[name], *arguments],
                env=self.env | (env or {}),
                cwd=self.folder,
                stdout=log,
                stderr=log,
            )

    def stop(self, *names):
        for name in names or reversed(list(self.processes)):
            if process := self.processes.pop(name, None):
                process.kill()
                process.wait()

    def kubeconfig(self, user, token=None):
        path = self.folder / f"{user}.kubeconfig"
        return write_kubeconfig(path, self.api.url, token or self.tokens[user], self.api.ca_file)

    def service_kubeconfig(self, namespace="ophooks", name="ophooks"):
        """Credentials of the shipped ServiceAccount, so that its RBAC is what gets tested."""
        path = self.api.within(namespace).path("ServiceAccount", name) + "/token"
        issued = self.api.call("POST", path, {"spec": {"expirationSeconds": 86400}})
        return self.kubeconfig(name, issued["status"]["token"])

    def kubectl(self, *arguments, stdin=None, check=True):
        result = subprocess.run(
            [self.programs["kubectl"], *arguments],
            env={
                "KUBECONFIG": str(self.folder / "admin.kubeconfig"),
                "HOME": str(self.folder),
                "PATH": "/usr/bin:/bin",
            },
            input=stdin,
            text=True,
            capture_output=True,
        )
        assert not (check and result.returncode), result.stdout + result.stderr
        return result

    def shell(self, script):
        """Run commands as the cluster's administrator would, from the root of a checkout."""
        result = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", script],
            env={
                "KUBECONFIG": str(self.folder / "admin.kubeconfig"),
                "HOME": str(self.folder),
                "PATH": f"{Path(self.programs['kubectl']).parent}:/usr/bin:/bin",
            },
            cwd=files.ROOT,
            stdin=subprocess.DEVNULL,
            text=True,
            capture_output=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    def apply(self, objects, *options):
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        result = self.kubectl("apply", "--filename=-", *options, stdin=manifest)
        for one in objects:
            if one["kind"] == "CustomResourceDefinition":
                eventually(lambda name=one["metadata"]["name"]: self._is_established(name))
        return result

    def writes(self, namespace=None):
        """Return every write that the service or Metacontroller has attempted."""
        with self._audit_lock, (self.folder / "audit.log").open("rb") as log:
            log.seek(self._audit_offset)
            for line in log.read().split(b"\n")[:-1]:
                self._audit_offset += len(line) + 1
                entry = json.loads(line)
                path = entry["requestURI"].partition("?")[0]
                self._audit_entries.append((entry["user"]["username"], entry["verb"], path))
            where = f"/namespaces/{namespace}/" if namespace else ""
            return [write for write in self._audit_entries if where in write[2]]

    def _write_credentials(self):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.folder / "ca.crt")
        authority.private_key_pem.write_to_path(self.folder / "signing.key")
        serving = authority.issue_cert("127.0.0.1")
        serving.private_key_and_cert_chain_pem.write_to_path(self.folder / "serving.pem")
        rows = (f"{token},{user},{user},{_GROUPS[user]}\n" for user, token in self.tokens.items())
        (self.folder / "tokens.csv").write_text("".join(rows))
        (self.folder / "audit.json").write_text(json.dumps(self.audit_policy))
        self.kubeconfig("admin")

    def _start_api_server(self, etcd):
        self.run(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            "--tls-cert-file=serving.pem",
            "--tls-private-key-file=serving.pem",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://127.0.0.1",
            "--service-account-key-file=signing.key",
            "--service-account-signing-key-file=signing.key",
            "--service-cluster-ip-range=10.0.0.0/24",
            # Its key counts time out, noisily, on the etcd 3.4 that conda-forge has.
            "--feature-gates=SizeBasedListCostEstimate=false",
            "--audit-policy-file=audit.json",
            "--audit-log-path=audit.log",
        )
        eventually(self._is_up)

    def _is_up(self):
        for name in ("etcd", "kube-apiserver"):
            if self.processes[name].poll() is not None:
                log = (self.folder / f"{name}.log").read_text()
                raise RuntimeError(f"{name} has exited. Its log ends with:\n{log[-2000:]}")
        try:
            return self.api.get("Namespace", "default")
        except (urllib3.exceptions.HTTPError, ApiError):
            return False

    def _is_established(self, name):
        conditions = self.api.get("CustomResourceDefinition", name)["status"]["conditions"] or []
        return any(one["type"] == "Established" and one["status"] == "True" for one in conditions)
