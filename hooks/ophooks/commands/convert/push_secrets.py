"""A PushSecret as the annotations that its Secret needs."""

import re
from dataclasses import dataclass

from ophooks.base import metadata_keys
from ophooks.base.problems import quoted
from ophooks.commands.convert.parts import Part
from ophooks.commands.convert.stores import Known
from ophooks.onepassword.items import ItemPath

_IN_BASE64 = re.compile(r'\{\{-?\s*(?:index \. "[^"]+"|\.\w+)\s*\|\s*b64enc\s*-?\}\}')
_KEY = re.compile(r"[A-Za-z0-9._-]+")


@dataclass(frozen=True)
class Push:
    namespace: str
    secret: str
    path: ItemPath
    keys: str

    @property
    def annotations(self) -> dict[str, str]:
        return {metadata_keys.PUSH_TO: str(self.path), metadata_keys.PUSH_KEYS: self.keys}


def read(manifest: Part, known: Known) -> Push:
    namespace = manifest["metadata"]["namespace"].text()
    spec = manifest["spec"].only(
        *("secretStoreRefs", "selector", "data", "dataTo", "template"),
        *("refreshInterval", "updatePolicy", "deletionPolicy"),
    )
    references = spec["secretStoreRefs"].entries()
    if len(references) != 1 or references[0]["labelSelector"].is_set:
        raise spec["secretStoreRefs"].refused("must name one store: a Secret goes to one item.")
    store = known.store(references[0], namespace)
    spec["selector"]["generatorRef"].refuse_if_set("needs a StringSecret with spec.store instead.")
    spec["selector"]["secret"]["selector"].refuse_if_set("has no equivalent. Annotate each Secret.")
    spec["dataTo"].refuse_if_set("has no equivalent. List the keys in data.")
    spec["updatePolicy"].choice("Replace")
    spec["deletionPolicy"].choice("None")

    titles, fields = set(), []
    for entry in spec["data"].entries():
        entry.only("match", "metadata", "conversionStrategy")["conversionStrategy"].choice("None")
        entry["metadata"].refuse_if_set("has no equivalent: ophooks sets no tags or field types.")
        match = entry["match"].only("secretKey", "remoteRef")
        remote = match["remoteRef"].only("remoteKey", "property")
        key, label = match["secretKey"].required(), remote["property"].text() or "password"
        if not _KEY.fullmatch(label):
            raise remote["property"].refused("must be a label that is also a valid key.")
        titles.add(remote["remoteKey"].required())
        fields.append(key if key == label else f"{key}={label}")
    if len(titles) != 1:
        raise spec["data"].refused("must name one item: a Secret goes to one.")
    path = known.path(store, titles.pop(), spec["data"].entries()[0]["match"]["remoteRef"])
    push = Push(namespace, spec["selector"]["secret"]["name"].required(), path, ", ".join(fields))

    texts = spec["template"]["data"].texts().values()
    if texts and all(_IN_BASE64.fullmatch(text.strip()) for text in texts):
        raise spec["template"].refused(
            "stores base64, and ophooks stores the values as they are. Choose a new item, and give "
            f"the Secret {quoted(push.secret)} the annotations {metadata_keys.PUSH_TO}: "
            f"vaults/{path.vault}/items/NEW and {metadata_keys.PUSH_KEYS}: {quoted(push.keys)}. "
            "Read that item with no decoding."
        )
    if texts or spec["template"]["templateFrom"]:
        raise spec["template"].refused("has no equivalent: a key is pushed as it is.")
    return push
