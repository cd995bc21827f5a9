"""Convert a PushSecret to OnePasswordPushes, which write the same values to the same fields."""

from collections import defaultdict

from ophooks.base import metadata_keys
from ophooks.base.formats import Json
from ophooks.base.problems import listed, quoted
from ophooks.commands.convert import go_templates
from ophooks.commands.convert.eso_objects import Part, filled
from ophooks.commands.convert.external_secrets import TEMPLATE_FIELDS, as_manifest, read_metadata
from ophooks.commands.convert.go_templates import Slot, Vars
from ophooks.commands.convert.inventory import Inventory
from ophooks.commands.convert.policy_rules import Rule
from ophooks.commands.inputs.yaml_writer import Key
from ophooks.onepassword import keys
from ophooks.onepassword.items import ItemPath
from ophooks.resources.kinds import PUSH


def convert(
    manifest: Part, inventory: Inventory, namespaces: list[str]
) -> tuple[list[Json], list[Rule]]:
    """Return a OnePasswordPush for each item and encoding, and the policy rules that they need."""
    metadata, name = read_metadata(manifest["metadata"]), manifest["metadata"]["name"].required()
    namespace = manifest["metadata"]["namespace"].text()
    spec = _checked(manifest["spec"])
    secret = spec["selector"]["secret"]["name"]
    fields: defaultdict[tuple[ItemPath, str | None, bool], list[str]] = defaultdict(list)
    rules = []
    for reference in spec["secretStoreRefs"].entries():
        reference["labelSelector"].refuse_if_set("has no equivalent. Name each store.")
        store = inventory.store(reference, namespace)
        for entry in spec["data"].entries():
            field, encode = _field(entry, spec["template"]["data"])
            title = entry["match"]["remoteRef"]["remoteKey"]
            path = inventory.item_path(store, title.required(), title)
            fields[path, encode, field is None] += filter(None, [field])
            rule = {"vaults": [path.vault], "write": True, "pushSecrets": [secret.text()]}
            rules.append(Rule(manifest, store, {"namespaces": namespaces} | rule))
    if not fields:
        raise spec.refused("needs a store in secretStoreRefs, and an entry in data.")

    manifests = []
    for number, ((path, encode, _), chosen) in enumerate(fields.items(), 1):
        stated: Json = {Key("secretName", secret.line): secret.required(), "itemPath": str(path)}
        stated |= {"keys": list(dict.fromkeys(chosen)), "encode": encode}
        own = metadata | {"name": f"{name}-{number}" if number > 1 else name}
        manifests.append(as_manifest(manifest, PUSH, own, filled(stated)))
    paths = dict.fromkeys(path for path, _, _ in fields)
    vaults = list(dict.fromkeys(path.vault for path in paths))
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
    spec.only(
        *("secretStoreRefs", "selector", "data", "dataTo", "template"),
        *("refreshInterval", "updatePolicy", "deletionPolicy"),
    )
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
    entry.budget.spend(entry.node.size)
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
    source = _source(templates[entry.variables.restore(key)], key)
    written = source.source if source.source == field else f"{source.source}={field}"
    return written, "Base64" if source.filters else None


def _source(template: Part, key: str) -> Slot:
    """Return the Secret's key that a template gives, with the filter base64 or with none."""
    if not template.is_set:
        return Slot(key)
    with template.as_subject():
        text = go_templates.evaluate(
            template.text(), lambda name, _: (Slot(f"#{name}"),), Vars(template.budget)
        )
    match text:
        case (Slot(source, () | ("base64",) as filters),) if source.startswith("#"):
            return Slot(source[1:], filters)
    raise template.refused("has no equivalent: a key is pushed as it is, or in base64.")
