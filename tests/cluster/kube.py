"""A small blocking client for tests. It shares no code with podyard.kube, whose work it checks.

A `target` is a manifest, or a path such as "/api/v1/nodes/a".
"""

import http.client
import json
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from urllib.parse import urlencode

from tests.builders import pod_manifest
from tests.waiting import wait_for

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
PODS = "/api/v1/pods"
NODES = "/api/v1/nodes"
EVENTS = "/api/v1/events"
LEASES = "/apis/coordination.k8s.io/v1/leases"
NAMESPACES = "/api/v1/namespaces"
QUICK_DELETES = "--delete-collection-workers=16"  # for the API server; it halves the time of a wipe


class Refused(Exception):
    def __init__(self, status, message):
        super().__init__(f"HTTP {status}: {message}")
        self.status = status


def pod_path(name, namespace="default"):
    return f"{NAMESPACES}/{namespace}/pods/{name}"


class Kube:
    """The administrator of a ControlPlane, unless given another token. Threads may share it."""

    def __init__(self, plane, token=None):
        self._port = plane.port
        self._token = token or plane.token
        self._tls = ssl.create_default_context(cafile=plane.ca_file)
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._idle = []
        self._resources = {}
        self._created = []

    def close(self):
        while self._idle:
            self._idle.pop().close()

    def call(self, method, path, body=None, content_type="application/json", **query):
        """The decoded reply. Raises Refused for an error status."""
        request = (method, path, query, body, content_type)
        try:
            link = self._idle.pop()
            reply = self._send(link, *request)
        except (IndexError, ConnectionError, ssl.SSLError):  # none is idle, or the server restarted
            link = self._connect()
            reply = self._send(link, *request)
        text = reply.read().decode()
        self._idle.append(link)
        if reply.status >= 300:
            raise Refused(reply.status, text)
        return json.loads(text) if "json" in reply.getheader("Content-Type", "") else text

    def path(self, target):
        if isinstance(target, str):
            return target
        return f"{self._collection(target)}/{target['metadata']['name']}"

    def create(self, manifest):
        """The object as stored. The next wipe deletes it."""
        made = self.call("POST", self._collection(manifest), manifest)
        if "name" in made.get("metadata", {}) and made["kind"] not in ("Pod", "Node"):
            self._created.append(self.path(made))
        if made["kind"] == "PriorityClass":  # admission learns of it from a watch of its own
            name = made["metadata"]["name"]
            wait_for(lambda: self._priority_of(name) == made["value"], f"{name} to be admitted")
        return made

    def _priority_of(self, name):
        pod = pod_manifest("priority-probe", priorityClassName=name)
        with suppress(Refused):
            return self.call("POST", self._collection(pod), pod, dryRun="All")["spec"]["priority"]

    def create_many(self, manifests):
        """Several at a time, so in no certain order. The results are in the order given."""
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self.create, manifests))

    def get(self, target):
        """The object, or None if there is none."""
        try:
            return self.call("GET", self.path(target))
        except Refused as error:
            if error.status != 404:
                raise
            return None

    def list(self, path, **query):
        found = self.call("GET", path, **query)
        kind = {"apiVersion": found["apiVersion"], "kind": found["kind"].removesuffix("List")}
        return [kind | item for item in found["items"]]

    def patch(self, target, patch, subresource="", content_type=MERGE):
        path = f"{self.path(target)}/{subresource}".rstrip("/")
        return self.call("PATCH", path, patch, content_type)

    def delete(self, target, grace=0):
        """With a grace period, a bound pod stays Terminating: no kubelet is there to end it."""
        options = {"gracePeriodSeconds": grace, "propagationPolicy": "Background"}
        return self.call("DELETE", self.path(target), options)

    def watch(self, path, timeout=30, **query):
        """Yield (type, object) until the timeout. What exists comes first, as ADDED."""
        with closing(self._connect(timeout + 10)) as link:
            # With no version at all, the server waits for a notice that this etcd does not send.
            query = {"watch": "true", "timeoutSeconds": timeout, "resourceVersion": 0, **query}
            reply = self._send(link, "GET", path, query)
            if reply.status != 200:
                raise Refused(reply.status, reply.read().decode())
            for line in reply:
                event = json.loads(line)
                yield event["type"], event["object"]

    def pod(self, name, namespace="default"):
        return self.get(pod_path(name, namespace))

    def node_of(self, name, namespace="default"):
        return self.pod(name, namespace)["spec"].get("nodeName")

    def placements(self):
        """The node of every pod, by name; None for one that is not bound."""
        return {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in self.list(PODS)}

    def wait_bound(self, name, namespace="default", timeout=30):
        """The pod's node."""
        return wait_for(lambda: self.node_of(name, namespace), f"{name} to be bound", timeout)

    def wait_all_bound(self, timeout=30):
        """The placements, once every pod has a node."""
        unbound = {"fieldSelector": "spec.nodeName=", "limit": 1}
        wait_for(lambda: not self.list(PODS, **unbound), "every pod to be bound", timeout)
        return self.placements()

    def condition(self, name, namespace="default", kind="PodScheduled"):
        conditions = self.pod(name, namespace)["status"].get("conditions", [])
        return next((c for c in conditions if c["type"] == kind), None)

    def set_phase(self, name, phase, namespace="default", **status):
        """Extra keywords are fields of the status."""
        patch = {"status": {"phase": phase, **status}}
        return self.patch(pod_path(name, namespace), patch, "status")

    def events(self, name, namespace="default", reason=None):
        """A pod's events, as core/v1 shows them."""
        selector = f"involvedObject.name={name}" + (f",reason={reason}" if reason else "")
        return self.list(f"{NAMESPACES}/{namespace}/events", fieldSelector=selector)

    def wipe(self):
        """Delete all pods, nodes, events and Leases, and all else that was made with `create`."""
        created, self._created = self._created, []
        namespaces = {path for path in created if path.rpartition("/")[0] == NAMESPACES}
        for path in reversed(created):  # first, since a policy among them may forbid the rest
            if path not in namespaces:
                self._remove(path)
        for everywhere in (PODS, NODES, EVENTS):
            for collection in {self._collection(item) for item in self.list(everywhere)}:
                self.delete(collection)
            for held in self.list(everywhere):
                self._remove(self.path(held))
        for lease in self.list(LEASES, labelSelector="!apiserver.kubernetes.io/identity"):
            self._remove(self.path(lease))
        for path in namespaces:  # last, since nothing in a namespace that is gone can be changed
            self._remove(path)

    def _remove(self, path):
        """Delete an object, and do for it what the controllers behind its finalizers would."""

        def gone():  # tried again, since a deleted admission policy stays in force for a moment
            with suppress(Refused):
                self.delete(path)
                left = self.patch(path, {"metadata": {"finalizers": None}})
                if left["kind"] == "Namespace":
                    self.call("PUT", f"{path}/finalize", {**left, "spec": {"finalizers": []}})
            return self.get(path) is None

        wait_for(gone, f"{path} to go")

    def _collection(self, manifest):
        version, kind = manifest["apiVersion"], manifest["kind"]
        prefix = "/api/v1" if version == "v1" else f"/apis/{version}"

        def discover():  # a custom kind is served a moment after its definition is made
            served = (self.get(prefix) or {}).get("resources", [])
            return next((r for r in served if r["kind"] == kind and "/" not in r["name"]), None)

        if (version, kind) not in self._resources:
            self._resources[version, kind] = wait_for(discover, f"{version} {kind} to be served")
        resource = self._resources[version, kind]
        if resource["namespaced"]:
            prefix += f"/namespaces/{manifest['metadata'].get('namespace', 'default')}"
        return f"{prefix}/{resource['name']}"

    def _connect(self, timeout=120):
        return http.client.HTTPSConnection(
            "127.0.0.1", self._port, timeout=timeout, context=self._tls
        )

    def _send(self, link, method, path, query, body=None, content_type="application/json"):
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type}
        data = None if body is None else json.dumps(body).encode()
        link.request(method, f"{path}?{urlencode(query)}" if query else path, data, headers)
        return link.getresponse()
