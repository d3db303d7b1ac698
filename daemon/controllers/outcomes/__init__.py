"""Controllers that follow pods to their ends, and tell waiters and operators."""
