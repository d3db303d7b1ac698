"""Why a whole job waits, worked out from the scheduler's present state, which it leaves alone."""

from podyard.model.pod import Pod
from podyard.scheduler.queries.explain.blockers import blockers
from podyard.scheduler.queries.explain.demand import start_of
from podyard.scheduler.queries.explain.explain import explain_without_advice
from podyard.scheduler.queries.explain.job_changes import changes_of_job
from podyard.scheduler.queries.explain.moves import move_facts
from podyard.scheduler.queries.explain.scarcity import scarcest, usable_nodes
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.values.job_explanation import Blocker, JobExplanation
from podyard.scheduler.values.steps import Steps
from podyard.scheduler.values.unschedulable import UNSCHEDULABLE


def explain_job(backlog: Backlog, pod: Pod) -> Steps[JobExplanation]:
    """Explain the job whose next pod to start is this one, in steps of bounded work."""
    cluster = backlog.cluster
    alone = explain_without_advice(backlog, pod)
    reason, message, facts = alone.reason, alone.message, alone.facts
    if pod.uid not in backlog.pending or pod.uid in cluster.allocations or reason == "InLine":
        return JobExplanation(reason, message, facts)
    start = start_of(backlog, pod)
    waits_for: tuple[Blocker, ...] = ()
    yield
    if reason == UNSCHEDULABLE:
        usable = usable_nodes(cluster, start)
        scarce, shortage = scarcest(cluster, start, usable)
        if shortage:
            message, facts = shortage, (message, *(f for f in facts if not f.startswith("needs ")))
        waits_for = yield from blockers(cluster, start, usable, scarce)
    changes = yield from changes_of_job(cluster, start)
    facts += yield from move_facts(backlog, pod)
    return JobExplanation(reason, message, facts, waits_for, changes)
