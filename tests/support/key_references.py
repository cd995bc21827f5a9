"""Small manifests that make a Secret or read a key, and a repository of them."""

import yaml


def manifest(typed, name, *, spec=None, **metadata):
    api_version, kind = typed.split()
    metadata = {key: value for key, value in metadata.items() if value}
    made = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name} | metadata}
    return made if spec is None else made | {"spec": spec}


def item(*keys, name="db", namespace=None, annotations=None, **spec):
    spec = ({"data": dict.fromkeys(keys, "text")} if keys else {}) | spec
    typed = "onepassword.com/v1 OnePasswordItem"
    return manifest(typed, name, spec=spec, namespace=namespace, annotations=annotations)


def deployment(key, secret="db", *, name="web", namespace=None, **reference):
    variable = {
        "name": "A",
        "valueFrom": {"secretKeyRef": {"name": secret, "key": key} | reference},
    }
    spec = {"template": {"spec": {"containers": [{"name": "app", "env": [variable]}]}}}
    return manifest("apps/v1 Deployment", name, spec=spec, namespace=namespace)


def stream(*manifests):
    return "---\n".join(yaml.safe_dump(resource, sort_keys=False) for resource in manifests)


def write_repository(folder, apps):
    """Write five files for each app, and return the arguments of validate for each way to check.

    It is the worst case for comparing files: all Secrets have one name, each app has an item of
    its own in the snapshot, and there are findings in its folder, under its kustomization and
    outside any.
    """
    items, everything = [], []
    numbers = [f"{number:05}" for number in range(apps)]
    (folder / "loose").mkdir(parents=True)
    for number in numbers:
        app = folder / f"apps/{number}"
        (app / "jobs").mkdir(parents=True)
        files = {
            "item.yaml": item(itemPath=f"vaults/Prod/items/App {number}"),
            "web.yaml": deployment("PG_PASSWORD"),
            "jobs/job.yaml": deployment("TOKEN", name="job"),
        }
        for name, resource in files.items():
            (app / name).write_text(stream(resource))
            everything.append(
                resource | {"metadata": resource["metadata"] | {"namespace": f"app-{number}"}}
            )
        (folder / f"loose/{number}.yaml").write_text(stream(deployment("TOKEN")))
        (app / "kustomization.yaml").write_text(stream({"resources": list(files)}))
        items.append(
            {"title": f"App {number}", "id": f"i{number}", "fields": [{"label": "PGPASSWORD"}]}
        )
    (folder / "apps/kustomization.yaml").write_text(stream({"resources": numbers}))
    (folder / "all.yaml").write_text(stream(*everything))
    snapshot = folder / "snapshot.yaml"
    snapshot.write_text(stream({"snapshot": [{"title": "Prod", "id": "v", "items": items}]}))
    return {
        "A folder": [folder / "apps", folder / "loose"],
        "A folder, with a snapshot": [folder / "apps", folder / "loose", "--vault-file", snapshot],
        "One file, with a snapshot": [folder / "all.yaml", "--vault-file", snapshot],
    }
