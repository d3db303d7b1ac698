"""Reads a service's Job template, and makes Jobs from it."""

import copy
import math
from pathlib import Path

from podyard.errors import BadInput
from podyard.logs import Log
from podyard.manifests import files
from podyard.manifests.manifest import manifests_of
from podyard.peers import event
from podyard.settings.delegation import Service
from podyard.settings.schema import Settings
from podyard.workers.tasks.delegate import capacity
from podyard.workers.tasks.delegate.job import (
    OSCAR_SERVICE,
    RECORD,
    SERVICE,
    HandoverRecord,
    HandoverStage,
    Json,
)

log = Log(__name__)

_NODE_NAME = {"fieldRef": {"fieldPath": "spec.nodeName"}}


class Template:
    """Makes the Jobs of one service."""

    def __init__(self, settings: Settings, service: Service, path: Path) -> None:
        """Read the template and fill in its defaults. Raise BadInput if it cannot be used."""
        self._remember_for = math.ceil(settings.delegation.remember_for)
        self._job = job = _read(path, service)
        spec, labels = job["spec"], {SERVICE: service.name, OSCAR_SERVICE: service.name}
        job["metadata"] = {
            "name": service.name,
            "namespace": service.namespace,
            "labels": _part(job["metadata"], "labels") | labels,
            "annotations": _part(job["metadata"], "annotations"),
        }
        if "backoffLimitPerIndex" not in spec:
            spec.setdefault("backoffLimit", 0)
        pod = _part(spec, "template")
        _part(_part(pod, "metadata"), "labels").update(labels)
        _part(pod, "spec").setdefault("restartPolicy", "Never")
        pod["spec"].setdefault("schedulerName", settings.scheduler_name)
        try:
            self.needs = capacity.needs_of(job)
        except BadInput as error:
            raise BadInput(f"{path}: {str(error).removeprefix('the manifest: ')}") from None
        for warning in self.needs.warnings:
            log.warning("in a job template", file=path, warning=warning)

    def job(self, name: str, text: str, record: HandoverRecord) -> Json:
        """Return the manifest of the Job that handles the event `text`."""
        job = copy.deepcopy(self._job)
        job["metadata"]["name"] = name
        job["metadata"]["annotations"][RECORD] = record.text
        spec = job["spec"]
        spec["suspend"] = record.stage is HandoverStage.SENDING
        if record.named and (ttl := spec.get("ttlSecondsAfterFinished")) is not None:
            # The name is what tells a repeat from a new job, so it must stay taken.
            spec["ttlSecondsAfterFinished"] = max(ttl, self._remember_for)
        event.set_variable(job, {"name": "RESOURCE_ID", "valueFrom": _NODE_NAME})
        event.set_variable(job, {"name": "JOB_UUID", "value": name})
        event.put(job, text)
        return job


def _read(path: Path, service: Service) -> Json:
    found = files.read([str(path)], [])
    if [body["kind"] for body, _ in found] != ["Job"]:
        raise BadInput(f"{path} must hold one Job, and nothing else")
    body, origin = found[0]
    if isinstance(metadata := body.get("metadata") or {}, dict):
        body["metadata"] = metadata | {"name": service.name}
    if not manifests_of([(copy.deepcopy(body), origin)], service.namespace, []):
        raise origin.error("its apiVersion must be batch/v1")
    spec = _part(body, "spec")
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": body["metadata"], "spec": spec}


def _part(parent: Json, key: str) -> Json:
    """Return a field's mapping, which is added if it is missing or empty."""
    part: Json = parent.get(key) or {}
    parent[key] = part
    return part
