"""Files, stores, the policy and PushSecrets in `ophooks convert`."""

import codecs
import json
import os
import re
import signal
import subprocess
import sys

import pytest
import yaml

from ophooks.onepassword import policy
from tests.support import authoring, files
from tests.support.convert_cases import (
    convert,
    converted,
    datum,
    external,
    extract,
    store,
    stream,
    templated,
)

APP = [extract("app")]
OTHER = "# Ünrelated\nkind: ConfigMap   # odd  spacing\ndata: {a: '1'}\n\n"
BEFORE = """\
# About the app
# yaml-language-server: $schema=https://example.com/externalsecret_v1.json
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata:
  name: &name ${APP}-env
spec:
  secretStoreRef: {kind: ClusterSecretStore, name: op}
  dataFrom:
    # Shared
    - extract:
        key: db-${CLUSTER:=main}
    - extract: {key: "${APP}"}
  target:
    name: *name
    template:
      data:
        # The login
        USER: &user "{{ .${APP}_user }}"  # not root
        OWNER: *user
        PORT: "${PORT}"
        HOME: '$${HOME} {{ "$" }}{PWD}'
        app.conf: |
          # not a comment
          url = {{ printf "%s@${DOMAIN}" .user | b64enc }}
        # Dropped: x

# The end
"""
AFTER = """\
# About the app
apiVersion: onepassword.com/v1
kind: OnePasswordItem
metadata:
  name: &name "${APP}-env"
spec:
  lookup: Exact
  secret:
    name: *name
  from:
    # Shared
    - itemPath: vaults/Prod/items/db-${CLUSTER:=main}
    - itemPath: vaults/Prod/items/${APP}
  vars:
    app_conf: "{{ user }}@${DOMAIN}"
  data:
    # The login
    USER: &user "{{ ${APP}_user }}" # not root
    OWNER: *user
    PORT: "${PORT}"
    HOME: '$${HOME} {{ "$" }}{PWD}'
    app.conf: |
      # not a comment
      url = {{ $app_conf | base64 }}
# Dropped: x

# The end
"""


def in_place(path, *options):
    return authoring.run("convert", "--in-place", "--vault", "Prod", path, *options)


def path_of(*objects, options=()):
    return converted(*objects, options=options)[0]["spec"]["itemPath"]


@pytest.mark.parametrize(
    ("mark", "encoding", "ending"),
    [
        (b"", "utf-8", "\n"),
        (codecs.BOM_UTF8, "utf-8", "\r\n"),
        (codecs.BOM_UTF16_BE, "utf-16-be", "\r\n"),
        (codecs.BOM_UTF16_LE, "utf-16-le", "\r"),
    ],
)
def test_in_place_keeps_every_other_byte_and_is_idempotent(tmp_path, mark, encoding, ending):
    left = stream(external(**templated("{{ range . }}{{ end }}")))

    def content(text):
        whole = f"{text}--- # two\n{OTHER}---\n---\n{left}---\n{text}---\nkind: Last"
        return mark + whole.replace("\n", ending).encode(encoding)

    real, link = tmp_path / "real.txt", tmp_path / "app.yaml"
    real.write_bytes(content(BEFORE))
    real.chmod(0o640)
    link.symlink_to(real)
    first = in_place(tmp_path)
    assert (first.exit_code, first.stdout) == (1, "")
    assert real.read_bytes() == content(AFTER)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640
    inode = real.stat().st_ino
    assert "Converted 0 of 1 manifest." in in_place(tmp_path).stderr
    assert (real.stat().st_ino, sorted(tmp_path.iterdir())) == (inode, [link, real])


def test_bytes_that_are_not_text_stay_and_a_schema_comment_above_the_dashes_goes(tmp_path):
    path, comment = tmp_path / "app.yaml", BEFORE.splitlines(keepends=True)[1].encode()
    path.write_bytes(b"# caf\xe9\n" + comment + b"---\n" + BEFORE.encode())
    assert in_place(path).exit_code == 0
    assert path.read_bytes() == b"# caf\xe9\n---\n" + AFTER.encode()


def test_a_write_that_fails_leaves_the_file_whole(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "app.yaml").write_text(BEFORE)
    monkeypatch.setattr("os.fsync", full)
    result = in_place(path)
    assert (result.exit_code, path.read_text(), list(tmp_path.iterdir())) == (2, BEFORE, [path])
    assert "cannot be written: No space left" in result.stderr


def test_a_file_that_is_edited_meanwhile_keeps_the_edit(tmp_path, monkeypatch):
    (path := tmp_path / "app.yaml").write_text(BEFORE)
    monkeypatch.setattr("os.fsync", lambda _: path.write_text(f"{BEFORE}# New\n"))
    result = in_place(path)
    assert (result.exit_code, path.read_text()) == (2, f"{BEFORE}# New\n")
    assert "has changed since it was read" in result.stderr


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_during_a_write_leaves_a_whole_file_and_no_other(tmp_path, name):
    (path := tmp_path / "app.yaml").write_text(BEFORE)
    result = run_after(f"os.fsync = lambda _: os.kill(os.getpid(), signal.{name})", path)
    assert result.returncode == -signal.Signals[name]
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], AFTER)


def test_ctrl_c_exits_with_130(tmp_path):
    (path := tmp_path / "app.yaml").write_text(BEFORE)
    interrupt = "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGINT)"
    result = run_after(f"signal.signal(2, signal.default_int_handler); {interrupt}", path)
    assert (result.returncode, "Traceback" in result.stderr) == (130, False)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], AFTER)


@pytest.mark.parametrize("command", [["validate"], ["convert", "--vault=Prod"]])
def test_a_closed_pipe_exits_with_141(command):
    reading, writing = os.pipe()
    os.close(reading)
    arguments = [sys.executable, "-m", "ophooks", *command, "-"]
    result = subprocess.run(
        arguments, input=BEFORE, stdout=writing, stderr=subprocess.PIPE, text=True, check=False
    )
    os.close(writing)
    assert (result.returncode, "Error" in result.stderr) == (141, False)


def test_a_crash_exits_with_70_and_quotes_no_text(tmp_path):
    (path := tmp_path / "app.yaml").write_text(BEFORE)
    result = run_after("os.fsync = lambda _: int('priv' + 'ate')", path)
    assert (result.returncode, json.loads(result.stderr.splitlines()[-1])["exception"]) == (
        70,
        "ValueError",
    )
    assert "private" not in result.stderr


def run_after(statement, path):
    """Convert in place in a process of its own, after a statement that sets up a fault."""
    program = f"import os, signal; from ophooks import cli; {statement}; cli.main()"
    command = [sys.executable, "-c", program, "convert", "--in-place", "--vault=Prod", path]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
def test_a_file_that_ends_in_half_a_character_is_left(tmp_path, encoding):
    content = BEFORE.encode(encoding)[:-1]
    (path := tmp_path / "app.yaml").write_bytes(content)
    result = in_place(path)
    assert (result.exit_code, path.read_bytes()) == (1, content)
    assert "cut short" in result.stderr


@pytest.mark.parametrize("indent", [None, 2, 4, "\t"])
@pytest.mark.parametrize("comma", range(3))
def test_broken_json_is_an_error(tmp_path, indent, comma):
    parts = json.dumps(external(dataFrom=APP), indent=indent).split(",")
    (tmp_path / "a.json").write_text(",".join(parts[: comma + 1]) + ",".join(parts[comma + 1 :]))
    result = in_place(tmp_path)
    assert (result.exit_code, "error: It is not YAML or JSON" in result.stderr) == (1, True)


def test_a_key_with_no_value_is_left_out_with_a_warning():
    template = {"data": {"a": "b", "c": None}, "metadata": {"labels": {"d": None}}}
    metadata = {"annotations": {"e": None}, "creationTimestamp": None}
    told = convert(store(), external(metadata, dataFrom=APP, target={"template": template})).stderr
    assert re.findall(r"warning: \S+\.(\w+) has no value", told) == ["e", "c", "d"]


def test_no_comment_is_lost_wherever_it_is(tmp_path):
    text = """\
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata: {name: a,
  namespace: c}
spec:
  refreshInterval: 1h
  secretStoreRef: &store
    name: op
  data:
    - {secretKey: unused, remoteRef: {key: db}}
    -
      secretKey: user
      remoteRef: {key: db, property: user}
  target:
    template:
      data:
        EMPTY:
        NEXT:
          "{{/* in a template */}}{{ .user }}"
        FILE: |-
"""
    commented = (
        f"# above {n}.\n{line} # beside {n}.\n" for n, line in enumerate(text.splitlines())
    )
    before = "".join(commented) + "          # in a value\n"
    (path := tmp_path / "app.yaml").write_text(before)
    assert in_place(path).exit_code == 0
    after = path.read_text()
    comments = re.findall(r"# \w+ \d+\.", before)
    assert [comment for comment in comments if after.count(comment) != 1] == []
    assert yaml.safe_load(after)["spec"]["data"] == {"NEXT": "{{ user }}", "FILE": "# in a value"}
    assert "# in a template\n" in after
    assert "\n# refreshInterval: 1h # beside 5.\n" in after


def test_a_comment_that_is_not_utf8_leaves_its_manifest(tmp_path):
    content = BEFORE.replace("Shared", "Caf\xe9").encode("latin-1")
    (path := tmp_path / "app.yaml").write_bytes(content)
    assert "Save the file as UTF-8" in in_place(path).stderr
    assert path.read_bytes() == content


def test_metadata_is_kept_or_refused_and_never_dropped_in_silence():
    finalizers = ["example.com/mine", "externalsecrets.external-secrets.io/externalsecret-cleanup"]
    (item,) = converted(store(), external({"finalizers": finalizers}, dataFrom=APP))
    assert item["metadata"] == {"name": "app", "finalizers": finalizers[:1]}
    misspelt = external({"lables": {"a": "b"}}, dataFrom=APP)
    assert 'Did you mean "labels"' in convert(store(), misspelt).stderr


def test_an_entry_that_no_key_uses_is_left_out_with_a_warning():
    def told(text):
        spec = templated(text, data=[datum("a", "db"), datum("b", "db")])
        return re.findall(r"warning: (\S+) is left out", convert(store(), external(**spec)).stderr)

    assert told("{{ .b }}") == ["spec.dataFrom[0]", "spec.data[0]"]
    assert told("{{ .a }}{{ .b }}{{ .user }}") == []


def test_what_is_printed_with_variables_is_valid():
    printed = authoring.run("convert", "-", "--vault=Prod", stdin=BEFORE).stdout
    assert authoring.validate(printed, "--strict").exit_code == 0


def test_json_stays_json_and_a_list_is_only_printed(tmp_path):
    path, manifest = tmp_path / "app.json", external(dataFrom=APP)
    path.write_text(json.dumps(manifest, indent=4))
    assert in_place(path).exit_code == 0
    assert json.loads(path.read_text()) == converted(store(), manifest)[0]

    child = external({"ownerReferences": [{"kind": "ClusterExternalSecret"}]}, dataFrom=APP)
    listed = {"apiVersion": "v1", "kind": "List", "items": [store(), manifest, child]}
    assert converted(listed) == converted(store(), manifest)
    path.write_text(json.dumps(listed))
    assert "Omit --in-place" in in_place(path).stderr
    assert json.loads(path.read_text()) == listed
    assert in_place("-").exit_code == 2


def test_patches_charts_and_broken_files_are_left_and_other_mentions_are_told(tmp_path):
    def named(name):
        return stream(external({"name": name}, dataFrom=APP))

    target = {"target": {"kind": "ExternalSecret", "name": "b"}, "patch": "[]"}
    patches = [{"path": "patch.yaml"}, target, {"patch": named("c")}, {"patch": stream(store())}]
    contents = {
        "base.yaml": "---\n".join(map(named, "abc")),
        "patch.yaml": named("a"),
        "kustomization.yaml": yaml.safe_dump({"patches": patches}),
        "chart/Chart.yaml": "name: chart",
        "chart/templates/secret.yaml": named("{{ .Release.Name }}"),
        "broken.yaml": named("d") + "\t- x",
        "encrypted.yaml": named("e") + "sops: {mac: x}",
        "typo.yaml": named("f").replace("ExternalSecret", "Externalsecret"),
        "flux.yaml": "spec:\n  healthChecks:\n    - kind: ExternalSecret\n",
    }
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    told = in_place(tmp_path).stderr.replace(f"{tmp_path}/", "")
    assert {name: (tmp_path / name).read_text() for name in contents} == contents
    assert (
        len(re.findall(r"base.yaml:\d+: error: .*(patch|kustomization).yaml:\d+ patches", told))
        == 3
    )
    for start in ("This is a patch", "This is a Helm", "It is not YAML", "This is encrypted"):
        assert f"error: {start}" in told
    assert 'Did you mean "ExternalSecret"' in told
    assert "warning: This patches a store" in told
    assert "flux.yaml:3: warning: This names the kind ExternalSecret." in told
    assert "\nConverted 0 of 8 manifests.\n" in told


@pytest.mark.parametrize(
    ("file", "text", "options", "reason"),
    [
        ("conf/app.ini", "u={{ .user }} ${X}\n", {}, None),
        ("app.ini=conf/app.ini", "u={{ .user }} ${X}\n", {}, None),
        ("app.ini=../outside", "", {}, "is in no ConfigMap"),
        ("conf/app.ini", "${X}", {"kustomize.toolkit.fluxcd.io/substitute": "disabled"}, "Flux"),
    ],
)
def test_a_template_is_copied_from_its_config_map(tmp_path, file, text, options, reason):
    source = {"configMap": {"name": "tpl", "items": [{"key": "app.ini"}]}}
    manifest = external(dataFrom=APP, target={"template": {"templateFrom": [source]}})
    generator = {"name": "tpl", "files": [file], "options": {"annotations": options}}
    (tmp_path / "app/conf").mkdir(parents=True)
    (tmp_path / "outside").write_text("private")
    (tmp_path / "app/conf/app.ini").write_text(text)
    (tmp_path / "app/kustomization.yaml").write_text(stream({"configMapGenerator": [generator]}))
    result = authoring.run("convert", tmp_path, "-", stdin=stream(store(), manifest))
    if reason:
        assert (result.exit_code, reason in result.stderr) == (1, True)
        return
    assert yaml.safe_load(result.stdout)["spec"]["data"] == {"app.ini": "u={{ user }} ${X}\n"}
    built = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "tpl"}}
    same, other = (built | {"data": {"app.ini": content}} for content in (text, ""))
    assert convert(store(), manifest, same).stdout == result.stdout
    assert "differs between" in convert(store(), manifest, same, other).stderr


def test_a_missing_store_needs_a_vault_and_for_a_slash_a_provider():
    plain, slash = external(dataFrom=APP), external(data=[datum("a", "app/user")])
    assert "name its vault with --vault" in convert(plain).stderr
    told = convert(plain, plain, options=["--vault=V"]).stderr
    assert told.count('note: The store "op" is not in the input') == 1
    assert path_of(plain, options=["--vault", "Other"]) == "vaults/Other/items/app"
    assert path_of(store(), plain, options=["--vault", "Other"]) == "vaults/Prod/items/app"
    assert "give --provider" in convert(slash, options=["--vault=V"]).stderr
    assert path_of(slash, options=["--vault=V", "--provider=connect"]) == "vaults/V/items/app/user"
    (item,) = converted(slash, options=["--vault=V", "--provider=sdk"])
    assert item["spec"]["data"] == {"a": "op://V/app/user"}
    foreign = convert(store(provider={"aws": {}}), plain, options=["--vault=op=V"])
    assert '"aws", and not 1Password' in foreign.stderr


def test_of_stores_with_one_name_the_namespace_decides_or_nothing_does():
    def own(namespace):
        vaults = {"onepassword": {"vaults": {namespace.upper(): 1}}}
        return store(kind="SecretStore", provider=vaults, metadata={"namespace": namespace})

    spec = {"dataFrom": APP, "secretStoreRef": {"name": "op"}}
    known = own("a"), own("b"), store()
    assert path_of(*known, external({"namespace": "b"}, **spec)) == "vaults/B/items/app"
    assert "that differ" in convert(*known, external(**spec)).stderr
    entry = extract("app") | {"sourceRef": {"storeRef": {"name": "op"}}}
    assert path_of(*known, external({"namespace": "a"}, dataFrom=[entry])) == "vaults/A/items/app"


def test_of_several_vaults_a_snapshot_or_the_user_says_which_has_the_item(tmp_path):
    several = store(provider={"onepassword": {"vaults": {"Late": 2, "Early": 1}}})
    (snapshot := tmp_path / "vaults.yaml").write_text("vaults: {Early: {a: }, Late: {a: , b: }}")

    def item(title):
        return several, external(dataFrom=[extract(title)])

    assert 'any of the vaults "Early", "Late"' in convert(*item("a")).stderr
    options = ["--vault-file", snapshot]
    assert path_of(*item("a"), options=options) == "vaults/Early/items/a"
    assert path_of(*item("b"), options=options) == "vaults/Late/items/b"
    assert path_of(*item("B"), options=options) == "vaults/Late/items/B"
    assert "another letter case" in convert(*item("A"), options=options).stderr
    assert "is in none of" in convert(*item("c"), options=options).stderr
    assert path_of(*item("c"), options=["--vault=op=Late"]) == "vaults/Late/items/c"
    assert path_of(*item("a" * 26)) == f"vaults/Early/items/{'a' * 26}"


BY_NAME = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": ["a", "b"]}


@pytest.mark.parametrize(
    ("conditions", "namespaces", "warns"),
    [
        ([], ["*"], False),
        (
            [{"namespaces": ["a"]}, {"namespaceRegexes": ["^t-.*$", "dev"]}],
            ["a", "t-*", "*dev*"],
            False,
        ),
        ([{"namespaceRegexes": ["^(a|b)-x$", "^a|b$"]}], ["a-x", "b-x", "a*", "*b"], False),
        ([{"namespaceSelector": {}}], ["*"], False),
        ([{"namespaces": ["a"], "namespaceRegexes": ["^t[0-9]$"]}], ["a"], True),
    ],
)
def test_the_policy_allows_no_more_than_the_conditions(tmp_path, conditions, namespaces, warns):
    printed = convert(store(conditions=conditions))
    rules = yaml.safe_load(re.sub("(?m)^# ", "", printed.stdout.split("\n", 1)[1]))
    assert rules == {"rules": [{"namespaces": namespaces, "vaults": ["Prod"]}]}
    assert ("Add its namespaces to the policy" in printed.stderr) == warns
    options = ["--write-policy", path := tmp_path / "policy.yaml"]
    assert convert(store(conditions=conditions), options=options).stdout == ""
    assert policy.parse(path.read_bytes()).rules[0].namespaces == tuple(namespaces)


@pytest.mark.parametrize(
    ("selector", "reason"),
    [
        ("team=a", " must be a map."),
        (["team"], " must be a map."),
        ("", " must be a map."),
        ([], " must be a map."),
        ({"matchLabels": []}, ".matchLabels must be a map."),
        ({"matchExpressions": {}}, ".matchExpressions must be a list."),
        ({"matchExpressions": ["a"]}, ".matchExpressions[0] must be a map."),
        ({"matchExpressions": [BY_NAME | {"values": [["a"]]}]}, ".matchExpressions[0].values[0]"),
    ],
)
def test_a_selector_of_the_wrong_shape_gives_a_warning_and_no_rule(selector, reason):
    result = convert(store(conditions=[{"namespaceSelector": selector}]))
    assert (result.exit_code, result.stdout) == (0, "")
    assert f"no rule for this store: spec.conditions[0].namespaceSelector{reason}" in result.stderr


def test_a_namespace_that_is_not_text_leaves_its_manifest():
    source = {"configMap": {"name": "tpl", "items": [{"key": "a"}]}}
    target = {"template": {"templateFrom": [source]}}
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "tpl"}}
    manifest = external({"namespace": ["a"]}, dataFrom=APP, target=target)
    result = convert(store(), config_map, manifest)
    assert (result.exit_code, "metadata.namespace must be text" in result.stderr) == (1, True)


def test_another_policy_is_not_overwritten(tmp_path):
    (path := tmp_path / "policy.yaml").write_text("rules: []")
    assert convert(store(), options=["--write-policy", path]).exit_code == 2
    assert path.read_text() == "rules: []"


def test_the_policy_has_a_chosen_vault_and_its_absence_is_said():
    manifest = external(dataFrom=APP)
    limited = convert(store(conditions=[{"namespaces": ["a"]}]), manifest, options=["--vault=op=B"])
    assert limited.stdout.endswith("#         - Prod\n#         - B\n")
    assert "install the policy that ends the output" in limited.stderr
    assert "lets every namespace read" not in limited.stderr
    assert "lets every namespace read" in convert(store(), manifest).stderr
    for option in ("--vault=B", "--vault=op=B"):
        missing = convert(manifest, options=[option]).stderr
        assert "Add the namespaces that may use it to the policy" in missing
        assert "ophooks doctor --output policy" in missing


def test_the_example_of_the_docs_gives_what_they_show():
    text = (files.ROOT / "docs/convert.md").read_text()
    before, after = re.findall(r"^```yaml\n(.*?)```", text, re.DOTALL | re.MULTILINE)[:2]
    assert authoring.run("convert", "-", "--vault=Prod", stdin=before).stdout == f"---\n{after}"


@pytest.mark.parametrize("text", [None, "", "---\n", "# kind: ExternalSecret\n", "{}", "a: b"])
def test_an_input_with_no_object_is_an_error_and_gets_no_verdict(tmp_path, text):
    (tmp_path / "Makefile").write_text("kind:\n\tkind create cluster\n")
    results, no_object = [], ".* has no Kubernetes object"
    if text is not None:
        (path := tmp_path / "app.yaml").write_text(text)
        piped = no_object if text else "Standard input is empty"
        results.append((authoring.run("convert", path), no_object))
        results.append((authoring.run("convert", "-", stdin=text), piped))
    for result, cause in (*results, (authoring.run("convert", tmp_path), no_object)):
        assert (result.exit_code, result.stdout) == (2, "")
        assert re.fullmatch(rf"Error: {cause}\. .*\n", result.stderr)


def test_an_empty_file_beside_objects_is_no_error(tmp_path):
    (tmp_path / "other.yaml").write_text(OTHER)
    (tmp_path / "empty.yaml").touch()
    assert authoring.run("convert", tmp_path).exit_code == 0
    assert authoring.run("convert", *tmp_path.iterdir()).exit_code == 0
