"""Reads a log in the Standard Workload Format, and turns its jobs into pods."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from podyard.errors import BadInput
from podyard.manifests.fields import Json
from podyard.model.dialects import own
from podyard.model.lifetime import LONGEST
from podyard.model.meta import Labels
from podyard.model.pod import Pod, decode_pod
from podyard.simulator.timeline import RUNS_FOR
from podyard.text import counted, timestamp

MAX_PODS = 500_000

_FIELDS = 18
_PARTIAL_RUNS = (2, 3, 4)  # the statuses of lines that repeat a part of another line's job
_BEGINNING = re.compile(rf"\s*(;|([-0-9.]+[ \t]+){{{_FIELDS - 1}}})")
_HEADER = re.compile(r"\s*;\s*(MaxProcs|MaxNodes|UnixStartTime)\s*:\s*([0-9]{1,10})\s*(\(|$)", re.I)
_LINE = re.compile(r"([^\r\n]*)(?:\r{0,2}\n|\r|$)")


class LoggedJob(NamedTuple):
    """One line of a log. Times are in seconds, and what is unknown is -1."""

    number: int
    submitted: float
    runs_for: float
    processors: int
    limit: int
    user: int
    group: int


@dataclass
class Log:
    """The jobs of a log that ran, and the numbers in its header by their lower-case names."""

    name: str
    jobs: list[LoggedJob] = field(default_factory=list)
    header: dict[str, int] = field(default_factory=dict)

    @property
    def start(self) -> float | None:
        """Return when the first job was submitted, in seconds since 1970, if the log says."""
        epoch = self.header.get("unixstarttime")
        return epoch + min(job.submitted for job in self.jobs) if epoch else None

    def machine(self, labels: Labels) -> Json:
        """Return the manifest of one node that has all the processors of the logged machine."""
        size = self.header.get("maxprocs") or self.header.get("maxnodes")
        if not size:
            raise BadInput(f"{self.name} has no line like `; MaxProcs: 64`; add one, or give Nodes")
        amounts = {"cpu": str(size), "pods": str(size)}
        metadata = {"name": "machine", "labels": dict(labels)}
        return {"kind": "Node", "metadata": metadata, "status": {"allocatable": amounts}}

    def pods(self, origin: float, node_cpus: int, scheduler: str, namespace: str) -> list[Pod]:
        """Return the jobs as pods, of which the first is created at `origin`. Raises BadInput.

        A job of more than `node_cpus` becomes a gang. If `namespace` is empty, each group has a
        namespace of its own, and each pod names its user.
        """
        if sum(math.ceil(job.processors / node_cpus) for job in self.jobs) > MAX_PODS:
            raise BadInput(f"{self.name} makes more than the limit of {MAX_PODS:,} pods")
        shift = origin - min(job.submitted for job in self.jobs)
        pods: list[Pod] = []
        for index, job in enumerate(self.jobs):
            for metadata, spec in _parts(job, index, node_cpus):
                metadata["namespace"] = namespace or _named("group", job.group)
                if not namespace:
                    metadata["annotations"]["podyard/user"] = _named("user", job.user)
                metadata["resourceVersion"] = str(len(pods) + 1)
                metadata["creationTimestamp"] = timestamp(job.submitted + shift)
                body = {"metadata": metadata, "spec": spec | {"schedulerName": scheduler}}
                pods.append(decode_pod(msgspec.json.encode(body)))
        return pods


def is_log(name: str, text: str) -> bool:
    """Return whether a file is named like a log, or begins as only a log does."""
    return name.lower().removesuffix(".gz").endswith(".swf") or bool(_BEGINNING.match(text))


def read(name: str, text: str, warnings: list[str]) -> Log:
    """Return the log that a text holds. Raises BadInput."""
    log, width, skipped = Log(name), 0, 0
    for number, match in enumerate(_LINE.finditer(text), 1):
        words = match[1].partition(";")[0].split(maxsplit=100)
        if not words:
            if header := _HEADER.match(match[1]):
                log.header.setdefault(header[1].lower(), int(header[2]))
            continue
        width = width or max(len(words), _FIELDS)  # some sites add fields of their own
        try:
            if len(words) != width:
                raise ValueError(f"a job has {width} fields with spaces between, not {len(words)}")
            if _number(words, 11) in _PARTIAL_RUNS:
                continue
            job = _job(words)
        except ValueError as error:
            raise BadInput(f"{name}, line {number}: {error}") from None
        if job.submitted >= 0 and job.runs_for > 0 and job.processors > 0:
            log.jobs.append(job)
        else:
            skipped += 1
        if len(log.jobs) > MAX_PODS:
            raise BadInput(f"{name} has more than the limit of {MAX_PODS:,} jobs")
    if not log.jobs:
        raise BadInput(f"{name} holds no job that ran")
    if skipped:
        lacking = "submit time, run time or processors"
        warnings.append(f"{name}: skipped {counted(skipped, 'job')} with no {lacking}")
    return log


def _job(words: list[str]) -> LoggedJob:
    number, submitted, ran, given, asked, limit, user, group = (
        _number(words, column) for column in (1, 2, 4, 5, 8, 9, 12, 13)
    )
    processors = math.ceil(asked if asked > 0 else given)
    return LoggedJob(
        int(number), submitted, ran, processors, math.ceil(limit), int(user), int(group)
    )


def _number(words: list[str], column: int) -> float:
    word = words[column - 1]
    try:
        if abs(value := float(word)) <= LONGEST:
            return value
    except ValueError:
        pass
    raise ValueError(f"field {column} is {word[:40]!r}, and must be a number up to {LONGEST}")


def _parts(job: LoggedJob, index: int, node_cpus: int) -> Iterator[tuple[Json, Json]]:
    """Yield the metadata and spec of each of a job's pods, which split its processors evenly."""
    count, name = math.ceil(job.processors / node_cpus), f"job-{job.number}"
    for part in range(count):
        annotations = {RUNS_FOR: f"{job.runs_for:f}s"}
        metadata = {"name": name, "uid": f"Log/{index}/{part}", "annotations": annotations}
        if count > 1:
            annotations[own.MIN_MEMBERS] = str(count)
            metadata |= {"name": f"{name}-{part}", "labels": {own.GANG: f"log-{index}"}}
        cpus = (job.processors + part) // count
        spec: Json = {
            "restartPolicy": "Never",
            "containers": [{"resources": {"requests": {"cpu": str(cpus)}}}],
        }
        if job.limit > 0:
            spec["activeDeadlineSeconds"] = job.limit
        yield metadata, spec


def _named(what: str, number: int) -> str:
    return f"{what}-{number if number >= 0 else 'unknown'}"
