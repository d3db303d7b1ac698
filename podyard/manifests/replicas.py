"""Setting a workload against the pods that it already has: which end, and how many are missing.

One that was dumped from a cluster ends no pod. One that a user wrote is an update to apply.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from podyard.manifests.workloads import Workload, node_of_daemon
from podyard.model.meta import Labels
from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.scheduler.scheduler import Scheduler
from podyard.settings.schema import Settings
from podyard.text import counted


class Scaling(NamedTuple):
    """What a workload's controller would do to its pods."""

    ended: list[Pod]
    missing: int
    suffixes: Iterable[int | str]  # for the new pods' names: numbers, or a DaemonSet's nodes


class PodsByLabels:
    """Finds pods as operators do. Every pod must be added before the first is looked for."""

    def __init__(self) -> None:
        self._pods: list[Pod] = []
        self._indexes: dict[tuple[str, ...], dict[tuple[str | None, ...], list[Pod]]] = {}

    def add(self, pod: Pod) -> None:
        """Make the pod one that can be found."""
        self._pods.append(pod)

    def find(self, namespace: str, labels: Labels) -> list[Pod]:
        """Return the namespace's pods that have all these labels."""
        keys = tuple(labels)
        if keys not in self._indexes:
            self._indexes[keys] = defaultdict(list)
            for pod in self._pods:
                self._indexes[keys][pod.namespace, *map(pod.labels.get, keys)].append(pod)
        return self._indexes[keys].get((namespace, *labels.values()), [])


def plan(
    workload: Workload,
    model: Pod,
    owned: Sequence[Pod],
    nodes: Sequence[str] | None,
    warnings: list[str],
) -> Scaling:
    """Return which of the workload's pods end, and which it lacks.

    `model` is a pod made from its template. `nodes` are those that a DaemonSet belongs on.
    """
    manifest = workload.manifest
    alive = [pod for pod in owned if not (pod.finished or pod.terminating)]
    current = [pod for pod in alive if _made_like(pod, model, daemon=nodes is not None)]
    if len(current) < len(alive):
        differ = f"the template of {manifest.title} differs from {len(alive) - len(current)}"
        if manifest.stored:
            current = alive
        fate = "are kept" if manifest.stored else "are replaced"
        warnings.append(f"{differ} of its {counted(len(alive), 'pod')}; those {fate}")
    if current:
        workload.join(current[0])

    suffixes: Iterable[int | str]
    if nodes is None:
        wanted, suffixes = workload.wanted(owned), workload.numbers()
        kept = sorted(current, key=lambda pod: _removal_order(workload, pod))[:wanted]
        missing = wanted - len(kept)
    else:
        eligible = set(nodes)
        kept = [pod for pod in current if node_of_daemon(pod) in eligible]
        suffixes = sorted(eligible - set(map(node_of_daemon, kept)))
        missing = len(suffixes)
    staying = {pod.uid for pod in (alive if manifest.stored else kept)}
    return Scaling([pod for pod in alive if pod.uid not in staying], missing, suffixes)


def nodes_for(daemon: Pod, nodes: Iterable[Node]) -> list[str]:
    """Return the nodes on which a DaemonSet would make this pod."""
    scheduler = Scheduler(Settings())
    for node in nodes:
        scheduler.observe(node)
    return [node.name for node in scheduler.view.capacity.eligible([daemon]).values()]


def _made_like(pod: Pod, model: Pod, daemon: bool) -> bool:
    have, want = pod.shape, model.shape
    return (
        have.requests == want.requests
        and have.node_selector == want.node_selector
        and (daemon or have.affinity.node_affinity == want.affinity.node_affinity)
    )


def _removal_order(workload: Workload, pod: Pod) -> tuple[float, ...]:
    """Return a sort key. When a workload shrinks, the pods that sort last go."""
    ordinal = pod.name.rpartition("-")[2]
    if workload.kind == "StatefulSet" and ordinal.isdecimal():
        return (int(ordinal),)
    return not pod.node, pod.created
