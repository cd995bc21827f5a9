"""Flux's ${VARIABLES}. While a manifest is checked or converted, a word stands for each."""

import re
from dataclasses import replace
from typing import Any

from ophooks.commands.inputs.trees import Node
from ophooks.commands.inputs.yaml_writer import Key

# It is valid as a name, a key and a title, and with three digits as base64.
_WORD = re.compile(r"zzv([0-9]{3,9})zz")
# "$$" is Flux's escape. A default may hold another variable.
_VARIABLE = re.compile(
    r"""\$\$|\$\{[A-Za-z_](?:\$\{[^{}"\\\n]*+\}|[^{}"\\\n])*+\}|""" + _WORD.pattern
)
# What stands for a whole value that cannot be a word, by the name of its field or annotation.
_SAMPLES = {
    **dict.fromkeys(("itemPath", "item-path", "push-to"), "vaults/{0}/items/{0}"),
    **dict.fromkeys(("auto-restart", "auto", "search", "match", "ignore"), "true"),
    **dict.fromkeys(("allow-merge", "allow-push", "staged-restart"), "true"),
    "encode": "Base64",
    "encoding": "hex",
    "length": "2048",
    "restart-window": "never",
    "rotateEvery": "24h",
}


class Variables:
    def __init__(self) -> None:
        self._words: dict[str, str] = {"$$": "$$"}
        self._texts: dict[str, str] = {}

    def hide(self, text: str) -> str:
        return _VARIABLE.sub(self._word, text)

    def hide_in(self, node: Node, name: str = "") -> Node:
        """Return a manifest with a word or a sample in place of each variable."""
        if isinstance(node.value, str):
            text = self.hide(node.value)
            if name in _SAMPLES and _WORD.fullmatch(text):
                text = _SAMPLES[name].format(text)
            return replace(node, value=text)
        if isinstance(node.value, list):
            return node.with_children(dict(enumerate(map(self.hide_in, node.children.values()))))
        is_data = name in ("data", "stringData", "templates", "vars")
        children = {
            self.hide(key): self.hide_in(child, "" if is_data else key.rpartition("/")[2])
            for key, child in node.children.items()
        }
        return node.with_children(children) if children else node

    def restore(self, text: str) -> str:
        return _WORD.sub(lambda match: self._texts.get(match[0], match[0]), text)

    def restore_all(self, value: Any) -> Any:
        if isinstance(value, Key):
            return Key(self.restore(value), value.line)
        if isinstance(value, dict):
            return {self.restore_all(key): self.restore_all(value[key]) for key in value}
        if isinstance(value, list):
            return [self.restore_all(entry) for entry in value]
        return self.restore(value) if isinstance(value, str) else value

    def _word(self, match: re.Match[str]) -> str:
        word = self._words.setdefault(match[0], f"zzv{len(self._words):03}zz")
        self._texts[word] = match[0]
        return word


def has_variable(text: str) -> bool:
    return _WORD.search(text) is not None


def may_equal(name: str, other: str) -> bool:
    """Whether some values of the variables may make two names the same."""
    if not has_variable(name + other):
        return name == other
    first, second = _WORD.split(name), _WORD.split(other)
    starts_alike = first[0].startswith(second[0]) or second[0].startswith(first[0])
    return starts_alike and (first[-1].endswith(second[-1]) or second[-1].endswith(first[-1]))


def may_start_with(name: str, prefix: str) -> bool:
    return may_equal(name, f"{prefix}zzv000zz") and (has_variable(name) or len(name) > len(prefix))
