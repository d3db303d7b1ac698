"""Turns the states of pods into charges. It does no I/O and reads no clock.

Every running pod is charged up to one moment, `until`, so that moving it on costs one charge for
each account, however many pods there are. A bind or an end that lies before it is charged or
refunded back to when it happened.
"""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from podyard.daemon.controllers.jobs.index import SETTLE_SECONDS
from podyard.daemon.controllers.jobs.members import EVICTED, state_of
from podyard.history.usage import Changes, Slot
from podyard.model.calendar import Calendar
from podyard.model.job_status import LIVE_STATES
from podyard.model.meta import shared
from podyard.model.outcome import FAILED
from podyard.model.pod import Pod
from podyard.model.requests import Amounts
from podyard.model.usage import (
    Account,
    JobRef,
    Ledger,
    Run,
    Seconds,
    StartedJob,
    Totals,
    in_units,
    rounded_wait,
)
from podyard.model.workload import POD

OTHER_USERS = "(others)"

_MOST_USERS = 2000  # of one namespace in one day, since a pod may name any
_MOST_SIZES = 16
_MOST_UNSAVED_JOBS = 100_000  # past this, use is counted for the account alone
_REOPENS_SECONDS = 24 * 3600  # for which an owner such as a workflow may go on after a pause
_NAME_REOPENS_SECONDS = 600  # a gang goes on only with pods that were made before it ended
_EVICTIONS = ("Evicted", "Preempting", "Terminated", "NodeShutdown", "TerminationByKubelet")

_Figure = Callable[[Totals], Seconds]


class Sighting(NamedTuple):
    """A state of a bound pod, and the span in which the pod came to be in it."""

    pod: Pod  # with its Job's marks and its devices
    deleted: bool
    after: int
    seen: int


class Meter:
    """Follows each pod from its bind to its end, and gathers the changes to the totals."""

    def __init__(
        self,
        ledger: Ledger,
        runs: dict[str, Run | None],
        started: dict[str, StartedJob],
        calendar: Calendar,
        account_of: Callable[[Pod], Account],
    ) -> None:
        self.until, self.runs, self.started = ledger.until, runs, started
        self.changes = Changes()
        self.kept_since = self.jobs_kept_since = 0  # nothing earlier is charged
        self._ledger, self._calendar, self._account_of = ledger, calendar, account_of
        self._held: defaultdict[Account, Counter[str]] = defaultdict(Counter)
        self._running: Counter[str] = Counter()  # pods, by their job's key
        self.idle: set[str] = set(started)  # the keys of jobs with no running pod, to be looked at
        self._closed: list[tuple[int, str]] = []  # a heap of the others, by when each may go
        # What is yet to be charged from the start of an earlier day up to `until`, by that start.
        self._backdated: defaultdict[Account, dict[int, Counter[str]]] = defaultdict(dict)
        self._users: defaultdict[str, set[str]] = defaultdict(set)  # of today, by namespace
        self._latest = ledger.until
        for run in filter(None, runs.values()):
            self._held[run.job.account].update(dict(run.sizes[-1][1]))
            self._running[run.job_key] += 1
            self.idle.discard(run.job_key)

    def see(self, sighting: Sighting) -> None:
        """Take in a state of a pod. Seeing the same one again changes nothing."""
        pod, deleted, after, seen = sighting
        self._latest = max(self._latest, seen)
        run = self.runs[pod.uid] if pod.uid in self.runs else self._begin(pod, seen)
        if run and (pod.finished or deleted):
            self._end(pod.uid, run, sighting)
        elif run and (size := _size_of(pod, run.sizes[-1][1])) != run.sizes[-1][1]:
            self._resize(pod.uid, run, size, after, seen)
        if deleted:
            self._forget(pod.uid)

    def vanish(self, uid: str, after: int, seen: int) -> None:
        """End a pod that was deleted unseen, at some time in this span."""
        if run := self.runs[uid]:
            end = max(after, run.sizes[-1][0])
            self._charge_both(run.job, _uncertain, run.sizes[-1][1], end, seen)
            self._close(uid, run, end, failed=False)
        self._forget(uid)

    def advance(self, now: int) -> None:
        """Charge the running pods up to now, or up to the latest sighting if that is later."""
        now = max(now, self._latest)
        self._charge_backdated()
        if self._calendar.day_of(now) != self._calendar.day_of(self.until):
            self._users.clear()
        for account, held in list(self._held.items()):
            if held := +held:
                self._charge(account, _used, held.items(), self.until, now)
            else:
                del self._held[account]
        self.until = self._latest = now

    def close_jobs(self, state_of_job: Callable[[str], str | None]) -> None:
        """Count the results of the jobs that have ended. A job's state is None if it is gone."""
        while self._closed and self._closed[0][0] < self.until:
            key = heapq.heappop(self._closed)[1]
            if key in self.started and not self._running[key]:
                self.idle.add(key)
        for key in list(self.idle):
            job = self.started[key]
            if not job.closed and (state := state_of_job(key)) not in LIVE_STATES:
                job = self._close_job(key, state == FAILED if state else job.failed)
            if not job.closed:
                continue
            self.idle.remove(key)
            is_only_a_name = key.count("/") > 1
            due = job.last_end + (_NAME_REOPENS_SECONDS if is_only_a_name else _REOPENS_SECONDS)
            if job.job.kind == "Job" or due < self.until:
                del self.started[key], self._running[key]
                self.changes.started[key] = None
            else:
                heapq.heappush(self._closed, (due, key))

    # Pods

    def _begin(self, pod: Pod, seen: int) -> Run:
        workload, start = pod.workload, min(int(pod.bound or pod.created), seen)
        key = "" if workload.kind == POD else shared(f"{workload.namespace}/{workload.uid}")
        known = self._same_job(key, pod)
        if known and workload.job_unseen:  # the Job has gone, and its marks with it
            job = known.job
        else:
            account = shared(self._limited(self._account_of(pod)))
            job = shared(JobRef(account, workload.kind, workload.name))
        if not (known or _is_owned_by_a_pod(pod)):
            wait = rounded_wait(start - int(workload.submitted))
            self._count(job, start, Totals(jobs=1, waits={wait: 1}))
        elif known and known.closed and known.failed:  # that was not its end after all
            self._count(known.job, known.last_end, Totals(failed=-1))
        if key:
            self._running[key] += 1
            self.idle.discard(key)
            if not known or known.closed:
                self._set_job(key, StartedJob(job))
        run = shared(Run(job, key, ((start, pod.shape.requests),)))
        self.runs[pod.uid] = self.changes.runs[pod.uid] = run
        self._hold(job.account, pod.shape.requests, start, 1)
        return run

    def _resize(self, uid: str, run: Run, requests: Amounts, after: int, seen: int) -> None:
        """Change a pod's size. While it is not known which it had, it pays for the smaller."""
        since, old = run.sizes[-1]
        after, seen = max(after, since), max(seen, since)
        before, now = Counter(dict(old)), Counter(dict(requests))
        self._charge_both(
            run.job, _uncertain, ((before | now) - (before & now)).items(), after, seen
        )
        steps = [(after, tuple((before & now).items()))] if after < seen else []
        sizes = run.sizes
        for at, amounts in (*steps, (seen, requests)):
            self._hold(run.job.account, sizes[-1][1], at, -1)
            self._hold(run.job.account, amounts, at, 1)
            sizes = _bounded((*sizes, (at, amounts)))
        self.runs[uid] = self.changes.runs[uid] = replace(run, sizes=sizes)

    def _end(self, uid: str, run: Run, sighting: Sighting) -> None:
        pod, _, after, seen = sighting
        since, requests = run.sizes[-1]
        recorded = pod.ended or pod.deletion_due
        if recorded and (pod.ended or recorded <= seen):
            end = max(min(int(recorded), seen), since)
        else:
            end = max(after, since)
            self._charge_both(run.job, _uncertain, requests, end, seen)
        state = state_of(pod)
        if state == EVICTED or (pod.trouble and pod.trouble.reason in _EVICTIONS):
            for amounts, start, stop in spans(run, end):
                self._charge_both(run.job, _lost, amounts, start, stop)
        self._close(
            uid, run, end, failed=state in (FAILED, EVICTED) and not _is_owned_by_a_pod(pod)
        )

    def _close(self, uid: str, run: Run, end: int, *, failed: bool) -> None:
        self._hold(run.job.account, run.sizes[-1][1], end, -1)
        for amounts, start, stop in spans(run, end):
            self._charge_job(run.job, _used, amounts, start, stop)
        self.runs[uid] = self.changes.runs[uid] = None
        if not run.job_key:
            if failed:
                self._count(run.job, end, Totals(failed=1))
            return
        self._running[run.job_key] -= 1
        job = self.started.get(run.job_key) or StartedJob(run.job)
        if end >= job.last_end:
            failed = failed or (job.failed and end <= job.last_end + SETTLE_SECONDS)
            self._set_job(run.job_key, StartedJob(job.job, end, failed))
        if not self._running[run.job_key]:
            self.idle.add(run.job_key)

    def _forget(self, uid: str) -> None:
        del self.runs[uid]
        self.changes.runs.pop(uid, None)
        self.changes.deleted.add(uid)

    def _limited(self, account: Account) -> Account:
        users = self._users[account.namespace]
        if len(users) < _MOST_USERS:
            users.add(account.user)
        return account if account.user in users else replace(account, user=OTHER_USERS)

    # Jobs

    def _same_job(self, key: str, pod: Pod) -> StartedJob | None:
        """Return the job that has been counted for this pod, if there is one."""
        job = self.started.get(key)
        is_only_a_name = "/" in pod.workload.uid  # as a gang's is, which a later one may take
        if not (job and is_only_a_name) or self._running[key]:
            return job
        if pod.created <= job.last_end + SETTLE_SECONDS:
            return job
        if not job.closed:
            self._close_job(key, job.failed)
        return None

    def _close_job(self, key: str, failed: bool) -> StartedJob:
        job = replace(self.started[key], failed=failed, closed=True)
        self._set_job(key, job)
        if failed:
            self._count(job.job, job.last_end, Totals(failed=1))
        return job

    def _set_job(self, key: str, job: StartedJob) -> None:
        self.started[key] = self.changes.started[key] = job

    # Charges

    def _hold(self, account: Account, amounts: Amounts, since: int, sign: int) -> None:
        """Add to what an account holds, or take from it, with effect from a given time."""
        held = self._held[account]
        for resource, amount in amounts:
            held[resource] += sign * amount
        if since > self.until:  # the next advance will charge it from `until`, which is too much
            self._charge(account, _used, amounts, self.until, since, -sign)
            return
        midnight = self._calendar.bounds(self._calendar.day_of(since))[1]
        self._charge(account, _used, amounts, since, min(midnight, self.until), sign)
        if midnight < self.until:
            owed = self._backdated[account].setdefault(midnight, Counter())
            for resource, amount in amounts:
                owed[resource] += sign * amount

    def _charge_backdated(self) -> None:
        """Charge each account once for each day, however many of its pods are older than that."""
        while self._backdated:
            account, by_start = self._backdated.popitem()
            held = Counter[str]()
            for start, end in itertools.pairwise([*sorted(by_start), self.until]):
                held.update(by_start[start])
                self._charge(account, _used, held.items(), start, end)

    def _count(self, job: JobRef, at: int, totals: Totals) -> None:
        day, ledger = self._calendar.day_of(at), self._ledger
        if at >= self.kept_since:
            self.changes.added[Slot(day, ledger.id, at < ledger.since, job.account)].add(totals)
        if at >= self.jobs_kept_since and len(self.changes.by_job) < _MOST_UNSAVED_JOBS:
            self.changes.by_job[day, job].add(totals)

    def _charge_both(
        self, job: JobRef, figure: _Figure, amounts: Iterable[tuple[str, int]], start: int, end: int
    ) -> None:
        self._charge(job.account, figure, amounts, start, end)
        self._charge_job(job, figure, amounts, start, end)

    def _charge(
        self,
        account: Account,
        figure: _Figure,
        amounts: Iterable[tuple[str, int]],
        start: int,
        end: int,
        sign: int = 1,
    ) -> None:
        ledger, start = self._ledger, max(start, self.kept_since)
        parts = (True, start, min(end, ledger.since)), (False, max(start, ledger.since), end)
        for early, first, last in parts:
            for day, seconds in self._calendar.split(first, last):
                totals = self.changes.added[Slot(day, ledger.id, early, account)]
                accrue(figure(totals), amounts, sign * seconds)

    def _charge_job(
        self, job: JobRef, figure: _Figure, amounts: Iterable[tuple[str, int]], start: int, end: int
    ) -> None:
        if len(self.changes.by_job) < _MOST_UNSAVED_JOBS:
            for day, seconds in self._calendar.split(max(start, self.jobs_kept_since), end):
                accrue(figure(self.changes.by_job[day, job]), amounts, seconds)


def spans(run: Run, end: int) -> Iterator[tuple[Amounts, int, int]]:
    """Yield each size that a pod has had, with the times from and to which it had it."""
    ends = [*(since for since, _ in run.sizes[1:]), end]
    return ((amounts, since, to) for (since, amounts), to in zip(run.sizes, ends, strict=True))


def accrue(figure: Seconds, amounts: Iterable[tuple[str, int]], seconds: int) -> None:
    """Add to a figure what holding these amounts for so long comes to."""
    for resource, amount in amounts:
        figure[resource] = figure.get(resource, 0) + in_units(resource, amount * seconds)


def _bounded(sizes: tuple[tuple[int, Amounts], ...]) -> tuple[tuple[int, Amounts], ...]:
    """Return the sizes, with the first two replaced by their average if there are too many."""
    if len(sizes) <= _MOST_SIZES:
        return sizes
    (start, first), (middle, second), (end, _) = sizes[:3]
    total = Counter({resource: amount * (middle - start) for resource, amount in first})
    total.update({resource: amount * (end - middle) for resource, amount in second})
    average = tuple((resource, n // max(end - start, 1)) for resource, n in total.items())
    return (start, average), *sizes[2:]


def _is_owned_by_a_pod(pod: Pod) -> bool:
    """Return whether another pod, such as a driver, stands for the job and its result."""
    return pod.workload.kind == POD and pod.workload.uid != pod.uid


def _used(totals: Totals) -> Seconds:
    return totals.used


def _lost(totals: Totals) -> Seconds:
    return totals.lost


def _uncertain(totals: Totals) -> Seconds:
    return totals.uncertain


def _size_of(pod: Pod, before: Amounts) -> Amounts:
    """Return what a running pod holds. It keeps its devices while their driver restarts."""
    devices = [each for each in before if "/" in each[0]]
    if not (devices and pod.shape.devices and pod.shape.devices.partial):
        return pod.shape.requests
    return tuple(sorted([*devices, *(each for each in pod.shape.requests if "/" not in each[0])]))
