"""The steps that turn a search's result into allocations and reservations."""
