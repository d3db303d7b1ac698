"""The simulator drives the scheduler over manifests, as the daemon does over a cluster."""
