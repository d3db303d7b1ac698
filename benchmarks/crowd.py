"""Filling a cluster with running pods in seconds, where the API server would take many minutes.

One pod is made through the API server. Copies of it, as stored, are written straight to etcd.
"""

import itertools
import multiprocessing
import uuid
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import grpc

from benchmarks import job_pods
from benchmarks.cluster import Cluster
from benchmarks.job_pods import Marks
from benchmarks.waiting import Failed
from benchmarks.workloads import node_name, pod
from podyard.kube.api import MERGE_PATCH
from podyard.sandbox.cluster import Manifest, create_all

# PodSecurity has the API server list all pods for itself, which takes time and memory.
API_FLAG = "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,PodSecurity"

_NAMESPACE = "crowd"
_PODS = f"/api/v1/namespaces/{_NAMESPACE}/pods"
_PUTS_AT_ONCE = 128  # the most that etcd takes in a transaction


class Copies(NamedTuple):
    """An object in etcd, and for each copy the texts that replace `old`, at the same lengths."""

    key: str
    old: tuple[str, ...]
    new: list[tuple[str, ...]]


async def fill(cluster: Cluster, nodes: int, count: int) -> int:
    """Spread so many pods evenly over the nodes. Returns the bytes of JSON that one comes to."""
    api, model = cluster.api, job_pods.job_pod(0)
    model["metadata"]["namespace"], model["spec"]["nodeName"] = _NAMESPACE, node_name(0)
    path = f"{_PODS}/{model['metadata']['name']}"
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": _NAMESPACE}}
    await create_all(api, [namespace])
    await create_all(api, [model])
    status = {"status": job_pods.running(model)}
    size = len(await api.call("PATCH", f"{path}/status", status, content_type=MERGE_PATCH))
    uid = (await api.get(path))["metadata"]["uid"]

    old = (*Marks.of(0), node_name(0), uid)
    new = [(*Marks.of(n), node_name(n % nodes), str(uuid.uuid4())) for n in range(1, count)]
    await write(cluster, [Copies(f"/registry/pods/{_NAMESPACE}/{Marks.of(0).name}", old, new)])
    page = await api.get(_PODS, {"limit": 1})
    if (served := 1 + page["metadata"].get("remainingItemCount", 0)) != count:
        raise Failed(f"the API server has {served} of the {count} pods written to etcd")
    return size


def outlines(nodes: int, count: int) -> list[Manifest]:
    """As much of those pods as the audit needs. Listing them would take minutes."""
    return [
        pod(f"crowd-{n}", job_pods.requests(Marks.of(n)), nodeName=node_name(n % nodes))
        for n in range(count)
    ]


async def write(cluster: Cluster, copies: list[Copies]) -> None:
    cluster.plane.stop_api()  # reading them all at its start is cheaper than watching them come
    # In a process of its own: once gRPC has run in this one, the children that we fork may abort.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
        for each in copies:
            apart.submit(_write_copies, cluster.plane.etcd_socket, each).result()
    cluster.plane.start_api(patience=600)
    await cluster.warm()


def _write_copies(socket: Path, copies: Copies) -> None:
    key, old = copies.key.encode(), [text.encode() for text in copies.old]

    def puts(stored: bytes) -> Iterator[bytes]:
        for new in copies.new:
            own_key, value = key, stored
            for before, after in zip(old, map(str.encode, new), strict=True):
                own_key, value = own_key.replace(before, after), value.replace(before, after)
            put = _field(1, own_key) + _field(2, value)
            yield _field(2, _field(2, put))  # TxnRequest.success, RequestOp.request_put

    with grpc.insecure_channel(f"unix:{socket}", [("grpc.default_authority", "localhost")]) as link:
        found = link.unary_unary("/etcdserverpb.KV/Range")(_field(1, key), timeout=60)
        left = puts(found[found.index(b"k8s\0") :].removesuffix(b"\x20\x01"))  # less the count
        while some := b"".join(itertools.islice(left, _PUTS_AT_ONCE)):
            link.unary_unary("/etcdserverpb.KV/Txn")(some, timeout=60)


def _field(number: int, content: bytes) -> bytes:
    """A protobuf field that holds bytes or a message."""
    head, size = bytearray([number << 3 | 2]), len(content)
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + content
