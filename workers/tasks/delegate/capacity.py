"""Whether a Job's pods fit a cluster's free capacity, by the filters that place real pods."""

import asyncio
import time
from collections.abc import Iterable

from msgspec.structs import replace

from podyard.kube.api import Api
from podyard.kube.watch import list_all
from podyard.manifests.pods import PodRequest, pod_of, without_ephemeral_volumes
from podyard.model.kinds import BUDGETS, PLACEMENT_KINDS
from podyard.model.pod import Pod
from podyard.scheduler.scheduler import Scheduler
from podyard.scheduler.view import SchedulerView
from podyard.settings.schema import Settings
from podyard.tasks import in_thread
from podyard.workers.tasks.delegate.job import Json

MAX_PODS = 1000  # a larger Job is taken not to fit, since its pods are placed one by one
ARRIVAL_SECONDS = 15.0  # for which capacity is kept for a pod that is not seen yet

_FRESH_SECONDS = 2.0


def needs_of(job: Json) -> PodRequest:
    """Return the pods that the Job has once it is running. Raises BadInput."""
    pod, copies, warnings = pod_of(job)
    return PodRequest(without_ephemeral_volumes(pod), copies, warnings)


def places_for(
    view: SchedulerView, job: str, needs: PodRequest, after: Iterable[Pod] = ()
) -> list[tuple[Pod, str]] | None:
    """Return made-up pods for the Job, each with its node, or None unless they all fit.

    The pods of `after` have yet to be placed, and go first.
    """
    if needs.copies > MAX_PODS:
        return None
    pods = [_alone(replace(needs.pod, uid=f"admitted/{job}/{n}")) for n in range(needs.copies)]
    nodes = view.what_if.admission(pods, map(_alone, after))
    return None if nodes is None else list(zip(pods, nodes, strict=True))


def _alone(pod: Pod) -> Pod:
    """Return the pod without its gang, in which it would count as a member that is placed."""
    return replace(pod, gang=None)


def _admit(scheduler: Scheduler, job: str, needs: PodRequest) -> bool:
    places = places_for(scheduler.view, job, needs)
    for pod, node in places or ():
        scheduler.admit(pod, node)
    return places is not None


class RemoteCapacity:
    """Another cluster as it was listed lately, less its waiting pods and what we have sent it."""

    def __init__(self) -> None:
        self._scheduler = Scheduler(Settings())
        self._listed_at = float("-inf")
        self._sent: dict[str, tuple[float, PodRequest]] = {}  # by the Job's name
        self._turn = asyncio.Lock()

    async def admit(self, api: Api, job: Json) -> bool:
        """Return whether the Job fits, and if so count it, once only. Raises PodyardError."""
        name, needs = job["metadata"]["name"], await in_thread(lambda: needs_of(job))
        async with self._turn:
            now = time.monotonic()
            if now - self._listed_at > _FRESH_SECONDS:
                self._sent = {k: v for k, v in self._sent.items() if now - v[0] < ARRIVAL_SECONDS}
                kinds = (kind for kind in PLACEMENT_KINDS if kind is not BUDGETS)
                lists = await asyncio.gather(*(list_all(api, kind) for kind in kinds))
                items = (event.item for found, _ in lists for event in found if event.item)
                self._scheduler = await in_thread(lambda: self._build(items))
                self._listed_at = time.monotonic()
            if name in self._sent or _admit(self._scheduler, name, needs):
                self._sent[name] = now, needs
            return name in self._sent

    def _build(self, items: Iterable[Pod]) -> Scheduler:
        scheduler, waiting = Scheduler(Settings()), []
        scheduler.set_time(time.time())
        for item in items:
            if isinstance(item, Pod) and item.controller:
                self._sent.pop(item.controller.name, None)
            if isinstance(item, Pod) and item.needs_node:
                waiting.append(item)
            else:
                scheduler.observe(item)
        for pod in map(_alone, waiting):
            if nodes := scheduler.view.what_if.admission([pod]):
                scheduler.admit(pod, nodes[0])
        for name, (_, needs) in self._sent.items():
            _admit(scheduler, name, needs)
        return scheduler
