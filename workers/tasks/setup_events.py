"""Reads from events how the setup of bound pods is going, which their status does not show."""

from datetime import datetime

import msgspec

from podyard.kube.errors import ApiError
from podyard.model.decoding import decode
from podyard.model.meta import Value, Wire, epoch_seconds
from podyard.model.trouble import Trouble
from podyard.workers.task import Task, WorkerContext

_FAILURES = (
    "FailedAttachVolume",
    "FailedMount",
    "FailedMapVolume",
    "FailedPrepareDynamicResources",
    "FailedCreatePodContainer",
    "FailedCreatePodSandBox",
    "NetworkNotReady",
)
# Images are pulled only once the volumes and the sandbox are ready.
_PROGRESS = ("Pulling", "Pulled", "VolumePermissionChangeInProgress")
# A selector cannot list the reasons that we want, so it leaves out the commonest of the rest.
_SELECTOR = "involvedObject.kind=Pod" + "".join(
    f",reason!={reason}" for reason in ("Scheduled", "FailedScheduling", "Created", "Started")
)
_PAGE = 1000
_LONGEST_MESSAGE = 1024


class SetupQuery(Value, frozen=True):
    """Names the pods of one namespace whose events are wanted."""

    namespace: str
    uids: frozenset[str]


class SetupEvents(Value, frozen=True):
    """Holds what the latest event of each pod says, by UID. A pod that has none is left out."""

    failures: dict[str, Trouble] = msgspec.field(default_factory=dict)
    progressing: frozenset[str] = frozenset()
    error: str = ""


class _Subject(Wire, frozen=True):
    uid: str = ""


class _Event(Wire, frozen=True):
    involved_object: _Subject
    reason: str = ""
    message: str = ""
    last_timestamp: datetime | None = None
    event_time: datetime | None = None

    @property
    def order(self) -> tuple[float, bool]:
        """Return the sort key. Times are in whole seconds, and a tie goes to progress."""
        time = self.last_timestamp or self.event_time
        return epoch_seconds(time) if time else 0.0, self.reason in _PROGRESS


class _ListMetadata(Wire, frozen=True):
    next_page: str = msgspec.field(default="", name="continue")


class _EventList(Wire, frozen=True):
    metadata: _ListMetadata
    items: list[_Event] | None = None


async def _read(context: WorkerContext, pods: SetupQuery) -> SetupEvents:
    """List the namespace's events once for all the pods, since any query scans them all."""
    path = f"/api/v1/namespaces/{pods.namespace}/events"
    query = {"fieldSelector": _SELECTOR, "limit": str(_PAGE)}
    events: list[_Event] = []
    while True:
        try:
            body = await context.api.call("GET", path, query=query, tries=3)
        except ApiError as error:
            if error.status != 403:
                raise
            return SetupEvents(error=f"{error}; config/rbac.yaml grants it")
        page = decode(body, _EventList)
        events += (event for event in page.items or () if event.involved_object.uid in pods.uids)
        if not page.metadata.next_page:
            return _summarise(events)
        query["continue"] = page.metadata.next_page


def _summarise(events: list[_Event]) -> SetupEvents:
    latest = {
        event.involved_object.uid: event
        for event in sorted(events, key=lambda event: event.order)
        if event.reason in _FAILURES + _PROGRESS
    }
    failures = {
        uid: Trouble(event.reason, event.message[:_LONGEST_MESSAGE])
        for uid, event in latest.items()
        if event.reason in _FAILURES
    }
    return SetupEvents(failures, frozenset(latest.keys() - failures.keys()))


READ_SETUP_EVENTS = Task(
    "read-setup-events", "alive", _read, SetupQuery, SetupEvents, deadline=120.0
)
