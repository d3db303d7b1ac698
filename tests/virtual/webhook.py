"""An admission webhook that makes writes to pods hang or fail, and the objects for its tests."""

import re

from tests.builders import node_manifest, pod_manifest
from tests.cluster.proxy import Fault
from tests.virtual.harness.objects import Failure

HANG = Fault(delay=10**6)
REFUSED = Fault(403)

_POD_WRITE = re.compile(r"/api/v1/namespaces/([^/]+)/pods/[^/]+/(binding|status)")


def pool(name, cpu="4"):
    """Return a node that is a pool of its own."""
    return node_manifest(name, cpu, labels={"pool": name}, allocatable={"pods": "5000"})


def crowd(kube, namespace, count, cpu="1m", metadata=None, **spec):
    """Create a namespace, and pods in it that are named after it."""
    kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    metadata = {"namespace": namespace, **(metadata or {})}
    names = (f"{namespace}-{n}" for n in range(count))
    return kube.create_many(pod_manifest(name, cpu, metadata=metadata, **spec) for name in names)


def obstruct(proxy, namespaces, binding=None, status=None):
    """Have the Bindings and the status writes of the namespaces' pods meet these faults."""

    def choose(call):
        match = _POD_WRITE.fullmatch(call.path)
        return match and match[1] in namespaces and (binding if match[2] == "binding" else status)

    proxy.choose = choose


def refuse(objects, monkeypatch, objection):
    """Refuse each call for which `objection(path, body)` returns a status and a message."""
    handle = objects.handle

    def admit(method, path, query, body=None, content_type=""):
        if found := objection(path, body):
            raise Failure(*found)
        return handle(method, path, query, body, content_type)

    monkeypatch.setattr(objects, "handle", admit)


def refuse_binds_to(objects, monkeypatch, nodes):
    """Refuse the Bindings, and their dry runs, that name one of the nodes."""

    def objection(path, body):
        return path.endswith("/binding") and body["target"]["name"] in nodes and (403, "not there")

    refuse(objects, monkeypatch, objection)


def bindings(proxy, dry_run=False):
    """Return the calls that sent a Binding, or those that sent a dry run of one."""
    return [call for call in proxy.calls if call.is_bind and ("dryRun" in call.query) == dry_run]
