"""What an object's manifest said. kubectl and Argo CD note it, unless they apply server-side."""

import json

from ophooks.base.formats import Json
from ophooks.commands.doctor.facts import dig
from ophooks.kube.objects import Resource

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def last_applied(resource: Resource) -> Json:
    try:
        return dig(json.loads(resource.annotations.get(LAST_APPLIED, "")))
    except (ValueError, RecursionError):
        return {}
