"""The supervisor's features, and how they are joined."""

from typing import NamedTuple

from podyard.daemon.api.checks import Checks
from podyard.daemon.api.explain import Explainer
from podyard.daemon.api.extender.verbs import Extender
from podyard.daemon.api.health import Health
from podyard.daemon.api.job_details import JobDetails
from podyard.daemon.api.jobs import JobPages
from podyard.daemon.api.nodes import NodePages
from podyard.daemon.api.pause import PauseController
from podyard.daemon.api.share_metrics import ShareMetrics
from podyard.daemon.api.shares import SharePages
from podyard.daemon.api.usage import UsagePages
from podyard.daemon.api.usage_transfer import UsageTransfer
from podyard.daemon.api.work_queues import WorkQueueRoutes
from podyard.daemon.binding.binder import Binder
from podyard.daemon.binding.cycle import BindingCycle
from podyard.daemon.binding.devices import DevicesStage
from podyard.daemon.binding.dry_run import DryRunStage
from podyard.daemon.binding.eviction_keeper import EvictionKeeper
from podyard.daemon.binding.extender_call import ExtenderCallStage
from podyard.daemon.binding.extender_waker import ExtenderWaker
from podyard.daemon.binding.gang_permit import GangPermitStage
from podyard.daemon.binding.grants import GrantsStage
from podyard.daemon.binding.preempt_queue import PreemptQueue
from podyard.daemon.binding.requeues import UnfinishedEvictions
from podyard.daemon.binding.stale_nominations import StaleNominations
from podyard.daemon.binding.stuck_record import StuckRecordStage
from podyard.daemon.binding.takeover import Takeover
from podyard.daemon.binding.victims import VictimsStage
from podyard.daemon.console.entrance import Entrance
from podyard.daemon.console.parts import console
from podyard.daemon.controllers.backfill import BackfillController
from podyard.daemon.controllers.delegation.parts import delegation
from podyard.daemon.controllers.gangs import GangController
from podyard.daemon.controllers.job_watch import JobWatch
from podyard.daemon.controllers.jobs.archive import Archive
from podyard.daemon.controllers.jobs.read_model import ReadModel
from podyard.daemon.controllers.out_of_time import OutOfTime
from podyard.daemon.controllers.outcomes.known_nodes import KnownNodes
from podyard.daemon.controllers.outcomes.monitor import Monitor
from podyard.daemon.controllers.outcomes.notices import Notices
from podyard.daemon.controllers.outcomes.problem_notifier import ProblemNotifier
from podyard.daemon.controllers.outcomes.stuck import StuckPods
from podyard.daemon.controllers.outcomes.waiting import OutcomeRoute
from podyard.daemon.controllers.past_use import PastUseKeeper
from podyard.daemon.controllers.planned_sets import PlannedSets
from podyard.daemon.controllers.pod_groups import PodGroups
from podyard.daemon.controllers.quota_deadlocks import QuotaDeadlocks
from podyard.daemon.controllers.reporter import Reporter
from podyard.daemon.controllers.staging import StagingController
from podyard.daemon.controllers.start_times import StartTimes
from podyard.daemon.controllers.time_limits import DeadlinePermission, MaintenanceReports
from podyard.daemon.controllers.usage.accountant import Accountant
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.core.reconciler import Reconciler
from podyard.daemon.core.reloading import Reloader
from podyard.daemon.core.step_down import StepDown
from podyard.daemon.scheduling_loop import SchedulingLoop
from podyard.model.quota import RESOURCE_QUOTAS
from podyard.settings.sources import Sources
from podyard.workers.pool import Pool


class Components(NamedTuple):
    """Every component, and by name those that the supervisor itself needs."""

    cycle: BindingCycle
    binder: Binder
    entrance: Entrance
    all: list[Component]


def build(context: DaemonContext, pool: Pool, sources: Sources) -> Components:
    """Build the components. They hear of each object in the order in which they are built."""
    cycle = BindingCycle(context)
    binder = Binder(cycle)
    keeper = EvictionKeeper(context)
    preempt_queue = PreemptQueue(cycle)
    unfinished = UnfinishedEvictions(context)
    victims = VictimsStage(cycle, keeper, preempt_queue, unfinished)
    grants = GrantsStage(cycle)
    takeover = Takeover(context, cycle.throttle)
    devices = DevicesStage(cycle, takeover)
    stuck_record = StuckRecordStage(cycle, binder, takeover)
    quotas = context.watch_optional(RESOURCE_QUOTAS)
    gang_permit = GangPermitStage(cycle, earlier=[grants, devices, stuck_record])
    writing = [victims, grants, devices, stuck_record, gang_permit, binder]
    dry_run = context.settings.dry_run
    cycle.stages = [DryRunStage(cycle)] if dry_run else writing

    reconciler = Reconciler(context)
    pool.on_exit.append(reconciler.sweep_now.set)
    notices = Notices(context)
    monitor = Monitor(context, notices)
    known_nodes = KnownNodes(context)
    jobs = ReadModel(context)
    archive = Archive(context, jobs, monitor)
    accountant = Accountant(context, jobs, binder)
    usage = UsagePages(context, accountant)
    features = [
        cycle,
        *writing,
        reconciler,
        PastUseKeeper(context),
        keeper,
        takeover,
        StepDown(context),
        SchedulingLoop(context, cycle, binder, keeper),
        Reporter(context, binder),
        PauseController(context, binder),
        Checks(context),
        Explainer(context),
        WorkQueueRoutes(context),
        JobWatch(context),
        BackfillController(context, notices),
        StartTimes(context),
        DeadlinePermission(context, notices),
        MaintenanceReports(context, notices),
        ShareMetrics(context),
        Reloader(sources, pool, context.scheduler.reload),
        PlannedSets(context, context.scheduler.sets),  # after the binder, whose refusals it reads
        PodGroups(context, quotas),
        QuotaDeadlocks(context, quotas),
        GangController(context, notices),
        notices,
        monitor,  # before all that use it, so that it begins to lead first
        OutcomeRoute(context, monitor),
        jobs,
        archive,
        JobPages(context, jobs, archive),
        JobDetails(context, jobs, archive, monitor),
        NodePages(context),
        SharePages(context),
        accountant,
        usage,
        UsageTransfer(context, accountant),
        StagingController(context, monitor),
        known_nodes,
        StuckPods(context, monitor, notices, known_nodes),
        ProblemNotifier(context, monitor, notices),
        *delegation(context, monitor, notices),
    ]
    entrance = Entrance(context.broker)
    features += [entrance, *console(context, features)]
    if not dry_run:
        features += [StaleNominations(context, preempt_queue), unfinished]
        features.append(OutOfTime(context))
    if context.settings.extender.enabled:
        waker = ExtenderWaker(context)
        extender_call = ExtenderCallStage(cycle, waker)
        cycle.stages = [extender_call, *cycle.stages]
        features += [extender_call, waker, Extender(context, binder, extender_call, waker)]
    return Components(cycle, binder, entrance, [*features, Health(context, pool, features)])
