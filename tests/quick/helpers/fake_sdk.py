"""The SDK's client over the stand-in's account. All that it returns is of the SDK's own types.

Its errors are those that the SDK 0.4.2 raised against a mock of 1Password.com, or that its
library holds.
"""

from types import SimpleNamespace

import onepassword as sdk

_SSH_PARTS = {"public key": "public_key", "fingerprint": "fingerprint", "key type": "key_type"}

_AT_SIGN_IN = {
    401: "authentication error: you are not authenticated",
    429: "authentication error: rate limit exceeded",
    503: "authentication error: unexpected status code in response: 503 Service Unavailable",
}
_LATER = {
    400: "bad input passed by the user: invalid request",
    401: "bad credentials, please retry",
    403: "you do not have the right permissions to perform this action",
    404: "resource not found",
    409: "data conflict occurred on the server: conflict",
    503: "unexpected status code in response: 503 Service Unavailable",
}


class FakeSdk:
    def __init__(self, account):
        self.account = account
        self.calls = []
        self.error = None
        self.status = None  # What 1Password.com answers, if it fails.
        self.write_status = None  # What it answers to writes only.
        self.loses_replies = False
        self.vaults = SimpleNamespace(list=self._vaults)
        files = SimpleNamespace(read=self._read)
        self.items = SimpleNamespace(
            list=self._list, get=self._get, create=self._create, put=self._put, files=files
        )

    async def authenticate(self, auth, integration_name, integration_version):
        self._count(f"authenticate {auth}")
        return self

    def _count(self, call):
        self.calls.append(call)
        if self.error:
            raise self.error
        if self.status is None:
            return
        if call.startswith("authenticate"):
            raise Exception(_AT_SIGN_IN[self.status])
        if self.status != 429:
            raise Exception(_LATER[self.status])
        if self.calls.count("vaults") == 1 and call == "vaults":
            raise Exception("unlocking vaults when listing vaults: rate limit exceeded")
        raise sdk.RateLimitExceededException("rate limit exceeded")

    async def _vaults(self):
        self._count("vaults")
        return [
            sdk.VaultOverview(
                id=vault["id"],
                title=vault["name"],
                description="",
                vault_type=sdk.VaultType.USERCREATED,
                active_item_count=vault["items"],
                content_version=vault["contentVersion"],
                attribute_version=1,
                **_dates(vault),
            )
            for vault in self.account.served_vaults()
        ]

    async def _list(self, vault_id, *filters):
        self._count("list")
        if vault_id not in self.account.vaults:
            raise Exception("vault couldn't be found")
        with_archived = any(one.content.archived for one in filters)
        return [
            sdk.ItemOverview(**_overview(item), state=item.get("state", "active").lower())
            for item in self.account.served_items().values()
            if item["vault"]["id"] == vault_id and (with_archived or "state" not in item)
        ]

    async def _get(self, vault_id, item_id):
        self._count("get")
        item = self.account.served_items().get(item_id)
        if item is None:
            raise Exception("item couldn't be found")
        if "state" in item:
            raise Exception("item is not in an active state")
        values = {field["label"]: field["value"] for field in item["fields"]}
        files = [sdk.FileAttributes(**file) for file in item["files"]]
        document = files.pop() if item["category"] == "DOCUMENT" else None
        return sdk.Item(
            **_overview(item),
            version=item["version"],
            sections=[
                sdk.ItemSection(id=one["id"], title=one.get("label", ""))
                for one in item.get("sections", [])
            ],
            notes=values.get("notesPlain", ""),
            fields=[
                _field(field, values)
                for field in item["fields"]
                if field["label"] not in (*_SSH_PARTS, "notesPlain")
            ],
            files=[sdk.ItemFile(attributes=file, section_id="", field_id="") for file in files],
            document=document,
        )

    async def _create(self, params):
        self._count("create")
        assert params.category is sdk.ItemCategory.SECURENOTE
        content = {"title": params.title, "tags": params.tags, "category": "SECURE_NOTE"}
        self._write(params.vault_id, "", content, params.fields)

    async def _put(self, item):
        self._count("put")
        if item.version != self.account.items[item.id]["version"]:
            raise Exception("The submitted item is not up to date")
        self._write(item.vault_id, item.id, {"tags": item.tags}, item.fields, item.notes)

    def _write(self, vault_id, item_id, content, fields, notes=""):
        if self.write_status == 429:
            raise sdk.RateLimitExceededException("rate limit exceeded")
        if self.write_status:
            raise Exception(_LATER[self.write_status])
        if not all(tag.isascii() for tag in content["tags"]):
            raise Exception("invalid user input: tags list contains non-ascii characters")
        if len({one.id for one in fields}) < len(fields):
            raise Exception("invalid user input: item contained duplicate field ids")
        if self.account.meets_conflict(vault_id):
            raise Exception(_LATER[409])
        raw = [{"id": "notesPlain", "label": "notesPlain", "value": notes}] if notes else []
        for one in fields:
            assert one.section_id != "", "the SDK refuses an empty section ID"
            section = {"section": {"id": one.section_id}} if one.section_id else {}
            is_key = one.field_type is sdk.ItemFieldType.SSHKEY
            named = {"id": one.id, "type": "SSHKEY" if is_key else "CONCEALED", "label": one.title}
            raw.append(named | {"value": one.value} | section)
            for label, part in _SSH_PARTS.items() if is_key else ():
                raw.append(
                    {"id": part, "label": label, "value": getattr(one.details.content, part)}
                )
        self.account.write(vault_id, item_id, content | {"fields": raw})
        if self.loses_replies:
            raise Exception(_LATER[503])

    async def _read(self, vault_id, item_id, attr):
        self._count("read")
        assert isinstance(attr, sdk.FileAttributes)
        if attr.id not in self.account.files:
            raise Exception("file couldn't be found")
        return self.account.files[attr.id]


def _dates(raw):
    """The SDK takes no nanoseconds."""
    return {"created_at": raw["createdAt"][:19] + "Z", "updated_at": raw["updatedAt"][:19] + "Z"}


def _overview(item):
    never = sdk.AutofillBehavior.NEVER
    return {
        "id": item["id"],
        "title": item["title"],
        "category": item["category"].title().replace("_", ""),
        "vault_id": item["vault"]["id"],
        "tags": item["tags"],
        "websites": [
            sdk.Website(url=url["href"], label=url["label"], autofill_behavior=never)
            for url in item.get("urls", [])
        ],
        **_dates(item),
    }


def _field(raw, values):
    field = {"id": raw.get("id", ""), "title": raw["label"], "value": raw["value"]}
    field["section_id"] = raw.get("section", {}).get("id")
    if raw["label"] != "private key":
        return sdk.ItemField(**field, field_type=sdk.ItemFieldType.CONCEALED)
    key = sdk.SshKeyAttributes(**{name: values[part] for part, name in _SSH_PARTS.items()})
    details = sdk.ItemFieldDetailsSshKey(content=key)
    return sdk.ItemField(**field, field_type=sdk.ItemFieldType.SSHKEY, details=details)
