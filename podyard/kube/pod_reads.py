"""Reads one pod, or the end of its log, when the watch is not enough."""

from podyard.kube.api import Api, Query
from podyard.kube.errors import ApiError

LOG_LINES = 25
LOG_BYTES = 16 * 1024

_LOG_SECONDS = 4.0
_CUT = "[cut] "


async def find(api: Api, namespace: str, name: str) -> tuple[str | None, int]:
    """Return the UID of the pod that has this name, if any, and a version at which that was so."""
    query = {"fieldSelector": f"metadata.name={name}"}
    page = await api.get(f"/api/v1/namespaces/{namespace}/pods", query, tries=1)
    if not page["items"]:
        return None, int(page["metadata"]["resourceVersion"])
    metadata = page["items"][0]["metadata"]
    return metadata["uid"], int(metadata["resourceVersion"])


async def log_tail(api: Api, namespace: str, name: str, uid: str, container: str) -> str:
    """Return the end of a container's log. Raises ApiError, which says why there is none."""
    path = f"/api/v1/namespaces/{namespace}/pods/{name}/log"
    # The server's limit keeps the start, and we want the end: so it is only a backstop.
    query: Query = {"container": container, "tailLines": LOG_LINES, "limitBytes": 2**22}
    body = await api.call("GET", path, query=query, timeout=_LOG_SECONDS, tries=2)
    if body.startswith(b"unable to retrieve container logs for"):  # the kubelet sends it as a 200
        raise ApiError(404, "the node has already removed the container")
    # Logs are served by name, and another's must not be shown.
    if (await find(api, namespace, name))[0] not in (uid, None):
        raise ApiError(404, "another pod has taken the name")
    return (_CUT if len(body) > LOG_BYTES else "") + body[-LOG_BYTES:].decode(errors="replace")
