"""The cost of accounting, on a real Redis: python -m benchmarks.usage"""

import json
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

import click

from podyard.broker.connection import Broker
from podyard.daemon.controllers.usage.meter import Meter, Sighting
from podyard.daemon.controllers.usage.report import Report, add_up, figures, sum_up_past
from podyard.history import usage
from podyard.history.usage import Changes, Slot
from podyard.model.calendar import Calendar, days_between
from podyard.model.usage import Account, Checkpoint, Ledger, Totals, rounded_wait
from podyard.sandbox.scratch import scratch_folder
from podyard.text import timestamp
from tests.builders import pod
from tests.cluster.redis_server import RedisServer

_FIRST, _LAST = "2025-01-02", "2026-01-01"  # with days at both ends that no month's sum covers
_RESOURCES = ("cpu", "memory", "nvidia.com/gpu", "pods")
_CHECKPOINT = Checkpoint(
    "always", Ledger("0123abcd", "cluster", 0, 1_800_000_000), first_day=_FIRST
)


@click.command()
@click.option("--users", default=500, show_default=True, help="Each runs jobs on every day.")
@click.option("--pods", default=10_000, show_default=True, help="How many binds to charge.")
def main(users: int, pods: int) -> None:
    """Print the median seconds, by the clock and of CPU, for a year's reports and for binds."""
    with scratch_folder() as folder, RedisServer(folder) as redis:
        broker, calendar = Broker(redis.url, "podyard", "cluster"), Calendar("UTC")
        empty = broker.client.info("memory")["used_memory"]
        _fill(broker, users)
        sum_up_past(broker, _CHECKPOINT, _LAST)
        found: dict[str, Any] = {"MB": (broker.client.info("memory")["used_memory"] - empty) >> 20}
        for by in ("user", "share", "month,user", "day,share"):
            report = Report(_FIRST, _LAST, by.split(","), lambda _: True, _CHECKPOINT, calendar)
            found[f"a year by {by}"] = _timed(
                lambda r=report: [figures(each.totals) for each in add_up(broker, r).values()]
            )
        now = _CHECKPOINT.ledger.until
        metadata = {"creationTimestamp": timestamp(now)}
        bound = [pod(f"pod-{n}", nodeName="node", metadata=metadata) for n in range(pods)]

        def charge() -> None:
            meter = Meter(_CHECKPOINT.ledger, {}, {}, calendar, lambda _: Account("a", "a", ""))
            for each in bound:
                meter.see(Sighting(each, False, now, now))
            usage.commit(broker, _CHECKPOINT.revision, _CHECKPOINT, meter.changes)

        found[f"charging {pods} binds"] = _timed(charge)
    click.echo(json.dumps(found, indent=2))


def _fill(broker: Broker, users: int) -> None:
    chance = random.Random(1)
    accounts = [Account(f"lab-{n % 40}", f"lab-{n % 40}", f"user-{n}") for n in range(users)]
    usage.commit(broker, None, _CHECKPOINT, Changes())
    for day in days_between(_FIRST, _LAST):
        changes = Changes()
        for account in accounts:
            used = {resource: float(chance.randrange(1, 10**6)) for resource in _RESOURCES}
            waits = {rounded_wait(int(chance.lognormvariate(4, 2))): 2 for _ in range(4)}
            slot = Slot(day, _CHECKPOINT.ledger.id, False, account)
            changes.added[slot] = Totals(used, sum(waits.values()), waits, chance.randrange(2))
        usage.commit(broker, _CHECKPOINT.revision, _CHECKPOINT, changes)


def _timed(work: Callable[..., object]) -> dict[str, float]:
    clock, cpu = [], []
    for _ in range(3):
        began, used = time.perf_counter(), time.process_time()
        work()
        clock.append(time.perf_counter() - began)
        cpu.append(time.process_time() - used)
    return {"clock": round(statistics.median(clock), 3), "cpu": round(statistics.median(cpu), 3)}


if __name__ == "__main__":
    main()
