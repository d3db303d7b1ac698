"""Checks and comparisons of the plans for a planned set."""
