"""Searches that go on in steps, between which the cluster changes."""
