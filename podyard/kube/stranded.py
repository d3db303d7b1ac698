"""Finds the objects that would wait for ever if podyard were removed."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from podyard.kube.api import Api

_DELEGATION = "podyard/delegation"
_TEMPLATED = {
    "Job": "/apis/batch/v1/jobs",
    "CronJob": "/apis/batch/v1/cronjobs",
    "Deployment": "/apis/apps/v1/deployments",
    "StatefulSet": "/apis/apps/v1/statefulsets",
    "DaemonSet": "/apis/apps/v1/daemonsets",
}


class Stranded(NamedTuple):
    """An object that depends on podyard, and how it does."""

    kind: str
    namespace: str
    name: str
    why: str


async def find(api: Api, scheduler: str) -> AsyncIterator[Stranded]:
    """Yield each pod and workload that depends on the scheduler of this name."""
    for kind, path in {"Pod": "/api/v1/pods", **_TEMPLATED}.items():
        async for item in _items(api, path):
            if why := _why(kind, item, scheduler):
                yield Stranded(kind, item["metadata"]["namespace"], item["metadata"]["name"], why)


def _why(kind: str, item: dict[str, Any], scheduler: str) -> str | None:
    metadata, spec = item["metadata"], item["spec"]
    if held := [name for name in metadata.get("finalizers", ()) if name.startswith("podyard/")]:
        return f"the finalizer {held[0]} holds it"
    if kind == "Pod":
        waits = spec.get("schedulerName") == scheduler and not spec.get("nodeName")
        return "it waits for a node" if waits and item["status"]["phase"] == "Pending" else None
    conditions = item.get("status", {}).get("conditions", ())
    if any(c["type"] in ("Complete", "Failed") and c["status"] == "True" for c in conditions):
        return None
    if spec.get("suspend") and _DELEGATION in metadata.get("annotations", {}):
        return "it is suspended while podyard delegates it"
    template = spec.get("jobTemplate", item)["spec"]["template"]["spec"]
    return "its new pods would wait" if template.get("schedulerName") == scheduler else None


async def _items(api: Api, path: str) -> AsyncIterator[dict[str, Any]]:
    query: dict[str, str | int] = {"limit": 500}
    while True:
        page = await api.get(path, query)
        for item in page["items"]:
            yield item
        if not page["metadata"].get("continue"):
            return
        query["continue"] = page["metadata"]["continue"]
