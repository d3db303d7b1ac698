"""`podyard webhook`: the admission webhook, for a cluster that serves no MutatingAdmissionPolicy.

It is a program of its own, with no credentials and no state. So pods can be created while there is
no leader or no Redis, and a burst of them takes no time from scheduling.
"""

import asyncio
import base64

import msgspec
from aiohttp import web

from podyard import logs
from podyard.daemon.http.listener import Listener, load_certificates
from podyard.daemon.http.replies import Refused, as_json
from podyard.errors import BadInput
from podyard.manifests.fields import Json
from podyard.manifests.opt_in import patch_for
from podyard.settings.schema import Settings

log = logs.Log(__name__)

_MAX_BYTES = 7 * 2**20  # an update holds the object twice, and the API server takes 3 MiB


async def serve(settings: Settings) -> None:
    """Answer the API server's reviews until this is cancelled."""
    logs.configure(settings.log.level, settings.log.format)
    certificates = load_certificates(settings.tls)
    if certificates is None:
        raise BadInput("the API server calls only with TLS, so set tls.certFile and tls.keyFile")

    async def mutate(request: web.Request) -> web.Response:
        return as_json(answer(await request.read(), settings))

    async def healthy(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    routes = [web.post("/mutate", mutate), web.get("/healthz", healthy)]
    async with Listener(settings, certificates).serving(routes, client_max_size=_MAX_BYTES):
        log.info("listening", address=settings.listen)
        await asyncio.Future()


def answer(body: bytes, settings: Settings) -> Json:
    """Return the AdmissionReview that answers this one. Raises Refused if it is none."""
    try:
        request = msgspec.json.decode(body)["request"]
        response = {"uid": request["uid"], "allowed": True}
        patch = patch_for(request, settings)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Refused(400, "the body is not an AdmissionReview of a pod or a workload") from None
    if patch:
        encoded = base64.b64encode(msgspec.json.encode(patch)).decode()
        response |= {"patchType": "JSONPatch", "patch": encoded}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
