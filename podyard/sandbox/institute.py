"""Describes the demo's cluster: a small institute's nodes and shares, and its people's work."""

import itertools
import random
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from podyard.model.maintenance import MAINTENANCE, spell
from podyard.model.submission import GPU, Submission
from podyard.sandbox.nodes import ZONE, node

RACK = "example.org/rack"
SETTINGS = {
    "shares": {
        "science": {"guarantee": {GPU: 48}},
        "vision": {"parent": "science", "guarantee": {GPU: 32}},
        "nlp": {"parent": "science", "guarantee": {GPU: 16}},
        "genomics": {"weight": 2},
        "students": {"caps": {GPU: 4}},
    },
    "topology": {"levels": [RACK]},
    # A demo lasts minutes, so nothing should take as long as it does by default.
    "backfill": {"reserveAfter": "0s"},
    "fairness": {"minRunTime": "1m"},
    "maintenance": {"drainAhead": "10m"},
}
PEOPLE = {
    "vision": ("vision-1", "vision-2"),
    "nlp": ("nlp-1", "nlp-2"),
    "genomics": ("genomics-1",),
    "students": ("student-1", "student-2", "student-3"),
}

_GPU_NODE = {"cpu": "64", "memory": "512Gi", GPU: "8"}
_CPU_NODE = {"cpu": "32", "memory": "128Gi"}
_WINDOW_IN, _WINDOW_FOR = 1200, 600
_FAILING = 0.08
# How often it comes, its namespace and name, the most that it runs in seconds, and what it asks.
_WORK: tuple[tuple[int, str, str, int, dict[str, Any]], ...] = (
    (1, "vision", "pretrain", 240, {"nodes": 4, "gpus": 8, "same_topology": RACK}),
    (2, "vision", "segment", 180, {"nodes": 2, "gpus": 8, "same_topology": RACK}),
    (3, "vision", "evaluate", 60, {"gpus": 2}),
    (3, "nlp", "sweep", 120, {"array": 8, "gpus": 1}),
    (2, "nlp", "finetune", 180, {"nodes": 2, "gpus": 4}),
    (3, "genomics", "align", 60, {"array": 16, "cpus": "8", "memory": "16Gi"}),
    (1, "genomics", "assemble", 300, {"cpus": "16", "memory": "96Gi"}),
    (3, "students", "homework", 90, {"gpus": 2}),
)


def nodes(window: bool) -> list[dict[str, Any]]:
    """Return two racks of 32 GPUs and one without. With `window`, two nodes are soon to close."""
    gpu_nodes = [node(f"gpu-{n + 1}", 0, _GPU_NODE) for n in range(8)]
    cpu_nodes = [node(f"cpu-{n + 1}", 0, _CPU_NODE) for n in range(4)]
    for number, each in enumerate(gpu_nodes + cpu_nodes):
        each["metadata"]["labels"] |= {RACK: f"rack-{number // 4 + 1}", ZONE: "zone-a"}
    start = (time.time() + _WINDOW_IN) // 60 * 60
    for each in gpu_nodes[-2:] if window else ():
        each["metadata"]["annotations"] = {MAINTENANCE: spell([(start, start + _WINDOW_FOR)])}
    return gpu_nodes + cpu_nodes


def namespaces() -> list[dict[str, Any]]:
    """Return the manifest of each group's namespace."""
    return [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": n}} for n in PEOPLE]


def arrivals(chance: random.Random) -> Iterator[Submission]:
    """Yield jobs without end: first one of each kind, and then at random. A few of them fail."""
    weights = [kind[0] for kind in _WORK]
    later = (chance.choices(_WORK, weights)[0] for _ in itertools.count())
    for number, (_, namespace, name, limit, asks) in enumerate(itertools.chain(_WORK, later), 1):
        seconds, status = round(limit * chance.uniform(0.4, 0.95)), int(chance.random() < _FAILING)
        usual = Submission(
            name=f"{name}-{number}",
            namespace=namespace,
            image="busybox",
            words=("sh", "-c", f"sleep {seconds}; exit {status}"),
            cpus=str(4 * asks.get("gpus", 1)),
            memory=f"{32 * asks.get('gpus', 1)}Gi",
            seconds=limit,
            ttl=300,
            user=chance.choice(PEOPLE[namespace]),
        )
        yield replace(usual, **asks)
