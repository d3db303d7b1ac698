"""The one part of a bind that a simulation plays: asking the plug-ins."""

from podyard.scheduler.plugin_runner import before_bind
from podyard.scheduler.scheduler import Engine
from podyard.scheduler.state.cluster import Claim
from podyard.scheduler.values.unschedulable import Wait


def decide(engine: Engine) -> list[Claim] | None:
    """Like `Engine.decide`. A pod that is refused stays aside, and its gang tries without it."""
    claims = engine.decide()
    if not (claims and engine.cluster.settings.plugins):
        return claims
    answers = {c.pod.uid: before_bind.ask(engine.cluster, c.pod, c.node) for c in claims}
    refused = {uid: answer for uid, answer in answers.items() if isinstance(answer, Wait)}
    if not refused:
        return claims
    for claim in claims:
        engine.release(claim.pod.uid, refused.get(claim.pod.uid))
    engine.spare(victim for claim in claims for victim in claim.victims)
    return []
