"""The private Redis after damage to its files."""

import asyncio
import shutil

import pytest

from podyard.broker.connection import Broker
from podyard.daemon.core import private_redis as module
from podyard.daemon.core.private_redis import private_redis, socket_url
from podyard.errors import Unreachable
from podyard.history import notices
from podyard.sandbox import programs
from tests.waiting import wait_for

OLD, NEW = ({f"{age}-{i}".encode() for i in range(500)} for age in ("old", "new"))


def with_redis(folder, use):
    async def run():
        store = Broker(socket_url(folder), "podyard", "cluster")
        async with private_redis(folder, store):
            return use(store)

    return asyncio.run(run())


def fill(store, snapshot):
    """Put OLD in the base file, which is binary if `snapshot`, and NEW in the file of changes."""
    client = store.client
    if snapshot:
        client.config_set("aof-use-rdb-preamble", "yes")
    client.hset("kept", mapping=dict.fromkeys(OLD, "x" * 100))
    client.bgrewriteaof()
    client.config_set("hz", 100)
    wait_for(lambda: not client.info()["aof_rewrite_in_progress"], "the rewrite")
    for field in NEW:
        client.pipeline().hset("kept", field, "x" * 100).sadd("twin", field).execute()


def read(store):
    kept = set(store.client.hkeys("kept"))
    assert kept & NEW == store.client.smembers("twin"), "a transaction was kept in part"
    return kept, notices.latest(store)


def contents(folder):
    return {f.relative_to(folder): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """Data folders, by whether their base file is a binary snapshot."""
    programs.fetch()
    plain, binary = tmp_path_factory.mktemp("plain"), tmp_path_factory.mktemp("binary")
    with_redis(plain, lambda store: fill(store, False))
    with_redis(binary, lambda store: fill(store, True))
    return {False: plain / "redis", True: binary / "redis"}


@pytest.fixture
def folder(tmp_path_factory):
    """Its path is short enough for a unix socket."""
    return tmp_path_factory.mktemp("state")


def zeros_after(text):
    return text + bytes(4096)


def zeros_within(text):
    middle = len(text) // 2
    return text[:middle] + bytes(512) + text[middle + 512 :]


@pytest.mark.parametrize(
    ("snapshot", "file", "damage", "most_lost"),
    [
        (False, "incr.aof", zeros_after, 0),
        (True, "incr.aof", zeros_after, 0),
        (True, "incr.aof", zeros_within, 4),
        (False, "incr.aof", lambda text: text[:-5], 1),
        (False, "incr.aof", lambda text: text.replace(b"SADD", b"SAXD", 1), len(NEW)),
        (False, "incr.aof", None, len(NEW)),
        (False, "base.aof", zeros_within, 128),
        (True, "base.rdb", zeros_after, 0),
        (True, "base.rdb", zeros_within, len(OLD)),
        (True, "base.rdb", lambda text: text[:200], len(OLD)),
        (False, "manifest", lambda text: bytes(len(text)), 0),
        (False, "manifest", lambda text: text.splitlines(keepends=True)[0], 0),
        (True, "manifest", None, 0),
    ],
)
def test_damage_costs_only_what_it_touched(sound, folder, snapshot, file, damage, most_lost):
    shutil.copytree(sound[snapshot], folder / "redis")
    [victim] = folder.rglob(f"*.{file}")
    if damage:
        victim.write_bytes(damage(victim.read_bytes()))
    else:
        victim.unlink()
    damaged = contents(folder / "redis/cluster")

    kept, [notice] = with_redis(folder, read)
    assert len((OLD | NEW) - kept) <= most_lost
    [original] = folder.glob("redis/cluster.*")
    assert contents(original) == damaged
    assert notice.reason == "RedisDataDamaged"
    assert str(original) in notice.message
    assert with_redis(folder, read) == (kept, [notice])


def test_the_single_file_of_redis_6_is_repaired_too(sound, folder):
    parts = [next(sound[True].rglob(name)).read_bytes() for name in ("*.rdb", "*.incr.aof")]
    (folder / "redis/cluster").mkdir(parents=True)
    (folder / "redis/cluster/appendonly.aof").write_bytes(zeros_after(b"".join(parts)))
    assert with_redis(folder, read)[0] == OLD | NEW


def test_sound_data_stays_in_place_when_redis_fails_for_another_cause(sound, folder, monkeypatch):
    shutil.copytree(sound[True], folder / "redis")
    with monkeypatch.context() as patch:
        patch.setitem(module._OPTIONS, "no-such-option", "yes")
        with pytest.raises(Unreachable, match=r"did not start.*no-such-option"):
            with_redis(folder, read)
    assert contents(folder / "redis") == contents(sound[True])
    assert with_redis(folder, read) == (OLD | NEW, [])
