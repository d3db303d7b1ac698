"""Replays the changes to pods that came while nobody was saving outcomes."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from podyard.backoff import backoff
from podyard.kube.api import Api, Query
from podyard.kube.errors import ApiError
from podyard.kube.watch import WatchEvent, watch
from podyard.model.kinds import PODS
from podyard.model.pod import Pod

_WATCH_SECONDS = 1


async def replay(
    api: Api,
    after: int,
    until: int,
    see: Callable[[WatchEvent[Pod]], None],
    only: Query | None = None,
) -> bool:
    """Pass `see` each change to a pod between the versions.

    Return whether the API server still had them.
    """
    failures = 0
    while after < until:
        began_at = after
        try:
            async with aclosing(watch(api, PODS, after, only, _WATCH_SECONDS)) as batches:
                async for events in batches:
                    for event in events:
                        after = event.version
                        if event.item and after <= until:
                            see(event)
                    if after >= until:
                        break
        except ApiError as error:
            if not error.transient:
                return False
            failures += 1
            await asyncio.sleep(max(error.retry_after, backoff(failures, 0.2, 3.0)))
        else:
            if after == began_at:  # `until` may be the version of no pod, so silence ends it too
                break
    return True
