"""Short ways to write the objects of dynamic resource allocation."""

import msgspec

from podyard.model.kinds import DEVICE_KINDS, PLACEMENT_KINDS
from tests.builders import pod_manifest, stored

DRIVER = "gpu.example.com"
GPUS = "deviceclass.resource.kubernetes.io/gpu"
CLAIMS = "/apis/resource.k8s.io/v1/resourceclaims"
FINALIZER = "resource.kubernetes.io/delete-protection"
_KINDS = {kind.name: kind for kind in (*PLACEMENT_KINDS, *DEVICE_KINDS)}


def decoded(manifest):
    return _KINDS[manifest["kind"]].decode(msgspec.json.encode(stored(manifest)))


def dra(kind, name, namespace=None, **spec):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec}


def cel(*expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


def device_class(name="gpu", selector=f'device.driver == "{DRIVER}"', **spec):
    return dra("DeviceClass", name, selectors=cel(selector), **spec)


def device(name, memory="80Gi", attributes=None, **fields):
    kinds = {str: "string", int: "int", bool: "bool"}
    typed = {
        k: v if isinstance(v, dict) else {kinds[type(v)]: v} for k, v in (attributes or {}).items()
    }
    capacity = {"memory": memory if isinstance(memory, dict) else {"value": memory}}
    return {"name": name, "attributes": typed, "capacity": capacity, **fields}


def resource_slice(node, devices, name=None, pool=None, **spec):
    """`devices` may be a number. With no node, say in `spec` which nodes reach it."""
    if isinstance(devices, int):
        devices = [device(f"gpu-{number}") for number in range(devices)]
    pool = {"name": name or node, "generation": 1, "resourceSliceCount": 1} | (pool or {})
    spec = {"driver": DRIVER, "pool": pool, "devices": devices} | spec
    return dra("ResourceSlice", name or node, **spec, **({"nodeName": node} if node else {}))


def asking(count=1, *expressions, of="gpu", **fields):
    """Return the body of a request. A count of None asks for all."""
    amount = {"count": count} if count else {"allocationMode": "All"}
    return {"deviceClassName": of, "selectors": cel(*expressions), **amount, **fields}


def claim_spec(*requests, **fields):
    """Each request is a body, or a list of alternatives. They are named r0, r1 and a0, a1."""

    def named(number, request):
        if isinstance(request, dict):
            return {"name": f"r{number}", "exactly": request}
        alternatives = [each | {"name": f"a{n}"} for n, each in enumerate(request)]
        return {"name": f"r{number}", "firstAvailable": alternatives}

    return {"devices": {"requests": [named(*each) for each in enumerate(requests)], **fields}}


def claim(name, *requests, namespace="default", **fields):
    return dra("ResourceClaim", name, namespace, **claim_spec(*requests or [asking()], **fields))


def template(name, *requests, namespace="default", **fields):
    spec = claim_spec(*requests or [asking()], **fields)
    return dra("ResourceClaimTemplate", name, namespace, spec=spec)


def allocation(node, *names, pool=None, **fields):
    """Return the `status.allocation` that gives a claim's first request these devices."""
    results = [
        {"request": "r0", "driver": DRIVER, "pool": pool or node, "device": name, **fields}
        for name in names
    ]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}}


def pod_with(name, *claims, templates=(), cpu="100m", **fields):
    entries = [{"name": f"c{n}", "resourceClaimName": each} for n, each in enumerate(claims)]
    entries += [{"name": f"t{n}", "resourceClaimTemplateName": t} for n, t in enumerate(templates)]
    return pod_manifest(name, cpu, resourceClaims=entries, **fields)


def at_least(memory):
    return f'device.capacity["{DRIVER}"].memory.compareTo(quantity("{memory}")) >= 0'


def having(attribute, value):
    return f'device.attributes["{DRIVER}"].{attribute} == {msgspec.json.encode(value).decode()}'
