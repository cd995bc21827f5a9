"""docs/architecture.md names functions that exist, and its rule for plans is checked."""

import re
import tomllib

from tests.support import files


def test_each_function_on_the_way_of_a_sync_exists():
    text = (files.ROOT / "docs/architecture.md").read_text()
    section = text[text.index("## Requests") : text.index("## The watch")]
    named = set(re.findall(r"`(\w+)\.(\w+)`", section))
    assert len(named) > 8
    sources = {path: path.read_text() for path in (files.ROOT / "hooks").rglob("*.py")}

    def exists(owner, function):
        homes = (
            one for path, one in sources.items() if path.stem == owner or f"class {owner}" in one
        )
        return any(f"def {function}(" in one for one in homes)

    assert [name for name in sorted(named) if not exists(*name)] == []


def test_import_linter_knows_every_plan():
    contracts = tomllib.loads((files.ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    (listed,) = (
        contract["source_modules"]
        for contract in contracts["contracts"]
        if contract["name"] == "Plans do no I/O"
    )
    plans = (files.ROOT / "hooks/ophooks").glob("*/plan*.py")
    assert {f"ophooks.{path.parent.name}.{path.stem}" for path in plans} - set(listed) == set()
