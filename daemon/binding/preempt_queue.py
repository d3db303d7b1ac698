"""Sharing the `preempt` queue among namespaces, and writing nominations through it in batches."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from podyard.daemon.binding.cycle import BindingCycle
from podyard.daemon.core.dispatch import Loss, TaskFailed, Work, ref
from podyard.kube.pods import Target
from podyard.workers.tasks.nominate import NOMINATE, Nomination

_TASKS_AT_ONCE = 8  # the rest wait here, where they can still be called off
_TASKS_PER_NAMESPACE = 2  # so that one whose calls hang leaves slots for the rest


class NotNow(Exception):
    """The task must not be sent at the moment."""


class PreemptQueue:
    """Limits the tasks that are on the `preempt` queue at once."""

    def __init__(self, cycle: BindingCycle) -> None:
        self._context, self._size = cycle.context, cycle.batch_size
        self._slots = asyncio.Semaphore(_TASKS_AT_ONCE)
        self._namespace_slots = WeakValueDictionary[str, asyncio.Semaphore]()

    @asynccontextmanager
    async def slot(self, namespace: str) -> AsyncIterator[None]:
        """Wait for the namespace's turn to have a task on the queue."""
        own = self._namespace_slots.setdefault(namespace, asyncio.Semaphore(_TASKS_PER_NAMESPACE))
        async with own, self._slots:
            yield

    async def nominate(
        self, namespace: str, uids: Sequence[str], node_of: Callable[[str], str | None]
    ) -> set[str]:
        """Try once to name a node on each of these pending pods. Return the UIDs of those done.

        `node_of` is asked just before a write is sent, and returns None if none is wanted any more.
        """
        batches = (uids[at : at + self._size] for at in range(0, len(uids), self._size))
        done = await asyncio.gather(*(self._send(namespace, each, node_of) for each in batches))
        return set[str]().union(*done)

    async def _send(
        self, namespace: str, uids: Sequence[str], node_of: Callable[[str], str | None]
    ) -> set[str]:
        context = self._context

        def work(_: Loss | None = None) -> Work[list[Nomination]]:
            pods = filter(None, map(context.scheduler.view.pending.get, uids))
            wanted = [(pod, node) for pod in pods if (node := node_of(pod.uid)) is not None]
            if not (wanted and context.may_act):
                raise NotNow
            nominations = [Nomination(Target.of(pod), node) for pod, node in wanted]
            return Work(nominations, [ref(pod) for pod, _ in wanted])

        try:
            async with self.slot(namespace):
                return await context.dispatcher.do(NOMINATE, work(), work)
        except (NotNow, TaskFailed):
            return set()
