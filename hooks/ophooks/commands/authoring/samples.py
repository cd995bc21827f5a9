"""Stand-ins for generated values. A generator keeps what its Secret holds, so it keeps these."""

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
from ophooks.templates.placeholders import Template
from ophooks.templates.recipes import Recipe

_WORD = b"SAMPLE"
_SALT = b"$2a$04$SAMPLESAMPLESAMPLESAM."


def secret(request: SecretRequest, generator: Generator) -> Secret:
    metadata = {"name": request.target.name, "namespace": request.parent.namespace}
    return Secret({"metadata": metadata, "data": encoded(_data(generator))})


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
        names = {one.label for one in template.references if not one.paths}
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
