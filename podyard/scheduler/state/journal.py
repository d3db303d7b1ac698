"""A cluster's state as a series of changes, from which another process keeps a copy of it.

The copy judges a pod as the original would. While nobody reads the journal it costs one set entry
for each pod that comes or goes, and past a limit nothing.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.model.shape import shared
from podyard.scheduler.state.cluster import Cluster, Entry
from podyard.scheduler.state.moves import Moves
from podyard.scheduler.state.reservations import Reservations
from podyard.scheduler.state.shares import Shares
from podyard.scheduler.values.journal import STORED, JournalPage
from podyard.settings.schema import RELOADABLE, Settings

_PER_PAGE = 2000
_SLACK = 20_000  # changes that a journal may hold beyond twice the size of the state


class Journal:
    """The changes that a copy has yet to be sent. It hears only of committed ones."""

    def __init__(self, cluster: Cluster, *, follows: bool = True) -> None:
        self._cluster = cluster
        self._allowance = 0  # how many more changes to record before it is cheaper to begin again
        self._moved: set[str] = set()
        # By kind's name, namespace and name: the last state of each object that has changed.
        self._stored: dict[tuple[str, str, str], Any] = {}
        self._nodes: dict[str, Node] = {}  # this and the next two: as they were last written
        self._nominees: dict[str, Pod] = {}
        self._plans: dict[str, object] = {}
        self._settings: Settings | None = None
        if follows:
            cluster.subscribe(self._pod_moved)
            for name, kind in STORED.items():
                cluster.store.follow(kind, partial(self._object_changed, name))

    @property
    def open(self) -> bool:
        """Return whether changes are being recorded. If not, `begin` must come before `changes`."""
        return len(self._moved) + len(self._stored) < self._allowance

    def _pod_moved(self, uid: str, before: Entry) -> None:
        if self.open:
            self._moved.add(uid)

    def _object_changed(self, kind: str, old: Any, new: Any) -> None:
        if self.open:
            item = new or old
            self._stored[kind, getattr(item, "namespace", ""), item.name] = item

    def begin(self) -> list[JournalPage]:
        """Return the whole state, for a copy that starts empty, and record changes from now on."""
        cluster = self._cluster
        self._nodes, self._plans = {}, {}
        self._stored = {
            (name, *key): item
            for name, kind in STORED.items()
            for key, item in cluster.store.all(kind).items()
        }
        self._nominees, self._settings = {}, None
        self._moved = {*cluster.bound, *cluster.allocations}
        self._allowance = 3 * (len(self._moved) + len(cluster.nodes) + len(self._stored)) + _SLACK
        pages = self.changes()
        self._allowance = max(self._allowance, _SLACK)
        return pages or [JournalPage()]

    def changes(self) -> list[JournalPage]:
        """Return the changes since the last call. Another thread may encode the pages."""
        cluster, moved = self._cluster, self._moved
        fields: dict[str, list[Any]] = {
            "nodes": [replace(n, images=()) for n in _new(cluster.nodes, self._nodes)],
            "nodes_gone": list(self._nodes.keys() - cluster.nodes.keys()),
            "bound": [cluster.bound[uid] for uid in moved if uid in cluster.bound],
            "allocations": [
                replace(cluster.allocations[uid], victims=())
                for uid in moved
                if uid in cluster.allocations
            ],
            "left": [u for u in moved if u not in cluster.bound and u not in cluster.allocations],
            "nominees": list(_new(cluster.nominees.pods, self._nominees)),
            "nominees_gone": list(self._nominees.keys() - cluster.nominees.pods.keys()),
            **self._plan_changes(),
            "settings": [] if cluster.settings is self._settings else [_encode(cluster.settings)],
            **self._stored_changes(),
        }
        self._settings = cluster.settings
        self._nominees = cluster.nominees.pods.copy()
        self._nodes, self._moved = cluster.nodes.copy(), set()
        self._allowance -= sum(map(len, fields.values()))
        return [
            JournalPage(
                **{name: tuple(items[at : at + _PER_PAGE]) for name, items in fields.items()}
            )
            for at in range(0, max(map(len, fields.values())), _PER_PAGE)
        ]

    def _plan_changes(self) -> dict[str, list[Any]]:
        cluster, before = self._cluster, self._plans
        small = {
            "no_deadlines": cluster.no_deadlines,
            "no_preemption": cluster.no_preemption,
            "moves": tuple(cluster.index(Moves).recent.values()),
        }
        self._plans = {**small, "reservations": cluster.reservations, "forecast": cluster.forecast}
        changes: dict[str, list[Any]] = {
            name: [value] for name, value in small.items() if not before or value != before[name]
        }
        if cluster.reservations is not before.get("reservations"):
            changes["reservations"] = [tuple(cluster.reservations)]
        if cluster.forecast is not before.get("forecast"):
            changes["forecast"] = [replace(cluster.forecast, starts={})]
        return changes

    def _stored_changes(self) -> dict[str, list[Any]]:
        changes: dict[str, list[Any]] = {"stored": [], "stored_gone": []}
        for (kind, namespace, name), last in self._stored.items():
            item: Any = self._cluster.store.get(STORED[kind], name, namespace)
            changes["stored" if item else "stored_gone"].append((kind, item or last))
        self._stored = {}
        return changes


def snapshot(cluster: Cluster) -> list[JournalPage]:
    """Return the whole state, for a copy that will not be kept up to date."""
    return Journal(cluster, follows=False).begin()


def replay(copy: Cluster, page: JournalPage) -> None:
    """Apply a page to a copy."""
    for text in page.settings:
        if text != _encode(copy.settings):
            sent = msgspec.json.decode(text, type=Settings, dec_hook=lambda kind, raw: kind(raw))
            copy.reload(copy.settings.reloaded(sent))
            for uid in list((shares := copy.index(Shares)).payers):
                shares.recount(uid)
    for node in page.nodes:
        copy.set_node(node)
    for name in page.nodes_gone:
        copy.remove_node(name)
    for pod in page.bound:
        copy.add_bound(replace(pod, shape=shared(pod.shape)))
    for allocation in page.allocations:
        copy.put(allocation)
    for uid in page.left:
        copy.remove(uid)
    for pod in page.nominees:
        copy.nominees.put(pod)
    for uid in page.nominees_gone:
        copy.nominees.remove(uid)
    for name, item in page.stored:
        copy.store.put(msgspec.convert(item, STORED[name]))
    for name, item in page.stored_gone:
        copy.store.remove(msgspec.convert(item, STORED[name]))
    for reservations in page.reservations:
        copy.reservations = Reservations(reservations)
    for forecast in page.forecast:
        copy.forecast = forecast
    for why in page.no_deadlines:
        copy.no_deadlines = why
    for why in page.no_preemption:
        copy.no_preemption = why
    for moves in page.moves:
        copy.index(Moves).recent = {move.pod: move for move in moves}
    copy.events.clear()  # nothing waits in a copy


def _encode(settings: Settings) -> str:
    names = (f for f in msgspec.structs.fields(settings) if f.name in RELOADABLE)
    reloadable = {field.encode_name: getattr(settings, field.name) for field in names}
    return msgspec.json.encode(reloadable, enc_hook=float).decode()


def _new(now: Mapping[Any, Any], before: Mapping[Any, Any]) -> Iterator[Any]:
    return (item for key, item in now.items() if before.get(key) is not item)
