"""A dry run of an extender pod's Binding, before kube-scheduler may evict anybody for it."""

import asyncio
from collections.abc import Mapping

from podyard.daemon.binding.extender_waker import ExtenderWaker
from podyard.daemon.core.context import DaemonContext
from podyard.kube import gangs
from podyard.kube.errors import ApiError
from podyard.kube.pods import Target
from podyard.logs import Log
from podyard.model.pod import Pod

log = Log(__name__)

_NODES_TRIED = 8
_SECONDS = 2.0  # kube-scheduler waits for 5


async def approved_nodes(
    context: DaemonContext, waker: ExtenderWaker, pod: Pod, victims: Mapping[str, list[str]]
) -> list[str]:
    """Return the nodes on which kube-scheduler may evict the victims that it proposes."""
    extender = context.scheduler.view.extender
    usable, nodes = extender.preemption_nodes(pod, victims)
    nodes = nodes[:_NODES_TRIED]
    errors = await asyncio.gather(*(_refusal(context, pod, node) for node in nodes))
    refused = {node: error for node, error in zip(nodes, errors, strict=True) if error}
    for node, error in refused.items():
        if not error.transient:
            context.scheduler.avoid_node(pod.uid, node)
    if not refused or len(refused) < len(nodes):
        return [node for node in nodes if node not in refused]
    log.warning("bind would fail", pod=pod.full_name, node=nodes[0], error=errors[0])
    context.record_event(
        pod, "Warning", "FailedScheduling", f"A trial of the bind failed: {errors[0]}"
    )
    if set(usable) - extender.avoided(pod):
        waker.wake(pod)  # for the nodes that are yet to be tried
    return []


async def _refusal(context: DaemonContext, pod: Pod, node: str) -> ApiError | None:
    try:
        async with asyncio.timeout(_SECONDS):
            await gangs.dry_run_bind(context.api, Target.of(pod), node)
    except TimeoutError:
        return ApiError(0, f"there was no answer within {_SECONDS:g} s")
    except ApiError as error:
        return None if error.outdated else error  # kube-scheduler sees to a pod that has gone
    return None
