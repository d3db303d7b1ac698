"""Accounts for what was used: by whom, on which day, and each second once."""
