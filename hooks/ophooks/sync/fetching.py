"""Fetch what a wish needs from 1Password. A failure comes back as data."""

import logging
from functools import partial

from ophooks.core import drafts, evidence, keys, marks, problems, records
from ophooks.core.objects import Secret
from ophooks.core.paths import ItemPath
from ophooks.core.problems import AskAgain, Problem
from ophooks.core.wishes import Content, Wish
from ophooks.onepassword import digests
from ophooks.onepassword.digests import Digest
from ophooks.sync.context import Context

log = logging.getLogger(__name__)


def fetch(context: Context, wish: Wish, live: Secret | None) -> Content | Problem:
    try:
        return _content(context, wish, live)
    except Problem as problem:
        return problem
    except AskAgain:
        raise
    except Exception as error:
        log.exception("Fetching met a bug", extra={"secret": wish.address})
        return problems.internal(error)


def _content(context: Context, wish: Wish, live: Secret | None) -> Content:
    (path,) = wish.paths
    known = evidence.of(wish, path, live, context.now())
    record = records.read(live) if live else None
    if live and record and (digest := context.catalog.recall(path, known)):
        data = drafts.only(live.data, record.keys)
        if digests.of_data(data) == digest.of_data:
            return _assemble(path, data, digest)

    item = context.catalog.item(path, known)
    read = partial(context.catalog.file, item)
    found = keys.of_item(item, read, allow_empty=context.settings.allow_empty_values)
    digest = Digest(
        item.stamp, digests.of_data(found.data), marks.IGNORE_TAG in item.tags, found.notes
    )
    context.catalog.digests.put(item, digest)
    return _assemble(path, found.data, digest, is_blank=item.is_blank)


def _assemble(
    path: ItemPath, data: dict[str, bytes], digest: Digest, *, is_blank: bool = False
) -> Content:
    return Content(
        data=data,
        items={path: digest.stamp},
        ignored=frozenset([path] if digest.is_ignored else []),
        blank=frozenset([path] if is_blank else []),
        notes=digest.notes,
    )
