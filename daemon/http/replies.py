"""Builds replies. A route that raises Refused answers with `{"error": message}`."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from podyard.errors import BadInput, PodyardError


class Refused(Exception):
    """The request is answered with this error status."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


class NotYet(Refused):
    """Nothing was done, and the same call may soon succeed."""

    def __init__(self, why: str) -> None:
        super().__init__(503, why, {"Retry-After": "1"})


class Deferred(web.Response):
    """A reply that is not JSON, such as a page. The server has it rendered once it is redacted.

    `render` is given the value as decoded JSON, and must show nothing else of the cluster.
    """

    def __init__(self, value: object, render: Callable[[Any], Awaitable[web.Response]]) -> None:
        super().__init__()
        json = msgspec.json.encode(value)
        self.value, self.size, self.render = msgspec.json.decode(json), len(json), render


def as_json(value: object, status: int = 200) -> web.Response:
    """Return a response whose body is the value as JSON."""
    return web.json_response(body=msgspec.json.encode(value), status=status)


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Turn a route's expected errors into JSON replies."""
    try:
        return await handler(request)
    except Refused as error:
        return web.json_response({"error": str(error)}, status=error.status, headers=error.headers)
    except PodyardError as error:
        status = 400 if isinstance(error, BadInput) else 503
        return web.json_response({"error": str(error)}, status=status)
    except web.RequestPayloadError:
        problem = "the body is not encoded as its headers say"
        return web.json_response({"error": problem}, status=400)
    except web.HTTPClientError as error:
        allow = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else None
        return web.json_response({"error": error.text}, status=error.status, headers=allow)
