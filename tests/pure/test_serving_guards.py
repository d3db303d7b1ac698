"""Certificates, limits and slow clients, on real servers with routes of the tests' own."""

import asyncio
import gzip
import http.client
import json
import socket
import ssl
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from unittest.mock import Mock

import pytest
import trustme
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.x509.oid import ExtendedKeyUsageOID

from podyard.daemon.http import access, certificates, clients
from podyard.daemon.http.server import Server
from podyard.errors import BadInput
from podyard.settings.extender import ExtenderSettings
from podyard.settings.schema import Settings, TlsSettings

BIND, API, JOB = "/scheduler/bind", "/v1/resume", "/job/a"
JSON = {"Content-Type": "application/json"}
NAMED = ExtenderSettings(enabled=True, client_names=("kube-scheduler", "second-scheduler"))
MIB = 2**20


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


async def echo(request):
    await asyncio.sleep(float(request.query.get("wait", 0)))
    caller = access.common_names(request)
    return web.json_response({"size": len(await request.read()), "caller": caller})


async def large(request):
    return web.Response(body=bytes(32 * MIB))


class Site:
    """Servers on a loop in another thread, whose TLS files are mounted as a Secret's are."""

    def __init__(self, folder, loop, stack):
        self.folder, self.loop, self.stack = folder, loop, stack
        self.ca, self.versions, self.servers = trustme.CA(), 0, {}
        self.tls = TlsSettings(*(folder / "data" / name for name in ("cert", "key", "ca")))
        self.mount(self.ca)

    def mount(self, issuer, *others, name="podyard"):
        self.versions += 1
        (new := self.folder / str(self.versions)).mkdir()
        issued = issuer.issue_cert("127.0.0.1", common_name=name)
        issued.cert_chain_pems[0].write_to_path(new / "cert")
        issued.private_key_pem.write_to_path(new / "key")
        (new / "ca").write_bytes(b"".join(ca.cert_pem.bytes() for ca in (issuer, *others)))
        (self.folder / "next").symlink_to(new)
        (self.folder / "next").replace(self.folder / "data")

    def serve(self, leader=None, **settings):
        server = Server(Settings(listen="127.0.0.1:0", **settings))
        address = leader and self.servers[leader].address("")
        context = Mock(stopping=False, leadership=Mock(leading=not leader, leader_address=address))
        routes = [*(web.post(path, echo) for path in (BIND, API, JOB)), web.get("/v1/big", large)]
        serving = server.serving(context, routes)
        port = int(server.address("").rpartition(":")[2])
        self.run(serving.__aenter__())
        self.stack.callback(lambda: self.run(serving.__aexit__(None, None, None)))
        self.servers[port] = server
        return port

    def run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result(20)

    def connections(self, port):
        return len(self.servers[port]._listener.clients._open)

    def client(self, name=None, issuer=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        for ca in (self.ca, issuer or self.ca):
            ca.configure_trust(context)
        if name:
            (issuer or self.ca).issue_cert("a.test", common_name=name).configure_cert(context)
        return context

    def connect(self, port, tls=None, session=None):
        link = http.client.HTTPConnection("127.0.0.1", port, timeout=20)
        link.connect()
        link.auto_open = False
        if tls:
            link.sock = tls.wrap_socket(link.sock, server_hostname="127.0.0.1", session=session)
        return self.stack.enter_context(closing(link))

    def status(self, port, tls=None, path=BIND, **request):
        return ask(self.connect(port, tls), path, **request)[0]


def ask(link, path=BIND, body=b"{}", headers=JSON, method="POST"):
    link.request(method, path, body, headers)
    reply = link.getresponse()
    return reply.status, json.load(reply)


@pytest.fixture
def site(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(certificates, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda _: None)  # it is slow
    caplog.set_level("INFO", "podyard")
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        with ExitStack() as stack:
            yield Site(tmp_path, loop, stack)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
    assert not [r.getMessage() for r in caplog.get_records("call") if r.exc_info]


@pytest.fixture
def token(tmp_path):
    (tmp_path / "token").write_text("s3cret")
    return tmp_path / "token"


def test_each_route_takes_its_own_credentials_on_a_leader_and_a_standby(site, token):
    settings = {"tls": site.tls, "token_file": token, "extender": NAMED}
    leader = site.serve(**settings)
    bearer = JSON | {"Authorization": "Bearer s3cret"}
    for port in (leader, site.serve(leader, **settings)):
        for name, headers, expected in [
            (None, JSON, [403, 401, 200]),
            (None, bearer, [403, 200, 200]),
            ("kube-scheduler", JSON, [200, 403, 200]),
            ("alice", JSON, [403, 200, 200]),
        ]:
            tls = site.client(name)
            got = [site.status(port, tls, path, headers=headers) for path in (BIND, API, JOB)]
            assert got == expected, name


@pytest.mark.parametrize("name", ["podyard", None])
def test_a_standby_is_known_by_its_name_and_lends_it_only_to_checked_callers(site, name):
    site.mount(site.ca, name=name)
    leader = site.serve(tls=site.tls, extender=NAMED)
    site.mount(site.ca, name=name)
    standby = site.serve(leader, tls=site.tls, extender=NAMED)
    assert site.status(standby, site.client("kube-scheduler")) == 200
    assert site.status(standby, site.client("alice"), API) == 200
    assert site.status(leader, site.client("alice")) == 403
    assert ask(site.connect(standby, site.client("alice")), JOB)[1]["caller"] == []


def test_a_standby_with_a_token_needs_no_certificate_from_the_client_ca(site, token):
    trustme.CA().cert_pem.write_to_path(site.tls.client_ca_file)
    leader = site.serve(tls=site.tls, token_file=token)
    standby = site.serve(leader, tls=site.tls, token_file=token)
    headers = {"Authorization": "Bearer s3cret"}
    assert site.status(standby, site.client(), API, headers=headers) == 200


def test_by_default_only_kube_scheduler_binds_and_it_does_nothing_else(site):
    settings = {"tls": site.tls, "extender": ExtenderSettings(enabled=True)}
    leader = site.serve(**settings)
    for port in (leader, site.serve(leader, **settings)):
        for name, expected in [
            ("system:kube-scheduler", [200, 403]),
            ("kube-scheduler", [200, 403]),
            ("system:node:gpu-1", [403, 403]),
            ("alice", [403, 200]),
        ]:
            assert [site.status(port, site.client(name), p) for p in (BIND, API)] == expected, name
        with pytest.raises(OSError):  # noqa: PT011
            site.status(port, site.client("kube-scheduler", trustme.CA()))


def test_an_extender_needs_some_client_name():
    with pytest.raises(ValueError, match="nobody could call"):
        ExtenderSettings(enabled=True, client_names=())


def test_on_loopback_local_programs_may_call_and_pages_may_not(site):
    port = site.serve(extender=ExtenderSettings(enabled=True))
    assert site.status(port) == 200
    assert site.status(port, headers=JSON | {"Origin": "http://site.example"}) == 403
    assert site.status(port, headers=JSON | {"Host": "rebound.example"}) == 403


def test_an_extender_that_nobody_could_call_stops_the_start(token):
    enabled = ExtenderSettings(enabled=True)
    for settings, cause in [
        (Settings(extender=enabled, token_file=token), "when tokenFile is set"),
        (Settings(extender=enabled, listen=":0"), "when listen is not a loopback"),
        (Settings(extender=NAMED), "clientNames needs tls.clientCaFile"),
    ]:
        with pytest.raises(BadInput, match=cause):
            Server(settings)


@pytest.mark.parametrize("name", ["cert", "key", "ca"])
def test_a_file_that_cannot_be_used_stops_the_start(site, name):
    file = site.folder / "data" / name
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(BadInput, match=f"{file}.* for TLS: not complete"):
        site.serve(tls=site.tls)
    file.unlink()
    with pytest.raises(BadInput, match=f"{file} for TLS: No such file"):
        site.serve(tls=site.tls)


@pytest.mark.parametrize(
    ("extension", "cause"),
    [
        (x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), "lacks server authentication"),
        (x509.KeyUsage(*[False] * 5, True, *[False] * 3), "does not allow a TLS handshake"),
        (x509.UnrecognizedExtension(x509.ObjectIdentifier("1.2.3"), b"\5\0"), "extension 1.2.3"),
    ],
)
def test_a_certificate_that_no_client_would_accept_stops_the_start(site, extension, cause):
    old = x509.load_pem_x509_certificate(site.tls.cert_file.read_bytes())
    key = serialization.load_pem_private_key(site.tls.key_file.read_bytes(), None)
    dates = old.not_valid_before_utc, old.not_valid_after_utc
    unfit = x509.CertificateBuilder(old.subject, old.subject, key.public_key(), 1, *dates)
    signed = unfit.add_extension(extension, critical=True).sign(key, hashes.SHA256())
    site.tls.cert_file.write_bytes(signed.public_bytes(serialization.Encoding.PEM))
    with pytest.raises(BadInput, match=f"no client would accept the certificate: .*{cause}"):
        site.serve(tls=site.tls)


def test_a_daemon_without_tls_does_not_load_the_certificate_library():
    code = (
        "import sys, podyard.daemon.supervisor as s; s.Server(s.Settings(listen='127.0.0.1:0')); "
        "print('cryptography.x509' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_wrong_method_type_or_size_gets_its_own_status(site):
    leader = site.serve()
    for port in (leader, site.serve(leader)):
        assert site.status(port, method="GET") == 405
        assert site.status(port, headers={}) == 415
        assert site.status(port, headers={"Content-Type": "text/plain"}) == 415
        assert site.status(port, headers={"Content-Type": "Application/JSON; charset=utf-8"}) == 200
        for path, mib in ((BIND, 64), (API, 4), (JOB, 4)):
            refusal = (413, {"error": f"the body may be {mib} MiB at most"})
            announced = JSON | {"Content-Length": str(mib * MIB + 1)}
            assert ask(site.connect(port), path, None, announced) == refusal
            assert ask(site.connect(port), path, [bytes(MIB)] * mib + [b" "]) == refusal
            assert ask(site.connect(port), path, [bytes(MIB)] * mib)[1]["size"] == mib * MIB
        packed = gzip.compress(bytes(5 * MIB))
        assert (
            site.status(port, None, API, body=packed, headers={"Content-Encoding": "gzip"}) == 413
        )


def test_half_a_new_pair_changes_nothing_and_the_whole_is_taken(site, caplog):
    port, tls = site.serve(tls=site.tls), site.client("kube-scheduler")
    kept = site.connect(port, tls)

    def served_as():
        subject = site.connect(port, tls).sock.getpeercert()["subject"]
        return [value for [(key, value)] in subject if key == "commonName"]

    renewed = site.ca.issue_cert("127.0.0.1", common_name="renewed")
    renewed.cert_chain_pems[0].write_to_path(site.tls.cert_file)
    until(lambda: "keeping the old" in caplog.text)
    assert ask(kept, f"{BIND}?wait=0.2")[0] == 200  # many polls go by
    assert served_as() == ["podyard"]
    (complaint,) = (r for r in caplog.records if r.levelname == "ERROR")
    assert "the key does not belong" in complaint.fields["error"]
    renewed.private_key_pem.write_to_path(site.tls.key_file)
    until(lambda: served_as() == ["renewed"])
    assert ask(kept)[0] == 200


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_ca_is_replaced_in_steps_and_then_opens_nothing(site, caplog, version):
    leader = site.serve(tls=site.tls, extender=NAMED)
    standby = site.serve(leader, tls=site.tls, extender=NAMED)
    new_ca = trustme.CA()
    old, new = site.client("kube-scheduler"), site.client("kube-scheduler", new_ca)
    new_ca.configure_trust(old)
    old.maximum_version = version
    kept = site.connect(leader, old)
    assert site.status(standby, old) == 200

    site.mount(new_ca, site.ca)
    until(lambda: caplog.text.count("reloaded") == 2)
    assert (ask(kept)[0], site.status(standby, old), site.status(standby, new)) == (200, 200, 200)
    first = site.connect(leader, old)
    ask(first)
    session = first.sock.session
    assert site.connect(leader, old, session).sock.session_reused

    site.mount(new_ca)
    until(lambda: caplog.text.count("reloaded") == 4)
    with suppress(OSError):  # unless it has been closed by now
        assert ask(kept) == (503, {"error": "the client CAs have changed: connect again"})
    assert first.sock.recv(1) == b""
    for resumed in (None, session):
        with pytest.raises(OSError):  # noqa: PT011
            ask(site.connect(leader, old, resumed))
    assert ask(site.connect(standby, new)) == (200, {"size": 2, "caller": ["podyard"]})


def test_a_self_signed_client_that_is_removed_loses_its_connection(site, tmp_path):
    key = serialization.load_pem_private_key(site.ca.private_key_pem.bytes(), None)
    model = x509.load_pem_x509_certificate(site.ca.cert_pem.bytes())
    name = x509.Name.from_rfc4514_string("CN=kube-scheduler")
    dates = model.not_valid_before_utc, model.not_valid_after_utc
    pem = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, *dates)
        .add_extension(x509.BasicConstraints(False, None), critical=True)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    (tmp_path / "client").write_bytes(pem + site.ca.private_key_pem.bytes())
    site.tls.client_ca_file.write_bytes(site.ca.cert_pem.bytes() + pem)
    tls = site.client()
    tls.load_cert_chain(tmp_path / "client")
    link = site.connect(site.serve(tls=site.tls), tls)
    assert ask(link)[0] == 200
    site.mount(site.ca)
    assert link.sock.recv(1) == b""


@pytest.fixture(params=["plain", "tls"])
def wire(request, site, monkeypatch):
    """The settings of a server with little patience, and a client's context for it."""
    monkeypatch.setattr(clients, "SEND_SECONDS", 0.3)
    return ({"tls": site.tls}, site.client("podyard")) if request.param == "tls" else ({}, None)


def drip(link, start):
    link.sock.sendall(start)
    for _ in range(1000):
        link.sock.sendall(b"x")
        time.sleep(0.02)


def test_a_slow_sender_is_cut_off_but_not_a_long_wait_or_an_idle_connection(site, wire):
    settings, tls = wire
    port = site.serve(**settings)
    fresh, used, waiting = (site.connect(port, tls) for _ in range(3))
    assert ask(used)[0] == 200
    waiting.request("POST", f"{API}?wait=1")
    head = b"POST /job/a HTTP/1.1\r\nHost: localhost\r\n"
    for start in (head + b"Slow: ", head + b"Content-Length: 9999\r\n\r\n"):
        link = site.connect(port, tls)
        assert ask(link)[0] == 200
        with pytest.raises((ConnectionError, ssl.SSLError)):
            drip(link, start)
    if tls:
        assert site.connect(port).sock.recv(1) == b""  # no handshake
    assert (waiting.getresponse().status, ask(fresh)[0], ask(used)[0]) == (200, 200, 200)


def test_a_client_that_reads_nothing_or_asks_nothing_is_cut_off(site, wire, monkeypatch):
    monkeypatch.setattr(clients, "IDLE_SECONDS", 0.3)
    settings, tls = wire
    leader = site.serve(**settings)
    for port in (leader, site.serve(leader, **settings)):
        silent, deaf = site.connect(port, tls), site.connect(port, tls)
        deaf.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        deaf.request("GET", "/v1/big")
        reply = deaf.getresponse()
        until(lambda port=port: not site.connections(port))
        with pytest.raises((http.client.IncompleteRead, OSError)):
            reply.read()
        assert silent.sock.recv(1) == b""


@pytest.mark.parametrize("name", ["kube-scheduler", "podyard", "someone"])
def test_the_clusters_ca_gives_none_of_the_rights_of_the_client_ca(site, name, caplog):
    cluster = trustme.CA()
    port = site.serve(tls=site.tls, extender=NAMED)
    site.run(site.servers[port]._certificates.trust_cluster(cluster.cert_pem.bytes().decode()))
    for issuer in (cluster, cluster.create_child_ca()):
        tls = site.client(name, issuer)
        first = site.connect(port, tls)
        assert ask(first, API, body=b"")[0] == 401
        resumed = site.connect(port, tls, first.sock.session)
        assert resumed.sock.session_reused
        assert [ask(resumed, API)[0], site.status(port, tls, BIND)] == [401, 403]

    tls = site.client("operator")
    first = site.connect(port, tls)
    assert ask(first, API)[0] == ask(site.connect(port, tls, first.sock.session), API)[0] == 200
    site.run(site.servers[port]._certificates.trust_cluster(site.ca.cert_pem.bytes().decode()))
    assert site.status(port, tls, API) == 200
    assert "tls.clientCaFile holds the cluster's CA" in caplog.text
