"""Searches for nodes, victims and start times. Each is bounded by work."""
