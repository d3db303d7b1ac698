"""Gives the members of a gang the priority and the queue that their PodGroup names."""

from collections.abc import Hashable

from msgspec.structs import replace

from podyard.model.dialects.registry import DIALECT_NAMED
from podyard.model.gang import PodGroup
from podyard.model.gang_spec import GangSpec
from podyard.model.pod import Pod
from podyard.model.priority_class import PriorityClass
from podyard.scheduler.state.object_store import ObjectStore

# Higher ones are the system's. Quotas commonly guard those, and no quota looks at a PodGroup.
_HIGHEST_FOR_USERS = 1_000_000_000


def with_group(store: ObjectStore, pod: Pod) -> Pod:
    """Return the pod with its PodGroup's priority, and with the marks that it does not have."""
    gang = pod.gang
    if not (gang and (group := store.get(PodGroup, f"{gang.dialect}/{gang.name}", pod.namespace))):
        return pod
    spec, own = group.spec, pod.workload
    if found := priority_of(store, spec):
        pod = replace(pod, priority=found[0], may_preempt=pod.may_preempt and found[1])
    if spec.queue or not spec.preemptible:
        preemptible = own.preemptible and spec.preemptible
        workload = replace(own, queue=own.queue or spec.queue, preemptible=preemptible)
        pod = replace(pod, workload=workload)
    return pod


def lacks_group(store: ObjectStore, pod: Pod) -> bool:
    """Return whether the pod's gang may have a PodGroup that has yet to be seen."""
    if not ((gang := pod.gang) and DIALECT_NAMED[gang.dialect].api_versions):
        return False
    return store.get(PodGroup, f"{gang.dialect}/{gang.name}", pod.namespace) is None


def passed_on(store: ObjectStore, group: PodGroup | None) -> Hashable:
    """Return all that `with_group` reads of the PodGroup."""
    spec = group.spec if group else GangSpec()
    return priority_of(store, spec), spec.queue, spec.preemptible


def priority_of(store: ObjectStore, spec: GangSpec) -> tuple[int, bool] | None:
    """Return the priority that a spec asks for and whether it preempts, or None if none applies."""
    if spec.priority is not None:
        value, may_preempt = spec.priority, spec.may_preempt
    elif known := store.get(PriorityClass, spec.priority_class):
        value, may_preempt = known.value, known.may_preempt
    else:
        return None
    return (value, may_preempt) if value <= _HIGHEST_FOR_USERS else None
