"""Read our CompositeControllers and DecoratorControllers."""

from typing import NamedTuple

from ophooks.commands.doctor.facts import dig
from ophooks.kube.objects import Resource, section


class TokenKey(NamedTuple):
    namespace: str
    name: str
    key: str


def is_ours(controller: Resource) -> bool:
    return controller.name.startswith("ophooks-")


def serves_reloader(controller: Resource) -> bool:
    """Whether the component reloader has changed a controller's route."""
    webhook = dig(controller.raw, "spec", "hooks", "sync", "webhook")
    return str(webhook.get("url") or webhook.get("path")).endswith("/v1/reloader/sync")


def token_keys(controller: Resource) -> set[TokenKey | None]:
    """Return where each hook's token comes from. None is a hook that gets none."""
    hooks = section(controller.raw, "spec", "hooks").values()
    references = (dig(hook, "webhook", "authorization", "secretRef") for hook in hooks)
    return {
        TokenKey(*(str(reference.get(name, "")) for name in TokenKey._fields))
        if reference.get("name")
        else None
        for reference in references
    }


def parent_resources(controller: Resource) -> set[str]:
    """Return the kinds that a controller serves, named as their CRDs would be."""
    spec = section(controller.raw, "spec")
    rules = spec.get("resources") or [section(spec, "parentResource")]
    return {
        f"{rule.get('resource')}.{rule.get('apiVersion', '').rpartition('/')[0]}".rstrip(".")
        for rule in rules
    }
