"""Decides what becomes of new pods that name their own node, which no scheduler sees."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from podyard.model.node import Node
from podyard.model.pod import Pod


def rejections(
    nodes: Mapping[str, Node], running: Iterable[Pod], new: Iterable[Pod]
) -> Iterator[tuple[Pod, str]]:
    """Yield each new pod whose node is missing or lacks the capacity, with the reason."""
    used: dict[str, Counter[str]] = defaultdict(Counter)
    for pod in running:
        used[pod.node].update(dict(pod.shape.requests))
    for pod in new:
        node, taken = nodes.get(pod.node), used[pod.node]
        if node is None:
            yield pod, f"Its nodeName is {pod.node}, and there is no such node."
        elif lacking := [
            name
            for name, amount in pod.shape.requests
            if taken[name] + amount > node.allocatable.get(name, 0)
        ]:
            yield (
                pod,
                f"Its nodeName is {pod.node}, which has too little {', '.join(lacking)} free.",
            )
        else:
            taken.update(dict(pod.shape.requests))
