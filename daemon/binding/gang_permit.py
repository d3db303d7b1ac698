"""The stage that keeps a gang's members from the binder until binding them should make its minimum.

No Binding has been sent for an attempt in this stage, so its allocation can be released at once.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from prometheus_client import Counter

from podyard.daemon.binding.cycle import Attempt, BindingCycle, Stage
from podyard.daemon.binding.dry_run_binds import dry_run_bindings, dry_run_failure
from podyard.daemon.binding.pre_bind_hooks import run_hooks
from podyard.scheduler.values.allocation import Allocation
from podyard.scheduler.values.gang_status import GangStatus
from podyard.tasks import to_tick, wait_for_event

_REVIEW_SECONDS = 0.5

DRY_RUNS = Counter(
    "podyard_gang_rehearsals", "Binds of gang members tried with dryRun=All.", ["result"]
)


@dataclass(slots=True, eq=False)
class _Member:
    attempt: Attempt
    nodes_revision: Hashable  # as it was when the member entered the stage, like the next
    arrivals: int  # how many had been seen, on any node
    crowded: bool = False  # another pod has come to its node since
    dry_run_at: float = 0.0  # when its dry run may be sent; infinite once it has been
    passed: bool = False


class GangPermitStage(Stage):
    """Lets the members of a gang advance together, once their dry runs have passed."""

    def __init__(self, cycle: BindingCycle, earlier: Sequence[Stage]) -> None:
        """Make the stage. It waits for the members that are still in an `earlier` one."""
        super().__init__(cycle)
        self._earlier = earlier
        self._members: dict[str, _Member] = {}  # by UID
        self._due = asyncio.Event()
        self._arrivals = 0
        self._context.arrivals.subscribe(self._pod_arrived)

    def applies(self, allocation: Allocation) -> bool:
        """Return whether the pod is in a gang."""
        return allocation.pod.gang is not None

    def start(self, attempt: Attempt) -> None:
        """Keep the member until the next review, which sees all that were decided with it."""
        uid = attempt.pod.uid
        self._members[uid] = _Member(attempt, self._view.nodes_revision, self._arrivals)
        self._scheduler.make_revocable(uid)
        self._due.set()

    def forget(self, attempt: Attempt) -> None:
        """Drop the member, and have the next review see whether the rest make the minimum."""
        del self._members[attempt.pod.uid]
        self._due.set()

    async def lead(self) -> None:
        """Review the gangs whenever one changes, and now and then besides."""
        while True:
            await wait_for_event(self._due, to_tick(_REVIEW_SECONDS))
            if self._view.gang_of or self._members:
                self._review_all()

    def _pod_arrived(self, node: str) -> None:
        self._arrivals += 1
        for attempt in self.attempts_on(node):
            self._members[attempt.pod.uid].crowded = True

    def _review_all(self) -> None:
        self._context.arrivals.announce()
        by_gang: dict[GangStatus | None, list[Attempt]] = defaultdict(list)
        for stage in (*self._earlier, self):
            for uid, attempt in stage.attempts.items():
                if (gang := self._view.gang_of.get(uid)) or stage is self:
                    by_gang[gang].append(attempt)
        # A task has one namespace's pods, so that no gang waits for another's webhook.
        due: dict[str, list[_Member]] = defaultdict(list)
        for gang, attempts in by_gang.items():
            with self._cycle.guarding(attempts):
                for member in self._review(gang, attempts):
                    member.dry_run_at = math.inf
                    due[member.attempt.pod.namespace].append(member)
        size = self._cycle.batch_size
        for members in due.values():
            for start in range(0, len(members), size):
                self._cycle.tasks.start(self._dry_run(members[start : start + size]))

    def _review(self, gang: GangStatus | None, attempts: list[Attempt]) -> list[_Member]:
        """Advance or release the gang's attempts, or return the members that need a dry run."""
        members = [self._members[each.pod.uid] for each in attempts if each.stage is self]
        minimum = gang.placeable_minimum if gang else None
        if gang is None or not isinstance(minimum, int) or gang.missing(minimum):
            self._release(attempts)
        elif not self._context.may_act:
            self._release([member.attempt for member in members])
        elif not gang.missing(minimum, without=(a.pod for a in attempts if a.stage is not self)):
            # One bind is atomic by itself, and those beyond the minimum can break nothing.
            if len(members) > 1 and not gang.is_whole and not all(m.passed for m in members):
                return [member for member in members if member.dry_run_at <= time.monotonic()]
            self._permit(members)
        return []

    def _permit(self, members: list[_Member]) -> None:
        """Advance all the members, or else fail those that can no longer be bound."""
        if unfit := [member.attempt for member in members if not self._still_allowed(member)]:
            self._release(unfit)
            return
        approved = [run_hooks(self._cycle, member.attempt) for member in members]
        if all(approved):
            for member in members:
                self._cycle.advance(member.attempt)

    def _still_allowed(self, member: _Member) -> bool:
        pod = member.attempt.pod
        if self._cycle.throttle.forbids(pod.namespace, member.attempt.node):
            return False  # the binder would stop this member, and bind the rest
        now = self._view.pending[pod.uid]
        unchanged = (now.shape, now.annotations) == (pod.shape, pod.annotations)
        unchanged &= now.workload == pod.workload
        unchanged &= not self._context.settings.plugins  # they read more than the revision covers
        unchanged &= member.nodes_revision == self._view.nodes_revision and not member.crowded
        if pod.shape.affinity.concerns_pods:  # a pod on another node of its zone may matter too
            unchanged &= member.arrivals == self._arrivals
        if unchanged:  # time alone may have brought its end past a window or a reserved start
            node = self._view.nodes.get(member.attempt.node)
            unchanged = not (member.attempt.allocation.backfills or (node and node.maintenance))
        return unchanged or self._scheduler.still_allowed(pod.uid)

    def _release(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            self._cycle.fail(attempt)

    async def _dry_run(self, batch: list[_Member]) -> None:
        errors = await dry_run_bindings(self._cycle, [member.attempt for member in batch])
        for member in batch:
            attempt, error = member.attempt, errors.get(member.attempt.pod.uid)
            DRY_RUNS.labels("refused" if error else "passed").inc()
            member.passed = error is None
            if error and self._cycle.waits_out(attempt, error):
                member.dry_run_at = time.monotonic() + max(error.retry_after, _REVIEW_SECONDS)
            elif error and attempt.stage:
                failure = dry_run_failure(attempt, error, "A trial of the bind failed")
                self._cycle.fail(attempt, failure)
        self._due.set()
