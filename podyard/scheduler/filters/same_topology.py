"""The members of a gang with `podyard/same-topology` agree on the value of that node label."""

from collections.abc import Hashable

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import Roster, domain_left
from podyard.scheduler.values.unschedulable import Refusal


def refusals(cluster: Cluster, pod: Pod) -> list[Refusal]:
    if not (pod.gang and (key := cluster.ledger(Roster).topology_of(pod))):
        return []
    table, domain = cluster.table, domain_of(cluster, pod, key)

    def compute() -> list[Refusal]:
        unlabelled = table.label(key).among([None])
        found = [Refusal(f"node(s) had no label {key}", unlabelled)]
        if domain is not None:
            elsewhere = ~(table.label(key).among([domain]) | unlabelled)
            found.append(Refusal(f"node(s) were outside the gang's {key}", elsewhere))
        return found

    until = (domain_left(pod.gang.key),)
    return [no._replace(until=until) for no in table.fixed(("same topology", key, domain), compute)]


def trait(cluster: Cluster, pod: Pod) -> Hashable:
    return pod.gang.key if pod.gang and cluster.ledger(Roster).topology_of(pod) else None


def domain_of(cluster: Cluster, pod: Pod, key: str) -> str | None:
    """None while the gang is free to choose."""
    gang = cluster.ledger(Roster).of(pod)
    if gang is None or gang.trying is not None:
        return gang.trying if gang else None
    values = (cluster.nodes[name].labels.get(key) for name in gang.nodes if name in cluster.nodes)
    return next((value for value in values if value is not None), None)
