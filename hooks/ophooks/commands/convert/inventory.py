"""The stores, generators and ConfigMaps of the input, and the vault in which ESO finds an item."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from ophooks.base.problems import listed, quoted
from ophooks.commands.convert.eso_objects import Part, ScannedFile
from ophooks.commands.diagnostics import DiagnosticError
from ophooks.commands.inputs.trees import Node
from ophooks.commands.inputs.variables import Variables, has_variable
from ophooks.onepassword import lookup
from ophooks.onepassword.items import ItemPath, looks_like_id
from ophooks.onepassword.source import VaultReader

T = TypeVar("T")

STORE_KINDS = ("SecretStore", "ClusterSecretStore")
CONNECT, SDK = "onepassword", "onepasswordSDK"


class TokenSecret(NamedTuple):
    """The key of a Secret in which a store has its token."""

    namespace: str  # Empty for a SecretStore, whose Secret is beside it.
    name: str
    key: str


@dataclass(frozen=True)
class Store:
    name: str
    vaults: tuple[str, ...]  # In the order in which ESO searches them.
    provider: str | None  # "connect" or "sdk". None for a missing store without --provider.
    # These go only into the policy, so the copies of a store for two clusters may differ in them.
    token: TokenSecret | None = field(default=None, compare=False)
    connect_host: str = field(default="", compare=False)


def read_store(manifest: Part) -> Store:
    name, provider = manifest["metadata"]["name"].text(), manifest["spec"]["provider"]

    def token(reference: Node) -> TokenSecret | None:
        texts = (manifest.variables.hide(reference.text(part)) for part in TokenSecret._fields)
        secret = TokenSecret(*texts)
        secret = secret._replace(namespace="") if manifest.node.kind == "SecretStore" else secret
        return secret if reference.value else None

    if (connect := provider[CONNECT]).is_set:
        ranks = {key: rank.number(0) for key, rank in connect["vaults"].items()}
        if not ranks or len(set(ranks.values())) < len(ranks):
            raise connect["vaults"].refused("must give each vault a rank of its own.")
        vaults = tuple(sorted(ranks, key=ranks.__getitem__))
        secret = token(connect.node.at("auth", "secretRef", "connectTokenSecretRef"))
        return Store(name, vaults, "connect", secret, connect["connectHost"].text())
    if (sdk := provider[SDK]).is_set:
        sdk["environment"].refuse_if_set("is set, and ophooks reads only vaults.")
        secret = token(sdk.node.at("auth", "serviceAccountSecretRef"))
        return Store(name, (sdk["vault"].required(),), "sdk", secret)
    raise provider.refused(f"is {listed(provider.node.children) or 'none'}, and not 1Password.")


class Inventory:
    """Everything of the input that an ExternalSecret may refer to."""

    def __init__(
        self,
        files: list[ScannedFile],
        vaults: Mapping[str, str],
        provider: str | None,
        snapshot: VaultReader | None,
    ) -> None:
        """`vaults` is --vault by store, where "" stands for any store that is missing."""
        self.variables = Variables()
        self.config_maps = [config_map for file in files for config_map in file.config_maps]
        self.assumed: dict[str, int] = {}  # The line that first named each missing store.
        self._vaults, self._provider, self._snapshot = vaults, provider, snapshot
        self._listings: dict[str, lookup.Listing] = {}  # By vault.
        self._named: defaultdict[tuple[str, str], list[tuple[str, str, Node]]] = defaultdict(list)
        self._found: dict[tuple[str, str, str], Any] = {}
        for file in files:
            for node in (eso_object.node for eso_object in file.objects):
                name, namespace = map(self.variables.hide, (node.name, node.namespace))
                self._named[node.kind, name].append((file.source.name, namespace, node))

    def store(self, reference: Part, namespace: str) -> Store:
        """Return the store that a reference names. --vault overrides it, or stands in for it."""
        kind, name = reference["kind"].choice(*STORE_KINDS), reference["name"].required()

        def as_chosen(manifest: Part) -> Store:
            store = read_store(manifest)
            return replace(store, vaults=self.chosen_vault(name) or store.vaults)

        if store := self.find(reference, kind, namespace, as_chosen):
            return store
        if vault := next(iter(self.chosen_vault(name)), self._vaults.get("")):
            self.assumed.setdefault(name, reference.line)
            return Store(name, (vault,), self._provider)
        raise reference.refused(
            f"names the {kind} {quoted(name)}, which is not in the input. Add its file, or name "
            "its vault with --vault."
        )

    def chosen_vault(self, store: str) -> tuple[str, ...]:
        """Return the vault that --vault STORE=VAULT gives a store, if any."""
        vault = self._vaults.get(self.variables.restore(store)) if store else None
        return (vault,) if vault else ()

    def find(
        self, reference: Part, kind: str, namespace: str, read: Callable[[Part], T]
    ) -> T | None:
        """Return what `read` makes of the named object. All objects that fit must give the same.

        kustomize often sets the namespace, so an object or a reference without one fits any.
        """
        name = reference["name"].required()
        namespace = "" if kind.startswith("Cluster") else namespace
        places: dict[T, str] = self._found.get((kind, name, namespace), {})
        for file, own, node in () if places else self._named.get((kind, name), []):
            if namespace and own not in ("", namespace):
                continue
            try:
                places.setdefault(read(Part.root(node, self.variables)), f"{file}:{node.line}")
            except DiagnosticError as error:
                where = f"the {kind} {quoted(name)} ({file}:{error.diagnostic.line})"
                message = f"names {where}, whose {error.diagnostic.message}"
                raise reference.refused(message) from None
        self._found[kind, name, namespace] = places
        if len(places) > 1:
            raise reference.refused(
                f"matches several {kind}s that differ: {listed(places.values())}. Convert "
                "one cluster at a time, or leave the others out with --exclude."
            )
        return next(iter(places), None)

    def item_path(self, store: Store, title: str, at: Part) -> ItemPath:
        """Return the item's path in the first of the store's vaults that has it."""
        if len(store.vaults) == 1 or looks_like_id(title):
            return ItemPath(store.vaults[0], title)
        vaults, choose = listed(store.vaults), f"--vault {store.name}=VAULT"
        if self._snapshot is None or has_variable(title):
            snapshot = 'the output of "ophooks snapshot" as --vault-file, or '
            how = choose if has_variable(title) else snapshot + choose
            raise at.refused(f"may be in any of the vaults {vaults}. To say which, give {how}.")
        for name in store.vaults:
            if name not in self._listings:
                if not (vault := lookup.find_vault(self._snapshot.vaults(), name)):
                    raise at.refused(f"may be in {quoted(name)}, a vault that --vault-file lacks.")
                self._listings[name] = lookup.Listing(self._snapshot.summaries(vault.id))
        found = {name: item for name in store.vaults if (item := self._listings[name].find(title))}
        holders = list(found)
        if not holders:
            raise at.refused(f"is in none of {vaults} in --vault-file. Give {choose}.")
        # Connect does not say whether letter case counts in a title.
        if len(holders) > 1 and found[holders[0]].title != title:
            raise at.refused(f"is in {quoted(holders[0])} in another letter case. Spell it so.")
        return ItemPath(holders[0], title)
