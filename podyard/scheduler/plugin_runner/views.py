"""What a plug-in is shown of a pod and a node: only the keys that it declared, read-only."""

from collections.abc import Hashable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, TypeVar

from podyard import plugins
from podyard.model.node import Node, NodeAnnotations
from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.settings.plugins import Plugin

V = TypeVar("V")


class Misuse(Exception):
    """A plug-in broke the protocol. The text is ours, and is the same each time."""


class _Declared(Mapping[str, V]):
    """A mapping in which an undeclared key is an error, lest it seem missing everywhere."""

    __slots__ = ("_attribute", "_keys", "_values")

    def __init__(self, values: Mapping[str, V], keys: tuple[str, ...], attribute: str) -> None:
        self._values, self._keys, self._attribute = values, keys, attribute

    def __getitem__(self, key: str) -> V:
        if key not in self._keys:
            raise Misuse(f"read {key!r:.100}, which is not in its {self._attribute}")
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return (key for key in self._keys if key in self._values)

    def __len__(self) -> int:
        return sum(key in self._values for key in self._keys)

    def __repr__(self) -> str:
        return repr(dict(self))


def key(plugin: Plugin, pod: Pod) -> Hashable:
    """Return a key that is equal for pods of which the plug-in is shown the same."""
    return (
        pod.namespace,
        pod.priority,
        *map(pod.labels.get, plugin.pod_labels),
        *map(pod.annotations.get, plugin.pod_annotations),
        *(request for request in pod.shape.requests if request[0] in plugin.pod_requests),
    )


def of_pod(plugin: Plugin, pod: Pod) -> plugins.Pod:
    """Return what the plug-in's filter and score are shown of the pod."""
    return plugins.Pod(**_fields(plugin, pod))


def of_named_pod(plugin: Plugin, pod: Pod) -> plugins.NamedPod:
    """Return what the plug-in's `before_bind` is shown of the pod."""
    return plugins.NamedPod(name=pod.name, **_fields(plugin, pod))


def of_node(plugin: Plugin, cluster: Cluster, node: Node) -> plugins.Node:
    """Return what the plug-in is shown of the node, with its latest annotations."""
    latest = cluster.store.get(NodeAnnotations, node.name) or node
    return plugins.Node(
        name=node.name,
        labels=MappingProxyType(node.labels),
        annotations=_Declared(latest.annotations, plugin.node_annotations, "node_annotations"),
        allocatable=MappingProxyType(node.allocatable),
    )


def _fields(plugin: Plugin, pod: Pod) -> dict[str, Any]:
    return {
        "namespace": pod.namespace,
        "priority": pod.priority,
        "labels": _Declared(pod.labels, plugin.pod_labels, "pod_labels"),
        "annotations": _Declared(pod.annotations, plugin.pod_annotations, "pod_annotations"),
        "requests": _Declared(dict(pod.shape.requests), plugin.pod_requests, "pod_requests"),
    }
