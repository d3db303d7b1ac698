"""The supervisor's features, and how they are joined."""

from typing import NamedTuple

from podyard.daemon.api.checks import Checks
from podyard.daemon.api.explain import Explainer
from podyard.daemon.api.extender.reception import Reception
from podyard.daemon.api.extender.verbs import Extender
from podyard.daemon.api.health import Health
from podyard.daemon.api.pause import PauseController
from podyard.daemon.api.share_metrics import ShareMetrics
from podyard.daemon.api.work_queues import Inspector
from podyard.daemon.binding.binder import Binder
from podyard.daemon.binding.extender_allocations import ExtenderAllocations
from podyard.daemon.binding.gang_binder import GangBinder
from podyard.daemon.binding.preemptor import Preemptor
from podyard.daemon.binding.volume_binder import VolumeBinder
from podyard.daemon.console.status import StatusPage
from podyard.daemon.controllers.backfill import BackfillController
from podyard.daemon.controllers.delegation.parts import delegation
from podyard.daemon.controllers.gangs import GangController
from podyard.daemon.controllers.outcomes.monitor import Monitor
from podyard.daemon.controllers.outcomes.notices import Notices
from podyard.daemon.controllers.outcomes.problem_notifier import ProblemNotifier
from podyard.daemon.controllers.outcomes.stuck import StuckPods
from podyard.daemon.controllers.outcomes.waiting import Waiting
from podyard.daemon.controllers.planned_sets import PlannedSets
from podyard.daemon.controllers.pod_groups import PodGroups
from podyard.daemon.controllers.reporter import Reporter
from podyard.daemon.controllers.staging import StagingController
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.core.reconciler import Reconciler
from podyard.daemon.scheduling_loop import SchedulingLoop
from podyard.scheduler.actions.planned_sets import Sets
from podyard.scheduler.state.cluster import Allocation, AllocationKind
from podyard.workers.pool import Pool


class Components(NamedTuple):
    binder: Binder  # named, because the Lease is released clean only if its binds are settled
    all: list[Component]


def build(context: DaemonContext, pool: Pool) -> Components:
    binder = Binder(context)
    reconciler = Reconciler(context)
    pool.on_exit.append(reconciler.sweep_now.set)
    gang_binder = GangBinder(context, binder)

    def bind(allocation: Allocation) -> None:
        (binder if allocation.pod.gang is None else gang_binder).take(allocation)

    volume_binder = VolumeBinder(context, bind)
    preemptor = Preemptor(context)
    notices = Notices(context)
    monitor = Monitor(context, notices)
    sets = Sets(context.scheduler)
    holds = ExtenderAllocations(context, binder)
    takers = {
        AllocationKind.HOLD: holds.take,
        AllocationKind.NOMINATION: preemptor.take,
        AllocationKind.BIND: bind,
        AllocationKind.VOLUMES: volume_binder.take,
    }
    features = [
        binder,
        gang_binder,
        volume_binder,
        preemptor,
        reconciler,
        SchedulingLoop(context, binder, takers),
        Reporter(context, binder),
        PauseController(context, binder),
        Checks(context),
        Explainer(context),
        Inspector(context),
        StatusPage(context),
        BackfillController(context),
        ShareMetrics(context),
        PlannedSets(context, sets),  # after the binder, whose refusals it reads
        PodGroups(context),
        GangController(context, notices),
        notices,
        monitor,  # before all that use it, so that it begins to lead first
        Waiting(context, monitor),
        StagingController(context, monitor),
        StuckPods(context, monitor, notices),
        ProblemNotifier(context, monitor, notices),
        *delegation(context, monitor, notices),
    ]
    if context.settings.extender.enabled:
        features += [holds, Extender(context, binder, holds, Reception(context, sets))]
    return Components(binder, [*features, Health(context, pool, features)])
