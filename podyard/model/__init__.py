"""Holds Kubernetes objects as typed values, decoded once. It does no I/O and has no policy."""
