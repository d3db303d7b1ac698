"""Finds the features that a pod needs its node to list in `status.declaredFeatures`."""

from podyard.model.pod_manifest import PodSpec

_RESTART_ALL = "RestartAllContainersOnContainerExits"
_HOST_NETWORK_USERS = "UserNamespacesHostNetworkSupport"
_BIND_MOUNT_OPTIONS = "VolumeBindMountOptions"

NODE_FEATURES = (_RESTART_ALL, _HOST_NETWORK_USERS, _BIND_MOUNT_OPTIONS)


def features_needed(spec: PodSpec) -> tuple[str, ...]:
    """Return the sorted names of the node features that a pod's spec depends on."""
    needed = {_HOST_NETWORK_USERS} if spec.host_network and not spec.host_users else set()
    for container in spec.containers + spec.init_containers:
        for rule in container.restart_policy_rules:
            if rule.action == "RestartAllContainers":
                needed.add(_RESTART_ALL)
        for mount in container.volume_mounts:
            if mount.bind_mount_options:
                needed.add(_BIND_MOUNT_OPTIONS)
    return tuple(sorted(needed)) if needed else ()
