"""Build the hooks' Context from the settings."""

import time
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from ophooks.kube import credentials
from ophooks.kube.client import ServiceClient
from ophooks.onepassword.connections import Connections
from ophooks.settings import Settings
from ophooks.sync.context import Context


def context(settings: Settings) -> Context:
    cluster = ServiceClient(credentials.for_service(settings.kubeconfig))
    if not settings.kubeconfig and (namespace := credentials.pod_namespace()):
        settings = replace(settings, own_namespace=namespace)
    now = partial(datetime.now, UTC)
    return Context(settings, Connections(settings), cluster, time.monotonic, now)
