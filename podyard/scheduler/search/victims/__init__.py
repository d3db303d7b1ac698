"""Searches for the pods whose eviction would free capacity at the least cost."""
