"""The routes by which podyard serves as kube-scheduler's extender."""
