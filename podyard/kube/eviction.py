"""The writes of a preemption. Each names a UID, so none can reach a later pod of the same name."""

from podyard.kube.access import Permission
from podyard.kube.api import MERGE_PATCH, STRATEGIC_PATCH, Api
from podyard.kube.pods import Target
from podyard.text import timestamp

NEED = Permission("delete", "pods")


async def nominate(api: Api, pod: Target, node: str) -> None:
    """Name the node in the pod's status, at this version only. An empty name clears it."""
    patch = {"metadata": pod.precondition, "status": {"nominatedNodeName": node}}
    await api.call("PATCH", f"{pod.path}/status", patch, content_type=MERGE_PATCH, tries=3)


async def evict(
    api: Api,
    victim: Target,
    message: str,
    reason: str = "PreemptionByScheduler",
    dry_run: bool = False,
) -> None:
    """Mark the pod as disrupted, and delete it. A dry run only raises what either write would.

    The condition comes first: a Job's failure policy reads it to tell this from a failure.
    """
    condition = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": reason,
        "message": message,
        "lastTransitionTime": timestamp(),
    }
    patch = {"metadata": {"uid": victim.uid}, "status": {"conditions": [condition]}}
    path, query = f"{victim.path}/status", {"dryRun": "All"} if dry_run else None
    await api.call("PATCH", path, patch, content_type=STRATEGIC_PATCH, query=query, tries=3)
    options = {"preconditions": {"uid": victim.uid}, **({"dryRun": ["All"]} if dry_run else {})}
    await api.call("DELETE", victim.path, options, tries=3)
