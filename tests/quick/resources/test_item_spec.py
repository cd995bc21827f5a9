"""The specs of a OnePasswordItem that cannot work, and the advice that each gets."""

import pytest

from ophooks.base import metadata_keys
from ophooks.base.problems import Problem, Reason
from tests.quick.helpers.composer import parse

APP, DB = "vaults/Prod/items/App", "vaults/Prod/items/Db"


def db(**options):
    return {"itemPath": DB, **options}


def refusal(spec):
    with pytest.raises(Problem) as caught:
        parse(spec)
    assert caught.value.reason is Reason.INVALID_SPEC
    return caught.value.message


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        ({"data": {"a": "{{ password }}"}}, 'spec.data.a: "password" is a field of spec.itemPath'),
        ({"itemPath": APP, "data": {"PASSWORD": None}}, "has no key"),
        ({"data": dict.fromkeys("ab", '{{ "" }}' * 1001)}, "2000 placeholders"),
        ({"itemPath": APP, "secret": {"annotations": dict.fromkeys("abc", "x" * 60000)}}, "in all"),
        ({"data": {"a b": "x"}}, "not valid for a Secret"),
        ({"data": {"a\n": "x"}}, "not valid for a Secret"),
        ({"data": {"tls.crt": "x"}, "type": "kubernetes.io/tls"}, 'needs "tls.key"'),
        ({"registry": {"server": "s", "username": "u"}}, "Add password"),
        ({"registry": dict.fromkeys(["server", "username", "password"], "x"), "type": "x"}, "type"),
        ({"data": {f"k{n}": f"op://V/I{n}/f" for n in range(101)}}, "100 items"),
        ({"itemPath": APP, "secret": {"name": "App"}}, "not a valid name"),
        ({"itemPath": APP, "secret": {"labels": {"a": "b c"}}}, "value for a label"),
        ({"itemPath": APP, "secret": {"labels": {metadata_keys.CONTROLLER_UID: "x"}}}, "reserved"),
        ({"itemPath": APP, "secret": {"annotations": {metadata_keys.RECORD: "x"}}}, "reserved"),
        ({"itemPath": APP, "secret": {"annotations": {metadata_keys.DECORATOR: "x"}}}, "reserved"),
        ({"itemPath": APP, "secret": {"annotations": {metadata_keys.ITEM_PATH: "x"}}}, "reserved"),
        (
            {"itemPath": APP, "secret": {"annotations": {metadata_keys.AUTO_RESTART: "yes"}}},
            '"true"',
        ),
    ],
)
def test_keys_or_metadata_that_cannot_work_are_refused(spec, advice):
    assert advice in refusal(spec)


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        ({"vars": {"a": "{{ $a }}"}}, 'cycle through "a"'),
        ({"vars": {"a": "{{ $b }}", "b": "{{ $c }}", "c": "{{ $b }}"}}, 'cycle through "b", "c"'),
        ({"vars": {"token": "x", "b": "{{ $tokn }}"}}, 'spec.vars.b: spec.vars has no "tokn". Did'),
        ({"vars": {"a-b": "x"}}, "not valid for a var"),
        ({"vars": {"a": "{{ password }}"}}, "spec.vars.a"),
        ({"vars": dict.fromkeys("ab", '{{ "" }}' * 1001)}, "2000 placeholders"),
        ({"vars": {"a": '{{ "x" | bcrypt }}' * 17}}, "bcrypt 16 times"),
        ({"from": [db(prefix="pg_")], "data": {"a": "{{ password }}"}}, 'Those are "pg_"'),
        ({"from": [db(exclude=["a"])]}, 'no field "exclude"'),
        ({"from": [db()], "itemPath": APP, "data": None}, "writes no key by itself"),
        ({"vars": {"a": "x"}, "itemPath": APP, "data": None}, "writes no key by itself"),
        ({"include": [db(fields=False, urls=False, files=False)]}, "Allow one"),
        ({"include": [db(decode="base64")]}, "Write Base64."),
        (
            {"from": [{"itemPath": f"{DB}{n}"} for n in range(100)], "data": {"a": "op://V/I/f"}},
            "100 items",
        ),
    ],
)
def test_vars_or_selections_that_cannot_work_are_refused(spec, advice):
    assert advice in refusal({"data": {"a": "text"}} | spec)
