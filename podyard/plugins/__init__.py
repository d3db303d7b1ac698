"""Defines what a plug-in is written against. docs/plugins.md is the guide.

A plug-in is an object with the method of one or more of `Filter`, `Scorer` and `BeforeBind`. An
entry point in the group `podyard.plugins` names what makes it, which is called with the options
from the settings as keyword arguments, all of them text.

It names the keys that it reads in these attributes, each a tuple of strings, and sees no others:
`pod_labels`, `pod_annotations`, `pod_requests` and `node_annotations`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

__all__ = ["BeforeBind", "Filter", "NamedPod", "Node", "Pod", "Refused", "Scorer"]


@dataclass(frozen=True, kw_only=True, slots=True)
class Pod:
    """A pod as a plug-in sees it.

    It has no name, since one answer serves all pods that look alike.
    """

    namespace: str = "default"
    priority: int = 0
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    requests: Mapping[str, int] = field(default_factory=dict)  # CPU in thousandths, memory in bytes


@dataclass(frozen=True, kw_only=True, slots=True)
class NamedPod(Pod):
    """A pod with its name, as `before_bind` sees it."""

    name: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Node:
    """A node as a plug-in sees it."""

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)  # all of them
    annotations: Mapping[str, str] = field(default_factory=dict)
    allocatable: Mapping[str, int] = field(default_factory=dict)  # in the units of requests


class Refused(Exception):
    """Raise it from `before_bind`, with the reason as its text."""


class Filter(Protocol):
    """A plug-in that rules nodes out."""

    def filter(self, pod: Pod, node: Node, /) -> str | None:
        """Return why the node may not take the pod, or None if it may.

        The answer is cached, so it must follow from the arguments and the options alone.
        """


class Scorer(Protocol):
    """A plug-in that ranks nodes."""

    def score(self, pod: Pod, node: Node, /) -> float:
        """Return a score from 0 to 1, where 1 is best. It is cached, as a filter's answer is.

        It is not asked about a node that the plug-in's own filter rejects.
        """


class BeforeBind(Protocol):
    """A plug-in that is consulted just before each bind."""

    def before_bind(self, pod: NamedPod, node: Node, /) -> Mapping[str, str] | None:
        """Return annotations for the pod to get as it is bound. Raise `Refused` to stop the bind.

        It may be asked about a pod more than once, and no bind need follow.
        """
