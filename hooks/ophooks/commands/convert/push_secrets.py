"""Convert a PushSecret to OnePasswordPushes, which write the same values to the same fields."""

from collections import defaultdict

from ophooks.base import metadata_keys
from ophooks.base.formats import Json
from ophooks.base.problems import listed, quoted
from ophooks.commands.convert.eso_objects import Manifest, Part, filled
from ophooks.commands.convert.external_secrets import TEMPLATE_FIELDS, as_manifests, own_metadata
from ophooks.commands.convert.go_templates import GoTemplate, placeholder, split
from ophooks.commands.convert.inventory import Inventory
from ophooks.commands.convert.policy_rules import Rule
from ophooks.commands.inputs.yaml_writer import Key
from ophooks.onepassword import keys
from ophooks.onepassword.items import ItemPath
from ophooks.resources.kinds import PUSH


def convert(
    manifest: Manifest, inventory: Inventory, namespaces: list[str]
) -> tuple[list[Json], list[Rule]]:
    """Return a OnePasswordPush for each item and encoding, and the policy rules that they need."""
    metadata, spec = own_metadata(manifest), _checked(manifest["spec"])
    secret = spec["selector"]["secret"]["name"]
    fields: defaultdict[tuple[ItemPath, str | None, bool], list[str]] = defaultdict(list)
    rules = []
    for reference in spec["secretStoreRefs"].entries():
        reference["labelSelector"].refuse_if_set("has no equivalent. Name each store.")
        store = inventory.store(reference)
        for entry in spec["data"].entries():
            field, encode = _field(entry, spec["template"]["data"])
            title = entry["match"]["remoteRef"]["remoteKey"]
            path = inventory.item_path(store, title.required(), title)
            fields[path, encode, field is None] += filter(None, [field])
            rule = {"vaults": [path.vault], "write": True, "pushSecrets": [secret.text()]}
            rules.append(Rule(manifest, store, {"namespaces": namespaces} | rule))
    if not fields:
        raise spec.refused("needs a store in secretStoreRefs, and an entry in data.")

    name: Json = {Key("secretName", secret.line): secret.required()}
    specs = (
        filled(name | {"itemPath": str(path), "keys": [*dict.fromkeys(chosen)], "encode": encode})
        for (path, encode, _), chosen in fields.items()
    )
    manifests = as_manifests(manifest, PUSH, metadata, specs)
    paths = dict.fromkeys(path for path, _, _ in fields)
    vaults = dict.fromkeys(path.vault for path in paths)
    message = (
        f"Its OnePasswordPush needs ALLOW_WRITES=true, and the tag {metadata_keys.WRITE_TAG} on "
        f"the item {listed(path.item for path in paths)}. Convert that item's readers too: ESO "
        "takes ophooks' receipt for a field, and cannot read a plain value with control characters."
    )
    if not namespaces:
        message += (
            f" It states no namespace. Add a policy rule for its namespace, with the vault "
            f"{listed(vaults)}, write: true and pushSecrets: [{quoted(secret.text())}]."
        )
    manifest.warn(message)
    return manifests, rules if namespaces else []


def _checked(spec: Part) -> Part:
    policies = ("refreshInterval", "updatePolicy", "deletionPolicy")
    spec.only("secretStoreRefs", "selector", "data", "dataTo", "template", *policies)
    spec["selector"]["generatorRef"].refuse_if_set("needs a StringSecret with spec.store instead.")
    spec["selector"]["secret"]["selector"].refuse_if_set("has no equivalent. Name the Secret.")
    spec["dataTo"].refuse_if_set("has no equivalent. List the keys in data.")
    spec["updatePolicy"].choice("Replace")
    if spec["deletionPolicy"].text() == "Delete":
        message = "has no equivalent, and pruning would delete the fields. Apply None first."
        raise spec["deletionPolicy"].refused(message)
    spec["deletionPolicy"].choice("None")
    spec["template"].only(*TEMPLATE_FIELDS)["engineVersion"].choice("v2")
    spec["template"]["templateFrom"].refuse_if_set("has no equivalent: a key is pushed as it is.")
    return spec


def _field(entry: Part, templates: Part) -> tuple[str | None, str | None]:
    """Return an entry of spec.keys, or None for all keys, and the value of spec.encode."""
    entry.spend(entry.node.size)
    entry.only("match", "metadata", "conversionStrategy")["conversionStrategy"].choice("None")
    entry["metadata"].refuse_if_set("has no equivalent: ophooks sets no tags or field types.")
    match = entry["match"].only("secretKey", "remoteRef")
    stated = match["remoteRef"].only("remoteKey", "property")["property"]
    if not (key := match["secretKey"].text()):
        templates.refuse_if_set("may change only some of the keys. Give each key a secretKey.")
        return None, None
    label = stated.text() or "password"
    if not (field := keys.normalise(label)):
        raise stated.refused("has no character that a key may have.")
    if field != label:
        stated.warn(f"If the item lacks this field, it is added as {quoted(field)}.")
    text = placeholder(f"#{key}")  # The "#" tells a key from a quoted text or a var.
    if (template := templates[entry.manifest.variables.restore(key)]).is_set:
        text = GoTemplate(template, lambda name, _: placeholder(f"#{name}")).evaluate()
    match split(text):
        case ["", ""], [[source, *filters]] if source[0] == "#" and filters in ([], ["base64"]):
            written = field if source[1:] == field else f"{source[1:]}={field}"
            return written, "Base64" if filters else None
    raise template.refused("has no equivalent: a key is pushed as it is, or in base64.")
