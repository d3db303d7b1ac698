"""Validates the pod spec of one manifest, and makes a pod of it."""

from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from podyard.documents import Steps, spell
from podyard.manifests.admission import Admission, AdmissionError, containers, with_label_keys
from podyard.manifests.fields import Json
from podyard.manifests.files import Origin
from podyard.manifests.manifest import Manifest, manifests_of
from podyard.manifests.workloads import Workload
from podyard.model.devices.needs import imagined
from podyard.model.inheritance import with_job
from podyard.model.lifetime import TIME_LIMIT, flaw_in
from podyard.model.pod import Pod, decode_pod
from podyard.model.resources import NATIVE, is_resource, no_such_resource

_DEADLINE = "activeDeadlineSeconds"


class PodRequest(NamedTuple):
    """The pod that a manifest would make, and how many of it."""

    pod: Pod
    copies: int  # how many would be alive at once
    warnings: list[str]


def pod_of(body: Json) -> PodRequest:
    """Return the pod that a Pod or Job manifest would make, once not suspended. Raises BadInput.

    The cluster's classes are unknown, so a pod's are skipped with a warning.
    """
    warnings: list[str] = []
    origin = Origin("the manifest")
    body = {"kind": "Pod"} | body
    if body["kind"] not in ("Pod", "Job"):
        raise origin.error("its kind must be Pod or Job")
    if isinstance(metadata := body.get("metadata") or {}, dict):
        body["metadata"] = {"name": "unnamed"} | metadata
    manifests = manifests_of([(body, origin)], "default", warnings)
    if not manifests:
        raise origin.error("its apiVersion must be v1 or batch/v1")
    manifest = manifests[0]
    metadata, spec, copies = manifest.metadata, manifest.spec, 1
    steps: Steps = ("spec",)
    job = None
    if manifest.kind == "Job":
        manifest.spec.pop("suspend", None)
        job = Workload(manifest)
        metadata, spec, copies, steps = job.pod_metadata(0), job.pod_spec(), job.wanted(), job.steps
        if limits := [part[_DEADLINE] for part in (spec, job.spec) if part.get(_DEADLINE)]:
            spec[_DEADLINE] = min(limits)
    check_spec(manifest, spec, steps, warnings)
    for field in ("priorityClassName", "runtimeClassName"):
        if spec.pop(field, None):
            warnings.append(f"{field} was not evaluated")
    try:
        Admission().admit(spec, metadata["namespace"])
        made = {"metadata": metadata, "spec": with_label_keys(spec, metadata.get("labels", {}))}
        pod = with_job(decode_pod(msgspec.json.encode(made)), job.as_job() if job else None)
        check_time_limit(pod, warnings)
        return PodRequest(replace(pod, devices=imagined(pod.devices)), copies, warnings)
    except (AdmissionError, ValueError) as error:
        raise manifest.error(error) from None


def without_ephemeral_volumes(pod: Pod) -> Pod:
    """Return the pod without its ephemeral volumes.

    Their claims are made only once the pod exists, so until then they would hold it back.
    """
    volumes = tuple(volume for volume in pod.shape.volumes if not volume.ephemeral)
    return replace(pod, shape=replace(pod.shape, volumes=volumes))


def check_time_limit(pod: Pod, warnings: list[str]) -> None:
    """Add a warning if the pod's time limit annotation cannot be used."""
    if (text := pod.annotations.get(TIME_LIMIT)) is not None and (flaw := flaw_in(text)):
        warnings.append(f"the annotation {TIME_LIMIT} is ignored: {flaw}")


def check_spec(manifest: Manifest, spec: Json, steps: Steps, warnings: list[str]) -> None:
    """Refuse what no cluster could run, and warn of what the API server wants written otherwise."""
    if not spec.get("containers"):
        raise manifest.error(f"{spell(steps)} has no containers", *steps)
    for container in containers(spec):
        resources = container.get("resources", {})
        limits = resources.get("limits", {})
        for name in resources.get("requests", {}) | limits:
            if not is_resource(name):
                raise manifest.error(no_such_resource(name), *steps)
            if name not in NATIVE and name not in limits:
                warnings.append(f"the API server wants a limit beside each request for {name}")
