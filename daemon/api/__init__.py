"""The routes that commands, probes and kube-scheduler call."""
