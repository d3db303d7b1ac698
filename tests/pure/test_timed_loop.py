"""The event loop's longest step is a metric."""

import asyncio
from types import SimpleNamespace

from prometheus_client import REGISTRY

from podyard.daemon.core import timed_loop


def test_a_long_step_shows_for_one_to_two_minutes(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(timed_loop, "time", clock)

    async def longest_after(steps, seconds):
        for _ in range(steps):
            clock.now += seconds
            await asyncio.sleep(0)
        return REGISTRY.get_sample_value("podyard_longest_step_seconds")

    with asyncio.Runner(loop_factory=timed_loop.new_event_loop) as runner:
        assert runner.run(longest_after(3, 0.25)) == 0.25
        assert runner.run(longest_after(1, 4)) == 4
        assert runner.run(longest_after(120, 0.5)) == 4
        assert runner.run(longest_after(120, 0.5)) == 0.5
