"""The one part of a bind that a simulation plays: asking the plug-ins."""

from podyard.scheduler.plugin_runner import before_bind
from podyard.scheduler.scheduler import Engine
from podyard.scheduler.state.cluster import Allocation
from podyard.scheduler.values.unschedulable import Wait


def decide(engine: Engine) -> list[Allocation] | None:
    """Like `Engine.decide`. A pod that is refused stays aside, and its gang tries without it."""
    allocations = engine.decide()
    if not (allocations and engine.cluster.settings.plugins):
        return allocations
    answers = {c.pod.uid: before_bind.ask(engine.cluster, c.pod, c.node) for c in allocations}
    refused = {uid: answer for uid, answer in answers.items() if isinstance(answer, Wait)}
    if not refused:
        return allocations
    for allocation in allocations:
        engine.release(allocation.pod.uid, refused.get(allocation.pod.uid))
    engine.spare(victim for allocation in allocations for victim in allocation.victims)
    return []
