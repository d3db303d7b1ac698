"""Draws a timeline as SVG: what ran where, and how much waited, in its scarcest resource."""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from podyard.model.duration import spell
from podyard.model.node import Node
from podyard.model.quantity import show_amount
from podyard.simulator.timeline import Run, Timeline
from podyard.text import printable

_WIDTH, _HEIGHT, _LEFT, _RIGHT = 1200, 660, 110, 1170
_MOST_BOXES, _MOST_NODES = 1500, 64  # beyond either, single pods would be too small to see
_COLUMNS = 265
_COLOURS = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c6d31", "#999999"
_STEPS = 1, 5, 15, 60, 300, 900, 1800, 3600, 7200, 14400, 43200  # and then whole days
_DAY = 86400
_HATCHED = "url(#hatched)"
_HATCHING = """<pattern id="hatched" width="6" height="6" patternUnits="userSpaceOnUse"
patternTransform="rotate(45)"><rect width="2" height="6" fill="#0008"/></pattern>"""
_IN_TURN, _BACKFILLED, _OTHERS = "started in turn", "backfilled", "other namespaces"

Span = tuple[float, float, float]  # an amount that is held from one time to another


class _Panel(NamedTuple):
    top: float
    bottom: float
    most: float  # the amount at the top

    def y(self, amount: float) -> float:
        return self.bottom - (self.bottom - self.top) * min(amount / self.most, 1)


def draw(timeline: Timeline, resource: str, caption: str) -> bytes:
    """Return the picture of a timeline that has been played."""
    return _Picture(timeline, resource).draw(caption)


class _Picture:
    def __init__(self, timeline: Timeline, resource: str) -> None:
        self._resource, self._origin = resource, timeline.origin
        self._end = max(timeline.end, timeline.origin + 1)
        offering = (
            n for n in timeline.scheduler.view.nodes.values() if n.allocatable.get(resource)
        )
        self._nodes = sorted(offering, key=lambda node: node.name)
        self._runs = [run for run in timeline.runs.values() if self._amount(run)]
        self._has_boxes = len(self._runs) <= _MOST_BOXES and len(self._nodes) <= _MOST_NODES
        self._svg = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg")
        held: Counter[str] = Counter()
        for run in self._runs:
            start, end, amount = self._running(run)
            held[run.pod.namespace] += int(amount * (end - start))
        self._by_namespace = len(held) > 1
        names = [name for name, _ in held.most_common()]
        if len(names) > len(_COLOURS):
            names[len(_COLOURS) - 1 :] = [_OTHERS]
        series = names if self._by_namespace else [_IN_TURN, _BACKFILLED]
        self._colours = dict(zip(series, _COLOURS, strict=False))

    def draw(self, caption: str) -> bytes:
        style = "font: 12px sans-serif; fill: #222"
        self._svg.attrib |= {"viewBox": f"0 0 {_WIDTH} {_HEIGHT}", "style": style}
        self._svg.append(ElementTree.fromstring(_HATCHING))
        self._add("rect", width=_WIDTH, height=_HEIGHT, fill="white")
        self._add("text", caption, x=_LEFT, y=24, style="font-size: 16px")
        capacity = sum(node.allocatable[self._resource] for node in self._nodes)
        panel = _Panel(84, 440, capacity or 1)
        if self._has_boxes:
            self._frame(
                panel, f"{self._resource} in use, a box for each pod", len(self._nodes) == 1
            )
            self._boxes(panel)
        else:
            self._frame(panel, f"{self._resource} in use, {self._smoothing()}")
            self._areas(panel, self._means([self._running(run) for run in self._runs]))
            self._closed_capacity(panel)
        waiting = self._means([self._waiting(run) for run in self._runs])
        highest = float(np.sum(list(waiting.values()), axis=0).max())
        multiples = _round_up(highest / panel.most)
        panel = _Panel(490, 620, multiples * panel.most)
        self._frame(panel, f"{self._resource} that waiting pods ask for, {self._smoothing()}")
        self._areas(panel, waiting)
        self._legend()
        picture: bytes = ElementTree.tostring(self._svg, encoding="utf-8")
        return picture

    # What is drawn

    def _amount(self, run: Run) -> int:
        return dict(run.pod.shape.requests).get(self._resource, 0)

    def _span(self, start: float | None, end: float | None, amount: float) -> Span:
        if start is None:
            return self._origin, self._origin, 0
        last = self._end if end is None else min(max(end, self._origin), self._end)
        return min(max(start, self._origin), last), last, amount

    def _running(self, run: Run) -> Span:
        return self._span(run.started, run.ended, self._amount(run))

    def _waiting(self, run: Run) -> Span:
        until = run.ended if run.started is None else run.started
        return self._span(run.arrived, until, self._amount(run))

    def _series(self, run: Run) -> str:
        if not self._by_namespace:
            return _BACKFILLED if run.backfilled else _IN_TURN
        return run.pod.namespace if run.pod.namespace in self._colours else _OTHERS

    def _means(self, spans: Sequence[Span]) -> dict[str, NDArray[np.float64]]:
        """Return each series' mean amount in each column, given a span for each run."""
        parts: dict[str, list[Span]] = {name: [] for name in self._colours}
        for run, span in zip(self._runs, spans, strict=True):
            parts[self._series(run)].append(span)
        return {name: self._mean(part) for name, part in parts.items()}

    def _mean(self, spans: Sequence[Span]) -> NDArray[np.float64]:
        starts, ends, amounts = np.array([(self._origin, self._end, 0), *spans]).T
        times, changes = np.concatenate([starts, ends]), np.concatenate([amounts, -amounts])
        order = times.argsort()
        areas = np.cumsum(changes[order].cumsum()[:-1] * np.diff(times[order]))
        edges = np.linspace(self._origin, self._end, _COLUMNS + 1)
        means: NDArray[np.float64] = np.diff(np.interp(edges, times[order], [0, *areas]))
        return means / np.diff(edges)

    def _smoothing(self) -> str:
        return f"as means over {spell(max((self._end - self._origin) / _COLUMNS, 1))}"

    # How it is drawn

    def _add(self, tag: str, text: str = "", hint: str = "", **attributes: object) -> None:
        spelled = {
            key.replace("_", "-"): f"{value:.2f}" if isinstance(value, float) else str(value)
            for key, value in attributes.items()
        }
        element = ElementTree.SubElement(self._svg, tag, spelled)
        element.text = printable(text)
        if hint:
            ElementTree.SubElement(element, "title").text = printable(hint)

    def _x(self, time: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (time - self._origin) / (self._end - self._origin)

    def _frame(self, panel: _Panel, title: str, scaled: bool = True) -> None:
        self._add("text", title, x=_LEFT, y=panel.top - 7, font_weight="bold")
        height, length = panel.bottom - panel.top, self._end - self._origin
        self._add("rect", x=_LEFT, y=panel.top, width=_RIGHT - _LEFT, height=height, fill="#f3f3f3")
        step = next((s for s in _STEPS if length <= 12 * s), _round_up(length / 12 / _DAY) * _DAY)
        for since in range(0, int(length) + 1, max(int(step), 1)):
            x, label = self._x(self._origin + since), spell(since)
            self._add("path", d=f"M{x:.1f} {panel.top}V{panel.bottom + 4}", stroke="#ccc")
            label = f"{since // _DAY}d" if step >= _DAY else label
            self._add("text", label, x=x, y=panel.bottom + 16, text_anchor="middle")
        for amount in (0, panel.most / 2, panel.most) if scaled else ():
            if amount == int(amount):
                self._label(show_amount(self._resource, int(amount)), panel.y(amount))

    def _label(self, text: str, y: float) -> None:
        short = text if len(text) <= 13 else f"…{text[-12:]}"
        self._add("text", short, text, x=_LEFT - 6, y=y + 4, text_anchor="end")

    def _areas(self, panel: _Panel, means: dict[str, NDArray[np.float64]]) -> None:
        below = np.zeros(_COLUMNS)
        for name, mean in means.items():
            self._area(panel, below, below := below + mean, self._colours[name], name)

    def _area(
        self,
        panel: _Panel,
        low: NDArray[np.float64],
        high: NDArray[np.float64],
        fill: str,
        name: str,
    ) -> None:
        xs = np.linspace(_LEFT, _RIGHT, _COLUMNS + 1).repeat(2)[1:-1]
        edge = [*zip(xs, high.repeat(2), strict=True)]
        edge += zip(xs[::-1], low.repeat(2)[::-1], strict=True)
        points = " ".join(f"{x:.0f},{panel.y(amount):.1f}" for x, amount in edge)
        self._add("polygon", hint=name, points=points, fill=fill)

    def _closed_capacity(self, panel: _Panel) -> None:
        windows = [
            self._span(*window, node.allocatable[self._resource])
            for node in self._nodes
            for window in node.maintenance
        ]
        if windows:
            top = np.full(_COLUMNS, float(panel.most))
            self._area(panel, top - self._mean(windows), top, _HATCHED, "maintenance")

    def _boxes(self, panel: _Panel) -> None:
        by_node = defaultdict(list)
        for run in self._runs:
            by_node[run.node].append(run)
        floor, labelled = 0, math.inf
        for node in reversed(self._nodes):
            ceiling = floor + node.allocatable[self._resource]
            for run, low, high in self._stacked(node, by_node[node.name]):
                self._pod(run, panel.y(floor + high), panel.y(floor + low))
            for window in node.maintenance:
                start, end, _ = self._span(*window, 0)
                self._box(
                    start, end, panel.y(ceiling), panel.y(floor), "maintenance", fill=_HATCHED
                )
            middle = panel.y((floor + ceiling) / 2)
            if len(self._nodes) > 1:
                self._add("path", d=f"M{_LEFT - 4} {panel.y(floor):.1f}H{_RIGHT}", stroke="#555")
                if labelled - middle >= 12:
                    self._label(node.name, labelled := middle)
            floor = ceiling

    def _stacked(self, node: Node, runs: list[Run]) -> Iterator[tuple[Run, int, int]]:
        """Yield the parts of the node's height that each run gets: one, if a gap is that large."""
        taken: list[tuple[int, int, float]] = []  # from the bottom up, and until when
        for run in sorted(runs, key=lambda run: (run.started, -self._amount(run))):
            start, end, _ = self._running(run)
            taken, left = [each for each in taken if each[2] > start], self._amount(run)
            floors = 0, *(high for _, high, _ in taken)
            ceilings = *(low for low, _, _ in taken), node.allocatable[self._resource]
            gaps = [(low, high) for low, high in zip(floors, ceilings, strict=True) if high > low]
            for low, high in [gap for gap in gaps if gap[1] - gap[0] >= left][:1] or gaps:
                if size := min(high - low, left):
                    left -= size
                    bisect.insort(taken, (low, low + size, end))
                    yield run, low, low + size

    def _pod(self, run: Run, top: float, bottom: float) -> None:
        start, end, _ = self._running(run)
        facts = [
            f"{run.pod.full_name} waited {spell(start - min(run.arrived or start, start))}",
            f"and ran {spell(end - start)}{' by backfill' * run.backfilled}.",
            run.reason or "",
        ]
        look = {"fill": self._colours[self._series(run)], "stroke": "white", "stroke_width": 0.5}
        look["fill_opacity"] = 0.55 if run.backfilled and self._by_namespace else 1
        self._box(start, end, top, bottom, " ".join(facts).strip(), **look)
        if run.reason:
            self._add("rect", x=self._x(end) - 2, y=top, width=2, height=bottom - top, fill="black")
        if bottom - top >= 13 and self._x(end) - self._x(start) >= 7 * len(run.pod.name) + 8:
            at = {"x": self._x(start) + 4, "y": (top + bottom) / 2 + 4, "pointer_events": "none"}
            self._add("text", run.pod.name, "", fill="black" if run.backfilled else "white", **at)

    def _box(
        self, start: float, end: float, top: float, bottom: float, hint: str, **look: object
    ) -> None:
        x, width = self._x(start), self._x(end) - self._x(start)
        self._add("rect", "", hint, x=x, y=top, width=width, height=bottom - top, **look)

    def _legend(self) -> None:
        entries = list(self._colours.items())
        if any(node.maintenance for node in self._nodes):
            entries.append(("maintenance", _HATCHED))
        x = _LEFT
        for name, colour in entries:
            self._add("rect", x=x, y=40, width=12, height=12, fill=colour)
            self._add("text", name[:16], name, x=x + 16, y=50)
            x += 28 + 7 * len(name[:16])
        if self._has_boxes:
            key = "A paler box was backfilled. " * self._by_namespace
            key += "A black edge ends a pod that was cut short. Point at a box for its wait."
            self._add("text", key, x=_LEFT, y=_HEIGHT - 6, fill="#666")


def _round_up(number: float) -> float:
    """Return the first of 1, 2, 4, 6, 10, 20 and so on that is no less than the number."""
    unit = 10 ** math.floor(math.log10(max(number, 1)))
    return float(next(step * unit for step in (1, 2, 4, 6, 10) if step * unit >= number))
