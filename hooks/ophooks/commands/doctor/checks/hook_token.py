"""The token by which Metacontroller proves itself to the hooks."""

from collections.abc import Iterator

from ophooks.base.problems import quoted
from ophooks.commands.doctor import controllers, hook_failures
from ophooks.commands.doctor.controllers import TokenKey
from ophooks.commands.doctor.findings import Finding, error, warning
from ophooks.commands.doctor.hook_failures import Cause
from ophooks.commands.doctor.survey import Survey
from ophooks.kube.objects import Secret

_SHORTEST = 32
_NEW_TOKEN = "the output of `openssl rand -hex 32`"


def check(survey: Survey) -> Iterator[Finding]:
    for controller in survey.controllers.values():
        for key in controllers.token_keys(controller):
            if key is None:
                yield error(
                    "token-not-sent",
                    "A hook of the controller has no authorization, so its calls are refused.",
                    "With the CRDs of Metacontroller 4.16 or later, apply the install again.",
                ).about(controller)
            elif (address := f"{key.namespace}/{key.name}") in survey.facts.hook_tokens:
                yield from _judge(key, survey.facts.hook_tokens[address])
    for event, cause in hook_failures.current(survey):
        if cause is Cause.TOKEN:
            yield error(
                "token-refused",
                f"The hooks refused Metacontroller's token (401) {hook_failures.LATELY}.",
                "Restart Metacontroller, which reads the token only when it starts. If that does "
                "not help, check that the service mounts the Secret that the controllers name.",
            ).about(event.subject)


def _judge(key: TokenKey, secret: Secret | None) -> Iterator[Finding]:
    where = f"the key {quoted(key.key)} of the Secret {key.namespace}/{key.name}"
    token = secret.data.get(key.key, b"").strip() if secret else b""
    store = f"Store {_NEW_TOKEN} there, and restart Metacontroller."
    if not token:
        yield error("token-missing", f"There is no hook token in {where}.", store)
    elif not (token.isascii() and token.decode().isprintable()):
        yield error("token-malformed", f"The token in {where} is not one line of ASCII.", store)
    elif len(token) < _SHORTEST:
        yield warning(
            "token-weak",
            f"The token in {where} is shorter than {_SHORTEST} characters.",
            f"Change it to {_NEW_TOKEN}, by the steps in docs/security.md.",
        )
