"""Build the hooks' Context from the settings."""

import time
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from ophooks.kube import credentials
from ophooks.kube.client import ServiceClient
from ophooks.onepassword import lists
from ophooks.onepassword.catalog import Catalog
from ophooks.onepassword.sender import Sender
from ophooks.onepassword.source import Client, NoSource
from ophooks.settings import Connect, Settings
from ophooks.sync.context import Context


def context(settings: Settings) -> Context:
    client = source(settings)
    catalog = Catalog(client, lists.ttls_for(settings))
    cluster = ServiceClient(credentials.for_service(settings.kubeconfig))
    if not settings.kubeconfig and (namespace := credentials.pod_namespace()):
        settings = replace(settings, own_namespace=namespace)
    now = partial(datetime.now, UTC)
    return Context(settings, catalog, Sender(client), cluster, time.monotonic, now)


def source(settings: Settings) -> Client:
    """Return the 1Password client. Only the one in use is imported, to save memory."""
    if settings.source is None:
        return NoSource()
    if isinstance(settings.source, Connect):
        from ophooks.onepassword.connect.client import ConnectClient

        return ConnectClient(settings.source)
    from ophooks.onepassword.service_account.client import ServiceAccountClient

    return ServiceAccountClient(settings.source)
