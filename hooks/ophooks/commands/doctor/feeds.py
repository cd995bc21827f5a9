"""Which item feeds which Secret, and which workloads use it."""

from dataclasses import dataclass

from ophooks.base.metadata_keys import ITEM_PATH
from ophooks.commands.doctor.survey import Survey, is_by_operator
from ophooks.kube.objects import Secret
from ophooks.onepassword.items import ItemPath, ItemVersion
from ophooks.resources.requests import SecretRequest
from ophooks.secrets import records, writers


@dataclass(frozen=True)
class Source:
    path: str  # As it was written.
    resolved: str | None = None  # The same, in IDs.
    version: int | None = None


@dataclass(frozen=True)
class Feed:
    namespace: str
    secret: str
    writer: str | None  # "ophooks" or "operator". None while neither has written it.
    parent: str | None
    items: tuple[Source, ...]
    workloads: tuple[str, ...]


_Origin = tuple[str | None, str | None, tuple[Source, ...]]


def of(survey: Survey) -> list[Feed]:
    users: dict[str, set[str]] = {}
    for workload in survey.workloads:
        pulled = (one.get("name") for one in workload.pod_spec.get("imagePullSecrets") or [])
        for address in (*survey.used_by(workload), *(f"{workload.namespace}/{n}" for n in pulled)):
            users.setdefault(address, set()).add(workload.reference)

    feeds = []
    for address in sorted(survey.secrets.keys() | survey.requests.keys()):
        namespace, _, name = address.partition("/")
        for origin in _origins(survey.secrets.get(address), survey.requests.get(address, [])):
            feeds.append(Feed(namespace, name, *origin, tuple(sorted(users.get(address, ())))))
    return feeds


def _origins(secret: Secret | None, requests: list[SecretRequest]) -> list[_Origin]:
    """Return the writer, parent and items of each record, or else what others tell of them."""
    recorded: list[_Origin] = [
        ("ophooks", record.parent, tuple(_source(*entry) for entry in record.items.items()))
        for record in (writers.records_of(secret) if secret else ())
    ]
    return recorded or list(filter(None, [_unrecorded(secret, requests)]))


def _unrecorded(secret: Secret | None, requests: list[SecretRequest]) -> _Origin | None:
    owners = [f"{owner['kind']}/{owner['name']}" for owner in secret.owners] if secret else []
    request = min(requests, key=lambda one: one.parent.reference not in owners, default=None)
    paths = request.source.paths if request else ()
    if secret and is_by_operator(secret):
        # The operator notes only the IDs, so the titles come from whoever asks.
        path = paths[0] if paths else secret.annotations[ITEM_PATH]
        parent = request.parent.reference if request else next(iter(owners), None)
        return "operator", parent, (_source(path, records.annotated_version(secret)),)
    if request:
        return None, request.parent.reference, tuple(Source(str(path)) for path in paths)
    if secret and ITEM_PATH in secret.annotations and not records.is_copy(secret):
        return None, secret.reference, (Source(secret.annotations[ITEM_PATH]),)
    return None


def _source(path: ItemPath | str, ref: ItemVersion | None) -> Source:
    return Source(str(path), str(ref.path), ref.version) if ref else Source(str(path))
