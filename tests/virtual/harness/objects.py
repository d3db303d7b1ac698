"""The fake API server's objects, and the rules for writing them.

tests/api_contract.py runs the same cases on this and on the real server.
"""

import json
import random
import re
import time
import uuid
from datetime import UTC, datetime
from typing import NamedTuple

from tests.cluster.kube import STRATEGIC

_MAX_ANNOTATION_BYTES = 256 * 1024
_PATH = re.compile(
    r"/(?:api/(?P<core>v1)|apis/(?P<grouped>[^/]+/[^/]+))"
    r"(?:/namespaces/(?P<namespace>[^/]+)(?=/))?"
    r"(?:/(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<subresource>[^/]+))?)?)?"
)
# By API version: the kinds that have a namespace, and those that have none.
_BUILT_IN = {
    "v1": (
        "Pod Event PersistentVolumeClaim Service LimitRange ResourceQuota",
        "Node Namespace PersistentVolume",
    ),
    "apps/v1": ("Deployment StatefulSet DaemonSet", ""),
    "batch/v1": ("Job CronJob", ""),
    "policy/v1": ("PodDisruptionBudget", ""),
    "coordination.k8s.io/v1": ("Lease", ""),
    "discovery.k8s.io/v1": ("EndpointSlice", ""),
    "scheduling.k8s.io/v1": ("", "PriorityClass"),
    "node.k8s.io/v1": ("", "RuntimeClass"),
    "resource.k8s.io/v1": ("ResourceClaim ResourceClaimTemplate", "DeviceClass ResourceSlice"),
    "storage.k8s.io/v1": ("CSIStorageCapacity", "StorageClass CSIDriver CSINode VolumeAttachment"),
    # These are stored, and have no effect: tests inject a refusal as a Fault.
    "admissionregistration.k8s.io/v1": (
        "",
        "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration",
    ),
    "apiextensions.k8s.io/v1": ("", "CustomResourceDefinition"),
    "rbac.authorization.k8s.io/v1": ("Role RoleBinding", "ClusterRole ClusterRoleBinding"),
}
# The status that a new object gets, whatever its manifest says.
_FIRST_STATUS = {
    **{kind: {"phase": "Pending"} for kind in ("Pod", "PersistentVolume", "PersistentVolumeClaim")},
    **{kind: {} for kind in ("Job", "PodDisruptionBudget", "ResourceClaim")},
    "Namespace": {"phase": "Active"},
}


class Failure(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Resource(NamedTuple):
    api_version: str
    kind: str
    plural: str
    namespaced: bool
    has_status: bool  # as a subresource


class Address(NamedTuple):
    api_version: str
    namespace: str
    plural: str
    name: str
    subresource: str

    @classmethod
    def of(cls, path):
        if not (match := _PATH.fullmatch(path)):
            raise Failure(404, "the server could not find the requested resource")
        parts = match.groupdict("")
        return cls(parts.pop("core") + parts.pop("grouped"), **parts)


class Change(NamedTuple):
    version: int
    type: str
    resource: Resource
    object: dict


def timestamp(ahead=0):
    return datetime.fromtimestamp(time.time() + ahead, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def copied(value):
    return json.loads(json.dumps(value))


def merged(old, patch):
    """Apply a JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    kept = {key: value for key, value in old.items() if key not in patch}
    return kept | {k: merged(old.get(k), v) for k, v in patch.items() if v is not None}


def _with_conditions(item, conditions):
    """Merge the conditions into the status by their type, as a strategic patch does."""
    by_type = {each["type"]: each for each in item["status"].get("conditions", ())}
    by_type |= {each["type"]: merged(by_type.get(each["type"]), each) for each in conditions}
    return merged(item, {"status": {"conditions": list(by_type.values())}})


def _field(item, path):
    for key in path.split("."):
        item = item.get(key, {})
    return item or ""


def selects(query, item):
    """Return whether the object matches the query's label and field selectors."""
    labels = item["metadata"].get("labels", {})
    lookups = {"labelSelector": labels.get, "fieldSelector": lambda path: _field(item, path)}
    for selector, lookup in lookups.items():
        for term in filter(None, query.get(selector, "").split(",")):
            absent, key, operator, value = re.fullmatch(r"(!?)([^!=]+)(!?=*)(.*)", term).groups()
            found = lookup(key) == value if operator else lookup(key) is not None
            if found == (absent == "!" or operator == "!="):
                return False
    return True


class Objects:
    """Stored objects are never changed in place, so the history can share them."""

    def __init__(self):
        self.history = []
        self.on_change = set()
        self.logs = {}  # containers' output, by the pod's name
        self._resources, self._stored = {}, {}
        for api_version, kinds in _BUILT_IN.items():
            for namespaced, names in zip((True, False), kinds, strict=True):
                for kind in names.split():
                    plural = re.sub("ys$", "ies", kind.lower() + "s").replace("sss", "sses")
                    has_status = kind in _FIRST_STATUS or kind == "Node"
                    self._serve(Resource(api_version, kind, plural, namespaced, has_status))
        for name in ("default", "kube-system", "kube-public", "kube-node-lease"):
            self.handle("POST", "/api/v1/namespaces", {}, {"metadata": {"name": name}})

    @property
    def version(self):
        return len(self.history)

    def resource(self, address):
        if found := self._resources.get((address.api_version, address.plural)):
            return found
        raise Failure(404, "the server could not find the requested resource")

    def all(self, api_version, plural):
        return self._stored[self._resources[api_version, plural]].values()

    def handle(self, method, path, query, body=None, content_type=""):
        """Return the reply to any call but a watch. Raises Failure."""
        address = Address.of(path)
        if not address.plural:
            return self._discover(address.api_version)
        resource, body = self.resource(address), body or {}
        dry_run = bool(query.get("dryRun") or body.get("dryRun"))
        if not address.name:
            if method == "POST":
                return self._save(resource, "ADDED", self._new(resource, address, body), dry_run)
            found = self.list(address, query)
            if method == "DELETE":
                return {"items": [self._delete(resource, each, body, dry_run) for each in found]}
            return self._page(resource, found, query)
        old = self._stored[resource].get((address.namespace, address.name))
        if old is None:
            if method == "PUT" and resource.kind == "Lease":  # a PUT may create one, with a new UID
                raise Failure(409, "Operation cannot be fulfilled: the uid has changed")
            raise Failure(404, f'{resource.plural} "{address.name}" not found')
        if method == "GET":
            return self._log(old) if address.subresource == "log" else old
        if method == "DELETE":
            return self._delete(resource, old, body, dry_run)
        if address.subresource == "binding":
            self._save(resource, "MODIFIED", _bound(old, body), dry_run)
            return {"kind": "Status", "status": "Success"}
        if method == "PUT":
            _require(old, {"uid": body["metadata"].get("uid")})
        new = _patched(old, body, content_type) if method == "PATCH" else body
        return self._update(resource, address, old, new, dry_run)

    def list(self, address, query):
        stored = sorted(self._stored[self.resource(address)].items())
        within = (item for (namespace, _), item in stored if address.namespace in ("", namespace))
        return [item for item in within if selects(query, item)]

    def _serve(self, resource):
        self._resources[resource.api_version, resource.plural] = resource
        self._stored[resource] = {}

    def _discover(self, api_version):
        served = (r for r in self._resources.values() if r.api_version == api_version)
        return {"resources": [r._asdict() | {"name": r.plural} for r in served]}

    def _page(self, resource, items, query):
        version, _, after = query.get("continue", f"{self.version}:").partition(":")
        rest = [item for item in items if not after or _key(item) > tuple(after.split("/"))]
        page = rest[: int(query.get("limit", 0)) or None]
        metadata = {"resourceVersion": version}
        if len(page) < len(rest):
            metadata["continue"] = f"{version}:{'/'.join(_key(page[-1]))}"
        kind = {"apiVersion": resource.api_version, "kind": f"{resource.kind}List"}
        return kind | {"metadata": metadata, "items": page}

    def _log(self, pod):
        if (text := self.logs.get(pod["metadata"]["name"])) is None:
            raise Failure(500, "the node does not answer")
        return text

    def _new(self, resource, address, manifest):
        kind, item = resource.kind, merged({}, copied(manifest))
        item |= {"apiVersion": resource.api_version, "kind": kind}
        metadata = item["metadata"]
        if "name" not in metadata:
            metadata["name"] = f"{metadata['generateName']}{random.getrandbits(20):05x}"
        uid = str(uuid.UUID(int=random.getrandbits(128)))
        metadata |= {"uid": uid, "creationTimestamp": timestamp()}
        if resource.namespaced:
            self.handle("GET", f"/api/v1/namespaces/{address.namespace}", {})
            metadata["namespace"] = address.namespace
        if _key(item) in self._stored[resource]:
            raise Failure(409, f'{resource.plural} "{metadata["name"]}" already exists')
        if kind in _FIRST_STATUS:
            item["status"] = dict(_FIRST_STATUS[kind])
        if kind == "Pod":
            self._admit_pod(item["spec"])
        elif kind == "Job":
            metadata["generation"], labels = 1, {"job-name": metadata["name"]}
            made = {
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}},
            }
            item["spec"] = merged({"suspend": False, "parallelism": 1} | item["spec"], made)
        elif kind == "Namespace":
            metadata.setdefault("labels", {})["kubernetes.io/metadata.name"] = metadata["name"]
        elif kind == "CustomResourceDefinition":
            self._define(item["spec"])
        return item

    def _admit_pod(self, spec):
        defaults = {"schedulerName": "default-scheduler", "restartPolicy": "Always", "priority": 0}
        spec |= defaults | {"terminationGracePeriodSeconds": 30} | spec
        if name := spec.get("priorityClassName"):
            found = self.handle("GET", f"/apis/scheduling.k8s.io/v1/priorityclasses/{name}", {})
            spec["priority"] = found["value"]
            spec["preemptionPolicy"] = found.get("preemptionPolicy", "PreemptLowerPriority")
        for container in [*spec["containers"], *spec.get("initContainers", ())]:
            resources = container.setdefault("resources", {})
            asked = resources.get("limits", {}) | resources.get("requests", {})
            resources["requests"] = {name: str(amount) for name, amount in asked.items()}

    def _define(self, spec):
        kind, plural = spec["names"]["kind"], spec["names"]["plural"]
        for version in spec["versions"]:
            traits = spec["scope"] == "Namespaced", "status" in version.get("subresources", {})
            self._serve(Resource(f"{spec['group']}/{version['name']}", kind, plural, *traits))

    def _update(self, resource, address, old, new, dry_run):
        if address.subresource and not resource.has_status:
            raise Failure(404, "the server could not find the requested resource")
        _require(old, {"resourceVersion": new["metadata"].get("resourceVersion")})
        uid = new["metadata"].get("uid", old["metadata"]["uid"])
        if uid != old["metadata"]["uid"]:
            problem = f'metadata.uid: Invalid value: "{uid}": field is immutable'
            raise Failure(422, f'{resource.kind} "{address.name}" is invalid: {problem}')
        fixed = ("namespace", "uid", "resourceVersion", "creationTimestamp", "deletionTimestamp")
        metadata = new["metadata"] | {k: v for k, v in old["metadata"].items() if k in fixed}
        new = new | {"apiVersion": old["apiVersion"], "kind": old["kind"], "metadata": metadata}
        if resource.has_status:
            ignored = "spec" if address.subresource else "status"
            new[ignored] = old.get(ignored)
        if "generation" in metadata and new["spec"] != old["spec"]:
            metadata["generation"] = old["metadata"]["generation"] + 1
        new = merged({}, new)
        if metadata.get("deletionGracePeriodSeconds") == 0 and not metadata.get("finalizers"):
            return self._save(resource, "DELETED", old, dry_run)
        return old if new == old else self._save(resource, "MODIFIED", new, dry_run)

    def _delete(self, resource, item, options, dry_run):
        _require(item, options.get("preconditions", {}))
        metadata, grace = item["metadata"], 0
        if resource.kind == "Pod" and _is_on_a_node(item):
            grace = options.get("gracePeriodSeconds", item["spec"]["terminationGracePeriodSeconds"])
        held = grace or metadata.get("finalizers")
        shortens = grace < metadata.get("deletionGracePeriodSeconds", float("inf"))
        if shortens and (held or resource.kind == "Pod"):
            marks = {"deletionTimestamp": timestamp(grace), "deletionGracePeriodSeconds": grace}
            item = self._save(resource, "MODIFIED", merged(item, {"metadata": marks}), dry_run)
        return item if held else self._save(resource, "DELETED", item, dry_run)

    def _save(self, resource, change, item, dry_run):
        notes = item["metadata"].get("annotations", {})
        if sum(len(key) + len(value) for key, value in notes.items()) > _MAX_ANNOTATION_BYTES:
            raise Failure(422, "metadata.annotations: Too long")
        if dry_run:
            return item
        item = merged(item, {"metadata": {"resourceVersion": str(self.version + 1)}})
        self._stored[resource][_key(item)] = item
        if change == "DELETED":
            del self._stored[resource][_key(item)]
        self.history.append(Change(self.version + 1, change, resource, item))
        for call in list(self.on_change):
            call(resource)
        return item


def _key(item):
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def _is_on_a_node(pod):
    return pod["spec"].get("nodeName") and pod["status"]["phase"] not in ("Succeeded", "Failed")


def _require(item, preconditions):
    for key in ("uid", "resourceVersion"):
        if preconditions.get(key) not in (None, item["metadata"][key]):
            raise Failure(409, f"Operation cannot be fulfilled: the {key} has changed")


def _patched(item, patch, content_type):
    if content_type != STRATEGIC:
        return merged(item, patch)
    metadata, status = patch.get("metadata", {}), patch.get("status", {})
    removed = metadata.pop("$deleteFromPrimitiveList/finalizers", ())
    held = dict.fromkeys(item["metadata"].get("finalizers", []) + metadata.get("finalizers", []))
    finalizers = [name for name in held if name not in removed] or None
    conditions = status.pop("conditions", None)
    item = merged(merged(item, patch), {"metadata": {"finalizers": finalizers}})
    return _with_conditions(item, conditions) if conditions else item


def _bound(pod, binding):
    _require(pod, binding["metadata"])
    spec = pod["spec"]
    obstacles = {
        "is being deleted": pod["metadata"].get("deletionTimestamp"),
        f'is already assigned to node "{spec.get("nodeName")}"': spec.get("nodeName"),
        "has non-empty .spec.schedulingGates": spec.get("schedulingGates"),
    }
    for text, applies in obstacles.items():
        if applies:
            raise Failure(409, f"Operation cannot be fulfilled: pod {_key(pod)[1]} {text}")
    patch = {"spec": {"nodeName": binding["target"]["name"]}, "status": {"nominatedNodeName": None}}
    if notes := binding["metadata"].get("annotations"):
        patch["metadata"] = {"annotations": notes}
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": timestamp()}
    return _with_conditions(merged(pod, patch), [scheduled | {"reason": None, "message": None}])
