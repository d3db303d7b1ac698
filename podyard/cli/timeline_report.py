"""A timeline's waits and use, as text or JSON. Times count from its origin."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from podyard.cli.tables import table
from podyard.model.duration import spell
from podyard.simulator.timeline import Run, Timeline
from podyard.text import counted, printable, some

_LONGEST_SHOWN = 10
_SHORTEST_RUN = 10  # seconds; the usual bound, so that the shortest runs do not rule the mean


def report(timeline: Timeline) -> dict[str, Any]:
    """Return the report of a timeline that has been played, as `-o json` shows it."""
    origin, end = timeline.origin, timeline.end
    runs = [run for run in timeline.runs.values() if run.arrived is not None]
    capacity = timeline.scheduler.view.capacity.of_pool()
    held = timeline.use(origin, end)
    resources = sorted(
        {name for amounts in held.values() for name in amounts if capacity.get(name)}
    )

    def use(*namespaces: str) -> dict[str, float]:
        return {
            name: round(sum(held[each][name] for each in namespaces) / capacity[name], 4)
            for name in resources
        }

    pods = [_entry(run, origin) for run in runs]
    by_namespace = defaultdict(list)
    for pod in pods:
        by_namespace[pod["namespace"]].append(pod)
    return {
        "pods": pods,
        "seconds": round(end - origin, 3),
        **_waits(pods),
        "use": use(*held),
        "namespaces": {
            name: {**_waits(by_namespace[name]), "use": use(name)} for name in sorted(by_namespace)
        },
    }


def _entry(run: Run, origin: float) -> dict[str, Any]:
    def between(start: float | None, end: float | None) -> float | None:
        return None if start is None or end is None else round(end - start, 3)

    return {
        "namespace": run.pod.namespace,
        "name": run.pod.name,
        "node": run.node,
        "reason": run.reason,
        "arrived": between(origin, run.arrived),
        "started": between(origin, run.started),
        "ended": between(origin, run.ended),
        "waited": between(run.arrived, run.started),
        "backfilled": run.backfilled,
    }


def _waits(pods: list[dict[str, Any]]) -> dict[str, Any]:
    waits = [pod["waited"] for pod in pods if pod["node"]]
    runs = [(p["waited"], p["ended"] - p["started"]) for p in pods if p["node"] and p["ended"]]
    slowdowns = [max(1, (wait + run) / max(run, _SHORTEST_RUN)) for wait, run in runs]
    return {
        "started": len(waits),
        "meanWait": round(statistics.fmean(waits), 3) if waits else None,
        "longestWait": max(waits, default=None),
        "meanSlowdown": round(statistics.fmean(slowdowns), 3) if slowdowns else None,
    }


def as_text(found: dict[str, Any]) -> Iterator[str]:
    """Yield the lines that show a `report` to a person."""
    pods, resources = found["pods"], [name for name in found["use"] if name != "pods"]
    waited = sorted((pod for pod in pods if pod["waited"]), key=lambda pod: -pod["waited"])
    if waited:
        rows = [
            (_name(pod), _time(pod["arrived"]), _time(pod["waited"]), pod["node"])
            for pod in waited[:_LONGEST_SHOWN]
        ]
        yield from table([("LONGEST WAITS", "ARRIVED", "WAITED", "NODE"), *rows])

    troubled = defaultdict(list)
    for pod in pods:
        if pod["reason"]:
            troubled["Cut short" if pod["node"] else "Never started", pod["reason"]].append(pod)
    for (fate, reason), group in troubled.items():
        yield from map(printable, (f"{fate}: {some(list(map(_name, group)))}", f"  {reason}", ""))

    def row(title: str, part: dict[str, Any]) -> tuple[str, ...]:
        waits = _time(part["meanWait"]), _time(part["longestWait"])
        slowdown = f"{part['meanSlowdown']:.1f}" if part["meanSlowdown"] else "-"
        use = (f"{part['use'][name]:.0%}" for name in resources)
        return title, str(part["started"]), *waits, slowdown, *use

    uses = (f"USE OF {name}" for name in resources)
    head = "NAMESPACE", "STARTED", "MEAN WAIT", "LONGEST WAIT", "SLOWDOWN", *uses
    parts = [row(name, part) for name, part in found["namespaces"].items()]
    yield from table([head, *parts, row("(all)", found)])
    yield _summary(found)


def scarcest(found: dict[str, Any]) -> str:
    """Return the resource of which the greatest part was in use."""
    return str(max(found["use"], key=found["use"].get, default="cpu"))


def headline(found: dict[str, Any]) -> str:
    """Return a `report` in one line."""
    mean, longest = _time(found["meanWait"]), _time(found["longestWait"])
    return f"{_summary(found)} Mean wait {mean}, longest {longest}."


def _summary(found: dict[str, Any]) -> str:
    pods = found["pods"]
    backfilled = sum(pod["backfilled"] for pod in pods)
    return (
        f"{found['started']} of {counted(len(pods), 'pod')} started, {backfilled} by backfill, "
        f"in {spell(found['seconds'])}."
    )


def _name(pod: dict[str, Any]) -> str:
    return f"{pod['namespace']}/{pod['name']}"


def _time(seconds: float | None) -> str:
    return "-" if seconds is None else f"{'-' * (seconds < 0)}{spell(abs(seconds))}"
