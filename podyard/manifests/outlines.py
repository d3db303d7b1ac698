"""Lists the fields of each kind that we read, as of Kubernetes 1.34, and later ones that we use.

Where a misspelt field would change a placement, the outline names every field that there is.
"""

from podyard.manifests.fields import (
    MapOf,
    Outline,
    anything,
    count,
    flag,
    one_of,
    one_of_or_newer,
    quantity,
    text,
    whole,
)
from podyard.model.constraints import EFFECTS


def _unread(names: str) -> Outline:
    return dict.fromkeys(names.split(), anything)


def _open(**fields: Outline) -> Outline:
    return {**fields, ...: anything}


REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"

LABELS = MapOf(text)
_AMOUNTS = MapOf(quantity)
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_PREEMPTION = one_of("PreemptLowerPriority", "Never")

METADATA = {
    **dict.fromkeys(("name", "generateName", "namespace", "uid"), text),
    "labels": LABELS,
    "annotations": LABELS,
    "creationTimestamp": text,
    "ownerReferences": [_open(kind=text, name=text, controller=flag)],
    **_unread(
        "deletionGracePeriodSeconds deletionTimestamp finalizers generation resourceVersion"
        " selfLink"
    ),
    "managedFields": lambda _: [],  # often most of a dump, and of no use here
}
_SELECTOR = {
    "matchLabels": LABELS,
    "matchExpressions": [{"key": text, "operator": one_of_or_newer(*_OPERATORS), "values": [text]}],
}
_NODE_REQUIREMENTS = [
    {"key": text, "operator": one_of_or_newer(*_OPERATORS, "Gt", "Lt"), "values": [text]}
]
_NODE_TERM = {"matchExpressions": _NODE_REQUIREMENTS, "matchFields": _NODE_REQUIREMENTS}
_POD_TERM = {
    "topologyKey": text,
    "labelSelector": _SELECTOR,
    "namespaceSelector": _SELECTOR,
    **{name: [text] for name in ("namespaces", "matchLabelKeys", "mismatchLabelKeys")},
}
_POD_AFFINITY = {
    REQUIRED: [_POD_TERM],
    PREFERRED: [{"weight": count, "podAffinityTerm": _POD_TERM}],
}
_TOLERATION = {
    "key": text,
    "operator": one_of_or_newer("", "Equal", "Exists", "Gt", "Lt"),
    "value": text,
    "effect": one_of_or_newer("", *EFFECTS),
    "tolerationSeconds": anything,
}
_SPREAD = {
    "maxSkew": count,
    "minDomains": count,
    "topologyKey": text,
    "whenUnsatisfiable": one_of_or_newer("DoNotSchedule", "ScheduleAnyway"),
    "labelSelector": _SELECTOR,
    "matchLabelKeys": [text],
    "nodeAffinityPolicy": one_of_or_newer("Honor", "Ignore"),
    "nodeTaintsPolicy": one_of_or_newer("Honor", "Ignore"),
}
RESOURCES = {"requests": _AMOUNTS, "limits": _AMOUNTS, "claims": anything}
_PORT = {
    "containerPort": count,
    "hostPort": count,
    "hostIP": text,
    "name": text,
    "protocol": one_of("TCP", "UDP", "SCTP"),
}
CONTAINER = {
    **dict.fromkeys(("name", "image", "restartPolicy"), text),
    "resources": RESOURCES,
    "ports": [_PORT],
    **_unread(
        "args command env envFrom imagePullPolicy lifecycle livenessProbe readinessProbe"
        " resizePolicy restartPolicyRules securityContext startupProbe stdin stdinOnce"
        " terminationMessagePath terminationMessagePolicy tty volumeDevices volumeMounts workingDir"
    ),
}
_CLAIM = {
    "metadata": METADATA,
    "spec": {
        "accessModes": [text],
        "resources": {"requests": _AMOUNTS, "limits": _AMOUNTS},
        "selector": _SELECTOR,
        **dict.fromkeys(("storageClassName", "volumeMode", "volumeName"), text),
        **_unread("dataSource dataSourceRef volumeAttributesClassName"),
    },
}
POD_SPEC = {
    "containers": [CONTAINER],
    "initContainers": [CONTAINER],
    "resources": RESOURCES,
    "overhead": _AMOUNTS,
    "nodeSelector": LABELS,
    "affinity": {
        "nodeAffinity": {
            REQUIRED: {"nodeSelectorTerms": [_NODE_TERM]},
            PREFERRED: [{"weight": count, "preference": _NODE_TERM}],
        },
        "podAffinity": _POD_AFFINITY,
        "podAntiAffinity": _POD_AFFINITY,
    },
    "tolerations": [_TOLERATION],
    "topologySpreadConstraints": [_SPREAD],
    "volumes": [_open(name=text, ephemeral={"volumeClaimTemplate": _CLAIM})],
    "hostNetwork": flag,
    "activeDeadlineSeconds": count,
    "terminationGracePeriodSeconds": whole,
    "restartPolicy": one_of("Always", "OnFailure", "Never"),
    "priority": whole,
    "preemptionPolicy": _PREEMPTION,
    **dict.fromkeys(("nodeName", "priorityClassName", "runtimeClassName", "schedulerName"), text),
    **_unread(
        "automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks"
        " ephemeralContainers evictionResponders hostAliases hostIPC hostPID hostUsers hostname"
        " hostnameOverride imagePullSecrets os readinessGates resourceClaims schedulingGates"
        " schedulingGroup securityContext serviceAccount serviceAccountName setHostnameAsFQDN"
        " shareProcessNamespace subdomain workloadRef"
    ),
}
TEMPLATE = {"metadata": METADATA, "spec": POD_SPEC}
_WORKLOAD = {"template": TEMPLATE, "selector": anything, "minReadySeconds": anything}
_REPLICAS = _WORKLOAD | {"replicas": count}
JOB_SPEC = {
    "template": TEMPLATE,
    "parallelism": count,
    "completions": count,
    "completionMode": one_of("NonIndexed", "Indexed"),
    "suspend": flag,
    "backoffLimit": count,
    "activeDeadlineSeconds": count,
    **_unread(
        "backoffLimitPerIndex managedBy manualSelector"
        " maxFailedIndexes podFailurePolicy podReplacementPolicy selector successPolicy"
        " ttlSecondsAfterFinished"
    ),
}
_LIMITS = ("default", "defaultRequest", "max", "min", "maxLimitRequestRatio")


def top_level(**fields: Outline) -> Outline:
    """Return the outline of a whole object that has these fields beside the usual ones."""
    return {"apiVersion": text, "kind": text, "metadata": METADATA, "status": _open(), **fields}


CLAIM_TEMPLATES = [top_level(**_CLAIM)]
ANY_KIND = top_level() | _open()
OUTLINES: dict[str, Outline] = {
    "Pod": top_level(spec=POD_SPEC),
    "Node": top_level(
        spec={
            "unschedulable": flag,
            "taints": [
                {"key": text, "value": text, "effect": one_of(*EFFECTS), "timeAdded": anything}
            ],
            **_unread("configSource externalID podCIDR podCIDRs podPreemptionPolicy providerID"),
        },
        status={
            "capacity": _AMOUNTS,
            "allocatable": _AMOUNTS,
            **_unread(
                "addresses conditions config daemonEndpoints features images nodeInfo phase"
                " declaredFeatures runtimeHandlers volumesAttached volumesInUse"
            ),
        },
    ),
    "Job": top_level(
        spec=JOB_SPEC,
        status=_open(succeeded=count, failed=count, conditions=[_open(type=text, status=text)]),
    ),
    "CronJob": top_level(
        spec=_open(suspend=flag, jobTemplate={"metadata": METADATA, "spec": JOB_SPEC})
    ),
    "Deployment": top_level(
        spec=_REPLICAS | _unread("paused progressDeadlineSeconds revisionHistoryLimit strategy")
    ),
    "ReplicaSet": top_level(spec=_REPLICAS),
    "ReplicationController": top_level(spec=_REPLICAS),
    "DaemonSet": top_level(spec=_WORKLOAD | _unread("revisionHistoryLimit updateStrategy")),
    "StatefulSet": top_level(
        spec=_REPLICAS
        | {"ordinals": {"start": count}, "volumeClaimTemplates": CLAIM_TEMPLATES}
        | _unread(
            "persistentVolumeClaimRetentionPolicy podManagementPolicy revisionHistoryLimit"
            " serviceName updateStrategy"
        )
    ),
    "PriorityClass": top_level(
        value=whole, globalDefault=flag, preemptionPolicy=_PREEMPTION, description=anything
    ),
    "RuntimeClass": top_level(
        handler=anything,
        overhead={"podFixed": _AMOUNTS},
        scheduling={"nodeSelector": LABELS, "tolerations": [_TOLERATION]},
    ),
    "LimitRange": top_level(spec={"limits": [{"type": text, **dict.fromkeys(_LIMITS, _AMOUNTS)}]}),
    "PersistentVolumeClaim": top_level(**_CLAIM),
    "PersistentVolume": top_level(spec=_open(capacity=_AMOUNTS, claimRef=_open())),
    "PodDisruptionBudget": top_level(
        spec={
            "selector": _SELECTOR,
            **_unread("maxUnavailable minAvailable unhealthyPodEvictionPolicy"),
        }
    ),
}
