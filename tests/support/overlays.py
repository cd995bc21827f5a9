"""Build the overlays that the docs show."""

import re
import shutil

from tests.support import files


def snippets(page, heading):
    """Return the YAML blocks of a section."""
    text = (files.ROOT / "docs" / page).read_text()
    section = re.search(rf"^#+ {heading}\n(.*?)(?=^##|\Z)", text, re.DOTALL | re.MULTILINE)[1]
    return re.findall(r"```yaml\n(.*?)```", section, re.DOTALL)


def whole(snippet, folder):
    """Return the objects of the install with a snippet."""
    shutil.copytree(files.ROOT / "metacontroller", folder / "metacontroller")
    overlay = folder / "examples/install"
    overlay.mkdir(parents=True)
    (overlay / "kustomization.yaml").write_text(f"resources: [../../metacontroller]\n{snippet}")
    return files.kustomize(overlay)


def build(snippet, folder, changes=()):
    """Return the objects that a snippet adds, by kind. It may change ours of the given kinds."""
    base, built = (
        [one for one in objects if one["kind"] not in changes or not _is_named_ophooks(one)]
        for objects in (files.kustomize("metacontroller"), whole(snippet, folder))
    )
    added = {one["kind"]: one for one in built if one not in base}
    assert len(built) == len(base) + len(added), "it changes the base, or adds a kind twice"
    return added


def base(kind, objects=None):
    """Return the object `ophooks` of a kind, from the base or from these."""
    objects = objects or files.kustomize("metacontroller")
    (found,) = (one for one in objects if one["kind"] == kind and _is_named_ophooks(one))
    return found


def _is_named_ophooks(resource):
    return re.fullmatch(r"ophooks(-\w{10})?", resource["metadata"]["name"])


def selects(labels, deployment):
    pod_labels = deployment["spec"]["template"]["metadata"]["labels"]
    return bool(labels) and labels.items() <= pod_labels.items()
