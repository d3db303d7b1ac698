"""Searches for the nodes that take all of a gang's minimum at once."""
