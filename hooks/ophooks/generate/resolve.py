"""Get a generator's values: from its Secret, from the item of spec.store, or newly made."""

from collections.abc import Collection
from dataclasses import replace

from ophooks.base.problems import Problem
from ophooks.generate import plan_annotated, plan_values
from ophooks.generate.plan_stored import StoredGenerator
from ophooks.generate.randomness import RsaKeys, SystemRandomSource
from ophooks.kube.objects import Secret
from ophooks.onepassword.values import ResolvedData
from ophooks.push.plan_write import DesiredFields
from ophooks.push.writer import ItemWriter, write_timing
from ophooks.resources.generators import Generator, RandomSource
from ophooks.resources.mittwald_annotations import AnnotatedSource
from ophooks.resources.requests import GeneratedSource, SecretRequest
from ophooks.secrets import plan_merged, writers
from ophooks.secrets.item_reader import ItemReader
from ophooks.sync.context import Context
from ophooks.templates import recipes
from ophooks.templates.recipes import ItemValues, Recipe


def values(
    context: Context, request: SecretRequest, live: Secret | None, reader: ItemReader
) -> ResolvedData:
    """Return the generated values, and the keys that templates make of them and of items."""
    source = request.source
    assert isinstance(source, GeneratedSource)
    generator, recipe = source.generator, source.recipe or Recipe()
    # In the seconds that an RSA key takes, another cluster may write the item that was just read.
    randomness = SystemRandomSource(
        context.singleton(RsaKeys), request.parent.namespace, only_ready=bool(generator.store)
    )
    if live and isinstance(source, AnnotatedSource):
        return plan_annotated.values(source, live, randomness, context.now())
    stored = generator.store and _stored_values(
        context, request, generator, live, reader, randomness
    )

    def with_references(items: ItemValues) -> ItemValues:
        for reference in recipe.references:
            if reference.paths:
                items.value(reference)
        return items

    # 1Password comes first, or each retry during an outage would make a key and throw it away.
    items = reader.with_items(with_references)
    made = stored or plan_values.values(
        request, generator, live, randomness, context.keyring(), context.now()
    )
    rendered = recipes.compose(recipe, items, request.address, made.data)
    composed = items.with_versions(replace(made, data={**made.data, **rendered.data}))
    # The cache may have had a newer version of the stored item by the time of the templates.
    return replace(composed, items={**composed.items, **made.items})


def _stored_values(
    context: Context,
    request: SecretRequest,
    generator: Generator,
    live: Secret | None,
    reader: ItemReader,
    randomness: RandomSource,
) -> ResolvedData:
    """Return the item's values. Until it is sure to hold them all, raise a Problem."""
    assert generator.store
    timing = write_timing(context.settings)
    stored = StoredGenerator(
        request, generator, live, randomness, context.keyring(), timing, context.now()
    )
    writer = ItemWriter(context, request.parent, generator.store)

    def complete(desired: DesiredFields) -> DesiredFields:
        _check_free(context, request, generator.rules if desired.renewed else desired.absent)
        for event in stored.events(desired):
            context.events.send(request.parent, *event)
        return stored.completed(desired)

    try:
        item = writer.run(reader, live.data if live else {}, stored.compare, complete).item
    except Problem:
        writer.save()
        raise
    writer.save()
    assert item, "an absent item lacks a value"
    return replace(stored.values(item), items={generator.store: item.ref})


def _check_free(context: Context, request: SecretRequest, keys: Collection[str]) -> None:
    """Raise if new values could not be merged, so that the item gets none that no Secret has."""
    target = request.target
    if target.writer and (secret := context.live_secret(request.parent.namespace, target.name)):
        live = writers.view(secret, target.writer)
        data = {key: live.data.get(key) for key in request.source.named_keys} | dict.fromkeys(keys)
        if problem := plan_merged.clash(request, live, data, context.keyring()):
            raise problem
