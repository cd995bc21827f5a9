"""spec.data, spec.include and spec.registry."""

import json

import pytest

from ophooks.base import metadata_keys
from tests.quick.helpers.custom_resources import Parent, message
from tests.quick.helpers.service_accounts import with_service_account
from tests.support import ssh
from tests.support.canary import CANARY, leaks

APP = "vaults/Prod/items/App"


def field(label, value, section=None, field_id=None):
    place = {"section": {"id": f"id-of-{section}"}} if section else {}
    return {"id": field_id or f"id-of-{value}", "label": label, "value": value, **place}


def store_sections(vault):
    fields = [
        field("password", "top"),
        field("password", "live-password", "Live"),
        field("key", "live-key", "Live"),
        field("Key", "test-key", "Test Mode"),
        field("only here", "alone", "Live"),
        field("twin", "first"),
        field("twin", "second"),
        field("Token", "upper"),
        field("token", "lower"),
        field("username", "", field_id="username"),
        field("username", "added", "unlabelled"),
        field("Access Key", "relabelled", field_id="credential"),
        field("unset", ""),
        field("旧 unset", "lossy"),
        field("旧 only here", "lossy too"),
        field("Schlu\u0308ssel ", "decomposed"),
        field("pin", "built in", field_id="pin"),
        field("pin", "same label"),
        field("root", "production", "本番 Live"),
    ]
    sections = [
        {"id": f"id-of-{label}", "label": label} for label in ("Live", "Test Mode", "本番 Live")
    ]
    sections.append({"id": "id-of-unlabelled"})
    urls = [{"label": "site", "href": "other"}, {"label": "site", "href": "main", "primary": True}]
    item_id = vault.store("App", attach={"ca.crt": b"\xff"}, sections=sections, urls=urls)
    vault.account.edit(item_id, fields=fields)
    return item_id


@pytest.mark.parametrize("through", ["Connect", "a service account"])
def test_each_way_to_name_a_field_finds_its_value(hooks, through):
    item_id = store_sections(hooks)
    if through != "Connect":
        with_service_account(hooks)
    expected = {
        "{{ password }}": b"top",
        "{{ PASSWORD }}": b"top",
        "{{ live/password }}": b"live-password",
        "op://prod/APP/test mode/KEY": b"test-key",
        "op://Prod/App/Test-Mode/key": b"test-key",
        f"op://{hooks.vault}/{item_id}/id-of-Live/id-of-live-key": b"live-key",
        "{{ access-key }}": b"relabelled",
        "{{ only here }}": b"alone",
        "{{ schlüssel }}": b"decomposed",
        "{{ pin }}": b"built in",
        "{{ id-of-second }}": b"second",
        "{{ Token }}{{ token }}": b"upperlower",
        "{{ username }}": b"added",
        "{{ credential }} {{ access key }}": b"relabelled relabelled",
        "op://./App/ca.crt": b"\xff",
        **({"{{ site }}": b"main"} if through == "Connect" else {}),
    }
    data = {f"k{number}": text for number, text in enumerate(expected)}
    written = Parent(hooks, {"itemPath": APP, "data": data}).settle().raw_data
    assert {data[key]: value for key, value in written.items()} == expected


@pytest.mark.parametrize(
    ("name", "reason", "words"),
    [
        ("pasword", "FieldNotFound", ['Did you mean "password"', '"Live/key"', '"ca.crt"']),
        ("Test Mode/password", "FieldNotFound", ['"Live/password"']),
        ("Live/root", "FieldNotFound", ['"本番 Live/root"']),
        ("unset", "FieldNotFound", ["is empty", '"Test Mode/Key"']),
        ("key", "FieldAmbiguous", ['"Live/key (ID id-of-live-key)"', "Test Mode/Key"]),
        ("twin", "FieldAmbiguous", ["id-of-first", "id-of-second"]),
        ("TOKEN", "FieldAmbiguous", ["Token", "token"]),
    ],
)
def test_a_missing_or_ambiguous_field_is_refused_with_the_labels(composer, name, reason, words):
    store_sections(composer)
    spec = {"itemPath": APP, "data": {"good": "{{ password }}", "bad": f"{{{{ {name} }}}}"}}
    problem = composer.problem(spec)
    assert problem.reason == reason
    assert [word for word in words if word not in problem.message] == []


@pytest.mark.parametrize("label", ["notesPlain", "Notizen", ""])
def test_notes_names_the_notes_unless_a_field_has_that_label(composer, label):
    spec = {"data": {"key": "op://Prod/App/notes"}}
    item_id = composer.store("App", fields=[{"id": "notesPlain", "label": label, "value": "one"}])
    assert composer.data(spec) == {"key": "one"}
    composer.account.edit(item_id, {"Notes": "two"})
    assert composer.data(spec) == {"key": "two"}


def test_an_empty_field_is_written_only_where_empty_values_are_allowed(hooks):
    store_sections(hooks)
    hooks.restart(ALLOW_EMPTY_VALUES="true")
    assert Parent(hooks, {"data": {"a": "op://Prod/App/unset"}}).settle().data == {"a": ""}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"itemPath": APP, "data": None, "include": []}, {"a": "app", "b": "app"}),
        ({"itemPath": APP, "data": {"c": "{{ a }}", "d": None, "e": ""}}, {"c": "app", "e": ""}),
        ({"data": {"type": "git"}}, {"type": "git"}),
        (
            {"itemPath": APP, "include": [{"itemPath": "vaults/./items/Mail"}]},
            {"a": "app", "b": "mail"},
        ),
        (
            {"include": [{"itemPath": "vaults/Prod/items/Mail"}, {"itemPath": APP}]},
            {"a": "app", "b": "app"},
        ),
        (
            {
                "itemPath": APP,
                "include": [{"itemPath": APP}, {"itemPath": APP, "prefix": "P_"}],
                "data": {"P_a": "wins"},
            },
            {"a": "app", "b": "app", "P_a": "wins", "P_b": "app"},
        ),
        ({"itemPath": "vaults/Prod/items/Unused", "data": {"b": "op://./Mail/b"}}, {"b": "mail"}),
    ],
)
def test_the_spec_decides_which_keys_are_written(composer, spec, expected):
    composer.store("App", {"a": "app", "b": "app"})
    composer.store("Mail", {"b": "mail"})
    assert composer.data(spec) == expected


def test_a_registry_login_sets_the_type(hooks):
    hooks.store("App", {"username": "bot", "token": 'p"w'})
    login = {"server": "ghcr.io", "username": "{{ username }}", "password": "{{ token }}"}
    answer = Parent(hooks, {"itemPath": APP, "registry": login}).settle()
    assert answer.child["type"] == "kubernetes.io/dockerconfigjson"
    assert answer.data.keys() == {".dockerconfigjson"}
    assert json.loads(answer.data[".dockerconfigjson"]) == {
        "auths": {"ghcr.io": {"username": "bot", "password": 'p"w', "auth": "Ym90OnAidw=="}}
    }


@pytest.mark.parametrize(
    ("template", "reason", "words"),
    [
        ("{{ pasword }}", "FieldNotFound", 'Did you mean "password"'),
        ("{{ key }}", "FieldAmbiguous", "Test Mode/Key"),
        ("{{ ca.crt | json }}", "InvalidValue", "UTF-8 text"),
        ('{{ "x"' + f' | replace "x" "{"x" * 1000}"' * 8 + " }}", "TooLarge", "larger"),
    ],
    ids=lambda text: text[:20],
)
def test_one_template_that_fails_makes_no_secret(hooks, template, reason, words):
    store_sections(hooks)
    spec = {"itemPath": APP, "data": {"good": "{{ password }}", "bad": template}}
    answer = Parent(hooks, spec).sync()
    assert (answer.outcome, answer.children) == (("False", reason), [])
    assert words in message(answer)


def test_a_spec_that_cannot_work_is_stalled_without_asking_1password(hooks):
    answer = Parent(hooks, {"itemPath": APP, "data": {"a": "{{ a | b }}"}}).sync()
    assert (answer.outcome, answer.children) == (("False", "InvalidSpec"), [])
    assert "spec.data.a: There is no filter" in answer.conditions["Stalled"]["message"]
    assert hooks.connect.count() == 0


def test_only_the_files_that_are_named_are_read(hooks):
    hooks.store("App", {"key": "1"}, {"small": b"x", "huge": bytes(2_000_000)})
    parent = Parent(hooks, {"itemPath": APP, "data": {"a": "{{ small }}{{ small }}"}})
    assert parent.settle().data == {"a": "xx"}
    assert parent.edit(data={"a": "{{ huge }}"}).sync().outcome == ("False", "TooLarge")
    assert hooks.connect.count("file") == 1


@pytest.mark.parametrize(
    "options",
    [("-t", "rsa", "-b", "2048", "-m", form) for form in ("PEM", "PKCS8")]
    + [("-t", "ecdsa", "-m", "PKCS8"), ("-t", "ed25519")],
)
def test_the_openssh_form_is_the_same_at_each_sync(hooks, tmp_path, options):
    key = ssh.new_key(tmp_path / "key", *options)
    hooks.store("App", {"private key": key.decode().strip(), "other": CANARY})
    parent = Parent(hooks, {"data": {"id": "op://Prod/App/private-key?ssh-format=openssh"}})
    converted = parent.settle().raw_data["id"]
    assert converted.startswith(b"-----BEGIN OPENSSH PRIVATE KEY-----\n")
    assert ssh.public_of(converted, tmp_path).split() == (tmp_path / "key.pub").read_bytes().split()
    hooks.restart()
    assert parent.sync().raw_data["id"] == converted

    answer = parent.edit(data={"id": "op://Prod/App/other?ssh-format=openssh"}).sync()
    assert answer.outcome == ("False", "InvalidValue")
    assert not leaks(str(answer.body))


def test_stated_metadata_wins_and_goes_with_the_spec(hooks):
    hooks.store("App", {"key": "1"})
    stated = {"labels": {"tier": "db"}, "annotations": {metadata_keys.AUTO_RESTART: "true"}}
    parent = Parent(hooks, {"itemPath": APP, "secret": stated})
    hooks.edit(metadata={"labels": {"tier": "web", "team": "a"}})
    answer = parent.settle()
    assert answer.labels.items() >= {"tier": "db", "team": "a"}.items()
    assert answer.annotations[metadata_keys.AUTO_RESTART] == "true"
    parent.edit(secret=None).settle()
    metadata = parent.secrets()["app"]["metadata"]
    assert (
        metadata["labels"]["tier"],
        metadata["annotations"].get(metadata_keys.AUTO_RESTART),
    ) == (
        "web",
        None,
    )
