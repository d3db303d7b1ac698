"""EASY backfill as the textbook has it, and made-up logs of several shapes to play through it.

It shares no code with podyard's scheduler. A log is a list of jobs in the order of submission.
"""

import heapq
import math
import random
from collections import deque

from podyard.manifests.swf import LoggedJob

MINUTE, HOUR = 60, 3600
USUAL_LIMITS = [m * MINUTE for m in (5, 15, 30, 60, 120, 240, 480, 720, 1440, 2880)]


def starts(jobs, processors):
    """Return each job's start. The first in line has a reservation, and the rest pass by age."""
    started, running, line, free = {}, [], [], processors
    coming = deque(enumerate(jobs))

    def start(index, job):
        nonlocal free
        started[index], free = now, free - job.processors
        heapq.heappush(running, (now + run_time(job), now + job.limit, job.processors))

    while coming or running:
        now = min(
            coming[0][1].submitted if coming else math.inf, running[0][0] if running else math.inf
        )
        while running and running[0][0] == now:
            free += heapq.heappop(running)[2]
        while coming and coming[0][1].submitted == now:
            line.append(coming.popleft())
        while line and line[0][1].processors <= free:
            start(*line.pop(0))
        if not (line and free):
            continue
        extra, shadow = free - line[0][1].processors, now
        for limit_ends, size in sorted(entry[1:] for entry in running):
            if extra >= 0 and limit_ends > shadow:
                break
            extra, shadow = extra + size, limit_ends
        for index, job in line[1:]:
            in_time = now + job.limit <= shadow
            if job.processors <= free and (in_time or job.processors <= extra):
                extra -= 0 if in_time else job.processors
                start(index, job)
        line = [entry for entry in line if entry[0] not in started]
    return [started[index] for index in range(len(jobs))]


def run_time(job):
    return min(job.runs_for, job.limit)


def _usual_limit(rng, runs_for):
    """People round up to a usual figure, and often to a far larger one."""
    wanted = runs_for * rng.choice([1, 1.5, 3, 10])
    return next((limit for limit in USUAL_LIMITS if limit >= wanted), USUAL_LIMITS[-1])


def _powers_of_two(rng):
    runs_for = math.ceil(min(rng.lognormvariate(6.5, 2), USUAL_LIMITS[-1]))
    return 2 ** min(int(rng.expovariate(0.4)), 7), runs_for, _usual_limit(rng, runs_for)


def _mostly_serial(rng):
    size = rng.randint(32, 128) if rng.random() < 0.04 else rng.choice([1, 1, 1, 2, 4])
    runs_for = rng.randint(MINUTE, 4 * HOUR)
    return size, runs_for, _usual_limit(rng, runs_for)


def _true_limits(rng):
    runs_for = math.ceil(math.exp(rng.uniform(3, 10.5)))
    return math.ceil(math.exp(rng.uniform(0, math.log(128)))), runs_for, runs_for


def _one_limit(rng):
    return rng.randint(1, 48), math.ceil(math.exp(rng.uniform(2, 10))), 8 * HOUR


def _small(rng):
    runs_for = math.ceil(min(rng.lognormvariate(7.5, 1.5), USUAL_LIMITS[-1]))
    return rng.choice([1, 1, 1, 2, 4, 8]), runs_for, _usual_limit(rng, runs_for)


SHAPES = {
    "powers of two": _powers_of_two,
    "mostly serial": _mostly_serial,
    "true limits": _true_limits,
    "one limit for all": _one_limit,
    "small jobs": _small,
}


def made_up(shape, count, seed, processors=128, load=0.75):
    """Return a log in which jobs come in bursts, and ask for this part of the machine in all."""
    rng = random.Random(seed)
    drawn = [SHAPES[shape](rng) for _ in range(count)]
    gaps = [rng.weibullvariate(1, 0.5) for _ in drawn]
    scale = sum(size * runs for size, runs, _ in drawn) / (processors * load * sum(gaps))
    jobs, at = [], 0.0
    for number, ((size, runs_for, limit), gap) in enumerate(zip(drawn, gaps, strict=True)):
        at += gap * scale
        jobs.append(LoggedJob(number, int(at), runs_for, size, limit, 1, 1))
    return jobs
