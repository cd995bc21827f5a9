"""The hooks that restart workloads.

The component reloader has the controllers call these under other routes, `with_reloader`. A setting
would not do: Metacontroller would keep its cached rules, and replicas could disagree.
"""

from collections.abc import Collection
from functools import partial
from typing import Any

from ophooks.base.formats import Json
from ophooks.kube import usage
from ophooks.kube.workloads import Workload
from ophooks.resources import workload_spec
from ophooks.restart import apply, reloader
from ophooks.secrets.hooks import workloads
from ophooks.sync import protocol
from ophooks.sync.context import Context
from ophooks.sync.protocol import DecoratorRequest


def customize(context: Context, body: Any, with_reloader: bool = False) -> Json:
    """Name the objects whose changes sync a workload. The answer is cached by generation."""
    workload = protocol.workload(protocol.customized_parent(body))
    namespace = workload.namespace
    if not (workload.traits.restarts and context.settings.serves(namespace)):
        return {"relatedResources": []}
    names = {"secrets": set(usage.secrets_read_by(workload.pod_spec)), "configmaps": set()}
    for one in reloader.followed(workload) if with_reloader else ():
        names[f"{one.kind.lower()}s"].add(one.name)
    rules = [
        {"apiVersion": "v1", "resource": resource, "namespace": namespace, "names": sorted(some)}
        for resource, some in names.items()
        if some
    ]
    if rules or workload_spec.parse(workload).requests:
        rules.append({"apiVersion": "v1", "resource": "namespaces", "names": [namespace]})
    return {"relatedResources": rules}


def sync(context: Context, body: Any, with_reloader: bool = False) -> Json:
    return workloads.sync(context, body, partial(_restart, with_reloader=with_reloader))


def _restart(
    context: Context,
    workload: Workload,
    request: DecoratorRequest,
    asked: Collection[str],
    with_reloader: bool,
) -> float | None:
    if with_reloader:
        context.events.warn(workload, reloader.problems(workload))
    if not workload.traits.restarts:
        return None
    return apply.follow_secrets(context, workload, request, asked, with_reloader)
