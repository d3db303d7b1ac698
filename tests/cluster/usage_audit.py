"""Adds up use from the auditor's own watch, to check podyard's. It shares no code with podyard."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

TOLERANCE = 0.001


def _moment(text):
    return datetime.fromisoformat(text).timestamp() if text else None


class Times(NamedTuple):
    """What one version of a pod records of its bind, its containers' end and its deletion."""

    # They are kept as text, since some tests write times that Python cannot hold.
    bound: str
    finished: str
    deleted: str | None

    @classmethod
    def of(cls, pod):
        if not pod["spec"].get("nodeName") or pod["spec"]["schedulerName"] != "podyard":
            return None
        metadata, status = pod["metadata"], pod["status"]
        changed = {c["type"]: c.get("lastTransitionTime") for c in status.get("conditions", ())}
        ends = [c["state"].get("terminated", {}) for c in status.get("containerStatuses", ())]
        return cls(
            changed.get("PodScheduled") or metadata["creationTimestamp"],
            max((end.get("finishedAt") or "" for end in ends), default=""),
            metadata.get("deletionTimestamp"),
        )


def add_up(history, since, until):
    """Return the core-seconds and pod-seconds between two times, by namespace and resource."""
    lives, ends = {}, {}
    for _, seen, change, _, states in history:
        for pod in (state for state in states if getattr(state, "times", None)):
            if pod.requests:
                lives.setdefault(pod.uid, pod)
            if change == "DELETED" or not pod.requests:
                recorded = _moment(pod.times.finished or pod.times.deleted) or seen
                ends.setdefault(pod.uid, min(recorded, int(seen)))
    used = Counter()
    for uid, pod in lives.items():
        seconds = min(ends.get(uid, until), until) - max(_moment(pod.times.bound), since)
        for resource in ("cpu", "pods"):
            used[pod.namespace, resource] += float(pod.requests[resource]) * max(seconds, 0)
    return used


def compare(history, export):
    """Return the figures of the comparison, and what is wrong with podyard's totals.

    They must agree from when Redis last lost its data, and never be too high for the time before.
    """
    [ledger] = export["ledgers"]
    whole, charged, uncertain = Counter(), Counter(), Counter()
    for entry in export["entries"]:
        for resource in ("cpu", "pods"):
            key = entry["namespace"], resource
            whole[key] += entry.get("seconds", {}).get(resource, 0)
            if not entry.get("early"):
                charged[key] += entry.get("seconds", {}).get(resource, 0)
                uncertain[key] += entry.get("uncertainSeconds", {}).get(resource, 0)
    expected = add_up(history, ledger["since"], ledger["until"])
    ever = add_up(history, 0, ledger["until"])
    wrong = [
        f"{key} was charged {charged[key]:.0f} seconds, and used {expected[key]:.0f}"
        for key in expected.keys() | charged.keys()
        if abs(charged[key] - expected[key]) > TOLERANCE * expected[key] + 0.01
    ]
    wrong += [
        f"{key} was charged {whole[key]:.0f} seconds in all, and used only {ever[key]:.0f}"
        for key in whole
        if whole[key] > (1 + TOLERANCE) * ever[key] + 0.01
    ]

    def cores(seconds):
        return round(sum(n for (_, resource), n in seconds.items() if resource == "cpu"))

    return {
        "core-seconds since the last loss": {"audited": cores(expected), "charged": cores(charged)},
        "core-seconds in all": {"audited": cores(ever), "charged": cores(whole)},
        "uncertain core-seconds": cores(uncertain),
        "gaps": len(ledger["gaps"]),
    }, wrong
