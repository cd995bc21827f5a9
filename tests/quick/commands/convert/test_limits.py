"""No input makes `convert` crash, hang or exhaust the memory. It runs under caps on both."""

import json
import random
import resource
import subprocess
import sys

import pytest

from ophooks.commands.convert.eso_objects import Repository
from ophooks.commands.convert.go_templates import GoTemplate, as_template, placeholder
from ophooks.commands.diagnostics import DiagnosticError
from ophooks.commands.inputs.files import Input
from tests.support.convert_cases import convert, external, extract, store, stream, templated

GROW = '{{ $a := "xxxxxxxx" }}' + "{{ $a = print $a $a }}" * 12
TOO_MUCH = [
    {"dataFrom": [extract("app", ("^", "x"), *[("x", "x" * 9)] * 30)]},
    {"dataFrom": [extract("app", *[("x", "x" * 9)] * 30, property="x")]},
    {"dataFrom": [extract("app", *[(".+", "$0" * 99)] * 9, property="x")]},
    {"dataFrom": [extract("app", ("x*y|x", "z"), property="x" * 5000)]},
    {
        "dataFrom": [
            extract("app", "{{ .value" + ' | replace "x" "xxxxxxxxx"' * 8 + " }}", property="x")
        ]
    },
    {"dataFrom": [extract("app", *["{{ .value }}" * 9] * 30, property="x")]},
    templated(GROW + "".join(f"{{{{ $b{n} := cat $a {n} }}}}" for n in range(999))),
    templated(GROW + '{{ $b := replace "y" $a .user }}' * 999),
    templated('{{ $a := list "" }}' + "{{ $a = list $a $a }}" * 40 + "{{ toJson $a }}"),
    templated('{{ $a := "\\\\" }}' + "{{ $a = toJson $a }}" * 60),
    templated('{{ $a := "\\\\" }}' + "{{ $a = cat $a $a }}" * 60),
]

OPERANDS = [
    ".a",
    "$.b",
    ".",
    "$",
    "$v",
    '"x"',
    '""',
    '"%s%q%d"',
    "`{{`",
    '"\\u00e9\\n"',
    '"$"',
    "0",
    "7",
    "-1",
    "true",
    '"op://a/b/c"',
    "nil",
    "1.5",
    '"${A}"',
]
FUNCTIONS = [
    "b64enc",
    "b64dec",
    "cat",
    "default",
    "dict",
    "indent",
    "index",
    "join",
    "list",
    "nindent",
    "print",
    "printf",
    "quote",
    "replace",
    "squote",
    "toJson",
    "toString",
    "trim",
    "upper",
    "urlquery",
]
NOISE = [
    "{{",
    "}}",
    "{{- ",
    " -}}",
    "/*",
    "*/",
    "(",
    ")",
    "|",
    ":=",
    "=",
    '"',
    "`",
    "\\",
    "\n",
    "\0",
    "é",
    "$",
    ",",
    " ",
]


def random_pipeline(rng, depth=0):
    def operand():
        nested = depth < 3 and rng.random() < 0.25
        return f"({random_pipeline(rng, depth + 1)})" if nested else rng.choice(OPERANDS)

    def call():
        return " ".join([rng.choice(FUNCTIONS), *(operand() for _ in range(rng.randrange(3)))])

    return " | ".join([rng.choice([operand, call])(), *(call() for _ in range(rng.randrange(2)))])


def random_template(rng):
    """Return a template that is mostly well formed, and sometimes damaged."""
    starts = ["{{ ", "{{- ", "x{{ ", "{{ $v = "]
    actions = (rng.choice(starts) + random_pipeline(rng) + " }}" for _ in range(rng.randint(1, 2)))
    text = "{{ $v := .a }}" + "".join(actions)
    while rng.random() < 0.3:
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(NOISE) + text[at + rng.randrange(3) :]
    return text


def test_what_grows_without_end_is_left_within_256_mib_and_30_cpu_seconds():
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**28, 2**28))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    text = stream(store(), *(external(**spec) for spec in TOO_MUCH))
    command = [sys.executable, "-m", "ophooks", "convert", "-"]
    result = subprocess.run(command, input=text, capture_output=True, text=True, preexec_fn=cap)
    errors = [line for line in result.stderr.splitlines() if ": error: " in line]
    assert ["builds more text" in error for error in errors] == [True] * len(TOO_MUCH)
    assert result.returncode == 1


def test_a_large_template_is_within_the_budget():
    text = "setting = {{ .user | quote }} # " + "x" * 200 + "\n"
    assert convert(store(), external(**templated(text * 900))).exit_code == 0


@pytest.mark.parametrize("seed", range(4))
def test_any_template_is_translated_or_refused(seed):
    rng, outcomes = random.Random(seed), set()
    for _ in range(1500):
        content = json.dumps(external(out=random_template(rng))).encode()
        (manifest,) = Repository([Input("a", content)]).manifests
        template = GoTemplate(manifest["spec"]["out"], lambda name, _: placeholder(name))
        try:
            outcomes.add(type(as_template(template.evaluate()).encode().decode()))
        except DiagnosticError as error:
            outcomes.add(type(error))
    assert outcomes == {str, DiagnosticError}


@pytest.mark.parametrize("seed", range(2))
def test_a_manifest_with_any_template_or_expression_is_converted_or_left(seed):
    rng = random.Random(seed)
    signs = [*"ab.*+?|()[]^$\\{}é", "(?i)", "(?P<n>", "\\C", "\\B", "{2}", "$1", "${n}"]

    def expression():
        return "".join(rng.choices(signs, k=rng.randint(1, 4)))

    specs = []
    for _ in range(40):
        rewrites = [(expression(), expression()), random_template(rng).replace(".a", ".value")]
        specs += [templated(random_template(rng))]
        specs += [
            {"dataFrom": [extract("app", step, property=rng.choice(["", "aéb"]))]}
            for step in rewrites
        ]
    told = convert(store(), *(external(**spec) for spec in specs)).stderr
    assert f"Converted {len(specs) - told.count(': error: ')} of {len(specs)} manifests." in told
