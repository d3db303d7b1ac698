"""Plain values that the scheduler takes from its callers and gives to them."""
