"""Lets a command act on the cluster with its caller's own kubeconfig, as kubectl does."""

import functools
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

from podyard.cli.options import Command
from podyard.errors import BadInput
from podyard.kube.kubeconfig import read_context
from podyard.text import one_line

if TYPE_CHECKING:
    from podyard.kube.api import Api

T = TypeVar("T")

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class CallersCluster(NamedTuple):
    """The cluster that the caller's flags and environment name."""

    kubeconfig: str | Path | None = None
    context: str | None = None

    def run(self, work: "Callable[[Api], Awaitable[T]]") -> T:
        """Call the work with a client of the API server, and return its result."""
        import asyncio  # commands that only ask the daemon start faster without these

        from podyard.kube.api import Api

        async def connected() -> T:
            path = Path(self.kubeconfig) if self.kubeconfig else None
            async with Api(path, self.context) as api:
                return await work(api)

        return asyncio.run(connected())

    def default_namespace(self) -> str:
        """Return the context's namespace, or else that of the pod that we run in, or `default`.

        It runs no credential plug-in. It raises BadInput for a kubeconfig that cannot be read.
        """
        named = str(self.kubeconfig or os.environ.get("KUBECONFIG", ""))
        if not named and "KUBERNETES_SERVICE_HOST" in os.environ and _OWN_NAMESPACE.exists():
            return _OWN_NAMESPACE.read_text().strip()
        paths = (os.path.expanduser(p) for p in (named or "~/.kube/config").split(os.pathsep))
        present = [Path(path) for path in paths if os.path.exists(path)]
        if not (present or self.kubeconfig):
            return "default"
        try:
            return read_context(present or [Path(named)], self.context).namespace or "default"
        except (AttributeError, LookupError, TypeError, OSError, ValueError) as error:
            problem = f"cannot read the kubeconfig's namespace: {one_line(error)}"
            raise BadInput(f"{problem}; give --namespace") from None


def with_cluster(command: Command) -> Command:
    """Give a command `--kubeconfig` and `--context`, and call it with `cluster` in their place."""

    @functools.wraps(command)
    def given(kubeconfig: str | None, context: str | None, **rest: Any) -> Any:
        return command(cluster=CallersCluster(kubeconfig, context), **rest)

    where = "Your own credentials. Default: KUBECONFIG, in-cluster, ~/.kube/config."
    click.option("--context", metavar="NAME", help="The kubeconfig context to use.")(given)
    return click.option("--kubeconfig", metavar="FILE", help=where)(given)
