"""Surveys the nodes by rack, once for all who are looking. Nothing in it belongs to a namespace."""

import asyncio
import re
import time
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from podyard.daemon.api.stepping import Stepper
from podyard.daemon.console.formats import is_gpu
from podyard.daemon.core.context import DaemonContext
from podyard.model.node import Node
from podyard.scheduler.values.steps import Steps

# A free GPU is stranded unless its node has this much left to go with it.
_WITH_A_GPU = {"cpu": 1000, "memory": 2**30}
_MOST_RACKS, _LARGEST_RACK = 400, 128
_FEW_NODES, _SECONDS_PER_NODE = 100, 0.002  # with more nodes, a survey is used again for a while
_NODES_IN_A_STEP = 2500
_DIGITS = re.compile(r"[0-9]+")


class NodeUse(NamedTuple):
    """One node's use of one resource."""

    name: str
    size: int
    used: int
    stranded: int
    closed: str  # why it takes no work, as a state of `podyard nodes`
    reserved: bool


class Survey(NamedTuple):
    """The nodes that have a resource, and where its free part is."""

    resource: str
    racks: dict[str, list[NodeUse]]
    amounts: Counter[str]  # size and used; and the rest as whole, scattered, stranded or closed
    closed: dict[str, list[str]]  # of all nodes, by state
    windows: dict[tuple[float, float], list[str]]  # the maintenance that is yet to begin


class Surveyor:
    """Makes surveys, and keeps each for a time that grows with the cluster."""

    def __init__(self, context: DaemonContext) -> None:
        self._view, self._stepper = context.scheduler.view, Stepper(context)
        self._one_at_a_time = asyncio.Lock()
        self._kept: dict[str, tuple[float, Survey]] = {}
        self._revision: object = None
        self._racks: dict[str, list[str]] = {}

    async def of(self, resource: str) -> Survey:
        """Return a recent survey of the resource."""
        async with self._one_at_a_time:
            now = time.monotonic()
            self._kept = {name: kept for name, kept in self._kept.items() if kept[0] > now}
            if resource not in self._kept:
                lasts = (len(self._view.nodes) - _FEW_NODES) * _SECONDS_PER_NODE
                self._kept[resource] = now + lasts, await self._stepper.run(self._survey(resource))
            return self._kept[resource][1]

    def _survey(self, resource: str) -> Steps[Survey]:
        view, capacity, now = self._view, self._view.capacity, time.time()
        nodes = [view.nodes[name] for name in sorted(view.nodes)]
        size, free = capacity.allocatable(resource), np.maximum(capacity.free(resource), 0)
        usable = free
        if is_gpu(resource):
            usable = np.where(capacity.free("pods") > 0, free, 0)
            for other, least in _WITH_A_GPU.items():
                usable = np.minimum(usable, np.maximum(capacity.free(other), 0) // least)
        columns = zip(nodes, size.tolist(), free.tolist(), usable.tolist(), strict=True)
        reserved = {name for each in view.reservations for name in each.nodes}
        if self._revision is not view.nodes_revision:
            self._revision, self._racks = view.nodes_revision, self._by_rack(nodes)
            yield
        survey = Survey(resource, {}, Counter(), defaultdict(list), defaultdict(list))
        amounts, found = survey.amounts, {}
        for count, (node, has, left, can_use) in enumerate(columns, 1):
            if closed := view.capacity.closed(node):
                survey.closed[closed].append(node.name)
            for window in node.maintenance:
                if window[0] > now:
                    survey.windows[window].append(node.name)
            if has:
                stranded = 0 if closed else left - can_use
                found[node.name] = NodeUse(
                    node.name, has, has - left, stranded, closed or "", node.name in reserved
                )
                amounts["size"] += has
                amounts["used"] += has - left
                amounts["stranded"] += stranded
                where = "closed" if closed else "whole" if can_use == has else "scattered"
                amounts[where] += left - stranded
            if count % _NODES_IN_A_STEP == 0:
                yield
        for rack, names in self._racks.items():
            if inside := [found[name] for name in names if name in found]:
                survey.racks[rack] = inside
        return survey

    def _by_rack(self, nodes: list[Node]) -> dict[str, list[str]]:
        """Group the names by rack, or by a wider level if the racks are too many to draw."""
        paths = {node.name: self._view.capacity.rack_of(node) for node in nodes}
        while len(set(paths.values())) > _MOST_RACKS:
            paths = {name: path.rpartition("/")[0] for name, path in paths.items()}
        whole: dict[str, list[str]] = defaultdict(list)
        for name in sorted(paths, key=_naturally):
            whole[paths[name] or "No rack"].append(name)
        racks = {}
        for rack in sorted(whole, key=_naturally):
            names = whole[rack]
            for part, at in enumerate(range(0, len(names), _LARGEST_RACK), 1):
                title = f"{rack}, part {part}" if len(names) > _LARGEST_RACK else rack
                racks[title] = names[at : at + _LARGEST_RACK]
        return racks


def matching(survey: Survey, text: str) -> dict[str, list[NodeUse]]:
    """Return the rack of this name, or else the nodes whose name or rack holds the text."""
    if text in survey.racks:
        return {text: survey.racks[text]}
    racks = (
        (rack, nodes if text in rack else [node for node in nodes if text in node.name])
        for rack, nodes in survey.racks.items()
    )
    return {rack: nodes for rack, nodes in racks if nodes}


def _naturally(name: str) -> str:
    """Return a key by which gpu-2 comes before gpu-10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(12), name)
