"""Creates a submitted Job, and its Service if it has one. A failure leaves neither."""

import json
from contextlib import suppress
from dataclasses import replace

from podyard.errors import BadInput, Unreachable
from podyard.kube.api import Api
from podyard.kube.errors import ApiError
from podyard.model.submission import Submission, job_of, service_of

_WHO_AM_I = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
_REFUSED_INPUT = (400, 404, 409, 413, 422)


async def create(work: Submission, api: Api) -> str:
    """Create the work in its caller's name, and return the UID of its Job."""
    jobs = f"/apis/batch/v1/namespaces/{work.namespace}/jobs"
    services = f"/api/v1/namespaces/{work.namespace}/services"
    job = job_of(replace(work, user=await _user(api)))
    try:
        if service := service_of(work):  # so that no gang starts whose pods could not meet
            await api.call("POST", services, service, query={"dryRun": "All"}, tries=3)
        # It is sent once, since a second try could not tell our Job from an earlier one.
        uid: str = json.loads(await api.call("POST", jobs, job))["metadata"]["uid"]
    except ApiError as error:
        if error.status == 409:
            raise BadInput(f"{error}; give another --name, or delete the old one") from None
        if error.status in _REFUSED_INPUT:
            raise BadInput(str(error)) from None
        if error.status == 0 or error.status >= 500:
            raise Unreachable(f"{error}; job/{work.name} may have been created") from None
        raise
    if service := service_of(work, uid):
        try:
            await api.call("POST", services, service, tries=3)
        except ApiError as error:
            if error.status == 409:  # it is ours, from a try whose reply was lost
                return uid
            gone = {"propagationPolicy": "Background", "preconditions": {"uid": uid}}
            result = f"job/{work.name} has no Service, so cancel it"
            with suppress(ApiError):
                await api.call("DELETE", f"{jobs}/{work.name}", gone, tries=3)
                result = "not submitted, for want of its Service"
            raise Unreachable(f"{result}: {error}") from None
    return uid


async def _user(api: Api) -> str | None:
    """Return the caller's name, or None if the cluster does not tell it."""
    path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    try:
        review = json.loads(await api.call("POST", path, _WHO_AM_I, tries=3))
    except ApiError as error:
        if error.transient:
            raise
        return None
    name: str | None = review["status"]["userInfo"].get("username")
    return name
