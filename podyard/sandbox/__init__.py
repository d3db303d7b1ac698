"""Runs a throwaway local cluster, for users, tests and benchmarks alike."""
