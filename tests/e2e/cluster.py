"""A cluster with nodes, the Helm release in it, and the Connect stand-in in a pod."""

import copy
import json
import os
import shutil
from functools import partial

from kubernetes.client.rest import RESTClientObject

from ophooks.kube import credentials
from tests.e2e import connect_pod
from tests.support import chart, clients, files, waiting
from tests.support.api import Api

# Pods take far longer to start than anything that the other tests wait for.
TIMEOUT = 4 * waiting.WAIT_TIMEOUT
eventually = partial(waiting.eventually, timeout=TIMEOUT)

CONNECT_NAMESPACE = "ophooks-e2e"
CONNECT_HOST = f"http://connect.{CONNECT_NAMESPACE}:8080"
RESTARTS = {"annotations": {"operator.1password.io/auto-restart": "true"}}


class KubeconfigApi(Api):
    """The tests' client, with a kubeconfig's certificate or token."""

    def __init__(self, path):
        _, configuration = credentials.from_kubeconfig(path)
        bearer = configuration.auth_settings().get("BearerToken", {}).get("value", "")
        self.url, self.token, self.namespace = configuration.host, bearer.partition(" ")[2], ""
        self.pool = RESTClientObject(configuration).pool_manager

    def within(self, namespace):
        api = copy.copy(self)
        api.namespace = namespace
        return api


class Cluster:
    def __init__(self, path, home):
        self.kubeconfig, self.home, self.api = path, home, KubeconfigApi(path)

    def run(self, program, *arguments, **options):
        """Run kubectl, helm or another client against this cluster."""
        env = {"KUBECONFIG": self.kubeconfig, "PATH": f"{files.TOOLS}:{os.environ['PATH']}"}
        return clients.run(program, *arguments, home=self.home, env=env, **options)

    def kubectl(self, *arguments, **options):
        return self.run("kubectl", *arguments, **options)

    def apply(self, objects, *options):
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return self.kubectl("apply", "--filename=-", *options, stdin=manifest)

    def wait_for_rollout(self, namespace, workload):
        self.kubectl("rollout", "status", workload, f"-n={namespace}", f"--timeout={TIMEOUT}s")


class Release:
    """The Helm release `ophooks`, installed as the README says."""

    def __init__(self, cluster, image, source=chart.FOLDER, policy_options=(chart.POLICY,)):
        self.cluster, self.image, self.policy_options = cluster, image, policy_options
        self.chart = cluster.home / f"chart-{image.rpartition(':')[2]}"
        shutil.copytree(source, self.chart, dirs_exist_ok=True)
        if downloaded := os.environ.get("METACONTROLLER_CHART"):
            cluster.run("helm", "package", downloaded, f"--destination={self.chart / 'charts'}")
        else:
            cluster.run("helm", "dependency", "update", self.chart)

    @property
    def image_options(self):
        repository, _, tag = self.image.rpartition(":")
        return f"--set=image.repository={repository}", f"--set-string=image.tag={tag}"

    def install(self, *options):
        """Install or upgrade it, and wait for its pods. `options` go to Helm."""
        token = self.cluster.home / "connect-token"
        token.write_text(f"{connect_pod.TOKEN}\n")
        self.helm(
            *("upgrade", "--install", "ophooks", self.chart, "--create-namespace"),
            *self.image_options,
            f"--set=onepassword.connectHost={CONNECT_HOST}",
            f"--set-file=onepassword.token={token}",
            "--set=metacontroller.enabled=true",
            *self.policy_options,
            *options,
        )
        self.wait()

    def upgrade(self, *options):
        """Upgrade it as the upgrade page says, and do not wait."""
        arguments = ("upgrade", "ophooks", self.chart, "--reset-then-reuse-values")
        self.helm(*arguments, *self.image_options, *options)

    def wait(self):
        for workload in ("deployment/ophooks", "statefulset/ophooks-metacontroller"):
            self.cluster.wait_for_rollout("ophooks", workload)

    def helm(self, *arguments):
        return self.cluster.run("helm", *arguments, "--namespace=ophooks")

    def remove(self):
        """Leave nothing of an install: no CRD, no manifest and no namespace."""
        self.helm("uninstall", "ophooks", "--ignore-not-found")
        ours = "--selector=app.kubernetes.io/part-of=ophooks"
        self.cluster.kubectl("delete", "crd,clusterroles,clusterrolebindings", ours)
        self.cluster.kubectl("delete", "namespace", "ophooks", "--ignore-not-found")


class Connect:
    """The stand-in's pod. It has the methods of `Account`, such as `add_item` and `edit`."""

    def __init__(self, cluster):
        self._cluster, self._api = cluster, cluster.api.within(CONNECT_NAMESPACE)

    def __getattr__(self, method):
        path = f"{self._api.path('Service', 'connect:8080')}/proxy/account/{method}"
        return lambda *arguments, **options: self._api.call("POST", path, [arguments, options])

    def start(self, image):
        """Run it from the ophooks image, which has all that it imports but these files."""
        modules = ("e2e/connect_pod", "support/account", "support/connect", "support/loopback")
        paths = {name.replace("/", "."): f"tests/{name}.py" for name in modules}
        texts = {key: (files.ROOT / path).read_text() for key, path in paths.items()}
        items = [{"key": key, "path": path} for key, path in paths.items()]
        spec = deployment_spec("connect", image)
        pod = spec["template"]["spec"]
        pod["volumes"] = [{"name": "code", "configMap": {"name": "connect", "items": items}}]
        pod["containers"][0] |= {
            "command": ["python", "-m", "tests.e2e.connect_pod"],
            "workingDir": "/code",
            "volumeMounts": [{"name": "code", "mountPath": "/code"}],
            "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 2},
        }
        spec["strategy"] = {"type": "Recreate"}  # Two pods would have different vaults.
        service = {"selector": {"app": "connect"}, "ports": [{"port": 8080}]}
        named = {"apiVersion": "v1", "metadata": {"name": "connect"}}
        objects = [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": CONNECT_NAMESPACE}},
            named | {"kind": "ConfigMap", "data": texts},
            named | {"kind": "Service", "spec": service},
            named | {"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec},
        ]
        self._cluster.apply(objects, f"--namespace={CONNECT_NAMESPACE}")
        self._cluster.wait_for_rollout(CONNECT_NAMESPACE, "deployment/connect")


def deployment_spec(name, image, *secrets):
    """Return the spec of a Deployment whose pod has these Secrets as variables, and sleeps."""
    container = {
        "name": "main",
        "image": image,
        "command": ["sleep", "infinity"],
        "envFrom": [{"secretRef": {"name": secret}} for secret in secrets],
    }
    pod = {"containers": [container], "terminationGracePeriodSeconds": 1}
    return {
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
    }


class Tenant:
    """A namespace and a vault of the same name, for one test."""

    def __init__(self, name, cluster, connect, image):
        self.name, self.cluster, self.connect, self.image = name, cluster, connect, image
        self.api = cluster.api.within(name)
        cluster.api.create("Namespace", name)
        self.vault = connect.add_vault(name)
        self.item_ids = {}

    def add_item(self, title, **values):
        """Add an item to the vault, and return its path."""
        self.item_ids[title] = self.connect.add_item(self.vault, title, values)
        return f"vaults/{self.name}/items/{title}"

    def edit_item(self, title, **values):
        """Save a new version of an item. None removes a field."""
        self.connect.edit(self.item_ids[title], values)

    def pods(self, app):
        """Return the running pods with this `app` label that are not being deleted."""
        pods = self.api.call("GET", f"{self.api.path('Pod')}?labelSelector=app={app}")["items"]
        running = (pod for pod in pods if pod["status"]["phase"] == "Running")
        return [pod for pod in running if "deletionTimestamp" not in pod["metadata"]]

    def variable(self, app, name):
        """Return a variable of each of those pods, as its process sees it."""
        command = ("exec", f"--namespace={self.name}")
        return [
            self.cluster.kubectl(
                *command, pod["metadata"]["name"], "--", "printenv", name, check=False
            ).stdout.strip()
            for pod in self.pods(app)
        ]
