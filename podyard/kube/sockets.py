"""Opens WebSockets to the API server. A redirect is never followed."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp

from podyard.kube import proxies
from podyard.kube.api import Api, Query
from podyard.kube.errors import ApiError

Socket = aiohttp.ClientWebSocketResponse


@asynccontextmanager
async def opened(api: Api, path: str, query: Query, protocol: str) -> AsyncIterator[Socket]:
    """Yield an open WebSocket. Raises ApiError, which names the subresource at the path's end."""
    credentials, what = await api.fresh_credentials(), path.rpartition("/")[2]
    connector = proxies.Connector()
    async with aiohttp.ClientSession(connector=connector, middlewares=[_no_redirects]) as session:
        try:
            async with asyncio.timeout(api.settings.timeout):
                socket = await session.ws_connect(
                    credentials.server + path,
                    params=query,
                    protocols=[protocol],
                    headers=credentials.headers,
                    ssl=credentials.tls,
                    server_hostname=credentials.tls_server_name,
                    proxy=credentials.proxy,
                )
        except aiohttp.ClientResponseError as error:
            raise ApiError(error.status, f"{what} was refused (HTTP {error.status})") from None
        except (aiohttp.ClientError, OSError) as error:
            raise ApiError(0, f"cannot {what}: {proxies.describe(error)}") from None
        yield socket


async def _no_redirects(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    reply = await handler(request)
    if 300 <= reply.status < 400:
        reply.close()
        raise aiohttp.ClientResponseError(reply.request_info, (), status=reply.status)
    return reply
