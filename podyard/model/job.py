"""Decodes a Job: what it passes on to its pods, how many it runs, and how far it has come."""

from collections.abc import Hashable
from datetime import datetime
from sys import intern

import msgspec
from msgspec import field

from podyard.model.decoding import decode
from podyard.model.lifetime import LONGEST
from podyard.model.meta import (
    Condition,
    Labels,
    Metadata,
    Owner,
    Value,
    Wire,
    epoch_seconds,
    shared,
    shared_labels,
)

# The controller adds the first of each pair as soon as the result is settled, and the second once
# the last pod has gone.
_RESULTS = {
    "SuccessCriteriaMet": "succeeded",
    "Complete": "succeeded",
    "FailureTarget": "failed",
    "Failed": "failed",
}
_KEPT_ANNOTATIONS = ("podyard/", "scheduling.volcano.sh/", "volcano.sh/")
_LONGEST_MESSAGE = 300

BUILT_IN_CONTROLLER = "kubernetes.io/job-controller"
ON_SIGNALS = {137, 143}  # the exit codes of a process that SIGKILL or SIGTERM ended
OUT_OF_TIME = "podyard/OutOfTime"  # a pod's condition, which a failure policy can match


class JobEnd(Value, frozen=True):
    """How a Job ended, as its conditions say."""

    result: str  # "succeeded" or "failed"
    at: float | None = None
    reason: str = ""  # such as BackoffLimitExceeded
    message: str = ""


class Job(Value, frozen=True):
    """A Job of the batch API."""

    uid: str
    namespace: str
    name: str
    version: int
    seconds: int | None = None  # its activeDeadlineSeconds, unless it is suspended
    started: float | None = None
    created: float = 0.0  # zero if it is not in a cluster yet
    labels: Labels = field(default_factory=dict)
    annotations: Labels = field(default_factory=dict)  # only podyard's and Volcano's
    controller: Owner | None = None
    scheduler: str = ""  # the schedulerName of its template
    parallelism: int = 1
    completions: int | None = None
    backoff_limit: int = 6
    suspend: bool = False
    active: int = 0
    succeeded: int = 0
    failed: int = 0
    end: JobEnd | None = None
    terminating: bool = False
    counts_evictions: bool = False  # a rule of its podFailurePolicy asks for that
    may_fail_by_eviction: bool = False  # by an exit code, or under another controller
    matches_out_of_time: bool = False  # a rule of its podFailurePolicy names that condition

    @property
    def deadline(self) -> float | None:
        """Return the time at which the Job controller ends all its pods, if there is one."""
        return None if self.seconds is None or self.started is None else self.started + self.seconds

    def same_for_pods(self, other: "Job") -> bool:
        """Return whether two states differ in nothing that bears on how a pod is scheduled."""
        same_marks = self.labels == other.labels and self.annotations == other.annotations
        return same_marks and self._terms() == other._terms()

    def _terms(self) -> Hashable:
        size = self.parallelism, self.completions
        return self.uid, self.created, self.controller, self.deadline, self.suspend, size


class _PodSpec(Wire, frozen=True):
    scheduler_name: str = "default-scheduler"


class _Template(Wire, frozen=True):
    spec: _PodSpec = _PodSpec()


class _ExitCodes(Wire, frozen=True):
    operator: str = ""
    values: tuple[int, ...] | None = ()


class _FailureRule(Wire, frozen=True):
    action: str = ""
    on_pod_conditions: tuple[Condition, ...] | None = ()
    on_exit_codes: _ExitCodes | None = None

    def matches(self, condition: str) -> bool:
        return any(each.type == condition for each in self.on_pod_conditions or ())

    @property
    def is_about_evictions(self) -> bool:
        return self.matches("DisruptionTarget")

    @property
    def fails_on_signals(self) -> bool:
        if self.action != "FailJob" or (codes := self.on_exit_codes) is None:
            return False
        return any(
            (each in (codes.values or ())) == (codes.operator == "In") for each in ON_SIGNALS
        )


class _FailurePolicy(Wire, frozen=True):
    rules: tuple[_FailureRule, ...] = ()

    @property
    def counts_evictions(self) -> bool:
        for rule in self.rules:
            if rule.is_about_evictions:
                return rule.action != "Ignore"
        return False


class _Spec(Wire, frozen=True):
    pod_failure_policy: _FailurePolicy = _FailurePolicy()
    active_deadline_seconds: int | None = None
    suspend: bool = False
    parallelism: int = 1
    completions: int | None = None
    backoff_limit: int = 6
    template: _Template = _Template()
    managed_by: str = BUILT_IN_CONTROLLER

    @property
    def may_fail_by_eviction(self) -> bool:
        for rule in self.pod_failure_policy.rules:
            if rule.is_about_evictions or rule.fails_on_signals:
                return rule.action == "FailJob"
        return self.managed_by != BUILT_IN_CONTROLLER


class _Status(Wire, frozen=True):
    start_time: datetime | None = None
    active: int = 0
    succeeded: int = 0
    failed: int = 0
    conditions: tuple[Condition, ...] = ()


class _Manifest(Wire, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: _Spec = _Spec()
    status: _Status = _Status()


def decode_job(json: bytes | msgspec.Raw) -> Job:
    """Decode a Job from the API's JSON."""
    job = decode(json, _Manifest)
    metadata, spec, status = job.metadata, job.spec, job.status
    seconds, created = spec.active_deadline_seconds, metadata.creation_timestamp
    # The controller makes a Job's first pods before it writes the start time.
    started = status.start_time or created
    return Job(
        uid=shared(metadata.uid),
        namespace=intern(metadata.namespace),
        name=shared(metadata.name),
        version=metadata.version,
        seconds=None if spec.suspend or seconds is None else min(seconds, LONGEST),
        started=epoch_seconds(started) if started else None,
        created=epoch_seconds(created) if created else 0.0,
        labels=shared_labels(metadata.labels),
        annotations=shared_labels(
            {k: v for k, v in metadata.annotations.items() if k.startswith(_KEPT_ANNOTATIONS)}
        ),
        controller=metadata.controller,
        scheduler=intern(spec.template.spec.scheduler_name),
        parallelism=spec.parallelism,
        completions=spec.completions,
        backoff_limit=spec.backoff_limit,
        suspend=spec.suspend,
        active=status.active,
        succeeded=status.succeeded,
        failed=status.failed,
        end=_end_of(status),
        counts_evictions=spec.pod_failure_policy.counts_evictions,
        may_fail_by_eviction=spec.may_fail_by_eviction,
        matches_out_of_time=any(r.matches(OUT_OF_TIME) for r in spec.pod_failure_policy.rules),
        terminating=metadata.deletion_timestamp is not None,
    )


def _end_of(status: _Status) -> JobEnd | None:
    for each in status.conditions:
        if each.status == "True" and (result := _RESULTS.get(each.type)):
            at = epoch_seconds(each.last_transition_time) if each.last_transition_time else None
            return JobEnd(result, at, each.reason, each.message[:_LONGEST_MESSAGE])
    return None
