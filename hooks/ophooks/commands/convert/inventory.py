"""The stores and generators of the input, and the vault in which ESO finds an item."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ophooks.base.problems import listed, quoted
from ophooks.commands.convert.eso_objects import STORE_KINDS, Manifest, Part, Repository
from ophooks.commands.diagnostics import DiagnosticError
from ophooks.commands.inputs.variables import has_variable
from ophooks.onepassword import lookup
from ophooks.onepassword.items import ItemPath, VaultReader, looks_like_id

T = TypeVar("T")

CONNECT, SDK = "onepassword", "onepasswordSDK"


@dataclass(frozen=True)
class Store:
    name: str
    vaults: tuple[str, ...]  # In the order in which ESO searches them.
    provider: str | None  # "connect" or "sdk". None for a missing store without --provider.
    # These go only into the policy, so the copies of a store for two clusters may differ in them.
    stated_vaults: tuple[str, ...] = field(default=(), repr=False)  # --vault may override them.
    token: Part | None = field(default=None, repr=False)  # Its reference to a Secret's key.
    connect_host: str = field(default="", repr=False)


@dataclass
class Inventory:
    """Everything of the input that an ExternalSecret may refer to."""

    repository: Repository
    vaults: Mapping[str, str]  # --vault by store, where "" stands for any store that is missing.
    provider: str | None
    snapshot: VaultReader | None

    def __post_init__(self) -> None:
        self.assumed: dict[str, Part] = {}  # The first reference to each missing store.
        self._listings: dict[str, lookup.Listing] = {}  # By vault.
        self._named: defaultdict[tuple[str, str], list[Manifest]] = defaultdict(list)
        self._found: dict[tuple[str, str, str], dict[str, tuple[Any, str]]] = {}
        for manifest in self.repository.manifests:
            self._named[manifest.kind, manifest.variables.hide(manifest.node.name)].append(manifest)

    def store(self, reference: Part) -> Store:
        """Return the store that a reference names. --vault overrides it, or stands in for it."""
        kind, name = reference["kind"].choice(*STORE_KINDS), reference["name"].required()
        if store := self.find(reference, kind, self.read_store):
            return store
        if vault := self.vaults.get(self.repository.variables.restore(name), self.vaults.get("")):
            self.assumed.setdefault(name, reference)
            return Store(name, (vault,), self.provider)
        raise reference.refused(
            f"names the {kind} {quoted(name)}, which is not in the input. Add its file, or name "
            "its vault with --vault."
        )

    def read_store(self, manifest: Manifest) -> Store:
        name, provider = manifest["metadata"]["name"].text(), manifest["spec"]["provider"]
        vaults: tuple[str, ...]
        if (connect := provider[CONNECT]).is_set:
            ranks = {key: rank.number(0) for key, rank in connect["vaults"].items()}
            if not ranks or len(set(ranks.values())) < len(ranks):
                raise connect["vaults"].refused("must give each vault a rank of its own.")
            kind, vaults = "connect", tuple(sorted(ranks, key=ranks.__getitem__))
            token = connect.node.at("auth", "secretRef", "connectTokenSecretRef")
        elif (sdk := provider[SDK]).is_set:
            sdk["environment"].refuse_if_set("is set, and ophooks reads only vaults.")
            kind, vaults = "sdk", (sdk["vault"].required(),)
            token = sdk.node.at("auth", "serviceAccountSecretRef")
        else:
            others = listed(provider.node.children) or "none"
            raise provider.refused(f"is {others}, and not 1Password.")
        chosen = name and self.vaults.get(manifest.variables.restore(name))
        searched, host = (chosen,) if chosen else vaults, connect["connectHost"].text()
        return Store(name, searched, kind, vaults, Part(token, manifest), host)

    def find(self, reference: Part, kind: str, read: Callable[[Manifest], T]) -> T | None:
        """Return what `read` makes of the named object. All that fit must give the same repr.

        kustomize often sets the namespace, so an object or a reference without one fits any.
        """
        name = reference["name"].required()
        namespace = "" if kind.startswith("Cluster") else reference.manifest.namespace
        found: dict[str, tuple[T, str]] = self._found.get((kind, name, namespace), {})
        for manifest in () if found else self._named[kind, name]:
            file = manifest.source.name
            try:
                if not namespace or manifest.namespace in ("", namespace):
                    value = read(manifest)
                    found.setdefault(repr(value), (value, f"{file}:{manifest.line}"))
            except DiagnosticError as error:
                where = f"the {kind} {quoted(name)} ({file}:{error.diagnostic.line})"
                raise reference.refused(f"names {where}, whose {error}") from None
        self._found[kind, name, namespace] = found
        if len(found) > 1:
            raise reference.refused(
                f"matches several {kind}s that differ: {listed(at for _, at in found.values())}. "
                "Convert one cluster at a time, or leave the others out with --exclude."
            )
        return next((value for value, _ in found.values()), None)

    def item_path(self, store: Store, title: str, at: Part) -> ItemPath:
        """Return the item's path in the first of the store's vaults that has it."""
        if len(store.vaults) == 1 or looks_like_id(title):
            return ItemPath(store.vaults[0], title)
        vaults, choose = listed(store.vaults), f"--vault {store.name}=VAULT"
        if self.snapshot is None or has_variable(title):
            snapshot = 'the output of "ophooks snapshot" as --vault-file, or '
            how = choose if has_variable(title) else snapshot + choose
            raise at.refused(f"may be in any of the vaults {vaults}. To say which, give {how}.")
        for name in store.vaults:
            if name not in self._listings:
                if not (vault := lookup.find_vault(self.snapshot.vaults(), name)):
                    raise at.refused(f"may be in {quoted(name)}, a vault that --vault-file lacks.")
                self._listings[name] = lookup.Listing(self.snapshot.summaries(vault.id))
        found = {name: item for name in store.vaults if (item := self._listings[name].find(title))}
        if (first := next(iter(found), None)) is None:
            raise at.refused(f"is in none of {vaults} in --vault-file. Give {choose}.")
        # Connect does not say whether letter case counts in a title.
        if len(found) > 1 and found[first].title != title:
            raise at.refused(f"is in {quoted(first)} in another letter case. Spell it so.")
        return ItemPath(first, title)
