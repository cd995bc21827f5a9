"""The chart under `helm template`: it equals the kustomize install, and each value works."""

import json
import re
import runpy
import shutil

import pytest
import yaml

from ophooks import cli, settings
from ophooks.version import LABEL
from tests.support import certificates, chart, clients, files
from tests.support.install import CONTROLLERS

ON = {"enabled": True}
TEAM_RULE = {"namespaces": ["shop"], "vaults": ["*"], "token": "shop"}
COMPONENTS = {
    "connect": {"connect": ON},
    "generators": {"generators": ON},
    "monitoring": {"monitoring": ON},
    "policy": {"policy": ON | {"rules": chart.EVERY_VAULT}},
    "rollouts": {"rollouts": ON},
    "reloader": {"reloader": ON},
    "service-account": {"onepassword": {"source": "serviceAccount"}},
    "team-tokens-only": {"policy": {"rules": [TEAM_RULE]}},
    "without-1password": {"onepassword": {"source": "none"}},
}
TOGETHER = ["connect", "generators", "monitoring", "policy", "rollouts", "reloader"]
NARROW_ROLE = {"existingMetacontroller": {"serviceAccount": "metacontroller"}}
DEFAULTS = yaml.safe_load((chart.FOLDER / "values.yaml").read_text())
PART_OF = "app.kubernetes.io/part-of"


def values_of(components):
    return {key: value for name in components for key, value in COMPONENTS[name].items()}


def kustomized(folder, components, namespace):
    shutil.copytree(files.ROOT / "metacontroller", folder / "base")
    overlay = {
        "namespace": namespace,
        "resources": ["base", "base/narrow-role"],
        "components": [f"base/components/{name}" for name in components],
    }
    rules = values_of(components).get("policy", {}).get("rules", chart.EVERY_VAULT)
    (folder / "base/components/policy/policy.yaml").write_text(json.dumps({"rules": rules}))
    (folder / "kustomization.yaml").write_text(json.dumps(overlay))
    text = json.dumps(files.kustomize(folder))
    # Kustomize restarts the pods by a hash in the ConfigMap's name, and the chart by an annotation.
    return chart.by_name(json.loads(re.sub(r'"ophooks-(?=\w*\d)\w{10}"', '"ophooks"', text)))


def pod(objects, kind="Deployment", name="ophooks"):
    return objects[kind, name]["spec"]["template"]["spec"]


def environment(objects):
    variables = {one["name"]: one.get("value", "") for one in pod(objects)["containers"][0]["env"]}
    return objects["ConfigMap", "ophooks"]["data"] | variables


def loaded(objects, folder):
    """Return the service's settings. Every file but the certificate's is the same one."""
    (folder / "file").write_text("token")
    named = environment(objects)
    mounts = tuple(one["mountPath"] for one in pod(objects)["containers"][0]["volumeMounts"])
    paths = {name: str(folder / "file") for name, text in named.items() if text.startswith(mounts)}
    paths |= {name: str(folder) for name in paths if name.endswith("_DIR")}
    return settings.load(named | paths | certificates.mount(folder))


def comparable(objects, folder):
    """Return the objects without what has to differ between the two tools."""
    found = {"settings": loaded(objects, folder)}
    for (kind, name), one in objects.items():
        metadata = one["metadata"]
        if kind == "Namespace" or "helm.sh/hook" in metadata.get("annotations", {}):
            continue
        for labelled in (metadata, one.get("spec", {}).get("template", {}).get("metadata", {})):
            labels = labelled.setdefault("labels", {})
            labels.pop(LABEL, None)
            if kind not in CONTROLLERS:
                labels.pop(PART_OF, None)
        if kind in CONTROLLERS:
            # Kustomize does not know that they are cluster-scoped. The API server ignores it.
            metadata.pop("namespace", None)
            metadata.setdefault("annotations", {})["argocd.argoproj.io/sync-wave"] = "1"
        elif kind == "ConfigMap":
            texts = {} if name == "ophooks" else one["data"]
            one["data"] = {key: yaml.safe_load(text) for key, text in texts.items()}
        elif kind == "ClusterRole":
            one["rules"].sort(key=str)
        found[kind, name] = one
    objects["Deployment", "ophooks"]["spec"]["template"]["metadata"].pop("annotations", None)
    (container,) = pod(objects)["containers"]
    container.setdefault("imagePullPolicy", "IfNotPresent")
    for entries in (pod(objects)["volumes"], container["volumeMounts"], container["env"]):
        entries.sort(key=lambda entry: entry["name"])
    return found


def test_the_generated_files_are_current():
    outputs = runpy.run_path(str(files.ROOT / "charts/generate.py"))["outputs"]()
    stale = [path.name for path, text in outputs.items() if path.read_text() != text]
    assert stale == [], "Run: make generate"


def test_every_component_has_a_value():
    shipped = {path.name for path in (files.ROOT / "metacontroller/components").iterdir()}
    assert shipped == COMPONENTS.keys()


@pytest.mark.parametrize("components", [[], *([name] for name in COMPONENTS), TOGETHER], ids=str)
def test_the_chart_and_kustomize_make_the_same_objects(components, tmp_path):
    ours = chart.render(tmp_path, values_of(components) | NARROW_ROLE, "elsewhere")
    theirs = kustomized(tmp_path, components, "elsewhere")
    assert '"namespace": "ophooks"' not in json.dumps(list(theirs.values()))
    for (kind, _), one in theirs.items():
        assert kind not in CONTROLLERS or one["metadata"]["labels"][PART_OF] == "ophooks"
    assert comparable(ours, tmp_path) == comparable(theirs, tmp_path)


def test_every_setting_has_a_value(tmp_path):
    source = (files.ROOT / "hooks/ophooks/settings.py").read_text()
    names = set(re.findall(r'"([A-Z]+(?:_[A-Z]+)+)"', source))
    everything = {
        "onepassword": {"existingCaSecret": "ca"},
        "settings": {"watchInterval": 5},
    }
    given = {
        name
        for values in (everything, COMPONENTS["service-account"])
        for name in environment(chart.render(tmp_path, values))
    }
    tokens = {name.removesuffix("_FILE") for name in given if name.endswith("TOKEN_FILE")}
    # REQUESTS_CA_BUNDLE is another name for SSL_CERT_FILE, and a pod needs no POD_NAMESPACE.
    names -= {"REQUESTS_CA_BUNDLE", "POD_NAMESPACE"}
    assert names == tokens | {one for one in given if not one.endswith("TOKEN_FILE")}


def test_each_setting_reaches_the_service_and_restarts_it(tmp_path):
    def checksum(objects):
        return objects["Deployment", "ophooks"]["spec"]["template"]["metadata"]["annotations"]

    before = chart.render(tmp_path)
    for name, default in DEFAULTS["settings"].items():
        value = {bool: True, list: ["a", "123"]}.get(type(default), 31_536_000)
        value = 0 if name == "restartDelay" else value
        after = chart.render(tmp_path, {"settings": {name: value}})
        assert loaded(after, tmp_path) != loaded(before, tmp_path), name
        assert checksum(after) != checksum(before), name


def test_it_lints_and_renders_the_same_bytes_twice_with_no_lookup(tmp_path):
    values = values_of(TOGETHER) | {"onepassword": {"token": "t"}}
    first, second = (chart.template(tmp_path, values, chart.IMAGE).stdout for _ in range(2))
    assert first == second
    clients.run("helm", "lint", "--strict", chart.FOLDER, chart.IMAGE, chart.POLICY, home=tmp_path)
    # Only Helm itself may see that hook, because no other tool would delete it.
    assert "ophooks-starting" not in first
    templates = set((chart.FOLDER / "templates").iterdir())
    templates.remove(chart.FOLDER / "templates/starting.yaml")
    source = "".join(path.read_text() for path in templates)
    assert not re.search(r"\b(lookup|rand[A-Z]\w+|uuidv4|now|gen[A-Z]\w+|Release\.Is\w+)\b", source)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image": {"repository": ""}}, "make image"),
        ({"image": {"repository": "example.com:5000/ophooks:1"}}, "/image/repository"),
        ({"setings": {}}, "setings"),
        ({"settings": None}, "missing property 'settings'"),
        ({"onepassword": {"existingSecretKey": None}}, "missing property 'existingSecretKey'"),
        ({"networkPolicy": {"enabled": None}}, "missing property 'enabled'"),
        ({"settings": {"pollingInterval": 0}}, "/settings/pollingInterval"),
        ({"settings": {"watchNamespace": ["a,b"]}}, "/settings/watchNamespace"),
        ({"settings": {"allowWrites": "yes"}}, "/settings/allowWrites"),
        ({"onepassword": {"connectHost": "connect:8080"}}, "/onepassword/connectHost"),
        ({"onepassword": {"token": "a", "existingSecret": "b"}}, "not both"),
        ({"onepassword": {"caCertificate": "a", "existingCaSecret": "b"}}, "not both"),
        ({"onepassword": {"source": "none"}, "connect": ON}, "onepassword.source"),
        ({"policy": {"rules": [{"namespaces": ["a"]}]} | ON}, "vaults"),
        ({"policy": {"rules": [TEAM_RULE]}, "onepassword": {"source": "none"}}, "names a token"),
        ({"policy": {}}, "--set-json 'policy.rules="),
        ({"policy": ON}, "ophooks doctor --output policy"),
        ({"policy": {"rules": None}, "onepassword": {"source": "serviceAccount"}}, "no rules"),
        ({"policy": {"rules": "# Nothing is in use.\nrules: []\n"}}, "no rules"),
        ({"policy": {"rules": "policy.yaml"}}, "--set-file policy.rules=policy.yaml"),
        ({"metacontroller": ON}, "helm dependency update"),
        ({"metacontroller": ON}, "ignore: /charts/ophooks/charts/"),
        # On these words Argo CD runs `helm dependency build`, and renders again.
        ({"metacontroller": ON}, "found in Chart.yaml, but missing in charts/ directory"),
    ],
)
def test_a_wrong_value_is_named(values, message, tmp_path):
    checkout = shutil.copytree(
        chart.FOLDER, tmp_path / "chart", ignore=shutil.ignore_patterns("*.tgz")
    )
    values = {"image": {"repository": "ophooks"}} | values
    result = chart.template(tmp_path, values, chart=checkout, check=False)
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr


def test_null_is_the_same_as_an_empty_value(tmp_path):
    def with_nulls(values):
        return {
            key: with_nulls(one) if one and isinstance(one, dict) else one or None
            for key, one in values.items()
        }

    values = DEFAULTS | {"connect": DEFAULTS["connect"] | ON, "settings": {"pollingInterval": 5}}
    values["policy"] = {"enabled": False, "rules": chart.EVERY_VAULT}
    del values["metacontroller"]
    assert chart.render(tmp_path, with_nulls(values)) == chart.render(tmp_path, values)


def test_secrets_of_the_users_are_mounted_and_no_job_runs(tmp_path):
    ours = {"existingSecret": "op", "existingSecretKey": "key", "existingCaSecret": "ca"}
    values = {"onepassword": ours, "hookToken": {"existingSecret": "hook"}}
    values |= {"tls": {"existingSecret": "tls"}, "teamTokens": {"existingSecret": "teams"}}
    objects = chart.render(tmp_path, values)
    mounted = {one["secret"]["secretName"] for one in pod(objects)["volumes"] if "secret" in one}
    assert mounted == {"op", "ca", "tls", "teams"}
    assert loaded(objects, tmp_path).source.ca_file
    assert environment(objects)["OP_CONNECT_TOKEN_FILE"].endswith("/key")
    assert "ophooks-hook-token" not in str(objects)
    assert not {"Secret", "Job"} & {kind for kind, _ in objects}


def _documents(rules):
    text = yaml.dump_all([None, *({"rules": [rule]} for rule in rules)], explicit_start=True)
    return "\ufeff" + text.replace("\n", "\r\n")


@pytest.mark.parametrize("form", [list, lambda rules: yaml.dump({"rules": rules}), _documents])
@pytest.mark.parametrize("others", [[], chart.EVERY_VAULT])
def test_the_installs_own_token_is_needed_only_by_a_rule_that_names_none(others, form, tmp_path):
    objects = chart.render(tmp_path, {"policy": {"rules": form([TEAM_RULE, *others])}})
    assert ("onepassword-token" in str(pod(objects))) == bool(others)
    assert ("OP_CONNECT_TOKEN_FILE" in environment(objects)) == bool(others)


def test_the_roles_for_users_can_be_left_out(tmp_path):
    without = chart.render(tmp_path, {"generators": ON, "rbac": {"aggregateRoles": False}})
    added = chart.render(tmp_path, {"generators": ON}).keys() - without.keys()
    names = ("ophooks-view", "ophooks-edit", "ophooks-generators-edit")
    assert added == {("ClusterRole", name) for name in names}


def test_the_other_keys_of_a_users_secret_do_not_become_hook_tokens(tmp_path):
    both = {"existingSecret": "mine"}
    volumes = pod(chart.render(tmp_path, {"hookToken": both, "tls": both}))["volumes"]
    (volume,) = (one for one in volumes if one["name"] == "hook-token")
    assert [one["secret"] for one in volume["projected"]["sources"]] == [
        {"name": "mine", "items": [{"key": "token", "path": "token"}]},
        {"name": "mine", "items": [{"key": "next", "path": "next"}], "optional": True},
    ]


def test_with_ipv6_the_service_gets_an_address_that_it_accepts(tmp_path):
    command, *options = pod(chart.render(tmp_path, {"ipv6": True}))["containers"][0]["args"]
    parsed = cli.main.commands[command].make_context(command, options)
    assert (command, parsed.params) == ("serve", {"bind": "[::]:8080"})


def test_a_users_text_stays_text(tmp_path):
    text = 'a: "b" # {{ .Release.Name }}\n---\n é\n'
    rules = [{"namespaces": ["123"], "vaults": [text, "no"]}]
    values = {"onepassword": {"caCertificate": text}, "policy": ON | {"rules": rules}}
    objects = chart.render(tmp_path, values, "123")
    assert objects["ConfigMap", "ophooks-ca"]["data"] == {"ca.crt": text}
    policy = objects["ConfigMap", "ophooks-policy"]["data"]["policy.yaml"]
    assert yaml.safe_load(policy) == {"rules": rules}
    assert "'namespace': 123" not in str(objects)


def test_scheduling_labels_and_images_reach_the_pods(tmp_path):
    shared = {
        "imagePullSecrets": [{"name": "registry"}],
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "high",
    }
    own = {"affinity": {"nodeAffinity": {}}, "topologySpreadConstraints": [{"maxSkew": 2}]}
    limits, digest = {"limits": {"memory": "1Gi"}}, "sha256:" + "0" * 64
    connect = {"apiImage": "a", "syncImage": "s", "resources": limits, "dataSizeLimit": "5Gi"}
    values = {
        "commonLabels": {"team": "a", "app.kubernetes.io/name": "other"},
        "podLabels": {"tier": "b", "app.kubernetes.io/name": "other"},
        "podAnnotations": {"mesh": "on"},
        "hookTokenJob": {"podAnnotations": {"mesh": "off"}},
        "image": {"tag": "mine", "digest": digest},
        "resources": limits,
        "replicas": 3,
        "extraEnv": [{"name": "HTTPS_PROXY", "value": "proxy"}],
        "connect": ON | connect | {"credentialsSecret": "mine"},
    }
    objects = chart.render(tmp_path, values | shared | own)
    assert {one["metadata"]["labels"]["team"] for one in objects.values()} == {"a"}
    server = pod(objects, name="onepassword-connect")
    for one, mesh in (
        (objects["Deployment", "ophooks"], "on"),
        (objects["Job", "ophooks-hook-token"], "off"),
        (objects["Deployment", "onepassword-connect"], None),
    ):
        metadata, spec = (one["spec"]["template"][key] for key in ("metadata", "spec"))
        assert metadata["labels"]["app.kubernetes.io/name"] == one["metadata"]["name"]
        assert metadata.get("annotations", {}).get("mesh") == mesh
        assert shared.items() <= spec.items()
        assert spec["containers"][0]["resources"]["limits"] == limits["limits"]
        images = [container["image"] for container in spec["containers"]]
        assert images == (["a", "s"] if spec is server else [f"ophooks:mine@{digest}"])
    service = objects["Deployment", "ophooks"]["spec"]
    assert (service["replicas"], service["template"]["metadata"]["labels"]["tier"]) == (3, "b")
    assert own.items() <= pod(objects).items()
    assert environment(objects)["HTTPS_PROXY"] == "proxy"
    data, credentials, tls = server["volumes"]
    assert tls["secret"] == {"secretName": "ophooks-connect-tls"}
    assert (data["emptyDir"]["sizeLimit"], credentials["secret"]["secretName"]) == ("5Gi", "mine")


def test_each_pod_has_a_user_and_a_group_unless_openshift_chooses_them(tmp_path):
    def ids(context):
        return context.get("runAsUser"), context.get("runAsGroup")

    ours = (("Deployment", "ophooks"), ("Job", "ophooks-hook-token"))
    objects = chart.render(tmp_path)
    contexts = [pod(objects, *name)["securityContext"] for name in ours]
    contexts.append(DEFAULTS["metacontroller"]["podSecurityContext"])
    assert list(map(ids, contexts)) == [(65532, 65532)] * 3
    text = chart.template(tmp_path, {}, chart.IMAGE, "--api-versions=security.openshift.io/v1")
    objects = chart.by_name(filter(None, yaml.load_all(text.stdout, yaml.CSafeLoader)))
    assert [ids(pod(objects, *name)["securityContext"]) for name in ours] == [(None, None)] * 2


def test_what_is_turned_off_is_left_out(tmp_path):
    off = {"enabled": False}
    values = dict.fromkeys(("barePods", "crds", "networkPolicy"), off) | NARROW_ROLE
    values |= {"connect": ON, "monitoring": ON | {"prometheusOperator": False}}
    objects = chart.render(tmp_path, values)
    absent = {"CustomResourceDefinition", "NetworkPolicy", "ServiceMonitor", "PrometheusRule"}
    assert absent.isdisjoint(kind for kind, _ in objects)
    assert ("DecoratorController", "ophooks-pods") not in objects
    assert "pods" not in str(objects["ClusterRole", "ophooks-controllers"])
    assert ("ClusterRole", "ophooks-controllers") not in chart.render(tmp_path)


@pytest.mark.parametrize("own", ["", "mine"])
def test_every_hook_is_called_over_tls_with_the_ca_of_the_mounted_secret(own, tmp_path):
    objects = chart.render(tmp_path, values_of(TOGETHER) | {"tls": {"existingSecret": own}}, "ns")
    name = own or "ophooks-tls"
    assert {"name": "tls", "secret": {"secretName": name}} in pod(objects)["volumes"]
    controllers = (one for (kind, _), one in objects.items() if kind in CONTROLLERS)
    for hook in (hook for one in controllers for hook in one["spec"]["hooks"].values()):
        assert hook["webhook"]["service"]["protocol"] == "https"
        ca = {"name": name, "namespace": "ns", "key": "ca.crt"}
        assert hook["webhook"]["caBundle"] == {"secretRef": ca}
    (endpoint,) = objects["ServiceMonitor", "ophooks"]["spec"]["endpoints"]
    scrape = endpoint["port"], endpoint.get("scheme"), endpoint.get("tlsConfig", {})
    ca = {"serverName": "ophooks.ns", "ca": {"secret": {"name": own, "key": "ca.crt"}}}
    assert scrape == (("https", "https", ca) if own else ("http", None, {}))


@pytest.mark.parametrize(
    ("values", "made"),
    [
        ({}, ["ophooks-hook-token", "ophooks-tls"]),
        ({"hookToken": {"existingSecret": "mine"}}, ["ophooks-tls"]),
        (
            {"tls": {"existingSecret": "mine"}, "connect": ON},
            ["ophooks-hook-token", "ophooks-connect-tls"],
        ),
    ],
)
def test_the_job_makes_the_secrets_that_the_user_did_not_bring(values, made, tmp_path):
    objects = chart.render(tmp_path, values, "ns")
    command, *options = pod(objects, "Job", "ophooks-hook-token")["containers"][0]["args"]
    parsed = cli.main.commands[command].make_context(command, options)
    assert parsed.params == {"namespace": "ns", "names": tuple(made)}
    assert objects["Role", "ophooks-hook-token"]["rules"][-1]["resourceNames"] == made


@pytest.mark.parametrize(
    ("host", "runs_connect", "called"),
    [
        ("http://onepassword-connect:8080", True, "https://onepassword-connect:8443"),
        ("http://onepassword-connect.ns.svc:8080/", True, "https://onepassword-connect:8443"),
        ("http://onepassword-connect.other:8080", True, "http://onepassword-connect.other:8080"),
        ("http://onepassword-connect:8080", False, "http://onepassword-connect:8080"),
    ],
)
def test_only_our_own_connect_server_is_switched_to_tls(host, runs_connect, called, tmp_path):
    values = {"onepassword": {"connectHost": host}, "connect": {"enabled": runs_connect}}
    source = loaded(chart.render(tmp_path, values, "ns"), tmp_path).source
    assert (source.host, bool(source.ca_file)) == (called, called.startswith("https"))


def test_without_a_source_no_rule_is_needed_and_a_policy_file_is_taken_as_it_is(tmp_path):
    objects = chart.render(tmp_path, {"onepassword": {"source": "none"}, "policy": {}})
    assert yaml.safe_load(objects["ConfigMap", "ophooks-policy"]["data"]["policy.yaml"]) == {
        "rules": []
    }
    text = '# In use\nrules:\n  - {namespaces: [a], vaults: ["{{ .Release.Name }}", 1.10]}\n'
    (tmp_path / "policy.yaml").write_text(text)
    option = f"--set-file=policy.rules={tmp_path / 'policy.yaml'}"
    printed = chart.template(tmp_path, {}, chart.IMAGE, option).stdout
    objects = chart.by_name(filter(None, yaml.load_all(printed, yaml.CSafeLoader)))
    assert objects["ConfigMap", "ophooks-policy"]["data"] == {"policy.yaml": text}


def test_the_dependency_alone_is_admitted_and_gets_the_role(tmp_path):
    copy = chart.with_dependency(tmp_path / "chart")
    objects = chart.render(tmp_path, {"metacontroller": ON}, "ns", copy)
    (subject,) = objects["ClusterRoleBinding", "ophooks-controllers"]["subjects"]
    assert (subject["namespace"], subject["name"]) == ("ns", "ophooks-metacontroller")
    (peer,) = objects["NetworkPolicy", "ophooks"]["spec"]["ingress"][0]["from"]
    assert peer == {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "ns"}},
        "podSelector": {"matchLabels": {"stand-in": "metacontroller"}},
    }
    assert chart.render(tmp_path, chart=copy) == chart.render(tmp_path)


@pytest.mark.parametrize("components", [[], ["generators"], ["reloader"], ["rollouts"]], ids=str)
def test_metacontroller_gets_the_rights_that_the_controllers_need_and_no_more(components, tmp_path):
    def rights(rule, verbs, suffix=""):
        group = rule["apiVersion"].rpartition("/")[0]
        return {(group, rule["resource"] + suffix, verb) for verb in verbs.split()}

    objects = chart.render(tmp_path, values_of(components) | NARROW_ROLE)
    # A customize hook names its related kinds only when it is called.
    related = ["namespaces", *(["configmaps"] if "reloader" in components else [])]
    needed = {("", resource, verb) for resource in related for verb in ("list", "watch")}
    for spec in (one["spec"] for (kind, _), one in objects.items() if kind in CONTROLLERS):
        if parent := spec.get("parentResource"):
            needed |= rights(parent, "get list watch") | rights(parent, "update", "/status")
        for decorated in spec.get("resources", []):
            needed |= rights(decorated, "list watch")
        for child in spec.get("childResources", []) + spec.get("attachments", []):
            needed |= rights(child, "get list watch create update patch delete")
    assert needed == {
        (group, resource, verb)
        for rule in objects["ClusterRole", "ophooks-controllers"]["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
