"""Where a caller's Kubernetes token is sent, and where it is not."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from podyard import local_users
from podyard.connection import ACCEPTS, Connection
from podyard.errors import BadInput, Denied


class Daemon(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.headers["Authorization"])
        self.send_response(200 if self.server.seen[-1] == self.server.wanted else 401)
        if self.server.accepts:
            self.send_header(ACCEPTS, self.server.accepts)
        self.end_headers()
        self.wfile.write(b"{}")

    def log_message(self, *_):
        pass


@pytest.fixture
def daemon():
    with HTTPServer(("127.0.0.1", 0), Daemon) as server:
        server.seen, server.wanted, server.accepts = [], "Bearer one", "token"
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def log_in(tmp_path, monkeypatch):
    def write(**user):
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
            "users": [{"name": "u", "user": user}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        return tmp_path / "config"

    monkeypatch.setenv("KUBECONFIG", str(write(token="one")))
    return write


def test_it_is_sent_when_asked_for_and_a_plugin_renews_it(daemon, log_in):
    connection = Connection(daemon.url)
    connection.ask("GET", "/")
    connection.ask("GET", "/")
    version = {"apiVersion": "client.authentication.k8s.io/v1"}
    issued = json.dumps(version | {"kind": "ExecCredential", "status": {"token": "two"}})
    log_in(exec=version | {"command": "echo", "args": [issued]})
    daemon.wanted = "Bearer two"
    connection.ask("GET", "/")
    assert daemon.seen == [None, "Bearer one", "Bearer one", "Bearer one", "Bearer two"]


def test_a_named_kubeconfig_is_used_at_once_and_must_exist(daemon, log_in, tmp_path):
    Connection(daemon.url, kubeconfig=log_in(token="one")).ask("GET", "/")
    with pytest.raises(BadInput, match="does not exist"):
        Connection(daemon.url, kubeconfig=tmp_path / "typo").ask("GET", "/")
    assert daemon.seen == ["Bearer one"]


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("cause", ["in the clear", "another person", "impersonates"])
def test_it_is_withheld(daemon, log_in, monkeypatch, cause, named):
    if cause == "in the clear":
        monkeypatch.setattr(socket.socket, "getpeername", lambda _: ("192.0.2.1", 9470))
    elif cause == "another person":
        monkeypatch.setattr(local_users, "owner", lambda *_: 54321)
    else:
        log_in(token="one", **{"as": "someone"})
    with pytest.raises(Denied, match=cause):
        Connection(daemon.url, context="c" if named else None).ask("GET", "/")
    assert set(daemon.seen) == {None}


def test_it_is_not_sent_to_a_server_that_does_not_ask_for_it(daemon, log_in):
    daemon.accepts = None
    with pytest.raises(Denied):
        Connection(daemon.url).ask("GET", "/")
    assert daemon.seen == [None]
