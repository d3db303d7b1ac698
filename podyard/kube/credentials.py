"""Finds the cluster and the credentials for it.

The order is the `kubeconfig` setting, KUBECONFIG, the pod's service account, ~/.kube/config.
Each load reads everything afresh, which is how rotated tokens and certificates are picked up.
The `kubernetes` package is imported only where it is needed, since it would slow every command.
"""

import base64
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from urllib.parse import quote

from yarl import URL

from podyard.errors import BadInput, Unreachable
from podyard.kube import exec_plugin, oidc, proxies
from podyard.kube.kubeconfig import KubeContext, User, read_context, resolve
from podyard.kube.login import ClientCertificates, Credentials, basic_authorization, tls_context
from podyard.text import one_line

_REREAD_SECONDS = 60.0
_HEADER_NAME_SYMBOLS = "!#$&'*+-.^_`|~"


class CredentialSource:
    """Loads credentials from kubeconfig files or from the pod's service account."""

    def __init__(
        self, kubeconfig: Path | None, context: str | None, known: Credentials | None = None
    ) -> None:
        self._paths = _kubeconfig_paths(kubeconfig)
        self._context = known.context if known else context
        if context and not self._paths:
            raise BadInput(f"context {context} needs a kubeconfig, and none was given")

    def load(self) -> Credentials:
        """Read the credentials, blocking for as long as a plugin or an issuer takes.

        It raises Unreachable if one of those fails, and BadInput for a file that cannot be used.
        """
        origin = os.pathsep.join(self._paths) or "the pod's service account"
        try:
            credentials = self._from_kubeconfig() if self._paths else _from_service_account()
            tls_context(credentials.certificates)  # so that a bad file fails here
            for name, value in credentials.headers:
                if not value.isprintable():
                    raise ValueError(f"its value for {name} holds a line break or a control code")
        except Unreachable as error:
            raise Unreachable(f"cannot use {origin}: {error}") from None
        except (AttributeError, LookupError, TypeError):
            raise BadInput(f"cannot use {origin}: it is not a kubeconfig") from None
        except (OSError, RecursionError, ValueError) as error:
            raise BadInput(f"cannot use {origin}: {one_line(error)}") from None
        return credentials

    def _from_kubeconfig(self) -> Credentials:
        context = read_context([Path(path).absolute() for path in self._paths], self._context)
        # `kubectl config use-context` must not move a running daemon to another cluster.
        self._context = context.name
        cluster = context.cluster
        if not cluster.server:
            raise ValueError(f"context {context.name} names no server")
        server = cluster.server if "://" in cluster.server else f"http://{cluster.server}"
        authority, login = None, _Login()
        if server.lower().startswith("https:"):  # kubectl sends no secret in the clear
            authority = _pem(
                cluster.certificate_authority_data,
                cluster.certificate_authority,
                context.cluster_file,
            )
            login = _log_in(context, authority)
        if (url := URL(server)).user:  # for kubectl, a password in the URL outranks any token
            login = login._replace(authorization=basic_authorization(url.user, url.password or ""))
            server = str(url.with_user(None))
        return Credentials(
            context=context.name,
            server=server.rstrip("/"),
            authorization=login.authorization,
            impersonation=tuple(_impersonation(context.user)),
            certificates=ClientCertificates(
                not cluster.insecure_skip_tls_verify, authority, login.own
            ),
            tls_server_name=cluster.tls_server_name or None,
            proxy=cluster.proxy_url or proxies.from_environment(server),
            good_for=login.good_for,
        )


def _from_service_account() -> Credentials:
    from kubernetes.config import ConfigException, incluster_config

    found = SimpleNamespace(api_key={}, ssl_ca_cert=None)
    try:
        incluster_config.load_incluster_config(found, try_refresh_token=False)
    except ConfigException as error:
        raise ValueError(error) from None
    return Credentials(
        context="in-cluster",
        server=found.host,
        authorization=found.api_key["BearerToken"].strip(),
        impersonation=(),
        certificates=ClientCertificates(True, Path(found.ssl_ca_cert).read_bytes(), None),
        tls_server_name=None,
        proxy=proxies.from_environment(found.host),
        good_for=_REREAD_SECONDS,
    )


class _Login(NamedTuple):
    authorization: str = ""
    own: bytes | None = None  # the client's certificate and its key
    good_for: float = _REREAD_SECONDS


def _log_in(context: KubeContext, authority: bytes | None) -> _Login:
    """Return the credentials that kubectl would choose from those that the user has."""
    user, file = context.user, context.user_file
    own = _pem(user.client_certificate_data, user.client_certificate, file)
    if own:
        own += b"\n" + (_pem(user.client_key_data, user.client_key, file) or b"")
    if token := _token(user, file):
        return _Login(f"Bearer {token}", own)
    if user.username:
        return _Login(basic_authorization(user.username, user.password), own)
    if provider := user.auth_provider:
        if provider.name != "oidc":
            raise ValueError(f"auth-provider {provider.name} has been replaced by an exec plugin")
        token = oidc.id_token(context, provider.config)
        good_for = min(_halfway(oidc.seconds_left(token)), _REREAD_SECONDS)
        return _Login(f"Bearer {token}", own, good_for)
    if user.exec and not own:
        return _login_from(exec_plugin.run(context, authority))
    return _Login(own=own)


def _login_from(issued: exec_plugin.Issued) -> _Login:
    authorization = f"Bearer {issued.token.strip()}" if issued.token else ""
    own = None
    if issued.client_certificate_data:
        own = f"{issued.client_certificate_data}\n{issued.client_key_data}".encode()
    if expiry := issued.expiration_timestamp:
        return _Login(authorization, own, _halfway(expiry.timestamp() - time.time()))
    return _Login(authorization, own)


def _halfway(seconds: float) -> float:
    return max(seconds / 2, 1.0)


def _token(user: User, kubeconfig: Path) -> str:
    """Return the token in `tokenFile`. `token` stands in while that is missing or empty."""
    if user.token_file:
        with suppress(*[OSError] if user.token else []):
            if token := resolve(user.token_file, kubeconfig).read_text().strip():
                return token
    return user.token.strip()


def _pem(data: str, path: str, kubeconfig: Path) -> bytes | None:
    """Return PEM that a kubeconfig holds in base64, or else names by its path."""
    if data:
        return base64.b64decode(data)
    return resolve(path, kubeconfig).read_bytes() if path else None


def _impersonation(user: User) -> Iterator[tuple[str, str]]:
    if user.as_user:
        yield "Impersonate-User", user.as_user
    if user.as_uid:
        yield "Impersonate-Uid", user.as_uid
    for group in user.as_groups:
        yield "Impersonate-Group", group
    for key, values in user.as_user_extra.items():
        for value in values:
            yield f"Impersonate-Extra-{quote(key, safe=_HEADER_NAME_SYMBOLS)}", value


def _kubeconfig_paths(given: Path | None) -> list[str]:
    """Return the files to merge, or none if the pod's service account is to be used."""
    named = [str(given)] if given else os.environ.get("KUBECONFIG", "").split(os.pathsep)
    named = [os.path.expanduser(path) for path in named if path]
    if named:
        if present := [path for path in named if os.path.exists(path)]:
            return present
        raise BadInput(f"kubeconfig {os.pathsep.join(named)} does not exist")
    if os.environ.get("KUBERNETES_SERVICE_HOST"):
        from kubernetes.config import incluster_config

        if os.path.exists(incluster_config.SERVICE_TOKEN_FILENAME):
            return []
    home = os.path.expanduser("~/.kube/config")
    if os.path.exists(home):
        return [home]
    raise BadInput(
        "no cluster credentials: give --kubeconfig, set KUBECONFIG, run in a pod or create "
        "~/.kube/config; `podyard sandbox` starts a cluster to try"
    )
