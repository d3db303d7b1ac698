"""Makes the writes that get a claim bound. Each names a version, so a late one is refused."""

import msgspec

from podyard.kube.api import MERGE_PATCH, Api
from podyard.kube.versions import exactly, version_in
from podyard.model.meta import Value
from podyard.model.storage import SELECTED_NODE, ClaimRef


class SelectNode(Value, frozen=True, tag=True):
    """Asks the claim's provisioner for a volume that the node can reach."""

    claim: ClaimRef
    version: int
    node: str


class Prebind(Value, frozen=True, tag=True):
    """Asks the volume controller to bind a volume to the claim."""

    claim: ClaimRef
    volume: str
    volume_uid: str
    version: int  # the volume's
    by_user: bool  # a user had pre-bound it to the claim, so no controller may undo that


Request = SelectNode | Prebind


async def write(api: Api, request: Request, dry_run: bool = False) -> int:
    """Write the request, and return the version at which the object shows it.

    A dry run changes nothing.
    """
    claim, spec = request.claim, {}
    if isinstance(request, SelectNode):
        path = f"/api/v1/namespaces/{claim.namespace}/persistentvolumeclaims/{claim.name}"
        uid, notes = claim.uid, {SELECTED_NODE: request.node}
    else:
        path, uid = f"/api/v1/persistentvolumes/{request.volume}", request.volume_uid
        notes = {} if request.by_user else {"pv.kubernetes.io/bound-by-controller": "yes"}
        kind = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
        spec = {"claimRef": kind | msgspec.structs.asdict(claim)}
    metadata = exactly(uid, request.version) | {"annotations": notes}
    patch = {"metadata": metadata, "spec": spec}
    query = {"dryRun": "All"} if dry_run else None
    reply = await api.call("PATCH", path, patch, query=query, content_type=MERGE_PATCH, tries=3)
    return version_in(reply)
