"""Print a Secret as YAML, without the labels and annotations by which the hooks track it."""

from collections.abc import Mapping

from ophooks.base import metadata_keys
from ophooks.base.formats import Json, present
from ophooks.commands.inputs import yaml_writer
from ophooks.commands.validate import samples
from ophooks.kube.objects import Secret, encoded, only
from ophooks.resources.requests import SecretRequest
from ophooks.secrets.plans import DesiredSecret

# Neither is base64, so the API server refuses a masked Secret that is applied by mistake.
MASKED, SAMPLE = "<masked>", "<sample>"
SAMPLE_KEYS = "ophooks/sample-keys"


def as_yaml(request: SecretRequest, desired: DesiredSecret, *, show_values: bool) -> str:
    labels, annotations = _unreserved(desired.labels), _unreserved(desired.annotations)
    data = dict(desired.data)
    if isinstance(request.parent, Secret):
        own = request.parent
        labels, data = _unreserved(own.labels), own.data | data
        annotations = _unreserved(own.annotations)
        if not show_values:
            # Many a tool keeps a copy of what it applied in an annotation, values and all.
            annotations |= {key: MASKED for key in annotations if key != metadata_keys.AUTO_RESTART}
        asking = (metadata_keys.ITEM_PATH, metadata_keys.AUTOGENERATE, metadata_keys.GENERATOR_TYPE)
        annotations |= only(own.annotations, asking)
    if sample_keys := samples.keys(request):
        annotations[SAMPLE_KEYS] = ",".join(sorted(sample_keys))
    metadata = {
        "name": desired.name,
        "namespace": desired.namespace or None,
        "labels": labels or None,
        "annotations": annotations or None,
    }
    masked = {key: SAMPLE if key in sample_keys else MASKED for key in sorted(data)}
    manifest = {"apiVersion": "v1", "kind": "Secret", "metadata": present(metadata)}
    manifest |= {"type": desired.type, **(_shown(data) if show_values else {"data": masked})}
    warning = "# Do not apply this: its generated values are samples.\n" if sample_keys else ""
    if request.target.record_id and not isinstance(request.parent, Secret):
        warning += "# Do not apply this: these keys are merged into a Secret that has others.\n"
    return f"---\n{warning}{yaml_writer.as_yaml(manifest)}"


def _unreserved(entries: Mapping[str, str]) -> dict[str, str]:
    return {key: entries[key] for key in sorted(entries) if not metadata_keys.is_reserved(key)}


def _shown(data: Mapping[str, bytes]) -> Json:
    texts, binary = {}, {}
    for key, value in sorted(data.items()):
        try:
            texts[key] = value.decode()
        except UnicodeDecodeError:
            binary[key] = value
    return present({"stringData": texts or None, "data": encoded(binary) or None})
