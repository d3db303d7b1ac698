"""Talks to programs other than Kubernetes and Redis."""
