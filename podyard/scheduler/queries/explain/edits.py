"""The single changes from which `explain` builds its advice."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from podyard.model.constraints import Taint, Toleration
from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.model.requests import Amounts
from podyard.scheduler.filters import resources
from podyard.scheduler.filters.cordon import CORDON
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.values.amounts import figure, in_words, rounded_down


class Edit(NamedTuple):
    """One piece of advice, and how to try it on a pod."""

    text: str
    apply: Callable[[Pod], Pod]


def reshaped(pod: Pod, **fields: Any) -> Pod:
    """Return the pod with these fields of its shape replaced."""
    return replace(pod, shape=replace(pod.shape, **fields))


def edits_of_pre_filters(pod: Pod) -> Iterator[Edit]:
    """Yield the edits without which a pre-filter keeps the pod from every node."""
    if pod.workload.hold:
        yield Edit("release it", lambda p: replace(p, workload=replace(p.workload, hold=False)))
    if pod.gates:
        yield Edit(
            f"remove the scheduling gate {', '.join(pod.gates)}", lambda p: replace(p, gates=())
        )


def edits_of_node_selection(pod: Pod) -> Iterator[Edit]:
    """Yield an edit that drops each constraint on which nodes the pod may use."""
    for label in pod.shape.node_selector:
        yield _drop_selector(label)
    if pod.shape.affinity.node_affinity.required is not None:
        yield _drop_affinity("node affinity", "node_affinity", None)


def edits_of_peer_constraints(pod: Pod) -> Iterator[Edit]:
    """Yield an edit that drops each constraint on which pods it may run beside."""
    shape = pod.shape
    if shape.affinity.pod_affinity.required:
        yield _drop_affinity("pod affinity", "pod_affinity", ())
    if shape.affinity.pod_anti_affinity.required:
        yield _drop_affinity("pod anti-affinity", "pod_anti_affinity", ())
    for key in sorted({s.topology_key for s in shape.spreads}):
        yield _drop_spread(key)
    for port in sorted({port.host_port for port in shape.host_ports}):
        yield _drop_port(port)


def edits_of_taints(taints: Iterable[Taint]) -> Iterator[Edit]:
    """Yield an edit for each taint that an administrator set, but none for an unhealthy node's."""
    for taint in taints:
        if not taint.is_passing:
            name = f"{taint.key}={taint.value}" if taint.value else taint.key
            yield Edit(f"tolerate the taint {name}:{taint.effect}", _tolerate(taint))


def edits_of_node_health(pod: Pod, node: Node) -> Iterator[Edit]:
    """Yield changes to the node. They are tried as tolerations, which spares the node table."""
    if any(spread.node_taints_policy == "Honor" for spread in pod.shape.spreads):
        return  # a toleration would also change which other nodes are counted
    if node.cordoned or CORDON in node.taints:
        yield Edit(f"uncordon {node.name}", _tolerate(CORDON))
    for taint in node.taints:
        if taint.is_passing and taint != CORDON:
            yield Edit(f"clear {taint.key}:{taint.effect} from {node.name}", _tolerate(taint))


def edits_of_requests(cluster: Cluster, pod: Pod, row: int) -> Iterator[Edit]:
    """Yield an edit that lowers each request to what the node has free, if that is anything."""
    for resource, amount in plain_requests(pod):
        free = rounded_down(resource, int(resources.free(cluster, pod, resource)[row]))
        if 0 < free < amount:
            yield _lower_request(resource, amount, free)


def plain_requests(pod: Pod) -> Amounts:
    """Return the requests that do not stand for devices, which only their claims could change."""
    if (needs := pod.shape.devices) is None:
        return pod.shape.requests
    backed = {each.resource for each in needs.backed}
    return tuple(each for each in needs.stated if each[0] not in backed)


def _tolerate(taint: Taint) -> Callable[[Pod], Pod]:
    toleration = Toleration(taint.key, "Equal", taint.value, taint.effect)
    return lambda pod: reshaped(pod, tolerations=(*pod.shape.tolerations, toleration))


def _drop_selector(label: tuple[str, str]) -> Edit:
    def apply(pod: Pod) -> Pod:
        return reshaped(pod, node_selector=tuple(p for p in pod.shape.node_selector if p != label))

    return Edit(f"drop {'='.join(label)} from its nodeSelector", apply)


def _drop_affinity(words: str, field: str, nothing: object) -> Edit:
    def apply(pod: Pod) -> Pod:
        loose = replace(getattr(pod.shape.affinity, field), required=nothing)
        return reshaped(pod, affinity=replace(pod.shape.affinity, **{field: loose}))

    return Edit(f"drop its required {words}", apply)


def _drop_spread(key: str) -> Edit:
    def apply(pod: Pod) -> Pod:
        return reshaped(pod, spreads=tuple(s for s in pod.shape.spreads if s.topology_key != key))

    return Edit(f"make its spread over {key} ScheduleAnyway", apply)


def _drop_port(port: int) -> Edit:
    def apply(pod: Pod) -> Pod:
        return reshaped(
            pod, host_ports=tuple(p for p in pod.shape.host_ports if p.host_port != port)
        )

    return Edit(f"do without host port {port}", apply)


def _lower_request(resource: str, old: int, new: int) -> Edit:
    def lowered(requests: Amounts) -> Amounts:
        return tuple((dict(requests) | {resource: new}).items())

    def apply(pod: Pod) -> Pod:
        needs = pod.shape.devices
        needs = needs and replace(needs, stated=lowered(needs.stated))
        return reshaped(pod, requests=lowered(pod.shape.requests), devices=needs)

    return Edit(f"ask for {in_words(resource, new)} instead of {figure(resource, old)}", apply)
