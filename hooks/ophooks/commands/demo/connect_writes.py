"""The stand-in's write routes. Reads show a write only after `Account.lag`."""

import json
import re
from typing import Any
from urllib.parse import unquote

from ophooks.base.formats import Json
from ophooks.commands.demo.account import Account

_VALUE = re.compile(r"/fields/([^/]+)/value")


def apply(account: Account, method: str, vault_id: str, item_id: str, body: bytes) -> Json | None:
    """Carry out a POST, PUT or PATCH. Return the reply, or None if the request is not valid."""
    before = account.items.get(item_id)
    try:
        sent = json.loads(body)
        if method == "PATCH" and before:
            content = {"fields": _patched(before["fields"], sent)}
        else:
            content = {"fields": [], "tags": []} | sent
            if content["vault"]["id"] != vault_id or not content["category"]:
                return None
    except (ValueError, LookupError, TypeError):
        return None
    saved = account.write(vault_id, item_id, content)
    # Connect's reply to an update has the version from before it.
    return saved | {"version": before["version"]} if before else saved


def _patched(before: list[Json], operations: Any) -> list[Json]:
    fields = {one["id"]: one for one in before}
    for one in operations:
        if (one["op"], one["path"]) == ("add", "/fields") and one["value"]["id"] not in fields:
            fields[one["value"]["id"]] = one["value"]
        elif one["op"] in ("add", "replace") and (found := _VALUE.fullmatch(one["path"])):
            field_id = unquote(found[1])
            if one["op"] == "replace" and not fields[field_id].get("value"):
                raise ValueError("JSON Patch replaces only what exists")
            fields[field_id] = fields[field_id] | {"value": one["value"]}
        else:
            raise ValueError("not an operation that ophooks sends")
    return list(fields.values())
