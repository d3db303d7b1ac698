"""Questions about the cluster, whose answers change nothing."""
