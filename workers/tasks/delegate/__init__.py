"""The task that hands a Job over to another cluster, step by step."""
