"""The connection to Redis, our keys in it, and the check that it holds our kind of data."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar

import msgspec
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from podyard.broker.failover import Sockets
from podyard.broker.sentinel import Sentinels
from podyard.errors import BadInput, Unreachable
from podyard.text import one_line, without_secrets

FORMAT = 1

_TIMEOUT = 3.0
P = ParamSpec("P")
T = TypeVar("T")


class RedisDown(Unreachable):
    """Redis is gone, full, read-only or refusing us. A write may still have been applied."""


class WrongRedis(BadInput):
    """The Redis belongs to another cluster or another format version."""


class _Identity(msgspec.Struct):
    format: int
    cluster: str = ""


class Broker:
    """Connects to Redis, and names one scheduler's keys and work queues in it.

    The functions of this package take a broker and block. From an event loop, call them through
    `run`.
    """

    def __init__(self, url: str, name: str, cluster: str) -> None:
        self.name = name
        self.cluster = cluster
        self.address = without_secrets(url)
        with self._parsing():
            by_sentinel = url.partition("://")[0].endswith("+sentinel")
            sentinels = Sentinels(url, _TIMEOUT) if by_sentinel else None
        self._url = sentinels.url if sentinels else url
        self._sockets = Sockets(sentinels)
        self.client = self.new_client()
        self._threads = ThreadPoolExecutor(max_workers=6, thread_name_prefix="redis")

    def new_client(self) -> Any:
        """Return a client with connections of its own. Raise BadInput for a malformed URL."""
        # Typed as Any because redis-py declares each reply as possibly awaitable.
        with self._parsing():
            client = redis.Redis.from_url(
                self._url,
                socket_timeout=_TIMEOUT,
                socket_connect_timeout=_TIMEOUT,
                retry=Retry(NoBackoff(), 0),  # callers know which writes are safe to repeat
            )
            self._sockets.track(client.connection_pool)
            client.connection_pool.make_connection()  # so that a misspelt option fails now
        return client

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, redis.RedisError):
            # The library's message may quote a piece of the password.
            raise BadInput(
                f"the Redis URL {self.address} is malformed; check its port, path and options, "
                "and percent-encode the password"
            ) from None

    def key(self, what: str) -> str:
        """Return the full name of one of our keys."""
        return f"podyard:{self.name}:{what}"

    def queue_name(self, queue: str) -> str:
        """Return RQ's name for one of our work queues."""
        return f"{self.name}.{queue}"

    @contextmanager
    def faults(self) -> Iterator[None]:
        """Turn the library's errors into RedisDown."""
        try:
            yield
        except redis.OutOfMemoryError:
            raise RedisDown(f"Redis at {self.address} is full (maxmemory)") from None
        except (redis.RedisError, OSError) as error:
            # A pipeline's error quotes the command, and with it the payload.
            cause = one_line(str(error).rpartition("of pipeline caused error: ")[2])
            raise RedisDown(f"cannot use Redis at {self.address}: {cause}") from None

    async def run(
        self, call: Callable[Concatenate["Broker", P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a blocking call in a thread, and return its result. Raise RedisDown on a fault."""

        def guarded() -> T:
            with self.faults():
                return call(self, *args, **kwargs)

        return await asyncio.get_running_loop().run_in_executor(self._threads, guarded)


def check_identity(broker: Broker) -> bool:
    """Return whether the Redis is marked as ours, which a new or flushed one is not.

    Raise WrongRedis if it holds another cluster's data, or another format.
    """
    marked = broker.client.get(broker.key("identity"))
    if marked is None:
        return False
    where = f"Redis at {broker.address} holds data for scheduler {broker.name}"
    try:
        identity = msgspec.json.decode(marked, type=_Identity)
    except ValueError:
        raise WrongRedis(f"{where} in a form that podyard did not write") from None
    if identity.format != FORMAT:
        raise WrongRedis(
            f"{where} in format {identity.format}, and this podyard uses format {FORMAT}; "
            "run the same release everywhere"
        )
    if identity.cluster != broker.cluster:
        raise WrongRedis(
            f"{where} of another cluster ({one_line(identity.cluster)}, and this is "
            f"{broker.cluster}); check the kubeconfig, or use another Redis database"
        )
    return True


def mark_as_ours(broker: Broker) -> bool:
    """Mark an unmarked Redis as ours, and return whether it had to be.

    Raise WrongRedis if it is someone else's.
    """
    if check_identity(broker):
        return False
    identity = msgspec.json.encode(_Identity(FORMAT, broker.cluster))
    broker.client.set(broker.key("identity"), identity, nx=True)
    return check_identity(broker)


def blocking_pop(client: Any, keys: list[str], wait: int) -> tuple[str, bytes] | None:
    """Return a key and the first entry of its list, or None if all stay empty for `wait` seconds.

    Only this call gets the longer timeout, so any other notices a silent server as soon as ever.
    """
    connection = client.connection_pool.get_connection()
    try:
        connection.send_command("BLPOP", *keys, wait)
        found = connection.read_response(timeout=wait + _TIMEOUT)
    finally:
        client.connection_pool.release(connection)
    return (found[0].decode(), found[1]) if found else None


def seconds(time_reply: tuple[int, int]) -> float:
    """Return a reply to TIME in seconds.

    Redis's clock is shared by machines whose own clocks differ.
    """
    return time_reply[0] + time_reply[1] / 1e6


def ping(broker: Broker) -> None:
    """Return once Redis has answered."""
    broker.client.ping()
