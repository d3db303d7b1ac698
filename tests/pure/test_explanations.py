"""On a large cluster, pages share explanations and do not wait for a slow one."""

import asyncio
from types import SimpleNamespace

from podyard.daemon.api import explanations
from tests.builders import pod


def test_an_explanation_is_shared_until_the_reason_changes_or_the_rest_is_over(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(explanations, "time", clock)
    monkeypatch.setattr(explanations, "_PATIENCE_SECONDS", 0)
    reason, waiting = "Unschedulable", pod("waiting")
    view = SimpleNamespace(bound=range(5000), pending=(), why_in_brief=lambda _: (reason, ""))
    view.explain_job = lambda _: f"{reason} at {clock.now:g}"

    async def in_one_second(answer, *_):
        for _ in range(5):
            await asyncio.sleep(0)
        clock.now += 1
        return answer

    context = SimpleNamespace(scheduler=SimpleNamespace(view=view))
    kept = explanations.Explanations(context, SimpleNamespace(run=in_one_second))

    async def asked_twice():
        first = await kept.recent(waiting)
        for _ in range(10):
            await asyncio.sleep(0)
        return first, await kept.recent(waiting)

    assert asyncio.run(asked_twice()) == (None, "Unschedulable at 0")
    clock.now = 20
    assert asyncio.run(asked_twice()) == ("Unschedulable at 0", "Unschedulable at 0")
    clock.now = 40
    assert asyncio.run(asked_twice()) == ("Unschedulable at 0", "Unschedulable at 40")
    reason = "Capped"
    assert asyncio.run(asked_twice()) == (None, "Capped at 41")
