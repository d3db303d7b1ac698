"""Searches for the pods whose eviction would make room at the least cost."""
