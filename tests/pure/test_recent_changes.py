"""The times that usage gives to what the watch shows."""

from types import SimpleNamespace

import time_machine
from msgspec.structs import replace

from podyard.daemon.controllers.usage.recent import RecentChanges
from podyard.settings.schema import Settings
from tests.builders import pod
from tests.pure.yard import scheduler_with

NOW = 1_800_000_000


def test_a_bind_just_after_the_watch_was_in_doubt_is_not_dated_a_second_early():
    shown = []
    watch = SimpleNamespace(subscribe=lambda changed, _: shown.append(changed), listed=0, version=9)
    context = SimpleNamespace(pods=watch, scheduler=scheduler_with([]), settings=Settings())
    with time_machine.travel(NOW + 0.7, tick=False) as clock:
        recent, watch.problem = RecentChanges(context), "not listed yet"
        recent.beat()
        watch.problem = None
        clock.shift(0.5)
        shown[0](replace(pod("p", nodeName="node"), version=9))
    assert [(each.after, each.seen) for each in recent.after(0)] == [(NOW, NOW + 1)]
