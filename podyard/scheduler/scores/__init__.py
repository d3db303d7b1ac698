"""The preferences among the nodes that pass every filter, one in each file."""
