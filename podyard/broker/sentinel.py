"""Reads a URL that names Sentinels, and asks them where the primary is."""

from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import redis
from redis.sentinel import MasterNotFoundError, Sentinel

_PORT = 26379
_LOGIN = {"sentinel_username": "username", "sentinel_password": "password"}


class Sentinels:
    """Takes `redis+sentinel://USER:PASSWORD@HOST:PORT,HOST:PORT/NAME/DB`. Raises ValueError."""

    def __init__(self, url: str, timeout: float) -> None:
        scheme, _, rest = url.partition("+sentinel://")
        rest, _, query = rest.partition("?")
        location, name, *database = rest.split("/")
        login, at, hosts = location.rpartition("@")
        places = [urlsplit(f"//{host}") for host in hosts.split(",")]
        if not name or database[1:] or not all(place.hostname for place in places):
            raise ValueError("it needs Sentinels and the primary's name")
        self._name = unquote(name)
        options = dict(parse_qsl(query))
        own: dict[str, Any] = {new: options.pop(old, None) for old, new in _LOGIN.items()}
        # The primary's URL, but for its host and port, which `primary` gives for each connection.
        self.url = f"{scheme}://{login}{at}primary/{''.join(database)}?{urlencode(options)}"
        parsed = redis.ConnectionPool.from_url(self.url).connection_kwargs
        own |= {key: value for key, value in parsed.items() if key.startswith("ssl_")}
        own |= {"ssl": scheme == "rediss", "socket_timeout": timeout}
        self._sentinel = Sentinel(
            [(str(place.hostname), place.port or _PORT) for place in places],
            sentinel_kwargs=own | {"socket_connect_timeout": timeout},
        )

    def primary(self) -> tuple[str, int]:
        """Return the host and port of the primary. Raises redis.ConnectionError."""
        try:
            found: tuple[str, int] = self._sentinel.discover_master(self._name)
        except MasterNotFoundError:  # its message describes each client at length
            raise redis.ConnectionError(
                f"no Sentinel names a working primary {self._name}; unless it is failing over, "
                "check that name, the Sentinels' addresses and sentinel_password"
            ) from None
        return found
