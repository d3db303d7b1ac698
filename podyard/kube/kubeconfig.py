"""Reads and merges kubeconfig files as kubectl does.

The `kubernetes` package's loader is not used. It drops impersonation and ranks a user's credentials
in another order, so that the same file would give us another identity than it gives kubectl.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml

from podyard.text import suggest

Json = dict[str, Any]


class ClusterEntry(msgspec.Struct, rename="kebab"):
    """An entry of a kubeconfig's `clusters`."""

    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[Json] = []


class AuthProvider(msgspec.Struct):
    """A user's `auth-provider`."""

    name: str = ""
    config: dict[str, str] = {}


class User(msgspec.Struct, rename="kebab"):
    """An entry of a kubeconfig's `users`."""

    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    auth_provider: AuthProvider | None = None
    exec: Json = {}
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class KubeContext(NamedTuple):
    """A context with its cluster and user. Their paths start from the files that define them."""

    name: str
    cluster: ClusterEntry
    cluster_file: Path
    user: User
    user_name: str
    user_file: Path
    namespace: str = ""


def read_context(paths: Sequence[Path], name: str | None) -> KubeContext:
    """Return the named context, or else the current one. Raises ValueError or OSError."""
    files = {path: _without_nulls(parse(path.read_bytes())) for path in paths}
    if not any(files.values()):
        raise ValueError("it is empty")

    def merged(kind: str) -> dict[str, tuple[Json, Path]]:
        """Return the entries of one kind by name. The first file to use a name wins."""
        return {
            entry.get("name", ""): (entry.get(kind, {}), path)
            for path, file in reversed(files.items())
            for entry in file.get(f"{kind}s", ())
        }

    name = name or next(filter(None, (f.get("current-context") for f in files.values())), None)
    if name is None:
        raise ValueError("it has no current context; choose one with --context")
    contexts, nothing = merged("context"), (Json(), Path())
    if name not in contexts:
        raise ValueError(f"it has no context {name}{suggest(name, contexts)}")
    cluster_name, user_name = (contexts[name][0].get(kind, "") for kind in ("cluster", "user"))
    cluster, cluster_file = merged("cluster").get(cluster_name, nothing)
    user, user_file = merged("user").get(user_name, nothing)
    return KubeContext(
        name,
        msgspec.convert(cluster, ClusterEntry),
        cluster_file,
        msgspec.convert(user, User),
        user_name,
        user_file,
        str(contexts[name][0].get("namespace", "")),
    )


def resolve(path: str, kubeconfig: Path) -> Path:
    """Return the file that a path in a kubeconfig names. As for kubectl, `..` ignores links."""
    return Path(os.path.normpath(kubeconfig.parent / path))


def parse(content: bytes) -> Json:
    """Return a file's first document, which is empty if the file is. Raises ValueError."""
    try:
        document = next(yaml.load_all(content, _Loader), None) or {}
    except yaml.YAMLError as error:  # its own text quotes the line, which may hold a token
        mark = getattr(error, "problem_mark", None)
        raise ValueError(f"{f'line {mark.line + 1}' if mark else 'it'} is not valid YAML") from None
    if not isinstance(document, dict):
        raise ValueError("it is not a kubeconfig")
    return document


def serialize(document: Json) -> bytes:
    """Return a kubeconfig as YAML that kubectl reads with the same types."""
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True).encode()


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


class _Loader(yaml.CSafeLoader):
    """Leaves dates as text, as kubectl does."""


class _Dumper(yaml.SafeDumper):
    """Quotes the text that PyYAML would leave bare and kubectl would take for another type."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_Dumper.add_implicit_resolver("!quoted", re.compile(r"[yYnN]$|[-+.]*[0-9][\w.+-]*$"), None)
