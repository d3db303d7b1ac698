"""Sharing the `preempt` queue among namespaces, and writing nominations through it in batches."""

from collections.abc import Callable, Sequence

from podyard.daemon.binding.cycle import BindingCycle
from podyard.daemon.core.dispatch import Loss, TaskFailed, Work, ref
from podyard.kube.pods import Target
from podyard.scheduler.values.steps import in_batches
from podyard.tasks import FairSlots
from podyard.workers.tasks.nominate import NOMINATE, Nomination

_TASKS_AT_ONCE = 8  # the rest wait here, where they can still be called off
_TASKS_PER_NAMESPACE = 2  # so that one whose calls hang leaves slots for the rest


class NotNow(Exception):
    """The task must not be sent at the moment."""


class PreemptQueue:
    """Limits the tasks that are on the `preempt` queue at once."""

    def __init__(self, cycle: BindingCycle) -> None:
        self._context, self._size = cycle.context, cycle.batch_size
        self.slots = FairSlots(_TASKS_AT_ONCE, _TASKS_PER_NAMESPACE)

    async def nominate_all(
        self, namespace: str, uids: Sequence[str], node_of: Callable[[str], str | None]
    ) -> None:
        """Send any number of pods in batches, one at a time, which leaves a slot for evictions."""
        for batch in in_batches(uids, self._size):
            await self.nominate(namespace, batch, node_of)

    async def nominate(
        self, namespace: str, uids: Sequence[str], node_of: Callable[[str], str | None]
    ) -> set[str]:
        """Try once to name a node on each pod of a batch. Return the UIDs of those done.

        `node_of` is asked just before a write is sent, and returns None if none is wanted any more.
        """
        context = self._context

        def work(_: Loss | None = None) -> Work[list[Nomination]]:
            pods = filter(None, map(context.scheduler.view.pending.get, uids))
            wanted = [(pod, node) for pod in pods if (node := node_of(pod.uid)) is not None]
            if not (wanted and context.may_act):
                raise NotNow
            nominations = [Nomination(Target.of(pod), node) for pod, node in wanted]
            return Work(nominations, [ref(pod) for pod, _ in wanted])

        try:
            async with self.slots.one(namespace):
                return await context.dispatcher.do(NOMINATE, work(), work)
        except (NotNow, TaskFailed):
            return set()
