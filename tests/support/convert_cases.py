"""ExternalSecrets, and the data that External Secrets Operator 2.9.0 made of each from `fill`."""

import base64

import yaml

from tests.support import authoring

AWKWARD = 'a"b\\c <&> é\u2028\t\x7f\n'
CERTIFICATE = b"\x00\xffcertificate\n"


def fill(account, vault):
    app = {"user": "ada", "password": "first", "API Key": "k", "empty": "", "awkward": AWKWARD}
    site = [{"label": "site", "href": "https://app"}]
    account.add_item(vault, "app", app, {"ca.crt": b"attached"}, urls=site)
    db = {"password": "second", "user": "", "AWKWARD": "loud", "db.host-name": "h"}
    url = [{"label": "empty", "href": "https://db"}]
    account.add_item(vault, "db", db, {"awkward": b"file"}, urls=url)
    encoded = {"std": "+/8=\n", "text": base64.b64encode(b"hi").decode()}
    account.add_item(vault, "encoded", encoded)
    account.add_item(vault, "team/ci", {"token": "t", "url": "-_8=", "padded": "\xa0 x \n"})
    document = {"tls cert.pem": CERTIFICATE}
    account.add_item(vault, "document", {"notesPlain": "n"}, document, category="DOCUMENT")
    fields = [
        {"id": "username", "label": "username", "value": ""},
        {"id": "a1", "label": "USERNAME", "value": "inner", "section": {"id": "s"}},
        {"id": "credential", "label": "", "value": "unlabelled"},
    ]
    account.add_item(vault, "login", fields=fields, sections=[{"id": "s", "label": "More"}])


def store(name="op", kind="ClusterSecretStore", provider=None, metadata=None, **spec):
    provider = provider or {"onepassword": {"vaults": {"Prod": 1}}}
    return {
        "apiVersion": "external-secrets.io/v1",
        "kind": kind,
        "metadata": {"name": name, **(metadata or {})},
        "spec": {"provider": provider, **spec},
    }


def external(metadata=None, **spec):
    return {
        "apiVersion": "external-secrets.io/v1",
        "kind": "ExternalSecret",
        "metadata": {"name": "app", **(metadata or {})},
        "spec": {"secretStoreRef": {"kind": "ClusterSecretStore", "name": "op"}, **spec},
    }


def extract(key, *rewrites, **options):
    steps = [
        {"transform": {"template": rewrite}}
        if isinstance(rewrite, str)
        else {"regexp": {"source": rewrite[0], "target": rewrite[1]}}
        for rewrite in rewrites
    ]
    return {"extract": {"key": key, **options}} | ({"rewrite": steps} if steps else {})


def datum(secret_key, key, label=None, **options):
    remote = {"key": key, **({"property": label} if label else {}), **options}
    return {"secretKey": secret_key, "remoteRef": remote}


def templated(text, *entries, **spec):
    return {
        "dataFrom": list(entries) or [extract("app")],
        "target": {"template": {"data": {"out": text}}},
        **spec,
    }


def stream(*objects):
    return yaml.safe_dump_all(objects, sort_keys=False)


def convert(*objects, options=()):
    return authoring.run("convert", "-", *options, stdin=stream(*objects))


def converted(*objects, options=()):
    result = convert(*objects, options=options)
    assert result.exit_code == 0, result.stderr
    checked = authoring.validate(result.stdout, "--strict")
    assert checked.exit_code == 0, checked.stdout
    return list(yaml.safe_load_all(result.stdout))


def in_bytes(data):
    return {
        key: value if isinstance(value, bytes) else value.encode() for key, value in data.items()
    }


APP = {"user": "ada", "password": "first", "API_Key": "k", "empty": "", "awkward": AWKWARD}
IN_JSON = '"a\\"b\\\\c \\u003c\\u0026\\u003e é\\u2028\\t\x7f\\n"'

TEMPLATES = [
    ("{{.user}}:{{ $.API_Key }}[{{ .empty }}]", "ada:k[]"),
    ("a \n{{- .user -}}\n b {{- /* note */ -}} c{{/* }} */}}", "aadabc"),
    ('{{ index . "user" }}[{{ index . `absent` }}]', "ada[]"),
    (
        '{{ index . "absent" | default "x" }}{{ default 5 .empty }}{{ .user | default "x" }}',
        "x5ada",
    ),
    ('{{ .empty | quote | default "x" }}{{ .empty | b64enc | default "x" }}', '""x'),
    ("{{ .awkward | toJson }}", IN_JSON),
    ("{{ .awkward | quote }}", '"a\\"b\\\\c <&> é\\u2028\\t\\x7f\\n"'),
    ("{{ .awkward | urlquery }}", "a%22b%5Cc+%3C%26%3E+%C3%A9%E2%80%A8%09%7F%0A"),
    ('{{ .user | squote | upper }}{{ "ßÉ" | upper }}{{ "İA" | lower }}', "'ADA'ßÉia"),
    ('{{ printf "%s:%v %q %d%%" .user .password .empty 7 }}', 'ada:first "" 7%'),
    ('{{ printf "%s:%s" .user .password | b64enc }}', "YWRhOmZpcnN0"),
    ('{{ print .user "-" | b64enc | b64dec }}{{ cat .user 1 true }}', "ada-ada 1 true"),
    ('{{ list .user "b" | join "," | toString }}', "ada,b"),
    ('{{ .user | replace "a" "|}}\\n" }}', "|}}\nd|}}\n"),
    ('{{ .user | replace "ada" "" }}', ""),
    ("{{ .user | sha256sum }}", "fdee430d40bd57deeac186cd9790033d0f06f909a8806e7ce6e717ab7c7d5029"),
    ('k:{{ "a\\nb\\n" | nindent 2 }}|{{ .empty | indent 1 }}|', "k:\n  a\n  b\n  | |"),
    (
        '{{ toJson (dict "z" .awkward "a" (list 1 true "<" (dict)) "m" (print .user "!")) }}',
        f'{{"a":[1,true,"\\u003c",{{}}],"m":"ada!","z":{IN_JSON}}}',
    ),
    ('{{ $login := printf "%s:" .user }}{{ $login = print $login "x" }}{{ $login }}', "ada:x"),
    ('{{ "{{" }} .Labels }} {{ `{{{y}}` }}{{ .user }}}', "{{ .Labels }} {{{y}}ada}"),
    ('{{ "{" }}{{ "{" }}x {{ "{" }}{{ .user }}', "{{x {ada"),
    ("op://Prod/app/user", "op://Prod/app/user"),
    ("desktop://x -pOP://y", "desktop://x -pOP://y"),
    (" a: \n\n\tb \n", " a: \n\n\tb \n"),
    ("a\n\n", "a\n\n"),
    ("0123", "0123"),
    ('{{ printf "$%s" .user }}{{ .empty | default 5 | quote }}', '$ada"5"'),
    ("", ""),
]

CASES = {
    f"template-{n}": (templated(text), {"out": out}) for n, (text, out) in enumerate(TEMPLATES)
}
CASES |= {
    "whole-item": ({"dataFrom": [extract("app")]}, APP),
    "document": ({"dataFrom": [extract("document")]}, {"tls_cert.pem": CERTIFICATE}),
    "unlabelled": ({"dataFrom": [extract("login")]}, {"username": "", "USERNAME": "inner"}),
    "later-wins": (
        {
            "dataFrom": [extract("app"), extract("db")],
            "data": [datum("API_Key", "team/ci", "token")],
        },
        APP
        | {"password": "second", "user": "", "AWKWARD": "loud", "db.host-name": "h"}
        | {"API_Key": "t"},
    ),
    "later-wins-by-exact-field": (
        templated(
            "{{ .password }}[{{ .user }}{{ .empty }}]{{ .awkward }}", *map(extract, ("app", "db"))
        ),
        {"out": f"second[]{AWKWARD}"},
    ),
    "letter-case": (
        templated(
            '{{ .USERNAME }}[{{ index . "Username" }}{{ index . "credential" }}]', extract("login")
        ),
        {"out": "inner[]"},
    ),
    "prefixes": (
        templated(
            "{{ .a_token }}{{ .b_password }}{{ .c_d_text }}",
            extract("team/ci", ("(.*)", "a_$1")),
            extract("db", "b_{{ .value }}"),
            extract("encoded", ("^", "d_"), ("^(?P<k>.+)$", "c_${k}"), decodingStrategy="Base64"),
        ),
        {"out": "tsecondhi"},
    ),
    "one-prefix": (
        templated("{{ .db_password }}", extract("db", ("(.*)", "db_${1}"))),
        {"out": "second"},
    ),
    "replacements": (
        {"dataFrom": [extract("db", ("[^a-zA-Z0-9]", "_")), extract("team/ci", ("token", "T"))]},
        {"password": "second", "user": "", "AWKWARD": "loud", "db_host_name": "h", "T": "t"}
        | {"url": "-_8=", "padded": "\xa0 x \n"},
    ),
    "replacement-in-template": (
        templated("{{ .x_db_host_name }}", extract("db", ("(.*)", "x-$1"), ("\\W", "_"))),
        {"out": "h"},
    ),
    "one-property": (
        {
            "dataFrom": [
                extract("app", property="API Key"),
                extract("db", ("s*", "-"), "{{ .value | upper }}", property="password"),
                extract("db", ("(.*)", "a$1_x"), property="AWKWARD"),
            ]
        },
        {"API_Key": "k", "-P-A-W-O-R-D-": "second", "a": "loud"},
    ),
    "data": (
        {"data": [datum("a", "app"), datum("b", "app", "API Key"), datum("c", "app", "empty")]},
        {"a": "first", "b": "k", "c": ""},
    ),
    "data-of-several-items": (
        {
            "data": [
                datum("a", "login", "USERNAME"),
                datum("b", "login", "username"),
                datum("c", "app", "file/ca.crt"),
                datum("d", "document", "tls cert.pem"),
                datum("e", "document", "field/notesPlain"),
                datum("f", "encoded", "std", decodingStrategy="Base64"),
                datum("g", "team/ci", "url", decodingStrategy="Base64URL"),
            ]
        },
        {"a": "inner", "b": "", "c": "attached", "d": CERTIFICATE, "e": "n"}
        | {"f": b"\xfb\xff", "g": b"\xfb\xff"},
    ),
    "decoded": (
        {"dataFrom": [extract("encoded", decodingStrategy="Base64")]},
        {"std": b"\xfb\xff", "text": "hi"},
    ),
    "not-text": (
        templated(
            '{{ index . "tls_cert.pem" | quote }}{{ index . "tls_cert.pem" | toJson }}',
            extract("document"),
        ),
        {"out": '"\\x00\\xffcertificate\\n""\\u0000\\ufffdcertificate\\n"'},
    ),
    "trim": (templated("{{ .padded | trim }}", extract("team/ci")), {"out": "x"}),
    "merge-policy": (
        {
            "dataFrom": [extract("app")],
            "data": [datum("db", "db")],
            "target": {
                "template": {"mergePolicy": "Merge", "data": {"user": "{{ .user }}@{{ .db }}"}}
            },
        },
        APP | {"user": "ada@second", "db": "second"},
    ),
    "template-without-data": (
        {"dataFrom": [extract("app")], "target": {"template": {"type": "example.com/mine"}}},
        APP,
    ),
}
