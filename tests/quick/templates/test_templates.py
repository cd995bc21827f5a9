"""The syntax of spec.data."""

import base64
import json
import random
import re
from urllib.parse import unquote_to_bytes

import pytest
import yaml

from ophooks.base.problems import Problem, Reason
from ophooks.kube import secret_rules
from ophooks.onepassword.items import ItemPath
from ophooks.templates import placeholders
from ophooks.templates.filters import Filter
from ophooks.templates.recipes import Renderer
from ophooks.templates.references import Reference, Scope
from tests.support.canary import CANARY

OWN = ItemPath("Prod", "App")
PIECES = [*'{}|"\\/?.$ \n-é', "{{", "}}", "op://", "V/I/f", "json", "indent 2", "password", "${A}"]


def parse(text):
    return placeholders.parse(text, Scope(OWN))


def render(text, value=None):
    """Each reference gives `value`, or else its own address."""

    def resolve(reference):
        address = f"<{reference.path.vault}/{reference.path.item}/{reference.label}>"
        return address.encode() if value is None else value

    return Renderer(resolve, False, "shop/app").render("key", parse(text))


def noise(rng):
    return "".join(rng.choices(PIECES, k=rng.randrange(12)))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "git",
        " spaced \n",
        "$2a$10$x",
        "${HOME} $HOME $(id)",
        '{"a":{"b":1}}',
        "{ {x} }",
        "desktop://a pop://b",
        "пароль \\n",
    ],
)
def test_plain_text_passes_unchanged(text):
    assert render(text) == text.encode()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{ password }}", "<Prod/App/password>"),
        ("{{password}}{{\n  user name\n}}", "<Prod/App/password><Prod/App/user name>"),
        ("{{ live/key }}", "<Prod/App/live/key>"),
        ("{{ tls.crt }}", "<Prod/App/tls.crt>"),
        ("{{ cert (.pem) }}{{ if needed }}", "<Prod/App/cert (.pem)><Prod/App/if needed>"),
        ("{{ password (example.com) }}", "<Prod/App/password (example.com)>"),
        ("{{ token (old) }}", "<Prod/App/token (old)>"),
        ("op://My Vault/My Item/my field", "<My Vault/My Item/my field>"),
        ("OP://V/I/S/f\n", "<V/I/S/f>"),
        ("op://./Mail/.env", "<Prod/Mail/.env>"),
        ("op://V/I/f?attribute=value", "<V/I/f>"),
        ("op://V/Fold@Home [1]/f", "<V/Fold@Home [1]/f>"),
        ("db://u:{{ op://V/I/f }}@host", "db://u:<V/I/f>@host"),
        ('{"a":{{ a | json }}}', '{"a":"<Prod/App/a>"}'),
        ("{{{ a | json }}:1}", '{"<Prod/App/a>":1}'),
        ('{{ "{{ text }}" }}', "{{ text }}"),
        ('{{ "op://V/I/f" }} {{ "a|b \\" \\\\" }}', 'op://V/I/f a|b " \\'),
        ('{{ "a b" | urlencode }}{{ "" }}', "a%20b"),
    ],
)
def test_placeholders_and_references_are_replaced_by_their_values(text, expected):
    assert render(text) == expected.encode()


@pytest.mark.parametrize(
    ("filters", "value", "expected"),
    [
        ("urlencode", "p@ss/w:rd +é~".encode(), b"p%40ss%2Fw%3Ard%20%2B%C3%A9~"),
        ("json", 'a"b\\\né'.encode(), '"a\\"b\\\\\\né"'.encode()),
        ("base64", b"\xff\x00", b"/wA="),
        ("base64decode", b"/w\r\nA=\n", b"\xff\x00"),
        ("trim", b" \ta b\r\n", b"a b"),
        ("indent 2", b"a\nb\n", b"  a\n  b\n"),
        ('replace "\\\\n" "\\n"', b"a\\nb\\n", b"a\nb\n"),
        ('replace "|" "}}" | replace "\\"" "" | trim', b'"a|b ', b"a}}b"),
        ('trim | default "{{ a | b }}"', b" ", b"{{ a | b }}"),
        ('default "b"', b"a", b"a"),
        ('default ""', b"", b""),
        ("sha256", b"abc", b"ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"),
        ("trim|base64 | json", b"a\n", b'"YQ=="'),
    ],
)
def test_each_filter_transforms_its_value(filters, value, expected):
    assert render(f"{{{{ f | {filters} }}}}", value) == expected


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("{{ .password }}", "{{ password }}"),
        ("{{ 'text' }}", '{{ "text" }}'),
        ("{{ .Values.db.password | quote }}", "helm template"),
        ('{{ include "app.name" . }}', "helm template"),
        ("{{- if .Values.x }}a{{- end }}", "helm template"),
        ("{{ $name := 1 }}", "helm template"),
        ("{{ password", "close"),
        ("{{ a {{ b }}", "close"),
        ("{{ }}", "empty"),
        ("{{ a/b/c }}", "SECTION/FIELD"),
        ('{{ "\\x" }}', "escape"),
        ("{{ a | b64enc }}", 'Did you mean "base64"'),
        ("{{ a | urlencod }}", 'Did you mean "urlencode"'),
        ("{{ a | }}", "The filters are"),
        ("{{ a | indent }}", "width"),
        ("{{ a | indent 65 }}", "width"),
        ("{{ a | bcrypt 12 }}", "no argument"),
        ("{{ a | sha256sum }}", 'Did you mean "sha256"'),
        ("{{ a | default }}", 'default "text"'),
        ("{{ a | default 'b' }}", "double quotes"),
        ('{{ a | default "b }}', "close"),
        ('{{ a | default "op://V/I/f" }}', "only text"),
        ('{{ a | replace "b" }}', 'replace "old" "new"'),
        ('{{ a | replace "" "b" }}', "is empty"),
        ('{{ a | replace "\\x" "b" }}', "escape"),
        ("{{ a | trim 1 }}", "no argument"),
        ("{{ a" + " | trim" * 9 + " }}", "8 filters"),
        ("{{ a }}" * 2001, "2000 placeholders"),
        ("db://u:op://V/I/password@host", "needs braces"),
        ("op://V/I/user:op://V/I/password", "needs braces"),
        ("mysql -pop://V/I/f", "needs braces"),
        ("a\\nop://V/I/f", "needs braces"),
        ("a%3Aop://V/I/f", "needs braces"),
        ('{{ "op://V/My Item/f" | urlencode }}', "Remove the quotes"),
        ("op://V/I/f | base64", "needs braces"),
        ("op://V/I/f\nmore", "needs braces"),
        ("op://{{ vault }}/I/f", "needs braces"),
        ('"op://V/I/f"', "needs braces"),
        ("op://$ENV/I/f", "variable"),
        ("{{ op://${ENV}/I/f }}", "variable"),
        ("op://V/I/f?attribute=otp", "one-time code"),
        ("op://V/I/f?attr=TOTP", "one-time code"),
        ("op://V/I/f?attribute=type", "ssh-format=openssh"),
        ("op://V/I", "op://VAULT/ITEM/FIELD"),
        ("op://V//f", "op://VAULT/ITEM/FIELD"),
        ("op://V/I/a/b/c", "op://VAULT/ITEM/FIELD"),
        ("op://V/I/" + "f" * 2048, "longer"),
    ],
    ids=lambda text: text[:40],
)
def test_what_cannot_work_is_refused_with_advice(text, advice):
    with pytest.raises(Problem) as caught:
        parse(text)
    assert caught.value.reason is Reason.INVALID_SPEC
    assert advice in caught.value.message


@pytest.mark.parametrize(
    "fault",
    ["{{ open", "{{ .a }}", "op://V/I/f", "{{ a | no }}", f'{{{{ a | defualt"{CANARY}" }}}}'],
)
def test_a_refusal_does_not_quote_the_text_around_it(fault):
    with pytest.raises(Problem) as caught:
        parse(f"{CANARY} {fault} {CANARY}")
    assert CANARY not in caught.value.message


@pytest.mark.parametrize(
    ("filters", "value"), [("json", b"\xff"), ("base64decode", b"!"), ("base64decode", b"a")]
)
def test_a_value_that_a_filter_cannot_take_is_not_quoted(filters, value):
    with pytest.raises(Problem) as caught:
        render(f"{{{{ f | {filters} }}}}", CANARY.encode() + value)
    assert caught.value.reason is Reason.INVALID_VALUE
    assert CANARY not in caught.value.message


def test_filters_never_leave_an_empty_value():
    with pytest.raises(Problem, match="leave nothing"):
        render("{{ f | trim }}", b" \n")


def test_rendering_stops_at_the_size_of_a_secret():
    asked = []

    def resolve(reference):
        asked.append(reference)
        return bytes(secret_rules.MAX_DATA_BYTES)

    with pytest.raises(Problem, match="larger"):
        Renderer(resolve, False, "shop/app").render("key", parse("{{ f }}" * 2000))
    assert len(asked) == 2


@pytest.mark.parametrize("seed", range(5))
def test_any_text_is_refused_or_leaves_no_placeholder_or_reference_behind(seed):
    rng, accepted = random.Random(seed), 0
    for text in (noise(rng) for _ in range(4000)):
        try:
            result = render(text, b"v")
        except Problem:
            continue
        accepted += 1
        if '"' not in text:
            assert b"{{" not in result.replace(b"{{v", b"").replace(b'{{"', b""), text
            assert not re.search(rb"(?<![a-z])op://", result), text
        if "{{" not in text and "op://" not in text:
            assert result == text.encode()
    assert 1000 < accepted < 3900


@pytest.mark.parametrize("seed", range(5))
def test_any_text_can_be_quoted_and_any_value_is_put_in_as_it_is(seed):
    rng = random.Random(seed)
    for _ in range(1000):
        text, value = noise(rng), noise(rng).encode() + rng.randbytes(1)
        template = f"{{{{ {json.dumps(text)} }}}}{{{{ f }}}}."
        assert render(template, value) == text.encode() + value + b"."


@pytest.mark.parametrize("seed", range(5))
def test_the_encoding_filters_can_be_undone(seed):
    rng = random.Random(seed)
    for _ in range(500):
        raw, text = rng.randbytes(rng.randrange(1, 40)), noise(rng) + "."
        assert unquote_to_bytes(render("{{ f | urlencode }}", raw)) == raw
        assert base64.b64decode(render("{{ f | base64 }}", raw)) == raw
        assert render("{{ f | base64 | indent 3 | base64decode }}", raw) == raw
        assert json.loads(render("{{ f | json }}", text.encode())) == text


@pytest.mark.parametrize("seed", range(5))
def test_any_documented_name_reads_the_same_bare_and_in_braces(seed):
    rng = random.Random(seed)
    for _ in range(500):
        vault, item, section, field = (
            "x" + "".join(rng.choices("aZ09-_. ", k=rng.randrange(8))) + "y" for _ in range(4)
        )
        section = rng.choice([section, None])
        text = "op://" + "/".join(filter(None, [vault, item, section, field]))
        expected = [Reference(ItemPath(vault, item), section, field)]
        for form in (text, f"{{{{{text}}}}}", f"a {{{{ {text} | trim }}}} b"):
            assert placeholders.parse(form, Scope()).references == expected


def test_the_work_of_filters_is_bounded_though_they_leave_little():
    value = b"x" + b"\n" * 1_000_000
    assert render("{{ f | trim }}" * 8, value) == b"x" * 8
    with pytest.raises(Problem, match="in all"):
        render("{{ f | trim }}" * 9, value)
    with pytest.raises(Problem, match="larger"):
        Filter("indent", 64).apply(value)


@pytest.mark.parametrize("seed", range(5))
def test_any_text_can_be_an_argument_of_a_filter(seed):
    rng = random.Random(seed)
    for _ in range(500):
        old, new, value = rng.choice(PIECES), noise(rng), noise(rng)
        filters = f'replace {json.dumps(old)} {json.dumps(new)} | default "}}}}|"'
        expected = value.replace(old, new) or "}}|"
        assert render(f"{{{{ f | {filters} }}}}", value.encode()) == expected.encode()


def test_json_reads_the_same_as_yaml():
    text = "".join(map(chr, [*range(0x100), 0x2028, 0x2029, 0xFEFF, 0xFFFF, 0x1F511]))
    result = render("{{ f | json }}", text.encode())
    assert json.loads(result) == yaml.safe_load(result) == text
