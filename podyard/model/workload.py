"""Says which job a pod belongs to, and how the job is marked.

A job is what a person submitted: the topmost owner of some pods, else a gang, else a lone pod.
"""

import re
from functools import lru_cache

from podyard.model.gang import Membership
from podyard.model.job import Job
from podyard.model.lifetime import DASK_LABEL
from podyard.model.meta import Labels, Owner, Value, shared

SHARE = "podyard/share"  # a label; the rest are annotations
USER = "podyard/user"
PREEMPTIBLE = "podyard/preemptible"
MOVABLE = "podyard/movable"
HOLD = "podyard/hold"
NICE = "podyard/nice"
# The labels or annotations with which other schedulers name a queue. The first that is there wins.
QUEUE_KEYS = (
    "kueue.x-k8s.io/queue-name",
    "scheduling.volcano.sh/queue-name",
    "volcano.sh/queue-name",
    "kai.scheduler/queue",
    "runai/queue",
    "yunikorn.apache.org/queue",
)
MARKS = frozenset((SHARE, USER, PREEMPTIBLE, MOVABLE, HOLD, NICE, *QUEUE_KEYS))

POD, GANG = "Pod", "Gang"  # the kinds of job that have no owner
DASK_CLUSTER, DASK_JOB = "DaskCluster", "DaskJob"
MOST_NICE = 999_999_999

_REPEATERS = ("CronJob", "ScaledJob")  # each Job that these make is a job of its own
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,9}")
_LONGEST_NAME, _LONGEST_UID = 253, 400
_NAME_PART = re.compile(r"\w(?:[\w.:-]*\w)?")


class Workload(Value, frozen=True):
    """A pod's job, and the marks that apply to the pod. Pods that agree in all of it share one."""

    namespace: str
    kind: str  # the topmost owner's, or GANG, or POD
    name: str
    uid: str  # it identifies the job. A gang or a Deployment has a key in its place.
    submitted: float  # when its Job was created, or else its oldest pod
    share: str = ""  # as it is asked for
    queue: str = ""  # as it is asked of another scheduler
    user: str = ""
    preemptible: bool = True
    movable: bool = False
    hold: bool = False
    nice: int = 0
    job_unseen: bool = False  # the watch has yet to show its Job, so its marks are not all known


def workload_of(
    namespace: str,
    name: str,
    uid: str,
    submitted: float,
    labels: Labels,
    annotations: Labels,
    controller: Owner | None,
    gang: Membership | None,
    job: Job | None = None,
) -> Workload:
    """Return the workload of the pod with these fields. Its own marks go before its Job's."""
    kind = POD
    if job and job.controller and job.controller.kind not in _REPEATERS:
        kind, name, uid = job.controller.kind, job.controller.name, job.controller.uid
    elif controller and controller.kind in ("ReplicaSet", DASK_JOB) and DASK_LABEL in labels:
        kind, name = DASK_CLUSTER, labels[DASK_LABEL]
        uid = f"{namespace}/{kind}/{name}"
    elif controller and controller.kind == "ReplicaSet" and "pod-template-hash" in labels:
        kind, name = "Deployment", controller.name.rpartition("-")[0]
        uid = f"{namespace}/Deployment/{name}"
    elif controller:
        kind, name, uid = controller.kind, controller.name, controller.uid
    elif gang:
        kind, name, uid = GANG, gang.name, gang.key
    if controller or gang or job:
        kind, name = _as_one_word(kind), _as_one_word(name)
        uid = uid if gang and kind == GANG else uid[:_LONGEST_UID]
    marks = _marks_in(labels, annotations)
    if job:
        marks = _marks_in(job.labels, job.annotations) | marks
        if USER in job.annotations and USER not in annotations:  # no label overrules it
            marks |= _marks_in({}, {USER: job.annotations[USER]})
    if not marks:
        plain = Workload(namespace, kind, name, uid, submitted)
        return shared(plain) if controller or gang else plain
    nice = marks.get(NICE, "")
    return shared(
        Workload(
            namespace,
            kind,
            name,
            uid,
            submitted,
            share=marks.get(SHARE, ""),
            queue=next((marks[key] for key in QUEUE_KEYS if key in marks), ""),
            user=shared(marks.get(USER, "")),
            preemptible=marks.get(PREEMPTIBLE, "").lower() != "false",
            movable=marks.get(MOVABLE, "").lower() == "true",
            hold=HOLD in marks,
            nice=int(nice) if _WHOLE_NUMBER.fullmatch(nice) else 0,
        )
    )


def workload_of_job(job: Job) -> Workload:
    """Return the workload that a pod of this Job would have, if it had no marks of its own."""
    owner = Owner("Job", job.name, job.uid, controller=True)
    return workload_of(job.namespace, job.name, job.uid, job.created, {}, {}, owner, None, job)


@lru_cache(maxsize=1024)
def _as_one_word(name: str) -> str:
    """Return a name that can stand in a URL or a command, and whose end is clear in a sentence.

    An owner reference or a gang's annotation may hold any text, and redaction must find all of it.
    """
    return "-".join(_NAME_PART.findall(name[:_LONGEST_NAME])) or "unnamed"


def _marks_in(labels: Labels, annotations: Labels) -> dict[str, str]:
    """Return the marks. People mix up labels and annotations, so either will do for any.

    Where both are given the proper one counts, since admission vouches only for the annotation.
    """
    if MARKS.isdisjoint(labels) and MARKS.isdisjoint(annotations):
        return {}
    both = {**labels, **annotations} | ({SHARE: labels[SHARE]} if SHARE in labels else {})
    return {key: both[key].strip()[:_LONGEST_NAME] for key in MARKS.intersection(both)}
