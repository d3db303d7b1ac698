"""What the binding cycle and the controller of ResourceClaims would write in a simulation."""

from msgspec.structs import replace

from podyard.model.devices.claims import ResourceClaim
from podyard.model.pod import Pod
from podyard.scheduler.scheduler import Scheduler
from podyard.scheduler.values.allocation import DeviceGrant
from podyard.scheduler.values.devices import as_written


def allocate(scheduler: Scheduler, pod: Pod, grant: DeviceGrant) -> Pod:
    """Write the grant into its claim, which is made if need be. Return the pod, which names it."""
    claim, pod = as_written(scheduler.view.objects(ResourceClaim).get(grant.key), pod, grant)
    scheduler.observe(claim)
    return pod


def release(scheduler: Scheduler, pod: Pod) -> None:
    """Take a pod that has ended out of its claims, and free those that have no other."""
    if not (pod.devices and scheduler.view.devices.in_use):
        return
    for key in list(scheduler.view.devices.reserved_for(pod.uid)):
        claim = scheduler.view.objects(ResourceClaim)[key]
        others = tuple(each for each in claim.reserved_for if each.uid != pod.uid)
        if not others and claim.owner and claim.owner.uid == pod.uid:
            scheduler.forget(claim)
        else:
            kept = claim.allocation if others or not claim.protected else None
            scheduler.observe(replace(claim, reserved_for=others, allocation=kept))
