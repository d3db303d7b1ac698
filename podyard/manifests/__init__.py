"""Turns the manifests that people write into the objects that a cluster would then hold."""
