"""One table of manifests, with what each of the four checkers must make of them."""

from typing import NamedTuple

from tests.support.api import VERSIONS


class Verdict(NamedTuple):
    api_server: bool
    kubeconform: bool
    ophooks: bool  # The hooks and the command alike.
    reaches_hooks: bool = True


VALID = Verdict(api_server=True, kubeconform=True, ophooks=True)
REFUSED = Verdict(api_server=False, kubeconform=False, ophooks=False)
# No schema can say it, so it is stored, and gets the condition Stalled.
STALLED = Verdict(api_server=True, kubeconform=True, ophooks=False)
# CEL can compare two fields, and JSON Schema cannot.
REFUSED_BY_CEL = Verdict(api_server=False, kubeconform=True, ophooks=False)
# Under any CRD, the API server refuses or prunes this before a hook could see it.
MALFORMED = REFUSED._replace(reaches_hooks=False)

PATH = "vaults/Prod/items/App"
LOGIN = {"server": "ghcr.io", "username": "{{ username }}", "password": "{{ password }}"}
TAKEN = {"itemPath": PATH, "urls": False, "files": False, "keepEmpty": True, "decode": "Base64"}
TLS = "kubernetes.io/tls"
TOKEN = "kubernetes.io/service-account-token"
SWITCH = "operator.1password.io/auto-restart"


def of_kind(kind, spec, metadata=None, **fields):
    return {
        "apiVersion": VERSIONS[kind],
        "kind": kind,
        "metadata": metadata or {},
        **({} if spec is None else {"spec": spec}),
        **fields,
    }


def bare(spec, **fields):
    return of_kind("OnePasswordItem", spec, **fields)


def item(**spec):
    return bare({"itemPath": PATH} | spec)


def described(**metadata):
    return bare({"itemPath": PATH}, metadata=metadata)


def string(**field):
    return of_kind("StringSecret", {"fields": [{"fieldName": "password"} | field]})


def strings(**spec):
    return of_kind("StringSecret", {"fields": [{"fieldName": "password"}]} | spec)


def auth(**spec):
    return of_kind("BasicAuth", spec)


def key(**spec):
    return of_kind("SSHKeyPair", spec)


_TABLE = {
    VALID: {
        "path": item(),
        "path-with-spaces": item(itemPath="vaults/My Vault/items/Caf\u00e9 DB"),
        "title-with-slash": item(itemPath="vaults/dev/items/app1/token"),
        "titles-with-slashes": item(include=[{"itemPath": "vaults/Dev/Ops/items/a/items/b"}]),
        "default-vault": item(itemPath="vaults/./items/App"),
        "default-vault-included": bare({"include": [{"itemPath": "vaults/./items/App"}]}),
        "refresh": described(annotations={"ophooks/refresh": "1"}),
        "outer-type": bare({"itemPath": PATH}, type=TLS),
        "both-types": bare({"itemPath": PATH, "type": TLS}, type=TLS),
        "data-alone": bare({"data": {"a": "op://Prod/App/password", ".b": ""}}),
        "templates": item(data={"a": '{{ password | urlencode }} {{ "{{" }} $2a$10$x ${HOME}'}),
        "include-alone": bare({"include": [{"itemPath": PATH, "prefix": "A_"}]}),
        "from-and-vars": bare(
            {"from": [TAKEN], "vars": {"a": "{{ b }}"}, "data": {"c": "{{ $a }}"}}
        ),
        "include-options": item(include=[TAKEN | {"keySpelling": "Underscores", "exclude": ["a"]}]),
        "exact-lookup": item(
            lookup="Exact", include=[{"itemPath": PATH, "rename": [{"from": "-", "to": ""}]}]
        ),
        "null-options": item(vars=None, include=[dict.fromkeys(TAKEN) | {"itemPath": PATH}]),
        "string-from": strings(**{"from": [TAKEN]}, vars={"a": "b"}, templates={"c": "{{ d }}"}),
        "registry": item(registry=LOGIN),
        "secret": item(secret={"name": "a.b", "labels": {"a/b": ""}, "annotations": {"c": "d e"}}),
        "lifecycle": item(secret={"mode": "Own", "onDelete": "Keep"}, updates="Once", suspend=True),
        "null-lifecycle": item(secret={"mode": None, "onDelete": None}, updates=None, suspend=None),
        "string-merged": strings(secret={"mode": "Merge"}, updates="Always", suspend=False),
        "null-metadata": described(annotations=None, labels=None, creationTimestamp=None),
        "null-fields": item(data=None, include=None, registry=None, type=None, secret=None),
        "null-in-secret": item(secret={"name": None, "annotations": None, "labels": None}),
        "null-registry-with-type": item(registry=None, type=TLS),
        "string-nulls": string(length=None, encoding=None, characters=None),
        "auth-nulls": auth(username=None, data=None, templates=None, forceRegenerate=None),
        "capitals-in-annotation": described(annotations={"Example.com/A": "b"}),
        "switch": described(annotations={SWITCH: "True"}),
        "string": string(length="32B", encoding="hex"),
        "string-characters": string(characters="a-z0-9"),
        "string-template": strings(templates={"url": "db://{{ password }}"}, rotateEvery="720h"),
        "string-without-spec": of_kind("StringSecret", None),
        "auth": auth(username="me", authKey="users", length="72"),
        "auth-empty": auth(),
        "key": key(algorithm="ed25519", type="kubernetes.io/ssh-auth"),
        "key-of-length-40": key(algorithm="ecdsa", length="40"),
    },
    REFUSED: {
        "no-spec": bare(None),
        "empty-spec": bare({}),
        "empty-path": item(itemPath=""),
        "empty-data-beside-a-path": item(data={}),
        "only-null-data": bare({"data": {"a": None}}),
        "only-nulls": bare(dict.fromkeys(["itemPath", "data", "include", "registry"])),
        "short-path": item(itemPath="Prod/App"),
        "path-with-slash": item(itemPath=f"{PATH}/"),
        "path-without-vault": item(itemPath="vaults//items/App"),
        "long-label": item(secret={"labels": {"a": "b" * 64}}),
        "long-path": item(itemPath=PATH + "p" * 2048),
        "misspelt-field": item(itempath=PATH),
        "number-as-value": item(data={"a": 1}),
        "map-as-value": item(data={"a": {"b": "c"}}),
        "key-with-space": item(data={"a b": "c"}),
        "key-with-line-break": item(data={"a\n": "c"}),
        "key-of-dots": item(data={"..a": "c"}),
        "too-many-keys": item(data={f"k{number}": "" for number in range(1001)}),
        "include-without-path": item(include=[{"prefix": "A_"}]),
        "null-include": item(include=[None]),
        "bad-prefix": item(include=[{"itemPath": PATH, "prefix": "a b"}]),
        "bad-var": item(vars={"a-b": "c"}, data={"a": "b"}),
        "unknown-decoding": item(include=[TAKEN | {"decode": "Hex"}]),
        "only-from": bare({"from": [TAKEN]}),
        "half-a-login": item(registry={"server": "ghcr.io"}),
        "empty-login": item(registry={}),
        "registry-with-type": item(registry=LOGIN, type=TLS),
        "token": item(type=TOKEN),
        "outer-token": bare({"itemPath": PATH}, type="bootstrap.kubernetes.io/token"),
        "unknown-mode": item(secret={"mode": "merge"}),
        "unknown-on-delete": item(secret={"onDelete": "Retain"}),
        "unknown-updates": item(updates="Never"),
        "lookup-misspelt": item(lookup="exact"),
        "rename-nothing": item(include=[{"itemPath": PATH, "rename": [{"from": "", "to": "_"}]}]),
        "quoted-suspend": item(suspend="true"),
        "bad-secret-name": item(secret={"name": "App"}),
        "name-with-line-break": item(secret={"name": "app\n"}),
        "boolean-label": item(secret={"labels": {"a": True}}),
        "bad-label": item(secret={"labels": {"a": "b c"}}),
        "reserved-label": item(secret={"labels": {"controller-uid": "a"}}),
        "reserved-annotation": item(secret={"annotations": {"ophooks/record": "a"}}),
        "string-length-unquoted": string(length=40),
        "string-bad-key": string(fieldName="a b"),
        "string-token": strings(type=TOKEN),
        "string-quoted-switch": strings(forceRegenerate="true"),
        "auth-misspelt": auth(userName="me"),
        "auth-bad-key": auth(authKey="a/b"),
        "key-length-unquoted": key(length=4096),
    },
    REFUSED_BY_CEL: {"types-differ": bare({"itemPath": PATH, "type": TLS}, type="Opaque")},
    STALLED: {
        "dot": item(data={"a": "{{ .password }}"}),
        "helm": item(data={"a": "{{ .Values.password }}"}),
        "cycle": item(vars={"a": "{{ $b }}", "b": "{{ $a }}"}, data={"a": "{{ $a }}"}),
        "unused-from": item(**{"from": [TAKEN]}),
        "unclosed": item(data={"a": "{{ password"}),
        "unknown-filter": item(data={"a": "{{ password | b64enc }}"}),
        "bare-reference": item(data={"a": "db://u:op://Prod/App/password@host"}),
        "variable": item(data={"a": "op://$ENV/App/password"}),
        "one-time-code": item(data={"a": "op://Prod/App/code?attribute=otp"}),
        "field-without-item": bare({"data": {"a": "{{ password }}"}}),
        "tls-without-keys": item(type=TLS, data={"a": "b"}),
        "merged-and-deleted": item(secret={"mode": "Merge", "onDelete": "Delete"}),
        "bad-switch": described(annotations={SWITCH: "yes"}),
        "string-zero": string(length="0"),
        "string-negative": string(length="-1"),
        "string-huge": string(length="99999999"),
        "string-encoding": string(encoding="base58"),
        "string-without-name": of_kind("StringSecret", {"fields": [{"length": "8"}]}),
        "string-unknown-value": strings(templates={"url": "{{ pasword }}"}),
        "string-period": strings(rotateEvery="monthly"),
        "auth-too-long": auth(length="73"),
        "auth-colon": auth(username="a:b"),
        "key-weak": key(length="1024"),
        "key-algorithm": key(algorithm="dsa"),
        "key-unreadable": key(privateKey="no key"),
    },
    MALFORMED: {
        "misplaced-field": bare({"itemPath": PATH}, data={"a": "b"}),
        "capital-in-name": described(name="App"),
        "no-name": described(name=None),
        "misspelt-metadata": described(label={"a": "b"}),
        "own-boolean-label": described(labels={"a": True}),
        "own-bad-label": described(labels={"a b": "c"}),
        "own-boolean-switch": described(annotations={SWITCH: True}),
        "auth-bad-name": of_kind("BasicAuth", {}, {"name": "a_b"}),
    },
}

CASES = {
    name: (manifest | {"metadata": {"name": name} | manifest["metadata"]}, verdict)
    for verdict, manifests in _TABLE.items()
    for name, manifest in manifests.items()
}
assert len(CASES) == sum(map(len, _TABLE.values()))
