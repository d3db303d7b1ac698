"""What `explain` and `check` say of a waiting pod's time limit, and of maintenance in its way."""

from collections.abc import Iterator

import numpy as np

from podyard.model.duration import spell
from podyard.model.lifetime import TIME_LIMIT, flaw_in
from podyard.model.pod import Pod
from podyard.scheduler.filters import maintenance
from podyard.scheduler.filters.usable_nodes import usable_nodes
from podyard.scheduler.state import time_limits
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.maintenance import calendar_of
from podyard.scheduler.values.explanation import as_date
from podyard.text import some

_NODES_NAMED = 3


def limit_facts(cluster: Cluster, pod: Pod) -> Iterator[str]:
    """Yield the deadline that the settings would put on a pod that states none."""
    job = time_limits.job_of(cluster, pod)
    if job and (text := job.annotations.get(TIME_LIMIT)) is not None and (flaw := flaw_in(text)):
        yield f"its Job's annotation {TIME_LIMIT} is ignored: {flaw}"
    if time_limits.asked(cluster, pod) or not time_limits.allowed(cluster, pod):
        return
    if deadline := time_limits.imposed(cluster, pod):
        limit = spell(deadline.seconds)
        yield f"it states no time limit, so {deadline.source} will stop it after running {limit}"
    elif cluster.no_deadlines:
        yield f"the setting timeLimit is not applied to it: {cluster.no_deadlines}"


def maintenance_facts(cluster: Cluster, pod: Pod) -> Iterator[str]:
    """Yield the windows that keep the pod off nodes which are meant for it, a cause at a time."""
    calendar, now = calendar_of(cluster), cluster.now
    for rejection in maintenance.rejections(cluster, pod):
        assert calendar
        rows = np.flatnonzero(rejection.nodes & usable_nodes(cluster, [pod]))
        nodes = [cluster.table.nodes[row] for row in rows.tolist()]
        names = some([node.name for node in nodes], _NODES_NAMED)
        if not nodes:
            continue
        if rejection.cause == maintenance.UNREADABLE:
            yield f"an operator must mend the maintenance of {names}: {nodes[0].maintenance_flaw}"
            continue
        reopens = min(next(end for _, end in node.maintenance if end > now) for node in nodes)
        back = f"{'it' if len(nodes) == 1 else 'the first'} is back at {as_date(reopens)}"
        if rejection.cause == maintenance.UNDER_WAY:
            yield f"maintenance is under way on {names}; {back}"
        else:
            left = spell(calendar.next_starts(now)[rows].max() - now)
            yield f"maintenance is due on {names}; a time limit under {left} would fit, and {back}"
