"""Controllers that take Jobs from OSCAR and hand Jobs to other clusters."""
