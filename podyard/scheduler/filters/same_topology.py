"""The members of a gang with `podyard/same-topology` agree on the value of that node label."""

from collections.abc import Hashable

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import GangIndex, domain_left
from podyard.scheduler.values.unschedulable import Rejection


def rejections(cluster: Cluster, pod: Pod) -> list[Rejection]:
    if not (pod.gang and (key := cluster.index(GangIndex).topology_of(pod))):
        return []
    table, domain = cluster.table, domain_of(cluster, pod, key)

    def compute() -> list[Rejection]:
        unlabelled = table.label(key).among([None])
        found = [Rejection(f"node(s) had no label {key}", unlabelled)]
        if domain is not None:
            elsewhere = ~(table.label(key).among([domain]) | unlabelled)
            found.append(Rejection(f"node(s) were outside the gang's {key}", elsewhere))
        return found

    requeue_on = (domain_left(pod.gang.key),)
    return [
        no._replace(requeue_on=requeue_on)
        for no in table.fixed(("same topology", key, domain), compute)
    ]


def trait(cluster: Cluster, pod: Pod) -> Hashable:
    return pod.gang.key if pod.gang and cluster.index(GangIndex).topology_of(pod) else None


def domain_of(cluster: Cluster, pod: Pod, key: str) -> str | None:
    """None while the gang is free to choose."""
    gang = cluster.index(GangIndex).of(pod)
    if gang is None or gang.trying is not None:
        return gang.trying if gang else None
    values = (cluster.nodes[name].labels.get(key) for name in gang.nodes if name in cluster.nodes)
    return next((value for value in values if value is not None), None)
