"""A kubeconfig gives podyard the identity and the route that it gives the real kubectl."""

import asyncio
import base64
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from podyard.errors import BadInput, Unreachable
from podyard.kube import sockets
from podyard.kube.api import Api
from podyard.kube.credentials import CredentialSource
from podyard.sandbox import programs
from tests.cluster.login_servers import LoginServers, jwt

EXEC_VERSION = "client.authentication.k8s.io/v1"
TOKEN = {"token": "plain"}
PLAIN = {"authorization": ["Bearer plain"]}
CERTIFICATE = {"client-certificate": "alice.crt", "client-key": "alice.key"}


@pytest.fixture(scope="module")
def servers():
    with LoginServers() as running:
        yield running


class Home:
    """A user's files, with both clients to try them."""

    def __init__(self, folder, servers):
        self.folder, self.servers, self.file = folder, servers, folder / "config"
        self.url = f"https://127.0.0.1:{servers.ports['https']}"
        servers.root.cert_pem.write_to_path(folder / "root.crt")
        servers.intermediate.cert_pem.write_to_path(folder / "intermediate.crt")
        self.alice = servers.root.issue_cert("alice.test", common_name="alice")
        self.alice.cert_chain_pems[0].write_to_path(folder / "alice.crt")
        self.alice.private_key_pem.write_to_path(folder / "alice.key")
        (folder / "token").write_text("filed\n")

    def config(self, user=TOKEN, **cluster):
        cluster = {k.replace("_", "-"): v.format(**self.servers.ports) for k, v in cluster.items()}
        cluster = {"server": self.url, "certificate-authority": "root.crt"} | cluster
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "me"}}],
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "me", "user": user}],
        }

    def write(self, user=TOKEN, **cluster):
        self.file.write_text(yaml.safe_dump(self.config(user, **cluster)))

    def plugin(self, status, before="", **fields):
        reply = json.dumps({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status})
        script = self.folder / "plugin"
        script.write_text(f"#!/bin/sh\n{before}\ncat <<'END'\n{reply}\nEND\n")
        script.chmod(0o700)
        fixed = {"apiVersion": EXEC_VERSION, "command": "./plugin", "interactiveMode": "Never"}
        return {"exec": fixed | {"args": None, "env": None} | fields}

    def oidc(self, **changes):
        config = {
            "idp-issuer-url": self.url,
            "idp-certificate-authority": str(self.folder / "intermediate.crt"),
            "client-id": "cli",
            "id-token": jwt("expired", -60),
            "refresh-token": f"refresh-{self.servers.refreshes}",
        } | {key.replace("_", "-"): value for key, value in changes.items()}
        return {"auth-provider": {"name": "oidc", "config": {k: v for k, v in config.items() if v}}}

    def kubectl(self):
        command = [programs.fetch() / "kubectl", "get", "--raw", "/whoami"]
        return json.loads(subprocess.check_output(command, stdin=subprocess.DEVNULL))

    def podyard(self):
        async def ask():
            async with Api(None) as api:
                called = await api.get("/whoami", tries=1)
                async with sockets.opened(api, "/whoami", {}, "test") as socket:
                    assert await socket.receive_json() == called
                return called

        return asyncio.run(ask())

    def both(self):
        shown = self.kubectl()
        assert self.podyard() == shown
        return shown


@pytest.fixture
def home(tmp_path, servers, monkeypatch):
    programs.fetch()
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    servers.reset()
    return Home(tmp_path, servers)


@pytest.mark.parametrize(
    ("user", "shown"),
    [
        ({"token": "stale", "tokenFile": "token"}, {"authorization": ["Bearer filed"]}),
        (TOKEN | {"tokenFile": "missing"}, PLAIN),
        ({"username": "a", "password": "é"}, {"authorization": ["Basic YTrDqQ=="]}),
        (TOKEN | CERTIFICATE | {"client-key-data": ""}, PLAIN | {"certificate": ["alice"]}),
        (
            TOKEN
            | {"as": "zoë", "as-uid": "7", "as-groups": ["b", "a"]}
            | {"as-user-extra": {"lab.test/100% scope": ["read", "write"]}},
            PLAIN
            | {"impersonate-user": ["zoë"], "impersonate-uid": ["7"]}
            | {"impersonate-group": ["b", "a"]}
            | {"impersonate-extra-lab.test%2f100%25%20scope": ["read", "write"]},
        ),
    ],
)
def test_users(home, user, shown):
    home.write(user)
    assert home.both() == shown


@pytest.mark.parametrize(
    ("cluster", "proxy"),
    [
        ({"certificate_authority": "intermediate.crt"}, None),
        ({"certificate_authority": "absent/../root.crt"}, None),
        ({"proxy_url": "socks5://127.0.0.1:{socks}"}, "socks 127.0.0.1"),
        (
            {"proxy_url": "socks5://me:p%40ss@127.0.0.1:{socks}", "server": "https://far.test"}
            | {"tls_server_name": "api.test"},
            "socks me:p@ss@far.test",
        ),
        (
            {"proxy_url": "http://127.0.0.1:{connect}", "server": "https://api.test"},
            "connect api.test",
        ),
        ({"proxy_url": "https://127.0.0.1:{tls_connect}"}, "connect 127.0.0.1"),
    ],
)
def test_clusters(home, cluster, proxy):
    home.write(**cluster)
    assert home.both() == PLAIN | ({"proxy": proxy} if proxy else {})


def test_a_password_in_the_url_outranks_a_token(home):
    home.write(server="https://a:b@127.0.0.1:{https}/")
    assert home.both() == {"authorization": ["Basic YTpi"]}


@pytest.mark.parametrize("server", ["http://127.0.0.1:{http}", "127.0.0.1:{http}"])
def test_no_secret_is_sent_in_the_clear(home, server):
    home.write(TOKEN | {"as": "bob"}, server=server)
    assert home.both() == {"impersonate-user": ["bob"]}


@pytest.mark.parametrize(
    ("no_proxy", "direct"),
    [("0.0.0.0/8", True), ("0.0.0.0:{https}", True), ("0.0.0.0:1,192.0.2.0/24", False)],
)
def test_proxy_variables(home, monkeypatch, no_proxy, direct):
    # Linux takes 0.0.0.0 to loopback, and unlike 127.0.0.1 it is not exempt from proxies.
    home.write(server="https://0.0.0.0:{https}", tls_server_name="api.test")
    monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{home.servers.ports['connect']}")
    monkeypatch.setenv("NO_PROXY", no_proxy.format(**home.servers.ports))
    assert home.both() == PLAIN | ({} if direct else {"proxy": "connect 0.0.0.0"})


def test_files_are_merged_and_each_has_its_own_folder(home, monkeypatch):
    (other := home.folder / "other").mkdir()
    (other / "empty").touch()
    (other / "token").write_text("other")
    users = [{"name": "me", "user": {"tokenFile": "token"}}]
    (other / "users").write_text(
        json.dumps({"current-context": "", "users": users, "clusters": None})
    )
    home.write()
    files = [other / "empty", other / "missing", other / "users", home.file]
    monkeypatch.setenv("KUBECONFIG", ":".join(map(str, files)))
    assert home.both() == {"authorization": ["Bearer other"]}


@pytest.mark.parametrize(
    "save",
    [
        lambda config: yaml.safe_dump(config).replace("\n", "\r\n").encode("utf-16"),
        lambda config: json.dumps(config, indent="\t").encode("utf-8-sig"),
        lambda config: f"current-context: old\n{yaml.safe_dump(config)}---\n".encode(),
        lambda config: yaml.safe_dump(config).replace(": lab\n", ": 2024-05-01\n").encode(),
    ],
    ids=["utf-16", "json with tabs", "a key twice", "a date for a name"],
)
def test_files_as_people_save_them(home, save):
    home.file.write_bytes(save(home.config()))
    assert home.both() == PLAIN


def test_a_plugin_may_give_a_certificate_a_token_and_a_null_expiry(home):
    status = {
        "token": "issued",
        "clientCertificateData": home.alice.cert_chain_pems[0].bytes().decode(),
        "clientKeyData": home.alice.private_key_pem.bytes().decode(),
        "expirationTimestamp": None,
    }
    home.write(home.plugin(status))
    assert home.both() == {"authorization": ["Bearer issued"], "certificate": ["alice"]}


def test_what_is_written_down_outranks_a_plugin_and_an_issuer(home):
    home.write(home.plugin({"token": "issued"}) | CERTIFICATE)
    assert home.both() == {"certificate": ["alice"]}
    home.write(home.oidc() | TOKEN)
    assert home.both() == PLAIN


def test_a_plugin_runs_in_the_callers_folder_and_is_told_of_the_cluster(home):
    record = 'pwd > "$OUT.folder"; printf %s "$KUBERNETES_EXEC_INFO" > "$OUT"'
    variables = [{"name": "OUT", "value": str(told := home.folder / "told")}]
    home.write(home.plugin(TOKEN, record, env=variables, provideClusterInfo=True))
    for client in (home.kubectl, home.podyard):
        assert client() == PLAIN
        cluster = json.loads(told.read_text())["spec"]["cluster"]
        authority = base64.b64decode(cluster["certificate-authority-data"])
        assert (cluster["server"], authority) == (home.url, home.servers.root.cert_pem.bytes())
        assert told.with_suffix(".folder").read_text().strip() == str(Path.cwd())


@pytest.mark.parametrize("client_in_form", [False, True])
def test_each_client_can_go_on_from_the_oidc_tokens_that_the_other_saved(home, client_in_form):
    home.servers.client_in_form = client_in_form
    config = home.config(home.oidc(id_token=None))
    config["users"] += [{"name": name, "user": TOKEN} for name in ("y", "1e3", "0o7")]
    home.file.write_text(json.dumps(config))
    for count, client in enumerate([home.podyard, home.kubectl, home.podyard], 1):
        assert client() == home.both() == {"authorization": [f"Bearer {home.servers.id_token}"]}
        assert home.servers.refreshes == count
        home.file.write_text(home.file.read_text().replace(home.servers.id_token, jwt("old", -60)))


def test_loads_at_the_same_time_spend_one_refresh_token(home):
    home.write(home.oidc())
    home.file.chmod(0o640)
    (link := home.folder / "link").symlink_to(home.file)
    with ThreadPoolExecutor(4) as threads:
        loaded = set(
            threads.map(lambda _: CredentialSource(link, None).load().authorization, range(4))
        )
    assert (loaded, home.servers.refreshes) == ({f"Bearer {home.servers.id_token}"}, 1)
    assert (link.is_symlink(), home.file.stat().st_mode & 0o777) == (True, 0o640)


def test_an_issuer_that_is_not_trusted_is_told_nothing(home):
    home.write(home.oidc(idp_certificate_authority=None))
    with pytest.raises(subprocess.CalledProcessError):
        home.kubectl()
    with pytest.raises(Unreachable, match="certificate verify failed"):
        home.podyard()
    assert home.servers.discoveries == 0


def test_a_refresh_token_is_not_spent_if_the_next_cannot_be_saved(home, monkeypatch):
    def read_only(path, mode="r", *rest, opener=Path.open, **options):
        if "+" in mode:
            raise PermissionError(13, "Permission denied")
        return opener(path, mode, *rest, **options)

    home.write(home.oidc())
    monkeypatch.setattr(Path, "open", read_only)  # a mode would not stop root
    with pytest.raises(BadInput, match="could not be saved: Permission denied"):
        home.podyard()
    assert home.servers.refreshes == 0
