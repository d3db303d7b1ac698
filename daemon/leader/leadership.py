"""Defines leadership, and the kind that needs no election. `election` has the one with a Lease."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from podyard.model.pod import Pod


class LeaseHandover(NamedTuple):
    """Says in what state the last leader left its binds."""

    clean: bool  # the last leader left no bind in flight
    seen: int = 0  # if clean, the version of the last pod change that it knew of


class StuckRecord(msgspec.Struct):
    """Lists the only nodes that a leader's Bindings can name, for some pods and namespaces."""

    pods: dict[str, tuple[str, ...]] = {}
    namespaces: dict[str, tuple[str, ...]] = {}
    term: int = -1  # the Lease's count of transitions, since a record holds for one term only

    @staticmethod
    def key(pod: Pod) -> str:
        """Return the key of this version of the pod in `pods`."""
        return f"{pod.uid}@{pod.version}"

    def nodes_of(self, pod: Pod) -> tuple[str, ...] | None:
        """Return the nodes that the pod's Bindings can name, or None if the record does not say."""
        return self.pods.get(self.key(pod), self.namespaces.get(pod.namespace))


class Leadership(ABC):
    """Says whether this supervisor leads, and holds what one leader passes to the next."""

    def __init__(self) -> None:
        self.leading = False
        self.paused = False
        self.gives_way = False  # our watches fail, and those of a standby work
        self.handover = LeaseHandover(clean=False)  # how this term began
        self.inherited = StuckRecord()  # from the term before
        self.leader_alive = False  # another supervisor has been seen to renew the Lease
        self.leader_address: str | None = None  # the URL of another supervisor that leads
        self._subscribers: list[Callable[[], None]] = []

    @property
    def valid(self) -> bool:
        """Return whether it is certain, at this instant, that nobody else leads."""
        return self.leading

    def on_change(self, call: Callable[[], None]) -> None:
        """Register a callback for changes of the leader, the pause or the Lease's validity."""
        self._subscribers.append(call)

    def _notify(self) -> None:
        for call in self._subscribers:
            call()

    @abstractmethod
    async def acquire(self) -> None:
        """Wait until we lead."""

    @abstractmethod
    async def hold(self) -> None:
        """Keep leading, and return when another supervisor has taken over or is to."""

    @abstractmethod
    async def release(self, handover: LeaseHandover) -> None:
        """Stop leading, and leave the handover for the next leader."""

    @abstractmethod
    async def set_paused(self, paused: bool) -> None:
        """Pause or resume, and record that where the next leader will find it."""

    @abstractmethod
    async def record_stuck(self, record: StuckRecord) -> None:
        """Leave the record for the next leader, in place of any other. May raise ApiError."""


class NoElection(Leadership):
    """Leads at once: in a dry run, or when the operator sees to it that only one daemon runs."""

    def __init__(self, state_folder: Path, handover: LeaseHandover) -> None:
        super().__init__()
        self._pause_file = state_folder / "paused"
        self.paused = self._pause_file.exists()
        self.handover = handover

    async def acquire(self) -> None:
        """Lead at once."""
        self.leading = True

    async def hold(self) -> None:
        """Wait for ever, since nobody can take over."""
        await asyncio.Future()

    async def release(self, handover: LeaseHandover) -> None:
        """Stop leading."""
        self.leading = False

    async def record_stuck(self, record: StuckRecord) -> None:
        """Keep nothing: with no Lease, nothing shows that no other daemon has led in between."""

    async def set_paused(self, paused: bool) -> None:
        """Record the pause as a file in the state folder."""
        if paused:
            self._pause_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._pause_file.touch()
        else:
            self._pause_file.unlink(missing_ok=True)
        self.paused = paused
        self._notify()
