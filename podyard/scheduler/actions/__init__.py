"""The scheduling cycle, and the actions that turn a search's result into allocations."""
