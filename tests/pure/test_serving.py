"""Malformed requests and addresses get a plain answer, from a leader and from a standby alike."""

import asyncio
import socket
from unittest.mock import Mock

import aiohttp
import pytest
from aiohttp import web

from podyard.connection import Connection
from podyard.daemon.http.server import Server
from podyard.errors import BadInput, Unreachable
from podyard.settings.schema import Settings


async def echo(request):
    await request.read()
    return web.json_response(request.path_qs)


def served(call, handler=echo):
    """What `call` makes of a leader's URL, and of its standby's."""

    async def run():
        servers = [Server(Settings(listen="127.0.0.1:0")) for _ in range(2)]
        urls = [server.address("") for server in servers]
        hubs = [
            Mock(stopping=False, leadership=Mock(leading=leading, leader_address=urls[0]))
            for leading in (True, False)
        ]
        routes = [web.post("/job/{service}", handler)]
        async with servers[0].serving(hubs[0], routes), servers[1].serving(hubs[1], routes):
            return [await call(url) for url in urls]

    return asyncio.run(run())


def post(target, header):
    async def call(url):
        reader, writer = await asyncio.open_connection(*url.removeprefix("http://").split(":"))
        lines = [f"POST {target} HTTP/1.1", "Host: localhost", "Connection: close", header]
        writer.write("\r\n".join([*lines, "Content-Length: 4", "", "text"]).encode())
        reply = await reader.read()
        writer.close()
        return reply.decode()

    return served(call)


@pytest.mark.parametrize("header", ["Content-Encoding: gzip", "Authorization: Bearer secret\r"])
def test_a_malformed_request_gets_a_400_and_stays_out_of_the_log(header, caplog):
    assert [reply.split()[1] for reply in post("/job/a", header)] == ["400", "400"]
    assert "Traceback" not in caplog.text
    assert "secret" not in caplog.text


def test_a_standby_takes_only_the_path_and_query_from_a_request():
    for reply in post("http://127.0.0.1/job/a?b=c", "Accept: */*"):
        assert '"/job/a?b=c"' in reply


def test_a_standby_does_not_resolve_dots_into_another_route():
    for reply in post("/job/..", "Accept: */*"):
        assert '"/job/.."' in reply


@pytest.mark.parametrize("listen", [":0", "[::]:0"])
@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
def test_with_no_host_both_address_families_are_served(listen):
    async def run():
        server = Server(Settings(listen=listen))
        urls = [server.address(f"https://{api}:6443") for api in ("127.0.0.1", "[::1]")]
        context = Mock(**{"api.credentials.server": "https://127.0.0.1"})
        async with server.serving(context, [web.get("/healthz", echo)]):
            asked = [asyncio.to_thread(Connection(url).ask, "GET", "/healthz") for url in urls]
            return [url.rpartition(":")[0] for url in urls], await asyncio.gather(*asked)

    assert asyncio.run(run()) == (["http://127.0.0.1", "http://[::1]"], ["/healthz"] * 2)


def test_with_no_host_a_machine_without_ipv6_is_served(monkeypatch):
    monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: False)
    server = Server(Settings(listen=":0"))
    with server._listener.socket:
        assert server.address("https://127.0.0.1").startswith("http://127.0.0.1:")


@pytest.mark.parametrize("status", [200, 503])
def test_a_standby_is_as_ready_as_its_leader(status):
    async def run():
        leader, standby = (Server(Settings(listen="127.0.0.1:0")) for _ in range(2))
        following = Mock(leading=False, leader_address=leader.address(""))

        async def ready(_):
            return web.Response(status=status)

        async with (
            leader.serving(Mock(stopping=False), [web.get("/readyz", ready)]),
            standby.serving(Mock(problems=[], leadership=following), [web.get("/readyz", echo)]),
            aiohttp.request("GET", f"{standby.address('')}/readyz") as reply,
        ):
            return reply.status, await reply.read()

    assert asyncio.run(run()) == (status, b"")


def test_a_servers_path_may_hold_any_text():
    async def call(url):
        return await asyncio.to_thread(Connection(f"{url}/job/é x").call, "POST", "")

    assert served(call) == [(200, "/job/%C3%A9%20x")] * 2


def test_a_server_with_an_impossible_host_is_bad_input():
    with pytest.raises(BadInput, match="is not a URL"):
        Connection("http://a..b")


def test_an_ipv6_server_needs_no_port():
    link = Connection("http://[::1]")._connect(1, None)
    assert (link.host, link.port) == ("::1", 80)


def test_a_404_from_something_else_is_not_taken_for_podyards():
    async def foreign(_):
        return web.json_response({"detail": "no"}, status=404)

    async def call(url):
        with pytest.raises(Unreachable, match="does not answer as podyard does"):
            await asyncio.to_thread(Connection(url).call, "POST", "/job/a")

    served(call, foreign)


def test_a_key_without_its_certificate_is_bad_input():
    with pytest.raises(BadInput, match="needs its certificate"):
        Connection("https://127.0.0.1", key_file="key.pem")
