"""Delegation's components. With no services there are none, and nothing is watched or asked for."""

from podyard.daemon.controllers.delegation.handovers import Handovers
from podyard.daemon.controllers.delegation.intake import Intake
from podyard.daemon.controllers.delegation.rescheduler import Rescheduler
from podyard.daemon.controllers.outcomes.monitor import Monitor
from podyard.daemon.controllers.outcomes.notices import Notices
from podyard.daemon.core.context import Component, DaemonContext
from podyard.kube import access
from podyard.kube.api import Api
from podyard.kube.credentials import CredentialSource
from podyard.peers.replica import Courier
from podyard.settings.schema import Settings


def delegation(context: DaemonContext, monitor: Monitor, notices: Notices) -> list[Component]:
    """Raises BadInput for a file that the settings name and that cannot be used."""
    if not context.settings.delegation.services:
        return []
    if context.settings.threadiness:  # workers elsewhere have files of their own
        _check_replicas(context.settings)
    courses = Handovers(context, monitor, notices)
    return [Intake(context, courses), Rescheduler(context, courses)]


def _check_replicas(settings: Settings) -> None:
    for service in settings.delegation.services:
        for replica in service.replicas:
            if replica.type == "kubernetes":
                CredentialSource(replica.kubeconfig, replica.context).load()
            else:
                Courier(replica, service.name, settings.delegation.timeout).check()


async def require_permissions(api: Api, settings: Settings) -> None:
    """At the start, since the lack of one could leave a Job half handed over."""
    verbs = ["list", "watch"] + ([] if settings.dry_run else ["get", "create", "patch", "delete"])
    needs = []
    for namespace in sorted({service.namespace for service in settings.delegation.services}):
        needs += [access.Need(verb, "jobs", "batch", namespace) for verb in verbs]
        if settings.delegation.rescheduler.enabled and not settings.dry_run:
            needs.append(access.Need("patch", "pods", namespace=namespace))
    if needs:
        await access.require(api, needs, "rbac-delegation.yaml")
