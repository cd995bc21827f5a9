"""Fetch or generate the values of a source. A failure comes back as data."""

import hashlib
import logging
from collections.abc import Callable

from ophooks.base import problems
from ophooks.base.problems import AskAgain, Problem
from ophooks.kube.cluster import ClusterError
from ophooks.kube.objects import Secret, only
from ophooks.onepassword import digests
from ophooks.onepassword.digests import Digest
from ophooks.onepassword.values import ResolvedData
from ophooks.resources.requests import SecretRequest
from ophooks.secrets import records
from ophooks.secrets.item_reader import ItemReader
from ophooks.sync.context import Context
from ophooks.templates import recipes

log = logging.getLogger(__name__)


# Gives a request's values. It gets the Secret that has those in use, if there is one.
Produce = Callable[[Context, SecretRequest, Secret | None, ItemReader], ResolvedData]


def item_reader(context: Context, request: SecretRequest, live: Secret | None) -> ItemReader:
    reader = ItemReader(
        context.catalog, context.settings, context.policy, request, live, context.now()
    )
    if reader.refresh_wait:
        context.retries.shorten(request.parent.uid, reader.refresh_wait)
    return reader


def resolve(
    context: Context, request: SecretRequest, live: Secret | None, produce: Produce
) -> ResolvedData | Problem:
    """Return the request's values, or why there are none."""
    try:
        reader = item_reader(context, request, live)
        return reader.with_origins(produce(context, request, live, reader))
    except Problem as problem:
        return problem
    except (AskAgain, ClusterError):
        raise
    except Exception as error:
        log.exception("Fetching met a bug", extra={"secret": request.address})
        return problems.internal(error)


def item_values(
    context: Context, request: SecretRequest, live: Secret | None, reader: ItemReader
) -> ResolvedData:
    source, address = request.source, request.address
    # With bcrypt, one spec gives each Secret other data.
    spec = source.spec + (address.encode() if source.recipe and source.recipe.hashes else b"")
    spec_digest = hashlib.sha256(spec).digest() if spec else b""
    if live and (values := _recall(live, reader, spec_digest)):
        return values

    values = reader.with_items(
        lambda items: items.with_versions(recipes.compose(source.recipe, items, address))
    )
    of_data = digests.of_data(values.data)
    for path, item in reader.items.items():
        digest = Digest(item.ref, of_data, path in values.ignored, values.notes)
        context.catalog.digests.put(item, digest, spec_digest)
    return values


def _recall(live: Secret, reader: ItemReader, spec_digest: bytes) -> ResolvedData | None:
    """Take the values from the Secret, if the digests show that they are still the items'."""
    record = records.read(live)
    if not (record and (known := reader.recall(spec_digest))):
        return None
    data = only(live.data, record.keys)
    if {digest.of_data for digest in known.values()} != {digests.of_data(data)}:
        return None
    return ResolvedData(
        data=data,
        items={path: digest.ref for path, digest in known.items()},
        ignored=frozenset(path for path, digest in known.items() if digest.is_ignored),
        notes=next(iter(known.values())).notes,
    )
