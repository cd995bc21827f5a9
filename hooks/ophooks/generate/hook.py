"""The hooks for generated values, which come from the Secret, from spec.store, or are made."""

from dataclasses import replace
from functools import partial
from typing import Any

from ophooks.base.formats import Json, Keyring
from ophooks.base.metadata_keys import BACKUP_LABEL, GENERATED_RECORD_ID, asks_to_generate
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
from ophooks.resources.mittwald_annotations import AnnotatedSource, misspelt
from ophooks.resources.requests import GeneratedSource, Mode, SecretRequest
from ophooks.secrets import hook, observe, plan_merged, reconcile, records, seals
from ophooks.secrets.item_reader import ItemReader
from ophooks.secrets.plans import Observed, Plan
from ophooks.sync import protocol
from ophooks.sync.context import Context
from ophooks.templates.recipes import ItemValues, Recipe, compose


def sync_annotated(context: Context, body: Any) -> Json:
    """Sync a plain Secret with mittwald's annotations, which is never owned or deleted."""
    secret = records.view(protocol.plain_secret(body), GENERATED_RECORD_ID)
    is_asking = asks_to_generate(secret.annotations)
    if secret.is_terminating or not (is_asking and context.settings.serves(secret.namespace)):
        return {}
    try:
        request = plan_annotated.request(secret, observe.earlier_versions(context, secret))
    except Problem as problem:
        plan = Plan(problem=problem)
    else:
        observed = Observed(secret, context.keyring(), context.now(), live=secret)
        plan = reconcile.requested(context, request, observed, _values)
    context.events.warn(secret, [*plan.warnings, *misspelt(secret).values()])
    # The Secret may be the parent of another hook too, whose problems are its own.
    key = f"{secret.uid}/{GENERATED_RECORD_ID}"
    return {"resyncAfterSeconds": reconcile.next_sync(context, secret, [plan], key=key)}


def _values(
    context: Context, request: SecretRequest, live: Secret | None, reader: ItemReader
) -> ResolvedData:
    """Return a generator's values, and note those that stand in for lost ones."""
    source, stored = request.source, None
    assert isinstance(source, GeneratedSource)
    generator, keyring = source.generator, context.keyring()
    if request.target.record_id and not isinstance(source, AnnotatedSource):
        live = observe.with_backup(context, request, live)
    if generator.renews_each_generation and _has_only_new_lifecycle(request, live, keyring):
        generator = replace(generator, renews_each_generation=False)
        request = replace(request, source=replace(source, generator=generator))
    # In the seconds that an RSA key takes, another cluster may write the item that was just read.
    randomness = SystemRandomSource(waits=not generator.store)
    kind = StoredGenerator if generator.store else ObservedGenerator
    before = kind(request, live, randomness, keyring, context.now())
    if isinstance(before, StoredGenerator):
        stored = _stored_values(context, before, reader)
    losses = plan_lost.Losses(before, composed(before, reader, stored))
    if not losses.needs_pods:
        return losses.noted()
    namespace, name = request.parent.namespace, request.target.name
    try:
        pods = map(Resource, context.cluster.list(Address("v1", "Pod", namespace)))
        readers = list(plan_lost.readers(pods, name))
    except Forbidden:
        readers = []
    return losses.noted(readers, context.live_secret(namespace, name) if readers else None)


sync = partial(hook.sync_manifest, generate=_values)  # For a StringSecret, BasicAuth or SSHKeyPair.
sync_merged = partial(hook.sync_merged, generate=_values)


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
    rendered = compose(recipe, items, request.address, made.data)
    together = items.with_versions(replace(made, data={**made.data, **rendered.data}))
    # The cache may have had a newer version of the stored item by the time of the templates.
    return replace(together, items={**together.items, **made.items})


def _has_only_new_lifecycle(request: SecretRequest, live: Secret | None, keyring: Keyring) -> bool:
    """Whether a generator uses the lifecycle fields, and nothing else in its spec has changed."""
    target, record = request.target, records.read(live) if live else None
    if not (live and record and record.generated):
        return False
    if BACKUP_LABEL in live.labels:  # Its record has the spec's seal under its own name.
        request = replace(request, target=replace(target, name=live.name))
    has_metadata = live.has(target.labels, target.annotations)
    is_used = record.is_paused or target.mode is Mode.MERGE or (target.on_delete and has_metadata)
    return bool(is_used) and not seals.is_for_another_spec(request, record, keyring)


def _stored_values(context: Context, stored: StoredGenerator, reader: ItemReader) -> ResolvedData:
    """Return the item's values. Until it is sure to hold them all, raise a Problem."""
    request, parent, target = stored.request, stored.parent, stored.request.target
    writer = ItemWriter(context, request, reader)

    def complete(desired: DesiredFields) -> DesiredFields:
        # The item must get no value that the Secret would then refuse to merge.
        if target.record_id and (secret := context.live_secret(parent.namespace, target.name)):
            live = records.view(secret, target.record_id)
            data = {key: live.data.get(key) for key in request.source.named_keys}
            data |= dict.fromkeys(stored.rules if desired.renewed else desired.absent)
            if problem := plan_merged.clash(request, live, data, context.keyring()):
                raise problem
        if warning := stored.loss_warning(desired):
            context.events.send(parent, warning)
        return stored.completed(desired)

    try:
        item = writer.run(stored.data, stored.compare, complete).item
    except Problem:
        writer.save()
        raise
    writer.save()
    assert item, "an absent item lacks a value"
    return stored.values_from(item)
