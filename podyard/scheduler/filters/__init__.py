"""The hard constraints on where a pod may go, one in each file."""
