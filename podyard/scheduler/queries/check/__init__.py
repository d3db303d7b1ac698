"""Checks of whether some work would fit now, later or never."""
