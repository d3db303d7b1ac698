"""Defines label and node selectors. All are hashable, so that what they select can be cached."""

import re

import msgspec

from podyard.model.meta import Labels, Pairs, Wire, pairs

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(Wire, frozen=True):
    """One entry of `matchExpressions` or `matchFields`."""

    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Return whether a label's value, or None for no label, meets the requirement.

        An unknown operator accepts nothing.
        """
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if len(self.values) == 1:
                have, bound = int64(value), int64(self.values[0])
                if have is None or bound is None:
                    return False
                return have > bound if self.operator == "Gt" else have < bound
        return False


def int64(text: str | None) -> int | None:
    """Return the number in a text, or None unless it is an integer that fits in 64 bits."""
    if text is None or not _INTEGER.fullmatch(text):
        return None
    return int(text) if -(2**63) <= int(text) < 2**63 else None


class LabelSelector(Wire, frozen=True):
    """A label selector. An empty one matches everything."""

    match_labels: dict[str, str] = msgspec.field(default_factory=dict)
    match_expressions: tuple[Requirement, ...] = ()

    def __hash__(self) -> int:
        return hash((pairs(self.match_labels), self.match_expressions))

    @property
    def keys(self) -> list[str]:
        """Return the keys of the labels that it reads."""
        return [*self.match_labels, *(requirement.key for requirement in self.match_expressions)]

    @property
    def needs(self) -> list[Pairs]:
        """Return sets of labels, such that whatever it matches has a label from each."""
        return [(label,) for label in self.match_labels.items()] + [
            tuple((requirement.key, value) for value in set(requirement.values))
            for requirement in self.match_expressions
            if requirement.operator == "In"
        ]

    def matches(self, labels: Labels) -> bool:
        """Return whether the labels meet every requirement."""
        for requirement in self.match_expressions:
            if not requirement.accepts(labels.get(requirement.key)):
                return False
        return self.match_labels.items() <= labels.items()


class NodeSelectorTerm(Wire, frozen=True):
    """A term whose requirements must all hold. An empty one matches no node."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Wire, frozen=True):
    """A node selector, of whose terms any one must hold."""

    node_selector_terms: tuple[NodeSelectorTerm, ...] | None = None
