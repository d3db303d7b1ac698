"""Each kind of Redis that the manual names, and Sentinel with a failover: `make test-redis`."""

import os
import signal
from contextlib import ExitStack
from functools import partial

import pytest
import redis

from podyard.sandbox import programs
from podyard.sandbox.process import Process
from podyard.sandbox.scratch import free_port
from tests.cluster import gang_churn
from tests.cluster.launcher import command
from tests.cluster.redis_server import RedisServer, restrict
from tests.cluster.rig import rig
from tests.slow.load import under_load
from tests.waiting import wait_for

SERVERS = ["redis-server 6.2", "redis-server 7", "redis-server 8", "valkey-server 9"]
READS = ("/", "/metrics", "/v1/notices", "/v1/queues", "/v1/queues/jobs")
pytestmark = pytest.mark.timeout(600)


def fetched(server):
    prefix = programs.fetch().parent.with_name(server.replace(" ", "-"))
    return programs.fetch_into(prefix, [f"{server}.*"], server) / server.split()[0]


@pytest.mark.parametrize("server", SERVERS)
def test_it_works_as_the_manual_s_user_and_through_a_flush(server):
    kind = partial(RedisServer, program=fetched(server))
    with rig(through_proxy=False, redis_kind=kind, **gang_churn.SETTINGS) as site:
        admin = site.redis.client()
        print({key: value for key, value in admin.info("server").items() if "_version" in key})
        daemon = site.launcher.run(**site.settings | {"redis": restrict(site.redis)})
        with under_load(site, [daemon.url]) as load:
            load.goes_on()
            assert load.asked_again(answers := load.answers()) == answers
            admin.flushall()
            load.goes_on()
            assert {path: daemon.request(path)[0] for path in READS} == dict.fromkeys(READS, 200)
            assert daemon.request("/v1/check", {"cores": 1})[0] == 200
        assert daemon.stop() == 0
        harmless = {"client"} if server.endswith("6.2") else set()  # subcommands that it lacks
        assert {entry["object"] for entry in admin.acl_log(100)} == harmless
        assert "Warning" not in daemon.output


@pytest.mark.parametrize("server", SERVERS)
def test_it_serves_as_the_private_redis_through_a_restart(server, tmp_path):
    (tmp_path / (program := fetched(server)).name).symlink_to(program)
    with rig(through_proxy=False) as site:
        settings = gang_churn.SETTINGS | {"listen": f"127.0.0.1:{site.ports[0]}"}
        settings |= {"stateDir": tmp_path, "environment": {"PATH": str(tmp_path)}}
        daemon = site.launcher.run(**settings)
        with under_load(site, [daemon.url]) as load:
            load.goes_on(10)
            private = redis.Redis(unix_socket_path=str(tmp_path / "redis.sock"))
            assert os.path.samefile(f"/proc/{private.info()['process_id']}/exe", program)
            before = load.answers()
            assert daemon.stop() == 0
            site.launcher.run(**settings)
            assert load.asked_again(before) == before


class Watched:
    """Three servers and three Sentinels, each kind with a password of its own."""

    def __init__(self, folder):
        flags = ("--requirepass", "p@ss", "--masterauth", "p@ss", "--repl-diskless-sync-delay", "0")
        self._folder, self._ports = folder, [free_port() for _ in range(3)]
        self._servers = [RedisServer(folder, *flags)]
        follow = ("--replicaof", "127.0.0.1", str(self._servers[0].port))
        self._servers += [RedisServer(folder, *flags, *follow) for _ in range(2)]
        self._asked = redis.Redis("127.0.0.1", self._ports[-1], password="other")
        hosts = ",".join(f"127.0.0.1:{port}" for port in self._ports)
        self.url = f"redis+sentinel://:p%40ss@{hosts}/main/1?sentinel_password=other"

    def __enter__(self):
        with ExitStack() as stack:
            for server in self._servers:
                stack.enter_context(server)
            primary = self._servers[0].client(password="p@ss")
            wait_for(lambda: primary.info()["connected_slaves"] == 2, "the replicas")
            self.sentinels = [stack.enter_context(self._sentinel(port)) for port in self._ports]
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def primary(self):
        port = self._asked.sentinel_master("main")["port"]
        return next(server for server in self._servers if server.port == port)

    def _sentinel(self, port):
        (file := self._folder / f"{port}.conf").write_text(
            f"bind 127.0.0.1\nport {port}\nrequirepass other\n"
            f"sentinel monitor main 127.0.0.1 {self._servers[0].port} 2\n"
            "sentinel auth-pass main p@ss\n"
            "sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 5000\n"
        )
        words = [programs.fetch() / "redis-server", file, "--sentinel"]
        return Process("sentinel", words, file.with_suffix(".log"))


def test_it_follows_the_sentinels_through_two_failovers():
    with rig(through_proxy=False, redis_kind=Watched, **gang_churn.SETTINGS) as site:
        site.wait_whole()
        daemons = list(site.supervisors.values())
        with under_load(site, [daemon.url for daemon in daemons]) as load:
            load.goes_on()
            before = load.answers()
            load.goes_on()
            first = site.redis.primary()
            first.process.child.send_signal(signal.SIGSTOP)
            load.goes_on()
            first.process.child.send_signal(signal.SIGCONT)  # it wakes up believing that it leads
            load.goes_on()
            second = site.redis.primary()
            site.redis.sentinels[0].stop()
            second.stop()
            load.goes_on()
            assert second is not first
            assert load.asked_again(before) == before
        for process in (*daemons, site.remote):
            assert len(process.logged("worker started")) == 1
            assert not any(secret in process.output for secret in ("p@ss", "p%40ss", "=other"))

        wrong = ("--redis", site.redis.url.replace("/main/", "/mane/"))
        said = command("doctor", "--kubeconfig", site.launcher.kubeconfig, *wrong).stdout
        assert "no Sentinel names a working primary mane" in " ".join(said.split())
