"""Groups pods by their owner, so that each has the marks and age of its Job as that changes."""

from collections import OrderedDict
from collections.abc import Iterator

from msgspec.structs import replace

from podyard.model.dialects.registry import DIALECT_NAMED, NATIVE
from podyard.model.gang import Membership
from podyard.model.inheritance import is_of_earlier_run, with_job
from podyard.model.job import Job
from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.pod_groups import with_group

_AGES_KEPT = 10_000


class _Family:
    """The pods of one controller, or of one gang that has none."""

    __slots__ = ("job", "job_absent", "key", "oldest", "pods")

    def __init__(self, key: str, job: Job | None, oldest: float) -> None:
        self.key, self.oldest = key, oldest
        self.job = job  # its last state stays after it is deleted, so that a hold does too
        self.job_absent = False  # the API server has said that there is no such Job
        self.pods: dict[str, Pod] = {}  # by UID, as they were observed


class Owners:
    """Follows the pods that have an owner or a gang, in any phase and of any scheduler."""

    def __init__(self, cluster: Cluster) -> None:
        self.jobs_watched = False  # if so, a pod that is seen before its Job waits for it
        self.unseen: dict[str, tuple[str, str]] = {}  # by key: such a Job's namespace and name
        self.stale: dict[str, None] = {}  # the UIDs of pods that have to be derived again
        self.aged: dict[str, _Family] = {}  # an older pod has turned up in each of these
        self._cluster = cluster
        self._families: dict[str, _Family] = {}
        self._family_of: dict[str, _Family] = {}  # by the pod's UID
        # Of owners that have no pod left, and may be suspended or about to replace them all.
        self._ages: OrderedDict[str, float] = OrderedDict()
        cluster.store.follow(Job, self._job_changed)

    def set_pod(self, pod: Pod) -> Pod:
        """Take in the latest state of a pod, and return it with what it inherits."""
        key = _family_key(pod)
        family = self._family_of.get(pod.uid)
        if family and family.key != key:
            self.remove_pod(pod.uid)
            family = None
        if key is None:
            own = pod.workload
            is_current = own.uid == pod.uid and own.submitted == pod.created
            return pod if is_current and not pod.annotations else with_job(pod, None)
        if family is None:
            family = self._family_of[pod.uid] = self._family_for(pod, key)
        family.pods[pod.uid] = pod
        if pod.created < family.oldest:
            family.oldest = pod.created
            if not (family.job and family.job.created):
                self.aged[key] = family
        derived = self.derive(pod)
        if derived.workload.job_unseen and pod.controller:
            self.unseen[key] = pod.namespace, pod.controller.name
        return derived

    def _family_for(self, pod: Pod, key: str) -> _Family:
        """Return a new pod's family. The ended pods of a gang give no age to its next run."""
        family = self._families.get(key)
        if family and is_of_earlier_run(pod, family.oldest):
            return _Family(key, None, pod.created)
        others = reversed(family.pods.values()) if family else ()
        if not family or all(is_of_earlier_run(each, pod.created) for each in others):
            age = self._ages.pop(key, pod.created)
            family = self._families[key] = _Family(key, self._stored_job(pod), age)
        return family

    def keep_age(self, pod: Pod) -> None:
        """Have a pod that another scheduler has derived keep its job's age when it is set."""
        if (key := _family_key(pod)) and key not in self._families:
            self._ages[key] = pod.workload.submitted

    def remove_pod(self, uid: str) -> None:
        """Forget a pod."""
        if family := self._family_of.pop(uid, None):
            pod = family.pods.pop(uid)
            if not family.pods and self._families.get(family.key) is family:
                del self._families[family.key]
                self.unseen.pop(family.key, None)
                if pod.controller and not family.job:
                    self._ages[family.key] = family.oldest
                    if len(self._ages) > _AGES_KEPT:
                        self._ages.popitem(last=False)

    def observed(self, uid: str) -> Pod | None:
        """Return the pod as it was set, without what it inherits, if it has an owner or a gang."""
        family = self._family_of.get(uid)
        return family.pods[uid] if family else None

    def derive(self, pod: Pod) -> Pod:
        """Return any pod with what it inherits, and record nothing."""
        key = _family_key(pod)
        family = None if key is None else self._families.get(key)
        job = family.job if family else self._stored_job(pod)
        pod = with_job(pod, job, family.oldest if family else None)
        if pod.gang:
            pod = self._as_member(pod, pod.gang)
        if job or not (self.jobs_watched and pod.workload.kind == "Job" and pod.needs_node):
            return pod
        if (family and family.job_absent) or not self._cluster.looks_after(pod):
            return pod
        return replace(pod, workload=replace(pod.workload, job_unseen=True))

    def stop_waiting_for(self, key: str) -> None:
        """Let the pods of an unseen Job go on without it."""
        if self.unseen.pop(key, None):
            self._families[key].job_absent = True
            self.stale.update(dict.fromkeys(self._families[key].pods))

    def take_stale(self, most: int) -> Iterator[Pod]:
        """Yield up to so many pods that must be passed to `set_pod` again."""
        while self.aged:
            pods = self.aged.popitem()[1].pods
            self.stale.update((uid, None) for uid, pod in pods.items() if pod.needs_node)
        for _ in range(min(most, len(self.stale))):
            if pod := self.observed(self.stale.popitem()[0]):
                yield pod

    def _as_member(self, pod: Pod, gang: Membership) -> Pod:
        is_ours = pod.scheduler == self._cluster.settings.scheduler_name
        if not is_ours and DIALECT_NAMED[gang.dialect] in NATIVE:
            return replace(pod, gang=None)
        return with_group(self._cluster.store, pod)

    def _stored_job(self, pod: Pod) -> Job | None:
        owner = pod.controller
        if owner is None or owner.kind != "Job":
            return None
        job = self._cluster.store.get(Job, owner.name, pod.namespace)
        return job if job and job.uid == owner.uid else None

    def _job_changed(self, old: Job | None, new: Job | None) -> None:
        job = new or old
        if not (job and (family := self._families.get(f"{job.namespace}/{job.uid}"))):
            return
        if not (new and family.job and new.same_for_pods(family.job)):
            self.stale.update(dict.fromkeys(family.pods))
        family.job = job
        self.unseen.pop(family.key, None)


def _family_key(pod: Pod) -> str | None:
    """Return a key that includes the namespace, since a pod can name any UID as its owner's."""
    if pod.controller:
        return f"{pod.namespace}/{pod.controller.uid}"
    return pod.gang.key if pod.gang else None
