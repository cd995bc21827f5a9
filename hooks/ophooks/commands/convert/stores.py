"""The stores and generators of the input, and the vault in which ESO would find an item."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from ophooks.base.problems import listed, quoted
from ophooks.commands.convert.config_maps import ConfigMap
from ophooks.commands.convert.parts import Part, Unconvertible
from ophooks.commands.inputs.variables import has_variable
from ophooks.onepassword import lookup
from ophooks.onepassword.items import ItemPath, looks_like_id
from ophooks.onepassword.source import VaultReader

T = TypeVar("T")

KINDS = ("SecretStore", "ClusterSecretStore")
CONNECT, SDK = "onepassword", "onepasswordSDK"


@dataclass(frozen=True)
class Store:
    name: str
    vaults: tuple[str, ...]  # In the order in which ESO searches them.
    provider: str | None  # None where the store is missing and nobody said.


@dataclass(frozen=True)
class Options:
    vaults: Mapping[str, str] = field(default_factory=dict)  # By store. "" is any that is missing.
    provider: str | None = None  # Of a missing store.
    snapshot: VaultReader | None = None


def read(manifest: Part) -> Store:
    name, provider = manifest["metadata"]["name"].text(), manifest["spec"]["provider"]
    if provider[CONNECT].is_set:
        ranks = {key: one.number(0) for key, one in provider[CONNECT]["vaults"].items()}
        if not ranks or len(set(ranks.values())) < len(ranks):
            raise provider[CONNECT]["vaults"].refused("must give each vault a rank of its own.")
        return Store(name, tuple(sorted(ranks, key=ranks.__getitem__)), CONNECT)
    if provider[SDK].is_set:
        provider[SDK]["environment"].refuse_if_set("is set, and ophooks reads only vaults.")
        return Store(name, (provider[SDK]["vault"].required(),), SDK)
    names = listed(key for key, _ in provider.items()) or "none"
    raise provider.refused(f"is {names}, and not 1Password.")


class Known:
    """Everything of the input that an ExternalSecret may refer to."""

    def __init__(self, options: Options) -> None:
        self.config_maps: list[ConfigMap] = []
        self.assumed: dict[str, int] = {}  # The line that first named each missing store.
        self._options = options
        self._named: defaultdict[tuple[str, str], list[tuple[str, Part]]] = defaultdict(list)
        self._titles: dict[str, dict[str, set[str]]] = {}  # By vault and folded title.

    def add(self, file: str, manifest: Part) -> None:
        name = manifest.variables.hide(manifest.node.text("metadata", "name"))
        self._named[manifest.node.text("kind"), name].append((file, manifest))

    def store(self, reference: Part, namespace: str) -> Store:
        kind, name = reference["kind"].choice(*KINDS), reference["name"].required()
        chosen = self._options.vaults.get(reference.variables.restore(name))

        def as_chosen(manifest: Part) -> Store:
            store = read(manifest)
            return Store(name, (chosen,), store.provider) if chosen else store

        if store := self.find(reference, kind, namespace, as_chosen):
            return store
        if vault := chosen or self._options.vaults.get(""):
            if not chosen:
                self.assumed.setdefault(name, reference.line)
            return Store(name, (vault,), self._options.provider)
        raise reference.refused(
            f"names the {kind} {quoted(name)}, which is not in the input. Add its file, or name "
            "its vault with --vault."
        )

    def find(
        self, reference: Part, kind: str, namespace: str, use: Callable[[Part], T]
    ) -> T | None:
        """Return what `use` makes of the object, if all that the reference may mean agree.

        kustomize often sets the namespace, so an object or a reference without one fits any.
        """
        name = reference["name"].required()
        fitting = self._named.get((kind, name), [])
        if namespace and not kind.startswith("Cluster"):
            fitting = [one for one in fitting if _namespace(one[1]) in ("", namespace)]
        found: dict[T, str] = {}
        for file, manifest in fitting:
            try:
                found.setdefault(use(manifest), f"{file}:{manifest.line}")
            except Unconvertible as error:
                where = f"the {kind} {quoted(name)} ({file}:{error.line})"
                raise reference.refused(f"names {where}, whose {error.message}") from None
        if len(found) > 1:
            raise reference.refused(
                f"fits several of the kind {kind} that differ: {listed(found.values())}. Convert "
                "one cluster at a time, or leave the others out with --exclude."
            )
        return next(iter(found), None)

    def path(self, store: Store, title: str, at: Part) -> ItemPath:
        if len(store.vaults) == 1 or looks_like_id(title):
            return ItemPath(store.vaults[0], title)
        choose = f"--vault {store.name}=VAULT"
        if self._options.snapshot is None or has_variable(title):
            how = (
                ""
                if has_variable(title)
                else 'the output of "ophooks snapshot" as --vault-file, or '
            )
            raise at.refused(
                f"may be in any of the vaults {listed(store.vaults)}. To say which, give "
                f"{how}{choose}."
            )
        for vault in store.vaults:
            if vault not in self._titles:
                if not (found := lookup.find_vault(self._options.snapshot.vaults(), vault)):
                    raise at.refused(f"may be in {quoted(vault)}, a vault that --vault-file lacks.")
                titles = self._titles[vault] = {}
                for one in self._options.snapshot.summaries(found.id):
                    titles.setdefault(lookup.folded(one.title), set()).add(one.title)
        spellings = {one: self._titles[one].get(lookup.folded(title)) for one in store.vaults}
        holders = [vault for vault, found in spellings.items() if found]
        if not holders:
            raise at.refused(
                f"is in none of {listed(store.vaults)} in --vault-file. Give {choose}."
            )
        # Connect does not say whether letter case counts in a title.
        if len(holders) > 1 and title not in (spellings[holders[0]] or ()):
            raise at.refused(f"is in {quoted(holders[0])} in another letter case. Spell it so.")
        return ItemPath(holders[0], title)


def _namespace(manifest: Part) -> str:
    return manifest.variables.hide(manifest.node.text("metadata", "namespace"))
