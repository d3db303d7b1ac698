"""Lists the permissions that the daemon needs, and follows the optional ones.

What it cannot work without is checked at the start, and config/rbac.yaml grants it. An optional
permission may come and go.
"""

import asyncio
from collections.abc import AsyncIterator

from podyard.kube import lease
from podyard.kube.access import CLUSTER_ID, Permission, allowed
from podyard.kube.api import Api
from podyard.kube.errors import ApiError
from podyard.model.kinds import PLACEMENT_KINDS
from podyard.settings.schema import Settings
from podyard.tasks import wait_for_event

_ASK_SECONDS, _RETRY_SECONDS = 60.0, 1.0

READER = (
    CLUSTER_ID,
    *(
        Permission(verb, kind.plural, kind.api_version.rpartition("/")[0])
        for kind in PLACEMENT_KINDS
        for verb in ("list", "watch")
    ),
)
WORKER = (
    CLUSTER_ID,
    Permission("create", "pods/binding"),
    Permission("patch", "pods/status"),
    Permission("create", "events"),
    Permission("patch", "persistentvolumes"),
    Permission("patch", "persistentvolumeclaims"),
)


def of_supervisor(settings: Settings) -> list[Permission]:
    """Return the permissions that `podyard run` needs with these settings."""
    needs = list(READER)
    if settings.extender.enabled:
        needs += Permission("get", "pods"), Permission("get", "nodes")
    if settings.dry_run:
        return needs
    needs += WORKER if settings.threadiness else [Permission("patch", "pods/status")]
    if settings.lease.enabled:
        needs += lease.needs(settings.lease.namespace, settings.scheduler_name)
    return needs


async def follow(
    api: Api, need: Permission, sooner: asyncio.Event | None = None
) -> AsyncIterator[bool]:
    """Yield whether we have a permission: now, once a minute, and whenever `sooner` is set."""
    while True:
        try:
            answer = await allowed(api, need)
        except ApiError:  # the watches report an outage
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            yield answer
            await wait_for_event(sooner or asyncio.Event(), _ASK_SECONDS)
