"""Parse what items and generators share: spec.from, spec.vars and the templates that use them."""

import graphlib
from collections.abc import Collection, Mapping
from dataclasses import replace

from ophooks.base.formats import Json, present
from ophooks.base.problems import Findings, did_you_mean, invalid, listed, quoted
from ophooks.kube.objects import section
from ophooks.onepassword.items import ItemPath
from ophooks.onepassword.lookup import folded
from ophooks.templates import placeholders, recipes, references
from ophooks.templates.placeholders import Template
from ophooks.templates.recipes import Recipe
from ophooks.templates.references import Scope, Selection

_Names = Collection[str]


def of_item(spec: Json, own: ItemPath | None) -> Recipe | None:
    """Return the recipe of a OnePasswordItem, or None if it asks for no more than spec.itemPath."""
    if spec.keys() <= {"itemPath", "type", "secret"}:
        return None  # That is most manifests.
    recipe = parse(spec, own)
    if recipe.named_keys or not own:
        return recipe if recipe.named_keys or recipe.includes else None
    if spec.get("data") is not None:
        # One unset value of a chart must not put the whole item in the Secret.
        message = "spec.data has no key. Add one, or remove data to get every key of itemPath."
        raise invalid(message, "spec", "data")
    if not (recipe.includes or recipe.is_exact):
        return None
    return _within_limits(replace(recipe, includes=(_selection(spec, own, {}), *recipe.includes)))


def parse(spec: Json, own: ItemPath | None, generated: _Names | None = None) -> Recipe:
    """Return the recipe of an item, or of a generator with these keys. Raise all findings."""
    findings, keys = Findings(), frozenset(generated or ())
    for key in sorted(keys & present(section(spec, "templates")).keys()):
        message = "The Secret has this key already. Give the template another."
        findings.add(message, "spec", "templates", key)
    lookups, includes = (_selections(spec, name, own, findings) for name in ("from", "include"))
    items = (_selection(spec, own, {}), *lookups) if own else lookups
    is_exact = spec.get("lookup") == "Exact"
    scope = Scope(own, items if spec.get("from") or is_exact else None, keys, is_exact)
    written = ("data", "registry") if generated is None else ("templates",)
    parsed = {name: _templates(spec, name, scope, findings) for name in (*written, "vars")}
    defined = present(section(spec, "vars")).keys()
    for name, templates in parsed.items():
        for key, template in templates.items():
            with findings.at("spec", name, key):
                _check_names(template, defined, lookups, generated)
    findings.raise_any()

    data, registry = parsed[written[0]], parsed.get("registry", {})
    recipe = _within_limits(Recipe(includes, registry, data, parsed["vars"], lookups, is_exact))
    for name in ("from", "vars"):
        if spec.get(name) and not (data or registry):
            advice = f"Use it in spec.{written[0]}, or remove it."
            raise invalid(f"spec.{name} writes no key by itself. {advice}", "spec", name)
    recipe = replace(recipe, variables=_in_order(recipe.variables))
    if recipe.hashes > recipes.MAX_HASHES:
        message = f"A Secret may use bcrypt {recipes.MAX_HASHES} times at most, since it is slow."
        raise invalid(f"{message} Keep further hashes in 1Password.", "spec")
    return recipe


def _selection(spec: Json, path: ItemPath, entry: Json) -> Selection:
    """Return an item with the options of its entry. spec.lookup gives their defaults."""
    kinds = {kind: entry.get(kind, True) for kind in ("fields", "urls", "files")}
    if not any(kinds.values()):
        raise invalid("It leaves out fields, URLs and files alike. Allow one of them.")
    exact = spec.get("lookup") == "Exact"
    if exact and (kind := next(filter(entry.get, kinds), None)):
        raise invalid("lookup: Exact takes only fields, or a Document's files. Remove one.", kind)
    return Selection(
        path,
        entry.get("prefix", ""),
        exclude=frozenset(map(folded, entry.get("exclude", ()))),
        keeps_empty=entry.get("keepEmpty", exact),
        underscores=entry.get("keySpelling", "Underscores" if exact else "") == "Underscores",
        decodes=entry.get("decode") == "Base64",
        renames=tuple((rename["from"], rename["to"]) for rename in entry.get("rename", ())),
        is_exact=exact,
        **kinds,
    )


def _selections(
    spec: Json, name: str, own: ItemPath | None, findings: Findings
) -> tuple[Selection, ...]:
    selections = []
    for index, entry in enumerate(map(present, spec.get(name) or [])):
        with findings.at("spec", name, index):
            path = references.in_own_vault(ItemPath.parse(entry["itemPath"]), own)
            selections.append(_selection(spec, path, entry))
    return tuple(selections)


def _check_names(
    template: Template, defined: _Names, lookups: tuple[Selection, ...], generated: _Names | None
) -> None:
    """Raise for a var that is not defined, or a short name that leads to no item and no key."""
    if name := next((var for var in template.var_names if var not in defined), None):
        raise invalid(
            f"spec.vars has no {quoted(name)}.{did_you_mean(name, defined)} Add it there. If it is "
            'Helm\'s, render the chart first, as in "helm template CHART | ophooks validate -".'
        )
    short = (reference.label for reference in template.references if not reference.paths)
    if not (name := next((label for label in short if label not in (generated or ())), None)):
        return
    prefixes = listed(sorted({lookup.prefix for lookup in lookups}))
    if generated is not None:
        others = f", and names that start with {prefixes}" if lookups else ""
        raise invalid(
            f"There is no value {quoted(name)}.{did_you_mean(name, generated)} A template can "
            f"use {listed(sorted(generated)) or 'only op:// references'}{others}."
        )
    if lookups:
        raise invalid(f"{quoted(name)} starts with no prefix of spec.from. Those are {prefixes}.")
    advice = "Set it, or write op://VAULT/ITEM/FIELD."
    raise invalid(f"{quoted(name)} is a field of spec.itemPath, and there is none. {advice}")


def _in_order(variables: Mapping[str, Template]) -> dict[str, Template]:
    """Return the vars with each after those that it uses, so that rendering needs no recursion."""
    uses = {name: variables[name].var_names for name in sorted(variables)}
    try:
        return {name: variables[name] for name in graphlib.TopologicalSorter(uses).static_order()}
    except graphlib.CycleError as error:
        cycle = error.args[1][:0:-1]
        message = f"spec.vars has a cycle through {listed(cycle)}. A var cannot use itself."
        raise invalid(message, "spec", "vars", cycle[0]) from None


def _templates(spec: Json, name: str, scope: Scope, findings: Findings) -> dict[str, Template]:
    parsed, count = {}, 0
    for key, text in present(section(spec, name)).items():
        with findings.at("spec", name, key):
            parsed[key] = placeholders.parse(text, scope)
            count += parsed[key].placeholders
        if count > placeholders.MAX_PLACEHOLDERS:
            break  # _within_limits refuses them.
    return parsed


def _within_limits(recipe: Recipe) -> Recipe:
    if sum(template.placeholders for template in recipe.templates) > placeholders.MAX_PLACEHOLDERS:
        raise invalid(placeholders.TOO_MANY, "spec")
    if len(recipe.paths) > recipes.MAX_ITEMS:
        raise invalid(f"A Secret may draw on {recipes.MAX_ITEMS} items at most.", "spec")
    return recipe
