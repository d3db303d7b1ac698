"""A loopback server that answers as OSCAR does, or as any endpoint at /hook."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

DROP = "drop"  # take the job, and cut the connection
PASSWORD = "receiver-password"


class Post(NamedTuple):
    path: str
    headers: dict
    body: str


class Receiver:
    """Set `choose` to a function from a Post to a status, a status and a body, DROP or None.

    It names a job by its id, so `jobs` holds each id once. As OSCAR it answers a repeat with 500.
    """

    def __init__(self, tls=None):
        self.token = "a" * 64
        self.choose = lambda post: None
        self.posts, self.jobs, self.token_fetches = [], {}, 0
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.receiver = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        receiver = self.server.receiver
        if "/system/services/" not in self.path:
            return self._answer(404)
        if self.headers["Authorization"] != basic("oscar", PASSWORD):
            return self._answer(401)
        receiver.token_fetches += 1
        return self._answer(200, json.dumps({"name": "any", "token": receiver.token}))

    def do_POST(self):
        receiver, size = self.server.receiver, int(self.headers["Content-Length"])
        body = self.rfile.read(size)
        if len(body) < size:
            return None
        post = Post(self.path, dict(self.headers), body.decode())
        receiver.posts.append(post)
        oscar = "/job/" in self.path
        fate = (oscar and self._refusal_of_token()) or receiver.choose(post)
        if isinstance(fate, int):
            return self._answer(fate)
        if isinstance(fate, tuple):
            return self._answer(*fate)
        name = self.headers["X-Delegated-Job-ID"]
        if oscar and name in receiver.jobs and fate != DROP:
            return self._answer(500, f'jobs.batch "{name}" already exists')
        receiver.jobs[name] = post.body
        return None if fate == DROP else self._answer(201 if oscar else 202)

    def _refusal_of_token(self):
        """OSCAR takes a token of any length but 64 for a JWT, and this one trusts no issuer."""
        _, bearer, token = self.headers.get("Authorization", "").partition("Bearer ")
        if not bearer or len(token) == 64:
            return None if token == self.server.receiver.token else 401
        no_issuer = "Error getting oidc manager for issuer ''"
        if token.count(".") == 2:
            return 400, no_issuer
        return 502, f"token contains an invalid number of segments{no_issuer}"

    def _answer(self, status, text=""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        if 300 <= status < 400:
            self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
