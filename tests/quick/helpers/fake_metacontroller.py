"""Metacontroller, one sync at a time, with the shipped controllers.

It has no queue and watches nothing: the test says which parent is synced, and when. Like the real
one it knows nothing of ophooks. test_fake_metacontroller.py holds it to the recorded requests.
"""

import copy
import functools
import json

from ophooks.kube.objects import plural
from tests.quick.helpers import managed_fields
from tests.quick.helpers.fake_cluster import address_of, merged
from tests.support import files

MANAGER = "metacontroller"
SELECTOR_LABEL = "controller-uid"
DECORATOR_ANNOTATION = "metacontroller.k8s.io/decorator-controller"
LAST_APPLIED = "metacontroller.k8s.io/last-applied-configuration"
_RELATED_KINDS = {"secrets": "Secret", "namespaces": "Namespace", "configmaps": "ConfigMap"}


class FakeMetacontroller:
    """`parent` is the object as Metacontroller's cache has it, so an old copy is a lagging one.

    `cache` lists the other objects that it has seen. Without one it sees the cluster as it is.
    """

    def __init__(self, cluster, post):
        self.cluster, self.post = cluster, post
        self.strategy = "server-side-apply"  # Or "dynamic-apply".
        self._related_rules = {}

    def sync(self, parent, cache=None, controller=None):
        """Call the sync hook, carry out its answer, and return the HTTP response."""
        request = self.request(parent, cache, controller)
        response = self.send(request)
        self.carry_out(request, response)
        return response

    def request(self, parent, cache=None, controller=None):
        """Return the body of a sync call. A composite first adopts and releases by its label."""
        controller = _controller_of(parent, controller)
        seen = list(self.cluster.objects.values() if cache is None else cache)
        secrets = _select(seen, "secrets", parent["metadata"].get("namespace"))
        if controller["kind"] == "CompositeController":
            claimed = [one for one in secrets if self._claim(parent, one)]
            body = {"parent": parent, "children": {"Secret.v1": _by_name(claimed)}}
        else:
            attached = [one for one in secrets if _is_attached(controller, parent, one)]
            can_attach = "attachments" in controller["spec"]
            groups = {"Secret.v1": _by_name(attached)} if can_attach else {}
            body = {"object": parent, "attachments": groups}
        related = self._related(controller, parent, seen)
        return copy.deepcopy(
            {"controller": controller, **body, "related": related, "finalizing": False}
        )

    def send(self, request):
        """Call the sync hook, and return the HTTP response. Nothing is carried out."""
        return self.post(request, route=_route(request["controller"], "sync"))

    def carry_out(self, request, response):
        """Write what an answer asks for. After any status but 200, nothing changes."""
        if response.status_code != 200:
            return
        answer = response.json
        if parent := request.get("parent"):
            claim = {"labels": {SELECTOR_LABEL: parent["metadata"]["uid"]}}
            self._write_children(parent, request["children"], answer.get("children"), claim)
            self._write_status(parent, answer.get("status") or {})
        else:
            assert answer.keys() <= {"attachments", "resyncAfterSeconds"}, "not imitated"
            claim = {"annotations": {DECORATOR_ANNOTATION: _name(request["controller"])}}
            wanted = answer.get("attachments")
            self._write_children(request["object"], request["attachments"], wanted, claim)

    def _claim(self, parent, secret):
        """Return whether a Secret is a composite's child, having made its owners fit its label."""
        uid, metadata = parent["metadata"]["uid"], secret["metadata"]
        is_selected = metadata.get("labels", {}).get(SELECTOR_LABEL) == uid
        controller = _controller_uid(secret)
        if controller == uid and is_selected:
            return True
        is_adopted = is_selected and not controller and not _is_terminating(secret)
        if _is_terminating(parent) or not (is_adopted or controller == uid):
            return False
        if not (live := self._live(secret)):
            return False
        owners = [one for one in live["metadata"].get("ownerReferences", []) if one["uid"] != uid]
        owners += [_owner_reference(parent)] if is_adopted else []
        self.cluster.put(merged(live, {"metadata": {"ownerReferences": owners or None}}), MANAGER)
        return is_adopted

    def _related(self, controller, parent, seen):
        """Return the objects that the customize hook names. It is asked once for a generation."""
        if "customize" not in controller["spec"]["hooks"]:
            return {}
        key = parent["metadata"]["uid"], parent["metadata"].get("generation")
        if key not in self._related_rules:
            body = {"controller": controller, "parent": parent}
            response = self.post(body, route=_route(controller, "customize"))
            assert response.status_code == 200, response.text
            self._related_rules[key] = response.json["relatedResources"]
        related = {}
        for rule in self._related_rules[key]:
            assert not {"labelSelector", "namespaceSelector"} & rule.keys(), "not imitated"
            found = _select(seen, rule["resource"], rule.get("namespace"), rule.get("names"))
            group = f"{_RELATED_KINDS[rule['resource']]}.{rule['apiVersion']}"
            related.setdefault(group, {}).update(_by_name(found))
        return related

    def _write_children(self, parent, groups, children, claim):
        if _is_terminating(parent):
            return
        observed = groups.get("Secret.v1", {})
        wanted = _by_name(merged(child, {"metadata": claim}) for child in children or [])
        for name, child in observed.items():
            if name not in wanted and not _is_terminating(child) and self._live(child):
                self.cluster.delete(address_of(child))
        for name, child in wanted.items():
            if name in observed and _is_terminating(observed[name]):
                continue
            if self.strategy == "server-side-apply":
                if LAST_APPLIED in observed.get(name, child)["metadata"].get("annotations", {}):
                    self._remove_copy(observed[name])
                self.cluster.apply(_owned_by(parent, child), MANAGER)
            else:
                self._apply_dynamically(parent, observed.get(name), child)

    def _remove_copy(self, child):
        if live := self._live(child):
            without = merged(live, {"metadata": {"annotations": {LAST_APPLIED: None}}})
            self.cluster.put(without, MANAGER)

    def _apply_dynamically(self, parent, observed, child):
        """Merge three ways. Unlike a server-side apply, this fails if the cache lags."""
        note = json.dumps(child, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        child = merged(child, {"metadata": {"annotations": {LAST_APPLIED: note}}})
        live = self.cluster.get(address_of(child))
        if not (observed or live):
            self.cluster.put(_owned_by(parent, child), MANAGER)
        elif observed and observed == live:
            last = live["metadata"].get("annotations", {}).get(LAST_APPLIED, '{"metadata": {}}')
            left_out = managed_fields.values(json.loads(last)).keys() - managed_fields.values(child)
            if (new := managed_fields.overlaid(live, child, left_out)) != live:
                self.cluster.update(new, MANAGER)

    def _write_status(self, parent, status):
        status = status | {"observedGeneration": parent["metadata"].get("generation", 0)}
        if (live := self._live(parent)) and live.get("status") != status:
            self.cluster.put(live | {"status": status}, MANAGER)

    def _live(self, raw):
        """Return an object as it is now, unless it is gone or another one has taken its name."""
        live = self.cluster.get(address_of(raw))
        return live if live and live["metadata"]["uid"] == raw["metadata"]["uid"] else None


@functools.cache
def _shipped_controllers():
    """Return each controller and its rule for parents, by the resource that it serves."""
    folder, found = files.ROOT / "metacontroller", {}
    for path in (*folder.glob("controllers/*.yaml"), *folder.glob("components/*/controller*.yaml")):
        for one in files.documents(path):
            if one["kind"].endswith("Controller"):
                one["metadata"]["uid"] = f"uid-{_name(one)}"
                rules = one["spec"].get("resources") or [one["spec"]["parentResource"]]
                for rule in rules:
                    found.setdefault((rule["apiVersion"], rule["resource"]), []).append((one, rule))
    return found


def _controller_of(parent, name=None):
    """Return the controller that selects a parent. Of several, a test names the one it means."""
    selectors = {"labelSelector": "labels", "annotationSelector": "annotations"}
    found = [
        controller
        for controller, rule in _shipped_controllers()[parent["apiVersion"], _resource(parent)]
        if name in (None, _name(controller))
        and all(
            _matches(rule.get(selector, {}), parent["metadata"].get(field) or {})
            for selector, field in selectors.items()
        )
    ]
    assert len(found) == 1, f"{len(found)} controllers select it"
    return found[0]


def _matches(selector, entries):
    return selector.get("matchLabels", {}).items() <= entries.items() and all(
        (one["key"] in entries) == {"Exists": True, "DoesNotExist": False}[one["operator"]]
        for one in selector.get("matchExpressions", [])
    )


def _route(controller, hook):
    return controller["spec"]["hooks"][hook]["webhook"]["path"]


def _select(objects, resource, namespace, names=None):
    """No namespace means all namespaces, and no names means all names."""
    return [
        one
        for one in objects
        if _resource(one) == resource
        and namespace in (None, one["metadata"].get("namespace"))
        and (not names or _name(one) in names)
    ]


def _by_name(objects):
    return {
        "/".join(filter(None, (one["metadata"].get("namespace"), _name(one)))): one
        for one in objects
    }


def _is_attached(controller, parent, secret):
    decorator = secret["metadata"].get("annotations", {}).get(DECORATOR_ANNOTATION)
    return (_controller_uid(secret), decorator) == (parent["metadata"]["uid"], _name(controller))


def _owned_by(parent, child):
    owners = child["metadata"].get("ownerReferences", [])
    if all(one["uid"] != parent["metadata"]["uid"] for one in owners):
        owners = [*owners, _owner_reference(parent)]
    return merged(child, {"metadata": {"ownerReferences": owners}})


def _owner_reference(parent):
    names = {"name": _name(parent), "uid": parent["metadata"]["uid"]}
    typed = {"apiVersion": parent["apiVersion"], "kind": parent["kind"]}
    return typed | names | {"controller": True, "blockOwnerDeletion": True}


def _controller_uid(raw):
    owners = raw["metadata"].get("ownerReferences") or []
    return next((one["uid"] for one in owners if one.get("controller")), None)


def _is_terminating(raw):
    return "deletionTimestamp" in raw["metadata"]


def _resource(raw):
    return plural(raw["kind"])


def _name(raw):
    return raw["metadata"]["name"]
