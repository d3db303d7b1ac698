"""Decodes the parts of a pod that we act on, so that a large cluster's pods fit in memory."""

from sys import intern

import msgspec
from msgspec.structs import replace

from podyard.model import kept
from podyard.model.decoding import decode
from podyard.model.devices.needs import PodDevices, devices_of
from podyard.model.dialects.registry import membership_of
from podyard.model.gang import Membership
from podyard.model.lifetime import Lifetime, lifetime_of
from podyard.model.meta import Condition, Labels, Owner, Value, epoch_seconds, shared_labels
from podyard.model.pod_manifest import PodManifest
from podyard.model.requeue import TRACKING
from podyard.model.shape import Shape, shape_of
from podyard.model.stdin import awaiting_stdin
from podyard.model.trouble import Exit, Trouble, exit_of, trouble_of
from podyard.model.unknown_fields import unknown_fields
from podyard.model.workload import MARKS, Workload, workload_of

WITHDRAWN = "podyard/withdrawn"  # an annotation, and a finalizer, while its Job is being delegated
_MIRROR = "kubernetes.io/config.mirror"
_NO_ANNOTATIONS: Labels = {}


class Pod(Value, frozen=True):
    """A pod. What it asks of a node is in `shape`, which similar pods share."""

    uid: str
    namespace: str
    name: str
    version: int
    shape: Shape
    labels: Labels
    annotations: Labels  # only podyard's, names of queues, and those that plug-ins read
    controller: Owner | None
    created: float
    started: float | None
    lifetime: Lifetime
    scheduler: str
    priority: int
    may_preempt: bool
    gates: tuple[str, ...]
    node: str  # empty until it is bound
    nominated_node: str
    phase: str
    terminating: bool
    scheduled: Condition | None  # its PodScheduled condition, while it is unbound
    trouble: Trouble | None
    awaits_stdin: str  # the name of an init container that does
    workload: Workload  # its Job's part is filled in only on the pods that the scheduler holds
    gang: Membership | None = None
    mirror: bool = False  # it stands for a static pod, which the API cannot stop
    owner_pods: tuple[str, ...] = ()  # the UIDs of the pods that own it
    deletion_due: float | None = None  # when its grace period ends
    ended: float | None = None  # when its last container did, if it has finished
    grace_period: int = 30  # its terminationGracePeriodSeconds
    tracked: bool = False  # the Job controller will count its end
    devices: PodDevices | None = None
    bound: float | None = None  # when it got its node
    exit: Exit | None = None

    @property
    def full_name(self) -> str:
        """Return `namespace/name`."""
        return f"{self.namespace}/{self.name}"

    @property
    def finished(self) -> bool:
        """Return whether it has succeeded or failed."""
        return self.phase in ("Succeeded", "Failed")

    @property
    def occupies_node(self) -> bool:
        """Return whether it uses capacity on a node.

        A terminating pod still does, since its containers may run until the grace period ends.
        """
        return bool(self.node) and not self.finished

    @property
    def needs_node(self) -> bool:
        """Return whether it waits to be scheduled."""
        return not (self.node or self.terminating or self.finished)

    @property
    def withdrawn(self) -> bool:
        """Return whether it was taken out of scheduling because its Job is being delegated."""
        return WITHDRAWN in self.annotations and not self.node

    def as_exited(self) -> "Pod":
        """Return the pod as the kubelet is about to report it, if its containers have all exited.

        Tools such as Snakemake delete a pod as soon as they see that, which cuts no work short.
        """
        if self.exit is None:
            return self
        at, failure = self.exit.at, self.exit.failure
        phase = "Failed" if failure else "Succeeded"
        return replace(self, phase=phase, terminating=False, trouble=failure, ended=at, exit=None)


def pod_from(manifest: PodManifest, unknown: tuple[str, ...] = ()) -> Pod:
    """Build a pod from its manifest. Raises ValueError for a quantity that does not parse."""
    metadata, spec, status = manifest.metadata, manifest.spec, manifest.status
    deletion = metadata.deletion_timestamp
    namespace, controller = intern(metadata.namespace), metadata.controller
    created = epoch_seconds(metadata.creation_timestamp) if metadata.creation_timestamp else 0.0
    labels, gang = shared_labels(metadata.labels), membership_of(manifest)
    annotations = {
        k: v
        for k, v in metadata.annotations.items()
        if k.startswith("podyard/") or k in MARKS or k in kept.ON_PODS
    }
    shape = shape_of(manifest, unknown)
    return Pod(
        uid=metadata.uid,
        namespace=namespace,
        name=metadata.name,
        version=metadata.version,
        shape=shape,
        labels=labels,
        annotations=annotations or _NO_ANNOTATIONS,
        controller=controller,
        created=created,
        started=epoch_seconds(status.start_time) if status.start_time else None,
        lifetime=lifetime_of(manifest),
        scheduler=intern(spec.scheduler_name),
        priority=spec.priority,
        may_preempt=spec.preemption_policy != "Never",
        gates=tuple([gate.name for gate in spec.scheduling_gates]),
        node=intern(spec.node_name),
        nominated_node=status.nominated_node_name,
        phase=intern(status.phase),
        terminating=deletion is not None,
        scheduled=None if spec.node_name else status.condition("PodScheduled"),
        trouble=trouble_of(manifest),
        awaits_stdin=awaiting_stdin(manifest),
        workload=workload_of(
            namespace, metadata.name, metadata.uid, created, labels, annotations, controller, gang
        ),
        gang=gang,
        tracked=TRACKING in metadata.finalizers,
        mirror=_MIRROR in metadata.annotations,
        owner_pods=tuple([o.uid for o in metadata.owner_references if o.kind == "Pod"]),
        deletion_due=epoch_seconds(deletion) if deletion else None,
        ended=status.ended if status.phase in ("Succeeded", "Failed") else None,
        exit=exit_of(manifest),
        bound=manifest.bound,
        grace_period=spec.termination_grace_period_seconds,
        devices=devices_of(manifest, shape.requests),
    )


def decode_pod(json: bytes | msgspec.Raw) -> Pod:
    """Decode a Pod from the API's JSON."""
    manifest = decode(json, PodManifest)
    # Most pods are bound, and no field can hold those back, so they skip the second pass.
    return pod_from(manifest, () if manifest.spec.node_name else unknown_fields(json))
