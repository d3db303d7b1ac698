"""Watches the objects of dynamic resource allocation, once the cluster has a DeviceClass."""

import asyncio
import time
from typing import Any

from podyard.kube.api import Api
from podyard.kube.informer import OptionalInformer
from podyard.model.kinds import (
    CLAIM_TEMPLATES,
    DEVICE_CLASSES,
    RESOURCE_CLAIMS,
    RESOURCE_SLICES,
    TAINT_RULES,
    Kind,
    T,
)
from podyard.model.pod import Pod
from podyard.scheduler.scheduler import Scheduler
from podyard.scheduler.values.devices import DevicesUnreadable

_POLL_SECONDS = 0.02
_PATIENCE = 60.0  # for a watch to recover, before pods with claims give up their nominations


class _Informer(OptionalInformer[T]):
    """An informer that reports a missing API or permission, and may wait until it is wanted."""

    def __init__(self, api: Api, kind: Kind[T], watches: "DeviceWatches") -> None:
        super().__init__(api, kind)
        self._watches = watches
        self.on_recovery(watches.review)

    async def run(self) -> None:
        classes, wanted = self._watches.classes, self._watches.wanted
        if self is not classes:
            await classes.synced.wait()
            if not wanted.is_set():
                self.synced.set()
                await wanted.wait()
        # Until the rules are known, a tainted device would pass for a good one.
        while self.kind is RESOURCE_SLICES and self._watches.rules_are_behind:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        await super().run()

    async def _waited_out(self, error: Any) -> bool:
        asyncio.get_running_loop().call_soon(self._watches.review)  # by then `missing` is set
        return await super()._waited_out(error)


class DeviceWatches:
    """The informers of devices, which feed the scheduler. Once listed, they stop no other pod."""

    def __init__(self, api: Api, scheduler: Scheduler) -> None:
        self.wanted = asyncio.Event()
        self._scheduler = scheduler
        self._failing_since: float | None = None
        self.classes = _Informer(api, DEVICE_CLASSES, self)
        self.claims = _Informer(api, RESOURCE_CLAIMS, self)
        self._needed: list[_Informer[Any]] = [
            self.classes,
            self.claims,
            _Informer(api, RESOURCE_SLICES, self),
        ]
        self._rules = [_Informer(api, kind, self) for kind in TAINT_RULES]
        self.all = [*self._needed, _Informer(api, CLAIM_TEMPLATES, self), *self._rules]
        for informer in self.all:
            informer.subscribe(scheduler.observe, scheduler.forget)
        self.classes.subscribe(lambda _: self.wanted.set(), lambda _: None)

    @property
    def current(self) -> bool:
        """Return whether classes, claims, slices and any taint rules are all being followed."""
        return not (any(informer.problem for informer in self._needed) or self.rules_are_behind)

    @property
    def rules_are_behind(self) -> bool:
        """Return whether there may be a DeviceTaintRule that has not been seen."""
        return any(informer.is_behind for informer in self._rules)

    def see(self, pod: Pod) -> None:
        """Begin to watch once a pod has claims, even if there is no class."""
        if pod.devices and (pod.devices.claims or pod.devices.extended_claim):
            self.wanted.set()

    def review(self) -> None:
        """Tell the scheduler whether a kind is out of reach, so that waiting pods can say so."""
        why = next((each.missing for each in self._needed if each.missing), None)
        failing = [each for each in (*self._needed, *self._rules) if each.is_behind]
        if not (failing and self.wanted.is_set()):
            self._failing_since = None
        elif self._failing_since is None:
            self._failing_since = time.monotonic()
        elif time.monotonic() > self._failing_since + _PATIENCE:  # no claim can be written
            why = why or f"podyard's watch of {failing[0].kind.plural} is out of date"
        if why:
            self._scheduler.observe(DevicesUnreadable(why))
        else:
            self._scheduler.forget(DevicesUnreadable())
