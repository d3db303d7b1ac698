"""Reads the name of a pod from a command's arguments."""

from podyard.errors import BadInput


def split(pod: str, namespace: str | None) -> tuple[str, str]:
    """Return the namespace and the name, from NAME or NAMESPACE/NAME and from `--namespace`."""
    prefix, _, name = pod.removeprefix("pod/").rpartition("/")  # as `kubectl -o name` prints it
    if prefix and namespace not in (None, prefix):
        raise BadInput(f"{pod} is not in --namespace {namespace}")
    return prefix or namespace or "default", name
