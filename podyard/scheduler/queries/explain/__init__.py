"""Explanations of why a pod waits, and of what would let it start."""
