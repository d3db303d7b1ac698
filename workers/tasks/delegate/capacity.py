"""Whether a Job's pods fit a cluster's free room, by the rules that place real pods."""

import asyncio
import time
from collections.abc import Iterable

from msgspec.structs import replace

from podyard.kube.api import Api
from podyard.kube.watch import list_all
from podyard.manifests.pods import Asked, pod_of, without_ephemeral_volumes
from podyard.model.kinds import BUDGETS, PLACEMENT_KINDS
from podyard.model.pod import Pod
from podyard.scheduler.filters import pool, registry
from podyard.scheduler.scheduler import Scheduler
from podyard.scheduler.scores.ranking import best_row
from podyard.scheduler.state.cluster import AllocationKind, Cluster
from podyard.settings.schema import Settings
from podyard.tasks import in_thread
from podyard.workers.tasks.delegate.job import Json

MAX_PODS = 1000  # a larger Job is taken not to fit, since its pods are placed one by one
ARRIVAL_SECONDS = 15.0  # that room is kept for a pod that is not seen yet

_FRESH_SECONDS = 2.0
_ANY_POOL = tuple(rule for rule in registry.RULES if rule is not pool.rejections)


def needs_of(job: Json) -> Asked:
    """Once it is running. Raises BadInput."""
    pod, copies, warnings = pod_of(job)
    return Asked(without_ephemeral_volumes(pod), copies, warnings)


def allocate(cluster: Cluster, job: str, needs: Asked) -> list[str] | None:
    """Room for all of its pods, and the UIDs that it is claimed under, or else for none."""
    if needs.copies > MAX_PODS:
        return None
    uids: list[str] = []
    for number in range(needs.copies):
        pod = replace(needs.pod, uid=f"admitted/{job}/{number}")
        if not allocate_one(cluster, pod):
            for uid in uids:
                cluster.remove(uid)
            return None
        uids.append(pod.uid)
    return uids


def allocate_one(cluster: Cluster, pod: Pod) -> bool:
    pod = replace(pod, gang=None)  # or it would count as a member that is placed
    ours = pod.scheduler == cluster.settings.scheduler_name  # the pool confines no other's pods
    refused = registry.rejected_nodes(cluster, pod, registry.RULES if ours else _ANY_POOL)
    if refused.all() or (ours and registry.held(cluster, pod)):
        return False
    node = cluster.table.nodes[best_row(cluster, pod, ~refused)].name
    cluster.allocate(pod, node, AllocationKind.ADMISSION)
    return True


class RemoteRoom:
    """Another cluster as it was listed lately, less its waiting pods and what we have sent it."""

    def __init__(self) -> None:
        self._cluster = Cluster(Settings())
        self._listed_at = float("-inf")
        self._sent: dict[str, tuple[float, Asked]] = {}  # by the Job's name
        self._turn = asyncio.Lock()

    async def admit(self, api: Api, job: Json) -> bool:
        """Asking twice for one Job takes its room once. Raises PodyardError."""
        name, needs = job["metadata"]["name"], await in_thread(lambda: needs_of(job))
        async with self._turn:
            now = time.monotonic()
            if now - self._listed_at > _FRESH_SECONDS:
                self._sent = {k: v for k, v in self._sent.items() if now - v[0] < ARRIVAL_SECONDS}
                kinds = (kind for kind in PLACEMENT_KINDS if kind is not BUDGETS)
                lists = await asyncio.gather(*(list_all(api, kind) for kind in kinds))
                items = (event.item for found, _ in lists for event in found if event.item)
                self._cluster = await in_thread(lambda: self._build(items))
                self._listed_at = time.monotonic()
            if name in self._sent or allocate(self._cluster, name, needs) is not None:
                self._sent[name] = now, needs
            return name in self._sent

    def _build(self, items: Iterable[Pod]) -> Cluster:
        scheduler, waiting = Scheduler(Settings()), []
        for item in items:
            if isinstance(item, Pod) and item.controller:
                self._sent.pop(item.controller.name, None)
            if isinstance(item, Pod) and item.needs_node:
                waiting.append(item)
            else:
                scheduler.observe(item)
        for pod in waiting:
            allocate_one(scheduler.cluster, pod)
        for name, (_, needs) in self._sent.items():
            allocate(scheduler.cluster, name, needs)
        return scheduler.cluster
