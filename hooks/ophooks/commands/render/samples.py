"""Samples in place of real values: for generators, and for the items of a snapshot.

A generator keeps what its Secret holds. So a preview gives it a Secret that holds samples.
"""

from dataclasses import fields, is_dataclass, replace
from typing import Any

import bcrypt

from ophooks.base import metadata_keys, ssh_keys
from ophooks.kube.objects import Secret, encoded
from ophooks.resources import mittwald_annotations
from ophooks.resources.generators import (
    PASSWORD,
    PRIVATE_KEY,
    PUBLIC_KEY,
    USERNAME,
    Generator,
    KeyRule,
    Rule,
)
from ophooks.resources.requests import GeneratedSource, SecretRequest
from ophooks.templates.placeholders import Placeholder, Template
from ophooks.templates.recipes import Recipe
from ophooks.templates.references import Reference
from ophooks.templates.selections import Selection

_WORD = b"SAMPLE"
_SALT = b"$2a$04$SAMPLESAMPLESAMPLESAM."


def held_secret(request: SecretRequest) -> Secret | None:
    """Return a Secret with a sample for each value that the request generates, if it does."""
    if not isinstance(request.source, GeneratedSource):
        return None
    metadata = {"name": request.target.name, "namespace": request.parent.namespace}
    return Secret({"metadata": metadata, "data": encoded(_data(request.source.generator))})


def for_annotations(plain: Secret) -> dict[str, bytes]:
    """Return a sample for each key that mittwald's annotations on a Secret ask for."""
    if not metadata_keys.asks_to_generate(plain.annotations):
        return {}
    generator = mittwald_annotations.source_of(plain).generator
    return {**generator.given, **_data(generator)}


def _data(generator: Generator) -> dict[str, bytes]:
    data = {key: _value(rule) for key, rule in generator.rules.items()}
    if generator.auth_key:
        data[generator.auth_key] = (
            generator.given[USERNAME] + b":" + bcrypt.hashpw(data[PASSWORD], _SALT)
        )
    if generator.has_public_key and PRIVATE_KEY in data:
        data[PUBLIC_KEY] = ssh_keys.public_key(data[PRIVATE_KEY]).strip() + b" " + _WORD + b"\n"
    return data


def keys(request: SecretRequest) -> set[str]:
    """Return the keys whose values are samples, or are made from one."""
    source, parent = request.source, request.parent
    if isinstance(parent, Secret):
        return {key for key, _ in for_annotations(parent).items() & parent.data.items()}
    if not (isinstance(source, GeneratedSource) and source.generator.rules):
        return set()
    made = source.generator.keys - source.generator.given.keys()
    recipe = source.recipe or Recipe()
    sampled_vars: set[str] = set()

    def uses_sample(template: Template) -> bool:
        names = {reference.label for reference in template.references if not reference.paths}
        return not (made.isdisjoint(names) and sampled_vars.isdisjoint(template.var_names))

    for name, template in recipe.variables.items():
        if uses_sample(template):
            sampled_vars.add(name)
    return made | {key for key, template in recipe.data.items() if uses_sample(template)}


def _value(rule: Rule) -> bytes:
    if isinstance(rule, KeyRule):
        # Imported late, since `validate` seldom needs it.
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        from cryptography.hazmat.primitives.serialization import (
            Encoding,
            NoEncryption,
            PrivateFormat,
        )

        key = Ed25519PrivateKey.from_private_bytes(_repeated(32))
        pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        return ssh_keys.as_openssh(pem)
    return _repeated(rule.size)


def _repeated(length: int) -> bytes:
    return (_WORD * length)[:length]


def without_value_checks(request: SecretRequest) -> SecretRequest:
    """Return a request for the same fields and keys, which filters and decodes no item's value.

    A snapshot has no values, and its stand-ins would fail where only real ones can pass.
    """
    recipe = _unchecked(request.source.recipe, {})
    return replace(request, source=replace(request.source, recipe=recipe))


def _unchecked(part: Any, done: dict[int, Any]) -> Any:
    """Rebuild any part of a recipe. All short references share the items of spec.from."""
    if id(part) not in done:
        done[id(part)] = _rebuilt(part, done)
    return done[id(part)]


def _rebuilt(part: Any, done: dict[int, Any]) -> Any:
    if type(part) is tuple:
        return tuple(_unchecked(entry, done) for entry in part)
    if isinstance(part, dict):
        return {key: _unchecked(entry, done) for key, entry in part.items()}
    if not is_dataclass(part) or isinstance(part, type):
        return part
    changes = {field.name: _unchecked(getattr(part, field.name), done) for field in fields(part)}
    match part:
        case Placeholder() if not isinstance(part.source, bytes):
            changes["filters"] = ()  # What `default` means for a missing field is in its reference.
        case Reference():
            changes["as_openssh"] = False
        case Selection():
            changes["decodes"] = False
    return replace(part, **changes)
