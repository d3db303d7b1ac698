"""Provides the plug-in `node-metric`, which keeps pods off nodes by a number in an annotation."""

import math

from podyard.plugins import Node, Pod


class NodeMetric:
    """Filters and scores nodes by a reading in one of their annotations."""

    def __init__(self, annotation: str, hard: str | None = None, soft: str | None = None) -> None:
        """A node above `hard` takes no pod, and one above `soft` is a last resort."""
        if hard is None and soft is None:
            raise ValueError("it needs the option hard, soft or both")
        self.node_annotations = (annotation,)
        self._annotation = annotation
        self._hard, self._soft = _threshold("hard", hard), _threshold("soft", soft)
        # It names the threshold and not the reading, so that it stays the same as readings move.
        self._reason = f"{annotation} is above {hard}"

    def filter(self, pod: Pod, node: Node) -> str | None:
        """Reject a node whose reading is above `hard`."""
        return self._reason if self._reading(node) > self._hard else None

    def score(self, pod: Pod, node: Node) -> float:
        """Return only 0 or 1, so that podyard's own scoring still chooses among the good nodes."""
        return 0.0 if self._reading(node) > self._soft else 1.0

    def _reading(self, node: Node) -> float:
        """Return the node's reading, or else NaN, so that a broken reporter stops no work."""
        return _number(node.annotations.get(self._annotation, "nan"))


def _threshold(option: str, text: str | None) -> float:
    if text is None:
        return math.inf
    if not math.isfinite(number := _number(text)):
        raise ValueError(f"{option} must be a number, not {text!r}")
    return number


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
