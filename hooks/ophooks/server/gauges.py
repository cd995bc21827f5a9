"""The gauges that are computed when /metrics is read."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import REGISTRY, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector, CollectorRegistry

from ophooks import metrics
from ophooks.settings import Connect
from ophooks.sync.context import Context
from ophooks.sync.expiries import Expiries
from ophooks.sync.retries import Labels
from ophooks.watch.hook import Watcher


def registry(context: Context) -> CollectorRegistry:
    """Return all that /metrics serves: these gauges, and the metrics of `ophooks.metrics`."""
    metrics.WATCH_AGE.set_function(context.singleton(Watcher, context).age)
    combined = CollectorRegistry(auto_describe=True)  # `?name[]=` needs to know the names.
    combined.register(REGISTRY)
    combined.register(_Gauges(context))
    return combined


@dataclass(eq=False)
class _Gauges(Collector):
    context: Context

    def describe(self) -> tuple[GaugeMetricFamily, ...]:
        """Return the gauges without samples, so that registering them does not ask Connect."""
        unsynced = GaugeMetricFamily(
            "ophooks_objects_not_synced",
            "Objects whose last sync on this replica met a problem. Count each uid once.",
            labels=Labels._fields,
        )
        health = GaugeMetricFamily(
            "ophooks_connect_healthy",
            "Whether Connect's /health reports a part of it as healthy.",
            labels=["part"],
        )
        waiting = GaugeMetricFamily(
            "ophooks_restarts_waiting",
            "Workloads whose restart waits for its window. Count each uid once.",
            labels=("uid", "namespace", "kind"),
        )
        unpushed = GaugeMetricFamily(
            "ophooks_secrets_not_pushed",
            "Pushed Secrets whose item lacks their values. Count each uid once.",
            labels=("uid", "namespace", "reason"),
        )
        expiry = GaugeMetricFamily(
            "ophooks_expiry_timestamp_seconds",
            "When the first certificate or item in an object's Secrets expires, in Unix time.",
            labels=("uid", "namespace", "kind"),
        )
        return unsynced, health, waiting, unpushed, expiry

    def collect(self) -> Iterator[Metric]:
        unsynced, health, waiting, unpushed, expiry = self.describe()
        for labels, number in self.context.unsynced.counts().items():
            unsynced.add_metric(labels, number)
        yield unsynced
        for part, is_healthy in _connect_health(self.context).items():
            health.add_metric([part], is_healthy)
        yield health
        for labels, number in self.context.deferred_restarts.counts().items():
            waiting.add_metric((labels.uid, labels.namespace, labels.kind), number)
        yield waiting
        for labels, number in self.context.unpushed.counts().items():
            unpushed.add_metric((labels.uid, labels.namespace, labels.reason), number)
        yield unpushed
        for names, at in self.context.singleton(Expiries, self.context).soonest().items():
            expiry.add_metric(names, at.timestamp())
        yield expiry


def _connect_health(context: Context) -> dict[str, bool]:
    if not isinstance(source := context.settings.source, Connect):
        return {}
    from ophooks.onepassword.connect.health import ConnectHealth

    return context.singleton(ConnectHealth, source, context.clock)()
