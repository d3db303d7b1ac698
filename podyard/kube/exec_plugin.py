"""Runs a kubeconfig's credential plugin."""

import base64
from datetime import datetime

import msgspec

from podyard.errors import Unreachable
from podyard.kube.kubeconfig import KubeContext, resolve
from podyard.text import one_line


class Issued(msgspec.Struct, rename="camel"):
    """The credentials that a plugin prints."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


def run(context: KubeContext, authority: bytes | None) -> Issued:
    """Return what the plugin issues. Raises Unreachable if it fails, as that may pass."""
    from kubernetes.config import ConfigException
    from kubernetes.config.exec_provider import ExecProvider
    from kubernetes.config.kube_config import ConfigNode

    plugin = dict(context.user.exec)
    if "/" in (command := plugin.get("command", "")):
        plugin["command"] = str(resolve(command, context.user_file))
    cluster = msgspec.to_builtins(context.cluster)
    del cluster["certificate-authority"]  # a plugin is given the contents, never the path
    cluster["certificate-authority-data"] = base64.b64encode(authority or b"").decode()
    try:
        provider = ExecProvider(ConfigNode("exec", plugin), None, ConfigNode("cluster", cluster))
    except ConfigException as error:
        raise ValueError(error) from None
    try:
        issued = msgspec.convert(provider.run(), Issued)
    except (FileNotFoundError, PermissionError) as error:
        cause = f"its credential plugin {command} cannot be run: {error.strerror}"
        raise ValueError(f"{cause}. {plugin.get('installHint', '')}") from None
    except (ConfigException, OSError, TypeError, ValueError) as error:
        raise Unreachable(f"its credential plugin failed: {one_line(error)}") from None
    if not (issued.token or (issued.client_certificate_data and issued.client_key_data)):
        raise Unreachable("its credential plugin gave no token, and no certificate with its key")
    return issued
