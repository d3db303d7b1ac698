"""The scheduler's model of the cluster, with the indexes that follow its changes."""
