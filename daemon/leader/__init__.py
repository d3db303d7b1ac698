"""Leader election, which decides the one supervisor that may allocate."""
