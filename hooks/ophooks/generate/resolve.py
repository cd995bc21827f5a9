"""Get a generator's values: from its Secret, from the item of spec.store, or newly made."""

from collections.abc import Collection
from dataclasses import replace

from ophooks.base.formats import Keyring
from ophooks.base.metadata_keys import BACKUP_LABEL
from ophooks.base.problems import Problem
from ophooks.generate import plan_annotated, plan_lost
from ophooks.generate.plan_stored import StoredGenerator
from ophooks.generate.plan_values import ObservedGenerator
from ophooks.generate.randomness import SystemRandomSource
from ophooks.kube.cluster import Address, Forbidden
from ophooks.kube.objects import Resource, Secret
from ophooks.onepassword.values import ResolvedData
from ophooks.push.plan_fields import DesiredFields
from ophooks.push.writer import ItemWriter
from ophooks.resources.mittwald_annotations import AnnotatedSource
from ophooks.resources.requests import GeneratedSource, Mode, SecretRequest
from ophooks.secrets import backups, plan_merged, records
from ophooks.secrets.item_reader import ItemReader
from ophooks.sync.context import Context
from ophooks.templates import recipes
from ophooks.templates.recipes import ItemValues, Recipe


def values(
    context: Context, request: SecretRequest, live: Secret | None, reader: ItemReader
) -> ResolvedData:
    """Return a generator's values in a hook, which may write them to the item of spec.store."""
    source = request.source
    assert isinstance(source, GeneratedSource)
    generator, keyring = source.generator, context.keyring()
    if request.target.record_id and not isinstance(source, AnnotatedSource):
        live = backups.restored(context, request, live)
    if generator.renews_each_generation and _has_only_new_lifecycle(request, live, keyring):
        generator = replace(generator, renews_each_generation=False)
        request = replace(request, source=replace(source, generator=generator))
    # In the seconds that an RSA key takes, another cluster may write the item that was just read.
    randomness = SystemRandomSource(waits=not generator.store)
    kind = StoredGenerator if generator.store else ObservedGenerator
    before, stored = kind(request, live, randomness, keyring, context.now()), None
    if isinstance(before, StoredGenerator):
        stored = _stored_values(context, before, reader)
    made = composed(before, reader, stored)
    return plan_lost.with_history(before, made, _lost_keys(context, before, made))


def composed(
    observed: ObservedGenerator, reader: ItemReader, stored: ResolvedData | None = None
) -> ResolvedData:
    """Return the stored, kept or new values, and what templates make of them and of items."""
    request, recipe = observed.request, observed.request.source.recipe or Recipe()
    if observed.secret and isinstance(request.source, AnnotatedSource):
        return plan_annotated.values(observed, request.source, observed.secret)

    def with_references(items: ItemValues) -> ItemValues:
        for reference in recipe.references:
            if reference.paths:
                items.value(reference)
        return items

    # 1Password comes first, or each retry during an outage would make a key and throw it away.
    items = reader.with_items(with_references)
    made = stored or observed.values()
    rendered = recipes.compose(recipe, items, request.address, made.data)
    together = items.with_versions(replace(made, data={**made.data, **rendered.data}))
    # The cache may have had a newer version of the stored item by the time of the templates.
    return replace(together, items={**together.items, **made.items})


def _lost_keys(context: Context, before: ObservedGenerator, made: ResolvedData) -> set[str]:
    """Return the keys whose new value stands in for a lost one.

    After a manifest or an annotated Secret was deleted and made again, only the pods show that.
    """
    new, known = set(made.unasked), plan_lost.known_keys(before)
    if new <= known:
        return new
    namespace, name = before.request.parent.namespace, before.request.target.name
    try:
        pods = map(Resource, context.cluster.list(Address("v1", "Pod", namespace)))
        readers = list(plan_lost.readers(pods, name))
    except Forbidden:
        readers = []
    secret = context.live_secret(namespace, name) if readers else None
    return new & known | plan_lost.held_by_pods(before, made, readers, secret)


def _has_only_new_lifecycle(request: SecretRequest, live: Secret | None, keyring: Keyring) -> bool:
    """Whether a generator uses the lifecycle fields, and nothing else in its spec has changed."""
    target, record = request.target, records.read(live) if live else None
    if not (live and record and record.generated):
        return False
    if BACKUP_LABEL in live.labels:  # Its record has the spec's seal under its own name.
        request = replace(request, target=replace(target, name=live.name))
    has_metadata = live.has(target.labels, target.annotations)
    is_used = record.is_paused or target.mode is Mode.MERGE or (target.on_delete and has_metadata)
    return bool(is_used) and not records.is_for_another_spec(request, record, keyring)


def _stored_values(context: Context, stored: StoredGenerator, reader: ItemReader) -> ResolvedData:
    """Return the item's values. Until it is sure to hold them all, raise a Problem."""
    request, generator = stored.request, stored.generator
    assert generator.store
    writer = ItemWriter(context, request, reader)

    def complete(desired: DesiredFields) -> DesiredFields:
        _check_free(context, request, generator.rules if desired.renewed else desired.absent)
        for event in stored.events(desired):
            context.events.send(request.parent, event)
        return stored.completed(desired)

    try:
        item = writer.run(stored.data, stored.compare, complete).item
    except Problem:
        writer.save()
        raise
    writer.save()
    assert item, "an absent item lacks a value"
    made = replace(stored.values_from(item), items={generator.store: item.ref})
    return replace(made, unasked=plan_lost.new_in_item(stored, made, item))


def _check_free(context: Context, request: SecretRequest, keys: Collection[str]) -> None:
    """Raise if new values could not be merged, so that the item gets none that no Secret has."""
    target = request.target
    if target.record_id and (secret := context.live_secret(request.parent.namespace, target.name)):
        live = records.view(secret, target.record_id)
        data = {key: live.data.get(key) for key in request.source.named_keys} | dict.fromkeys(keys)
        if problem := plan_merged.clash(request, live, data, context.keyring()):
            raise problem
