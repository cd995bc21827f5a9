"""Samples in place of real values: for generators, and for the items of a snapshot.

A generator keeps what its Secret holds. So a preview gives it a Secret that holds samples.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import bcrypt

from ophooks.base import metadata_keys, ssh_keys
from ophooks.kube.objects import Secret, encoded
from ophooks.resources import generators, mittwald_annotations
from ophooks.resources.generators import PASSWORD, PRIVATE_KEY, PUBLIC_KEY, USERNAME
from ophooks.resources.requests import GeneratedSource, SecretRequest
from ophooks.templates.placeholders import Placeholder, Template
from ophooks.templates.recipes import Recipe
from ophooks.templates.references import Reference, Selection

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


def _data(generator: generators.Generator) -> dict[str, bytes]:
    data = {key: _value(rule) for key, rule in generator.rules.items()}
    if generator.auth_key:
        password_hash = bcrypt.hashpw(data[PASSWORD], _SALT)
        data[generator.auth_key] = generator.given[USERNAME] + b":" + password_hash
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


def _value(rule: generators.Rule) -> bytes:
    if not isinstance(rule, generators.KeyRule):
        return _repeated(rule.size)
    # Imported late, since `validate` seldom needs it.
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = Ed25519PrivateKey.from_private_bytes(_repeated(32))
    return ssh_keys.as_openssh(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))


def _repeated(length: int) -> bytes:
    return (_WORD * length)[:length]


def without_value_checks(request: SecretRequest) -> SecretRequest:
    """Return a request for the same fields and keys, which filters and decodes no item's value.

    A snapshot has no values, and its stand-ins would fail where only real ones can pass.
    """
    if (recipe := request.source.recipe) is None:
        return request

    @cache  # All short references share the items of spec.from.
    def undecoded(selection: Selection) -> Selection:
        return replace(selection, decodes=False)

    def unfiltered(part: Placeholder) -> Placeholder:
        """Drop the filters. What `default` means for a missing field is in the reference."""
        if isinstance(source := part.source, Reference):
            source = replace(source, as_openssh=False, among=tuple(map(undecoded, source.among)))
        return part if isinstance(source, bytes) else Placeholder(source)

    def unchecked(templates: Mapping[str, Template]) -> dict[str, Template]:
        return {key: Template(tuple(map(unfiltered, templates[key].parts))) for key in templates}

    includes = tuple(map(undecoded, recipe.includes))
    registry, data, variables = map(unchecked, (recipe.registry, recipe.data, recipe.variables))
    recipe = replace(recipe, includes=includes, registry=registry, data=data, variables=variables)
    return replace(request, source=replace(request.source, recipe=recipe))
