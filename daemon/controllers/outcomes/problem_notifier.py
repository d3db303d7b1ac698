"""Posts notices of pods that cannot be scheduled and of nodes that have gone bad, each once."""

import asyncio
import time
from collections import Counter

from podyard.daemon.controllers.outcomes.monitor import Monitor
from podyard.daemon.controllers.outcomes.notices import Kind, Notices
from podyard.daemon.controllers.outcomes.stuck import review_seconds
from podyard.daemon.core.context import Component, DaemonContext
from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.scheduler.values.avoidance import AVOID_SECONDS, AvoidedFor
from podyard.scheduler.values.unschedulable import SCHEDULER_ERROR, UNSCHEDULABLE
from podyard.tasks import in_steps

_FAILURES_IN_A_ROW = 5
_KIND_OF_REASON: dict[str, Kind] = {UNSCHEDULABLE: "unschedulable", SCHEDULER_ERROR: "error"}


class ProblemNotifier(Component):
    """Watches monitored pods and all nodes for problems that operators should hear of."""

    def __init__(self, context: DaemonContext, monitor: Monitor, notices: Notices) -> None:
        self._context, self._monitor, self._notices = context, monitor, notices
        self._leading = False
        self._forget_all()
        context.pods.subscribe(self._pod_changed, self._pod_gone)
        context.nodes.subscribe(self._node_changed, self._node_gone)

    def _forget_all(self) -> None:
        self._reported: dict[str, str] = {}  # the reason last reported for each unbound pod
        self._of_gang: dict[str, str] = {}  # the key of that notice, if it was for a whole gang
        self._running: set[str] = set()  # bound, monitored pods, whose end counts for their node
        self._failures: Counter[str] = Counter()  # by node, since its last success
        self._ready: set[str] = set()
        self._starting: dict[str, float] = {}  # nodes that we have never seen ready, and since when
        self._lost: set[str] = set()

    async def lead(self) -> None:
        """Report problems as they appear, and new nodes that stay unready for `stuckAfter`."""
        context, stuck_after = self._context, self._context.settings.monitor.stuck_after
        self._leading = True
        try:
            for node in context.nodes.items.values():
                self._node_changed(node)
            async for uid in in_steps(list(context.pods.items)):
                if pod := context.pods.items.get(uid):
                    self._pod_changed(pod)
            while True:
                await asyncio.sleep(review_seconds(stuck_after))
                now = time.monotonic()
                late = [uid for uid, since in self._starting.items() if now - since > stuck_after]
                for uid in late:
                    self._report_lost(context.nodes.items[uid], "The node is not ready.")
        finally:
            self._leading = False
            self._forget_all()

    def _pod_changed(self, pod: Pod) -> None:
        if not self._leading:
            return
        if self._monitor.follows(pod):
            if pod.node:
                self._running.add(pod.uid)
                self._reported.pop(pod.uid, None)
                if once := self._of_gang.pop(pod.uid, None):  # it may have to wait again
                    self._notices.rearm(once)
            elif pod.scheduled and self._reported.get(pod.uid) != pod.scheduled.reason:
                reason = self._reported[pod.uid] = pod.scheduled.reason
                if kind := _KIND_OF_REASON.get(reason):
                    subject = self._notices.subject(pod.uid)
                    once = f"{reason}:{subject}"
                    if subject != pod.uid:
                        self._of_gang[pod.uid] = once
                    self._notices.post(kind, reason, pod.scheduled.message, pod, once=once)
        elif pod.uid in self._running:
            self._running.remove(pod.uid)
            if pod.finished and not pod.terminating:
                self._count_end(pod)

    def _pod_gone(self, pod: Pod) -> None:
        self._reported.pop(pod.uid, None)
        self._of_gang.pop(pod.uid, None)
        self._running.discard(pod.uid)

    def _count_end(self, pod: Pod) -> None:
        """Count a pod's end for its node, and give notice of a node on which pods keep failing."""
        once, once_avoided = f"failing:{pod.node}", f"avoided:{pod.node}"
        avoided_for = self._context.scheduler.note_pod_end(pod)
        if pod.phase == "Succeeded" and not pod.trouble:
            if self._failures.get(pod.node) != 0:  # unknown too: an earlier leader may have posted
                self._notices.rearm(once)
                self._notices.rearm(once_avoided)
            self._failures[pod.node] = 0
            return
        self._failures[pod.node] += 1
        tried_last = f"The node is tried last for {AVOID_SECONDS / 60:g} minutes"
        if avoided_for is AvoidedFor.OWNER and (owner := pod.controller):
            name = f"{owner.kind} {pod.namespace}/{owner.name}"
            message = f"Pods of {name} keep failing here. {tried_last} for that owner's pods."
            self._notices.post("badNode", "NodeAvoided", message, node=pod.node, once=once_avoided)
        if (failures := self._failures[pod.node]) >= _FAILURES_IN_A_ROW:
            message = f"{failures} pods in a row failed here, lastly {pod.full_name}."
            if avoided_for is AvoidedFor.EVERYONE:
                message += f" {tried_last}."
            elif avoided_for is AvoidedFor.NAMESPACE:
                message += f" {tried_last} for the pods of namespace {pod.namespace}."
            self._notices.post("badNode", "FailingPods", message, node=pod.node, once=once)

    def _node_changed(self, node: Node) -> None:
        if not self._leading:
            return
        if node.ready:
            if node.uid not in self._ready:
                self._forget_node(node)
                self._ready.add(node.uid)
                self._notices.rearm(f"lost:{node.uid}")
        elif node.uid in self._ready:
            self._report_lost(node, "The node is no longer ready.")
        elif node.uid not in self._lost:  # a new node is not ready at first, which is normal
            self._starting.setdefault(node.uid, time.monotonic())

    def _node_gone(self, node: Node) -> None:
        """Report a node that was deleted under running pods. An empty one was only scaled away."""
        if self._leading:
            occupants = self._context.scheduler.view.occupants(node.name)
            if not self._running.isdisjoint(occupants):
                self._report_lost(node, "The node was deleted with pods still on it.")
            self._forget_node(node)
            self._failures.pop(node.name, None)

    def _report_lost(self, node: Node, message: str) -> None:
        self._forget_node(node)
        self._lost.add(node.uid)
        self._notices.post("badNode", "NodeLost", message, node=node.name, once=f"lost:{node.uid}")

    def _forget_node(self, node: Node) -> None:
        self._ready.discard(node.uid)
        self._lost.discard(node.uid)
        self._starting.pop(node.uid, None)
