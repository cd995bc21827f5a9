"""Put the real parts together."""

from datetime import UTC, datetime
from functools import partial

from ophooks.kube import credentials
from ophooks.kube.client import ApiClient
from ophooks.onepassword.catalog import Catalog
from ophooks.onepassword.connect import ConnectClient
from ophooks.onepassword.lists import Pace
from ophooks.settings import Settings
from ophooks.sync.context import Context
from ophooks.sync.events import Events
from ophooks.sync.retries import Retries


def context(settings: Settings) -> Context:
    cluster = ApiClient(credentials.load(settings.kubeconfig))
    now = partial(datetime.now, UTC)
    return Context(
        settings=settings,
        catalog=Catalog(ConnectClient(settings.connect), pace(settings)),
        cluster=cluster,
        events=Events(cluster, now),
        retries=Retries(settings.polling_interval),
        now=now,
    )


def pace(settings: Settings) -> Pace:
    """A list's age and the wait for a resync must together stay within POLLING_INTERVAL."""
    oldest = settings.polling_interval / 5
    return Pace(vaults=min(2, oldest), items=min(30, oldest), after_failure=min(2, oldest))
