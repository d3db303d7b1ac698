"""The supervisor's features, and how they are joined."""

from typing import NamedTuple

from podyard.daemon.backfiller import Backfiller
from podyard.daemon.binder import Binder
from podyard.daemon.checks import Checks
from podyard.daemon.decider import Decider
from podyard.daemon.delegation.parts import delegation
from podyard.daemon.extender.holds import Holds
from podyard.daemon.extender.reception import Reception
from podyard.daemon.extender.verbs import Extender
from podyard.daemon.hub import Component, Hub
from podyard.daemon.leading.brake import Brake
from podyard.daemon.operating.explain import Explainer
from podyard.daemon.operating.health import Health
from podyard.daemon.operating.inspector import Inspector
from podyard.daemon.operating.shares import ShareMetrics
from podyard.daemon.operating.status import StatusPage
from podyard.daemon.outcomes.lookout import Lookout
from podyard.daemon.outcomes.monitor import Monitor
from podyard.daemon.outcomes.notices import Notices
from podyard.daemon.outcomes.stuck import StuckPods
from podyard.daemon.outcomes.waiting import Waiting
from podyard.daemon.preemptor import Preemptor
from podyard.daemon.reconciler import Reconciler
from podyard.daemon.reporter import Reporter
from podyard.daemon.sets.gang_binder import GangBinder
from podyard.daemon.sets.gang_keeper import GangKeeper
from podyard.daemon.sets.planned_sets import PlannedSets
from podyard.daemon.sets.pod_groups import PodGroups
from podyard.daemon.stager import Stager
from podyard.daemon.volume_binder import VolumeBinder
from podyard.scheduler.actions.planned_sets import Sets
from podyard.scheduler.state.cluster import Claim, ClaimKind
from podyard.workers.pool import Pool


class Components(NamedTuple):
    binder: Binder  # named, because the Lease is released clean only if its binds are settled
    all: list[Component]


def build(hub: Hub, pool: Pool) -> Components:
    binder = Binder(hub)
    reconciler = Reconciler(hub)
    pool.on_exit.append(reconciler.sweep_now.set)
    gang_binder = GangBinder(hub, binder)

    def bind(claim: Claim) -> None:
        (binder if claim.pod.gang is None else gang_binder).take(claim)

    volume_binder = VolumeBinder(hub, bind)
    preemptor = Preemptor(hub)
    notices = Notices(hub)
    monitor = Monitor(hub, notices)
    sets = Sets(hub.engine)
    holds = Holds(hub, binder)
    takers = {
        ClaimKind.HOLD: holds.take,
        ClaimKind.NOMINATION: preemptor.take,
        ClaimKind.BIND: bind,
        ClaimKind.VOLUMES: volume_binder.take,
    }
    features = [
        binder,
        gang_binder,
        volume_binder,
        preemptor,
        reconciler,
        Decider(hub, binder, takers),
        Reporter(hub, binder),
        Brake(hub, binder),
        Checks(hub),
        Explainer(hub),
        Inspector(hub),
        StatusPage(hub),
        Backfiller(hub),
        ShareMetrics(hub),
        PlannedSets(hub, sets),  # after the binder, whose refusals it reads
        PodGroups(hub),
        GangKeeper(hub, notices),
        notices,
        monitor,  # before all that use it, so that it begins to lead first
        Waiting(hub, monitor),
        Stager(hub, monitor),
        StuckPods(hub, monitor, notices),
        Lookout(hub, monitor, notices),
        *delegation(hub, monitor, notices),
    ]
    if hub.settings.extender.enabled:
        features += [holds, Extender(hub, binder, holds, Reception(hub, sets))]
    return Components(binder, [*features, Health(hub, pool, features)])
