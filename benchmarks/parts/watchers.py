"""What the console and `podyard jobs` cost on a cluster at Kubernetes' stated limits."""

import asyncio
import itertools
import re
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from statistics import median
from typing import NamedTuple

import aiohttp

from benchmarks import campus, workloads
from benchmarks.burst import burst
from benchmarks.cluster import Cluster
from benchmarks.contenders import Daemon, podyard
from benchmarks.plan import Plan
from benchmarks.processes import cpu_seconds, peak_resident
from benchmarks.sheet import Sheet
from benchmarks.waiting import PATIENCE_SECONDS, Failed, until_calm

_PEOPLE = 50
_SETTLING_SECONDS = 4.0  # past the first call, which all make at once
_REFRESH = re.compile(rb'(?:data-refresh="|"refreshSeconds":)([0-9]+)')
_LISTS = (
    *("", "?state=waiting", "?namespace=lab-000", "?user=person-100", "?share=lab-000"),
    "?search=study-0000400",
)


class _Reply(NamedTuple):
    ms: float
    cpu_ms: float  # the supervisor's meanwhile, which other programs on the machine do not raise
    body: bytes


class _Callers:
    """An operator, and a member of one group, whose replies are redacted."""

    def __init__(self, session: aiohttp.ClientSession, cluster: Cluster, pid: int) -> None:
        self._session, self._token = session, cluster.plane.tokens[campus.MEMBER]
        self._clock = ~pid << 3 | 2  # Linux's ID for the CPU clock of a process

    async def get(self, path: str, as_member: bool = False) -> _Reply:
        headers = {"Authorization": f"Bearer {self._token}"} if as_member else {}
        began, cpu = time.perf_counter(), time.clock_gettime(self._clock)
        async with self._session.get(path, headers=headers) as reply:
            body = await reply.read()
        if reply.status != 200:
            raise Failed(f"{path} was answered with {reply.status}: {body[:200]!r}")
        cpu = time.clock_gettime(self._clock) - cpu
        return _Reply(1000 * (time.perf_counter() - began), 1000 * cpu, body)

    @asynccontextmanager
    async def watching(self, paths: Sequence[str]) -> AsyncIterator[None]:
        """Fifty people, four in five of them members, who each come back when a real one would."""

        async def watch(person: int) -> None:
            path = paths[person % len(paths)]
            for turn in itertools.count():
                refresh = _REFRESH.search((await self.get(path, bool(person % 5))).body)
                seconds = float(refresh[1]) if refresh else 2.0
                await asyncio.sleep(seconds * (1 if turn else (person + 1) / _PEOPLE))

        async with asyncio.TaskGroup() as group:
            people = [group.create_task(watch(person)) for person in range(_PEOPLE if paths else 0)]
            await asyncio.sleep(_SETTLING_SECONDS)
            yield
            for person in people:
                person.cancel()

    @asynccontextmanager
    async def probing(self, waits: list[_Reply]) -> AsyncIterator[None]:
        """A call that takes no work waits for as long as the loop's present step lasts."""

        async def probe() -> None:
            while True:
                waits.append(await self.get("/healthz"))
                await asyncio.sleep(0.02)

        async with asyncio.TaskGroup() as group:
            probes = group.create_task(probe())
            yield
            probes.cancel()


async def measure(plan: Plan, sheet: Sheet) -> None:
    """Each page's time and size with 30 pods for each node, and what 50 people watching cost."""
    jobs = plan.nodes * campus.JOBS_PER_NODE
    sheet.note(f"{plan.nodes:,} nodes have {jobs * campus.PODS_PER_JOB:,} pods in {jobs:,} Jobs.")
    async with campus.campus(plan.nodes) as cluster, podyard(cluster) as daemon:
        await daemon.until_ready()
        ready = time.monotonic()
        await _until_usage_is_counted(daemon)
        sheet.figure("longest step of the start", await daemon.longest_step(), "ms")
        await _settle(cluster, daemon)
        sheet.figure(
            "from ready until the work of the start is done", time.monotonic() - ready, "s"
        )
        await on(cluster, daemon, plan, sheet)
        sheet.figure("supervisor's peak", peak_resident(daemon.pids()["supervisor"]), "MB")


async def _until_usage_is_counted(daemon: Daemon) -> None:
    """A first leader has every running pod to charge, which is the longest of its chores."""
    async with asyncio.timeout(PATIENCE_SECONDS * 5):
        while True:
            async with aiohttp.request("GET", f"http://127.0.0.1:{daemon.port}/v1/usage") as reply:
                if reply.status == 200:
                    return
            await asyncio.sleep(1)


async def _settle(_: Cluster, daemon: Daemon) -> None:
    """With so long a line it never rests: forecasts and the pods' conditions go on for minutes."""
    await until_calm({"supervisor": daemon.pids()["supervisor"]}, seconds=3, cores=0.25)


async def on(cluster: Cluster, daemon: Daemon, plan: Plan, sheet: Sheet) -> None:
    last = plan.nodes * campus.JOBS_PER_NODE - 1
    running, waiting = ("/".join(campus.names(n)[:2]) for n in (0, last - last % campus.GROUPS))
    lists = [f"/v1/jobs{query}" for query in _LISTS]
    pages = [
        *("/", "/jobs", "/jobs?state=waiting", "/jobs?sort=-gpus", "/jobs?search=400"),
        *(f"/jobs/{running}", f"/jobs/{waiting}", "/schedule", "/schedule?resource=cpu"),
        *("/nodes", f"/nodes/{workloads.node_name(0)}", "/shares", "/usage", "/fit"),
    ]
    async with aiohttp.ClientSession(f"http://127.0.0.1:{daemon.port}") as session:
        callers, waits = _Callers(session, cluster, daemon.pids()["supervisor"]), list[_Reply]()
        async with callers.probing(waits):
            # Kubernetes cannot list a user's namespaces, so this call has each one reviewed.
            first = await callers.get("/v1/jobs", as_member=True)
            sheet.figure("a member's first list of all namespaces", first.ms, "ms", at_most=100)
            await _time(callers, plan, sheet, lists, "a page of jobs", 100)
            await _time(callers, plan, sheet, [*pages, "/system"], "a console page", 300)
        _slowest(sheet, "a wait for the loop meanwhile", waits, 100)
        audiences = {"nobody": [], "50 in the console": pages[:-1], "50 in jobs --watch": lists}
        await _cost(callers, daemon, plan, sheet, audiences)
        rates: dict[str, list[float]] = {name: [] for name in audiences}
        for number, (_, name) in enumerate(plan.turns(audiences)):
            pods = [workloads.small_pod(number * plan.burst + n) for n in range(plan.burst)]
            result = await burst(cluster, daemon, pods, callers.watching(audiences[name]), _settle)
            rates[name].append(result.rate)
            sheet.run(name, result.rate, f"{len(pods):,} new pods at {result.rate:,.0f} a second")
    alone = median(rates.pop("nobody"))
    for name, runs in rates.items():
        sheet.figure(
            f"binding is slowed by {name}", 100 * (1 - median(runs) / alone), "%", at_most=10
        )


async def _time(
    callers: _Callers, plan: Plan, sheet: Sheet, paths: list[str], what: str, target: int
) -> None:
    """Every call counts, the first too, which finds nothing cached."""
    everything: list[_Reply] = []
    for path in paths:
        who = (False,) if path == "/system" else (False, True)
        replies = [await callers.get(path, member) for _ in range(plan.runs) for member in who]
        times, cpu = [reply.ms for reply in replies], [reply.cpu_ms for reply in replies]
        summary = f"{median(times):.0f} ms, at most {max(times):.0f}; "
        summary += f"CPU {median(cpu):.0f} ms, at most {max(cpu):.0f}"
        sheet.run(path, {"ms": times, "cpu_ms": cpu}, summary)
        everything += replies
    _slowest(sheet, what, everything, target)
    largest = max(len(reply.body) for reply in everything)
    sheet.figure(f"{what}, at the largest", largest / 1e6, "MB", under=1)


def _slowest(sheet: Sheet, what: str, replies: list[_Reply], target: int) -> None:
    sheet.figure(f"{what}, at the slowest", max(r.ms for r in replies), "ms", at_most=target)
    sheet.figure(f"{what}, in the supervisor's CPU", max(r.cpu_ms for r in replies), "ms")


async def _cost(
    callers: _Callers, daemon: Daemon, plan: Plan, sheet: Sheet, audiences: dict[str, list[str]]
) -> None:
    """The supervisor runs on one core, so it can lose no more speed than this part of its time.

    It is paused, since a forecast that fell into one audience's turn would be put down to them.
    """
    used = {}
    await daemon.post("/v1/pause")
    for name, paths in audiences.items():
        async with callers.watching(paths):
            before = cpu_seconds(daemon.pids())
            await asyncio.sleep(plan.seconds)
            used[name] = 100 * cpu_seconds(daemon.pids(), before)["supervisor"] / plan.seconds
    await daemon.post("/v1/resume")
    sheet.figure("supervisor's time with nobody watching", alone := used.pop("nobody"), "%")
    for name, percent in used.items():
        sheet.figure(f"supervisor's time for {name}", percent - alone, "%", at_most=10)
