"""Carries the memory of nodes from one leader to the next, through Redis.

Without it, a pod whose only node is away as a supervisor starts would seem never to fit.
"""

import asyncio
import time
from collections.abc import Hashable
from contextlib import suppress

from podyard.broker.connection import RedisDown
from podyard.daemon.core.context import Component, DaemonContext
from podyard.history import nodes
from podyard.history.nodes import KnownNode
from podyard.tasks import to_tick

_SAVE_SECONDS = 2.0
_REMEMBERED_SECONDS = 7 * 24 * 3600.0  # a new leader forgets a node that has been gone for longer


class KnownNodes(Component):
    """Restores the nodes that are away as a term begins, and saves each change to any node."""

    def __init__(self, context: DaemonContext) -> None:
        self.is_restored = False
        self._broker, self._scheduler = context.broker, context.scheduler
        self._is_needed = context.settings.monitor.delete_stuck
        self._saved: dict[str, KnownNode] = {}
        self._saved_revision: Hashable = None

    async def lead(self) -> None:
        """Write nothing before the stored nodes have been read, or they would be lost."""
        try:
            while self._is_needed:
                with suppress(RedisDown):
                    if not self.is_restored:
                        await self._restore()
                    await self._save()
                await asyncio.sleep(to_tick(_SAVE_SECONDS))
        finally:
            self.is_restored, self._saved_revision = False, None

    async def _restore(self) -> None:
        self._saved = {node.name: node for node in await self._broker.run(nodes.read)}
        since = time.time() - _REMEMBERED_SECONDS
        recent = (node for node in self._saved.values() if not node.gone_at or node.gone_at > since)
        self._scheduler.restore_departed(node.as_node() for node in recent)
        self.is_restored = True

    async def _save(self) -> None:
        revision, saved = self._scheduler.view.nodes_revision, self._saved
        latest = saved if revision == self._saved_revision else self._latest()
        changed = [node for name, node in latest.items() if saved.get(name) != node]
        stored = await self._broker.run(nodes.write, changed, saved.keys() - latest.keys())
        if stored < len(latest):  # Redis has lost its data
            await self._broker.run(nodes.write, latest.values(), ())
        self._saved, self._saved_revision = latest, revision

    def _latest(self) -> dict[str, KnownNode]:
        view, now = self._scheduler.view, time.time()
        gone_at = {name: node.gone_at for name, node in self._saved.items()}
        away = {n.name: KnownNode.of(n, gone_at.get(n.name) or now) for n in view.departed_nodes()}
        return away | {name: KnownNode.of(node, None) for name, node in view.nodes.items()}
