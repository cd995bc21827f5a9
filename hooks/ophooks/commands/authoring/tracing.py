"""The hooks stop at the first fault. Try each item and template, to tell all with their lines."""

from collections.abc import Iterator
from dataclasses import replace

from ophooks.base.problems import Problem
from ophooks.commands.inputs.trees import Node
from ophooks.onepassword.items import ItemPath
from ophooks.resources.requests import GeneratedSource, SecretRequest, Source
from ophooks.secrets import resolve
from ophooks.sync.context import Context
from ophooks.templates.placeholders import Template
from ophooks.templates.recipes import ItemValues, Recipe, Renderer

_Fault = tuple[int, Problem]  # With its line.
_Located = tuple[int, str, Template]  # With its line, and its key or $name.


def faults(context: Context, manifest: Node, request: SecretRequest) -> Iterator[_Fault]:
    templates = list(_templates(manifest.at("spec"), request))
    readable = []
    for path in request.source.paths:
        try:
            _reader(context, request, [path])
            readable.append(path)
        except Problem as problem:
            yield _line_of_item(manifest, path, templates), problem
    try:
        reader = _reader(context, request, readable)
    except Problem as problem:
        yield manifest.line, problem
        return

    is_exact = (request.source.recipe or Recipe()).is_exact
    allow_empty = context.settings.allow_empty_values or is_exact
    renderer = Renderer(reader.value, allow_empty, request.address)
    for line, key, template in templates:
        found = [one for one in template.references if one.paths and {*one.paths} <= {*readable}]
        has_vars = renderer.variables.keys() >= {*template.var_names}
        is_whole = has_vars and found == template.references
        for reference in found:
            try:
                reader.value(reference)
            except Problem as problem:
                is_whole = False
                yield line, problem
        try:
            if is_whole and key.startswith("$"):
                renderer.define(key[1:], template)
            elif is_whole:
                renderer.render(key, template)
        except Problem as problem:
            yield line, problem


def _reader(context: Context, request: SecretRequest, paths: list[ItemPath]) -> ItemValues:
    reader = resolve.item_reader(context, replace(request, source=Source(tuple(paths))), None)
    return reader.with_items(lambda items: items)


def _templates(spec: Node, request: SecretRequest) -> Iterator[_Located]:
    recipe = request.source.recipe or Recipe()
    for name, template in recipe.variables.items():
        yield spec.at("vars", name).line, f"${name}", template
    fields = {
        "templates" if isinstance(request.source, GeneratedSource) else "data": recipe.data,
        "registry": recipe.registry,
    }
    for name, templates in fields.items():
        yield from ((spec.at(name, key).line, key, one) for key, one in templates.items())


def _line_of_item(manifest: Node, path: ItemPath, templates: list[_Located]) -> int:
    using = (line for line, _, one in templates if any(ref.path == path for ref in one.references))
    named = manifest.line_of(str(path)) or manifest.line_of(str(replace(path, vault=".")))
    return named or next(using, manifest.line)
