"""Builds delegation's components. With no services there are none, and nothing is watched."""

from podyard.daemon.controllers.delegation.handovers import Handovers
from podyard.daemon.controllers.delegation.intake import Intake
from podyard.daemon.controllers.delegation.rescheduler import Rescheduler
from podyard.daemon.controllers.outcomes.monitor import Monitor
from podyard.daemon.controllers.outcomes.notices import Notices
from podyard.daemon.core.context import Component, DaemonContext
from podyard.kube import access
from podyard.kube.api import Api
from podyard.kube.credentials import CredentialSource
from podyard.peers.replica import ReplicaClient
from podyard.settings.schema import Settings


def delegation(context: DaemonContext, monitor: Monitor, notices: Notices) -> list[Component]:
    """Return the components. Raise BadInput if a file that the settings name cannot be used."""
    if not context.settings.delegation.services:
        return []
    if context.settings.threadiness:  # workers elsewhere have files of their own
        _check_replicas(context.settings)
    handovers = Handovers(context, monitor, notices)
    return [Intake(context, handovers), Rescheduler(context, handovers)]


def _check_replicas(settings: Settings) -> None:
    for service in settings.delegation.services:
        for replica in service.replicas:
            if replica.type == "kubernetes":
                CredentialSource(replica.kubeconfig, replica.context).load()
            else:
                ReplicaClient(replica, service.name, settings.delegation.timeout).check()


async def require_permissions(api: Api, settings: Settings) -> None:
    """Check delegation's permissions at the start, since a lack could strand a Job half-way."""
    verbs = ["list", "watch"] + ([] if settings.dry_run else ["get", "create", "patch", "delete"])
    needs = []
    for namespace in sorted({service.namespace for service in settings.delegation.services}):
        needs += [access.Permission(verb, "jobs", "batch", namespace) for verb in verbs]
        if settings.delegation.rescheduler.enabled and not settings.dry_run:
            needs.append(access.Permission("patch", "pods", namespace=namespace))
    if needs:
        await access.require(api, needs, "rbac-delegation.yaml")
