"""Counts of pods by topology domain, for affinity and topology spread."""
