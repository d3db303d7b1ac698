"""With no credentials set, only root and the daemon's own user are served."""

import asyncio
import http.client
import json
import os
import socket
from contextlib import closing
from unittest.mock import Mock

import pytest
from aiohttp import web

from podyard import local_users
from podyard.daemon.http.server import Server
from podyard.settings.extender import ExtenderSettings
from podyard.settings.schema import Settings
from tests.other_user import STRANGER, connect_as, needs_root

GUARDED = ["/", "/v1/pause", "/scheduler/bind"]
OPEN = ["/healthz", "/readyz", "/metrics", "/job/a"]
OWN = 54320


async def fine(_):
    return web.json_response({})


def answers(listen, host, uid):
    """The status and body that each route gives the user, from a leader and then its standby."""

    def ask(port, path):
        with closing(http.client.HTTPConnection(host, port)) as link:
            link.sock = connect_as(uid, host, port)
            link.request("POST", path, b"{}", {"Content-Type": "application/json"})
            reply = link.getresponse()
            return reply.status, json.load(reply)

    async def run():
        settings = Settings(listen=f"{listen}:0", extender=ExtenderSettings(enabled=True))
        servers = [Server(settings) for _ in range(2)]
        urls = [server.address("") for server in servers]
        hubs = [
            Mock(stopping=False, leadership=Mock(leading=leading, leader_address=urls[0]))
            for leading in (True, False)
        ]
        routes = [web.post(path, fine) for path in GUARDED + OPEN]
        async with servers[0].serving(hubs[0], routes), servers[1].serving(hubs[1], routes):
            ports = [int(url.rpartition(":")[2]) for url in urls]
            return [
                {path: await asyncio.to_thread(ask, port, path) for path in GUARDED + OPEN}
                for port in ports
            ]

    return asyncio.run(run())


@needs_root
@pytest.mark.parametrize(
    ("listen", "host"),
    [
        ("127.0.0.1", "127.0.0.1"),
        ("127.0.0.2", "127.0.0.2"),
        ("localhost", "127.0.0.1"),
        ("[::1]", "::1"),
        ("127.0.0.1", "::ffff:127.0.0.1"),
        ("[::ffff:127.0.0.1]", "127.0.0.1"),
    ],
)
def test_another_user_gets_401_from_a_leader_and_a_standby(listen, host, monkeypatch):
    if ":" in listen + host and not socket.has_dualstack_ipv6():
        pytest.skip("this machine has no IPv6")
    monkeypatch.setattr(os, "geteuid", lambda: OWN)
    for uid in (0, OWN):
        for got in answers(listen, host, uid):
            assert got == dict.fromkeys(GUARDED + OPEN, (200, {}))
    for got in answers(listen, host, STRANGER):
        assert [status for status, _ in got.values()] == [401] * len(GUARDED) + [200] * len(OPEN)
        assert f"came from UID {STRANGER}" in got["/"][1]["error"]
        assert "set tokenFile" in got["/"][1]["error"]


def test_a_connection_has_an_owner_only_while_its_program_holds_it():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = listener.getsockname()
        with socket.create_connection(server) as link, listener.accept()[0]:
            client = link.getsockname()
            assert local_users.owner(client, server) == os.geteuid()
            link.shutdown(socket.SHUT_WR)
            assert local_users.owner(client, server) == os.geteuid()
            link.close()
            assert local_users.owner(client, server) is None


def test_a_listener_on_the_clients_port_is_not_taken_for_the_client():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert local_users.owner(listener.getsockname(), ("127.0.0.1", 1)) is None
