"""`podyard planner` serves unknown callers only when told to. No case gets as far as listening."""

import asyncio

import pytest

from podyard.daemon import planner_server
from podyard.errors import BadInput
from podyard.settings.schema import Settings, TlsSettings


class Started(Exception):
    pass


@pytest.fixture
def start(monkeypatch):
    def connect(*_):
        raise Started

    monkeypatch.setattr(planner_server.startup, "connect", connect)
    monkeypatch.setattr(planner_server, "_credentials", lambda tls: None)
    return lambda allow=False, **fields: asyncio.run(
        planner_server.serve(Settings(**fields), allow)
    )


@pytest.mark.parametrize("listen", [":7777", "0.0.0.0:7777", "[::]:7777", "planner.example:7777"])
def test_beyond_loopback_it_needs_a_client_ca_or_the_flag(start, tmp_path, listen):
    pem = tmp_path / "unread.pem"
    for tls in (TlsSettings(), TlsSettings(pem, pem)):
        with pytest.raises(BadInput, match=r"tls\.clientCaFile.*--allow-anonymous"):
            start(listen=listen, tls=tls)
    with pytest.raises(Started):
        start(listen=listen, allow=True)
    with pytest.raises(Started):
        start(listen=listen, tls=TlsSettings(pem, pem, pem))


def test_on_loopback_it_needs_neither(start):
    with pytest.raises(Started):
        start(listen="127.0.0.1:7777")
