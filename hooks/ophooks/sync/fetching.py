"""Fetch what a wish needs from 1Password. A failure comes back as data."""

import logging
from functools import partial

from ophooks.core import keys, marks, nudges, problems, records
from ophooks.core.evidence import Evidence
from ophooks.core.objects import Secret
from ophooks.core.problems import AskAgain, Problem
from ophooks.core.wishes import Content, Wish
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
    evidence = Evidence(reported_version=wish.reported.get(path, 0))
    if live:
        evidence = Evidence(records.read_or_infer(live, wish.paths).items, nudges.read(live, path))
    item = context.catalog.item(path, evidence)
    found = keys.of_item(
        item,
        partial(context.catalog.file, item),
        allow_empty=context.settings.allow_empty_values,
    )
    return Content(
        data=found.data,
        items={path: item.stamp},
        ignored=frozenset([path] if marks.IGNORE_TAG in item.tags else []),
        blank=frozenset([path] if item.is_blank else []),
        notes=found.notes,
    )
