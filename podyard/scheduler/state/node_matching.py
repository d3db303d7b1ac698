"""Which nodes a selector chooses."""

import numpy as np

from podyard.model.meta import Pairs
from podyard.model.selectors import NodeSelector, NodeSelectorTerm, Requirement
from podyard.scheduler.state.node_table import Grouping, Mask, NodeTable


def with_labels(table: NodeTable, labels: Pairs) -> Mask:
    """Return the nodes that have all of these labels."""
    chosen = np.ones(len(table), dtype=np.bool_)
    for key, value in labels:
        chosen &= table.label(key).among([value])
    return chosen


def selected(table: NodeTable, selector: NodeSelector) -> Mask:
    """Return the nodes that match any term of the selector."""
    chosen = np.zeros(len(table), dtype=np.bool_)
    for term in selector.node_selector_terms or ():
        chosen |= matching_term(table, term)
    return chosen


def matching_term(table: NodeTable, term: NodeSelectorTerm) -> Mask:
    """Return the nodes that match the term. An empty term matches none."""
    chosen = np.full(len(table), bool(term.match_expressions or term.match_fields))
    for requirement in term.match_expressions:
        chosen &= _accepted(table.label(requirement.key), requirement)
    for requirement in term.match_fields:  # metadata.name is the only field that the API allows
        chosen &= _accepted(table.names(), requirement)
    return chosen


def _accepted(values: Grouping[str | None], requirement: Requirement) -> Mask:
    # A look-up, where one will do, spares a pass over thousands of host names.
    if requirement.operator == "In":
        return values.among(requirement.values)
    if requirement.operator == "NotIn":
        return ~values.among(requirement.values)
    return values.where(requirement.accepts)
