"""The binding cycle, which takes each allocation to a bound pod or releases it."""
