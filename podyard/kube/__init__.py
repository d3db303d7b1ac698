"""Wraps the Kubernetes API in calls that each do one thing. Nothing else imports `kubernetes`."""
