"""What judging a pod costs. Searches are bounded by work, so one state always has one answer."""

from podyard.model.pod import Pod


def constraints(pod: Pod) -> int:
    """Return how many things the rules and scores test one by one for this pod."""
    shape = pod.shape
    near, apart = shape.affinity.pod_affinity, shape.affinity.pod_anti_affinity
    terms = near.required, near.preferred, apart.required, apart.preferred
    return sum(map(len, (*terms, shape.spreads, shape.host_ports, shape.volumes)))


def weight(pod: Pod) -> int:
    """Return about how many plain pods could be judged in the time that this one takes."""
    return max(constraints(pod) // 2, 1)
