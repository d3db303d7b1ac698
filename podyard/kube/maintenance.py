"""Reads and changes the maintenance windows of nodes."""

import asyncio
from collections.abc import Callable, Sequence

from podyard.errors import BadInput
from podyard.kube.api import MERGE_PATCH, Api
from podyard.kube.errors import ApiError
from podyard.kube.versions import exactly
from podyard.kube.watch import list_all
from podyard.model.decoding import decode
from podyard.model.kinds import Kind
from podyard.model.maintenance import MAINTENANCE
from podyard.model.meta import Metadata, Wire
from podyard.text import suggest

_AT_ONCE = 16
_TRIES = 5  # a kubelet's own writes may come between ours and the read before it


class _Object(Wire, frozen=True):
    metadata: Metadata


_NODES = Kind("Node", "nodes", lambda raw: decode(raw, _Object).metadata)


async def find_nodes(api: Api, names: Sequence[str], selector: str | None) -> list[Metadata]:
    """Return the nodes that have these names, or that match, or else all. Raises BadInput."""
    try:
        events, _ = await list_all(api, _NODES, {"labelSelector": selector} if selector else None)
    except ApiError as error:
        if error.status != 400:
            raise
        raise BadInput(f"the selector is not valid: {error}") from None
    nodes = {event.item.name: event.item for event in events if event.item}
    if selector and not nodes:
        raise BadInput(f"no node matches {selector}")
    wanted = dict.fromkeys(name.removeprefix("node/") for name in names)
    for name in wanted:
        if name not in nodes:
            raise BadInput(f"there is no node {name}{suggest(name, nodes)}")
    return [nodes[name] for name in wanted or sorted(nodes)]


def text_of(node: Metadata) -> str:
    """Return the node's annotation, which is empty if it has none."""
    return node.annotations.get(MAINTENANCE, "")


async def change(
    api: Api, nodes: Sequence[Metadata], edit: Callable[[Metadata], str]
) -> dict[str, ApiError]:
    """Give each node the annotation that `edit` returns, and return the failures by name.

    Each write names the version that was edited, so that nobody else's window is lost.
    """
    slots, failures = asyncio.Semaphore(_AT_ONCE), {}

    async def write(node: Metadata) -> None:
        path = f"{_NODES.path}/{node.name}"
        for tries_left in reversed(range(_TRIES)):
            if (text := edit(node)) == text_of(node):
                return
            metadata = exactly(node.uid, node.version) | {
                "annotations": {MAINTENANCE: text or None}
            }
            try:
                await api.call(
                    "PATCH", path, {"metadata": metadata}, content_type=MERGE_PATCH, tries=3
                )
            except ApiError as error:
                if error.status != 409 or not tries_left:
                    raise
                node = _NODES.decode(await api.call("GET", path, tries=3))
            else:
                return

    async def attempt(node: Metadata) -> None:
        try:
            async with slots:
                await write(node)
        except ApiError as error:
            failures[node.name] = error

    await asyncio.gather(*map(attempt, nodes))
    return failures
