"""Refreshes and saves the ID token of a kubeconfig's `auth-provider: oidc`, as kubectl does."""

import asyncio
import base64
import fcntl
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

import aiohttp

from podyard.errors import Unreachable
from podyard.kube import kubeconfig, proxies
from podyard.kube.kubeconfig import Json, KubeContext
from podyard.kube.login import ClientCertificates, basic_authorization, tls_context
from podyard.text import one_line

_EXPIRY_MARGIN = 10.0
_TIMEOUT = 8.0  # for each of up to three calls


def id_token(context: KubeContext, config: dict[str, str]) -> str:
    """Return a token that has not expired. Raises Unreachable if the issuer gives none."""
    if seconds_left(config.get("id-token")) > _EXPIRY_MARGIN:
        return config["id-token"]
    # An issuer may take each refresh token only once. So none is spent unless the next can be
    # saved, and our processes take turns, each reading what the one before has saved.
    try:
        file = context.user_file.open("r+b")
    except OSError as error:
        cause = f"its OIDC token has expired, and a new one could not be saved: {error.strerror}"
        raise ValueError(cause) from None
    with file:
        fcntl.flock(file, fcntl.LOCK_EX)
        config = _provider_config(kubeconfig.parse(file.read()), context.user_name)
        if seconds_left(config.get("id-token")) > _EXPIRY_MARGIN:
            return config["id-token"]
        with ThreadPoolExecutor(1) as thread:  # this thread may be running a loop already
            tokens = thread.submit(asyncio.run, _refresh(config)).result()
        file.seek(0)
        document = kubeconfig.parse(file.read())  # with any edit that was made meanwhile
        _provider_config(document, context.user_name).update(tokens)
        # In place, so that links, mounts, the owner and the mode all stay.
        file.seek(0)
        file.write(kubeconfig.serialize(document))
        file.truncate()
        os.fsync(file)
    return tokens["id-token"]


def seconds_left(token: str | None) -> float:
    """Return how long a JWT stays valid, or 0 if it does not say."""
    try:
        claims = json.loads(base64.urlsafe_b64decode((token or "").split(".")[1] + "=="))
        return float(claims["exp"]) - time.time()
    except (LookupError, TypeError, ValueError):
        return 0


def _provider_config(document: Json, user: str) -> dict[str, str]:
    by_name = {entry.get("name", ""): entry for entry in document["users"]}
    config: dict[str, str] = by_name[user]["user"]["auth-provider"]["config"]
    return config


async def _refresh(config: dict[str, str]) -> dict[str, str]:
    """Return the new tokens, under the kubeconfig's keys."""
    for key in ("idp-issuer-url", "client-id", "refresh-token"):
        if not config.get(key):
            raise ValueError(f"its OIDC token has expired, and it has no {key}")
    authority = base64.b64decode(config.get("idp-certificate-authority-data") or "") or None
    if not authority and (path := config.get("idp-certificate-authority")):
        authority = Path(path).read_bytes()  # noqa: ASYNC240
    tls = tls_context(ClientCertificates(True, authority, None))
    issuer = config["idp-issuer-url"].rstrip("/")
    client, secret = config["client-id"], config.get("client-secret") or ""
    grant = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    async with aiohttp.ClientSession(
        connector=proxies.Connector(ssl=tls),
        timeout=aiohttp.ClientTimeout(_TIMEOUT),
        raise_for_status=True,
    ) as session:

        async def call(method: str, url: str, **request: Any) -> Any:
            proxy = proxies.from_environment(url)
            async with session.request(method, url, proxy=proxy, **request) as reply:
                return json.loads(await reply.read())

        try:
            url = (await call("GET", f"{issuer}/.well-known/openid-configuration"))[
                "token_endpoint"
            ]
            try:
                login = basic_authorization(quote_plus(client), quote_plus(secret))
                issued = await call("POST", url, data=grant, headers={"Authorization": login})
            except aiohttp.ClientResponseError:  # some issuers want the client named in the form
                named = {"client_id": client} | ({"client_secret": secret} if secret else {})
                issued = await call("POST", url, data=grant | named)
            renewed = issued.get("refresh_token") or config["refresh-token"]
            return {"id-token": issued["id_token"], "refresh-token": renewed}
        except (aiohttp.ClientError, OSError) as error:
            cause = proxies.describe(error)
        except (AttributeError, LookupError, TypeError, ValueError):
            cause = "its answer is not as OpenID Connect defines it"
    raise Unreachable(f"the issuer {one_line(issuer)} did not refresh its OIDC token: {cause}")
