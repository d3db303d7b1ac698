"""Finds the scheduling fields of a pod that are newer than podyard.

Inside a scheduling structure, every unknown key or enum value counts, unless it only states a
preference. Elsewhere in the spec or a container, an unknown field counts if it is named like a
scheduling field or holds a scheduling structure. Any other is taken to be the kubelet's business.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

import msgspec

from podyard.model.constraints import EFFECTS
from podyard.model.decoding import decode

# A schema is a dict of known keys, a set of known values, or None for anything. It applies to
# each item of a list.
Schema = dict[str, Any] | set[str] | None

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_SET_OPERATORS = {"In", "NotIn", "Exists", "DoesNotExist"}
_POLICY = {"Honor", "Ignore"}


def _keys(names: str, **schemas: Schema) -> dict[str, Any]:
    return dict.fromkeys(names.split()) | schemas


_SELECTOR = _keys("matchLabels", matchExpressions=_keys("key values", operator=_SET_OPERATORS))
_NODE_REQUIREMENT = _keys("key values", operator=_SET_OPERATORS | {"Gt", "Lt"})
_NODE_TERM = {"matchExpressions": _NODE_REQUIREMENT, "matchFields": _NODE_REQUIREMENT}
_POD_TERM = _keys(
    "topologyKey namespaces matchLabelKeys mismatchLabelKeys",
    labelSelector=_SELECTOR,
    namespaceSelector=_SELECTOR,
)
_RESOURCES = _keys("requests limits claims")

SPEC_FIELDS = _keys(
    "containers initContainers nodeName nodeSelector overhead priority priorityClassName"
    " resourceClaims schedulerName schedulingGates schedulingGroup workloadRef"
    " ephemeralContainers volumes",
    affinity={
        "nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": _NODE_TERM}, _PREFERRED: None},
        "podAffinity": {_REQUIRED: _POD_TERM, _PREFERRED: None},
        "podAntiAffinity": {_REQUIRED: _POD_TERM, _PREFERRED: None},
    },
    preemptionPolicy={"PreemptLowerPriority", "Never"},
    resources=_RESOURCES,
    tolerations=_keys(
        "key value tolerationSeconds", operator={"Equal", "Exists", "Gt", "Lt"}, effect={*EFFECTS}
    ),
    topologySpreadConstraints=_keys(
        "maxSkew minDomains topologyKey matchLabelKeys",
        whenUnsatisfiable={"DoNotSchedule", "ScheduleAnyway"},
        labelSelector=_SELECTOR,
        nodeAffinityPolicy=_POLICY,
        nodeTaintsPolicy=_POLICY,
    ),
) | _keys(
    "activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks"
    " evictionResponders hostAliases hostIPC hostNetwork hostPID hostUsers hostname"
    " hostnameOverride imagePullSecrets os readinessGates restartPolicy runtimeClassName"
    " securityContext serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace"
    " subdomain terminationGracePeriodSeconds"
)
CONTAINER_FIELDS = _keys(
    "args command env envFrom image imagePullPolicy lifecycle livenessProbe name ports"
    " readinessProbe resizePolicy restartPolicy restartPolicyRules securityContext startupProbe"
    " stdin stdinOnce terminationMessagePath terminationMessagePolicy tty volumeDevices"
    " volumeMounts workingDir",
    resources=_RESOURCES,
)

_SCHEDULING_NAME = re.compile(
    r"affinit|claim|gang|node|numa|overhead|placement|podgroup|preempt|priorit|reserv|resource"
    r"|schedul|spread|taint|tolerat|topolog|workload",
    re.I,
)
_SCHEDULING_KEY = re.compile(rb'"(?:topologyKey|nodeSelector\w*|requiredDuring\w+|requests)"\s*:')
_EMPTY: tuple[object, ...] = (None, "", [], {})
_CONTAINER_LISTS = "containers", "initContainers"


def _strict_type(schema: Schema) -> Any:
    """Return a type that decodes only what the schema knows."""
    if schema is None:
        return msgspec.Raw
    if isinstance(schema, set):
        return Literal[(*sorted(schema), "")]
    fields = [(key, _strict_type(inner), None) for key, inner in schema.items()]
    struct: Any = msgspec.defstruct("Known", fields, forbid_unknown_fields=True, gc=False)
    return struct | list[struct]


_KNOWN_SPEC = _strict_type(SPEC_FIELDS | dict.fromkeys(_CONTAINER_LISTS, CONTAINER_FIELDS))
_all_known = msgspec.json.Decoder(msgspec.defstruct("KnownPod", [("spec", _KNOWN_SPEC, None)]))


class _Pod(msgspec.Struct):
    spec: dict[str, Any] = {}


def unknown_fields(pod: bytes | msgspec.Raw) -> tuple[str, ...]:
    """Return paths such as `spec.tolerations.expression` and `spec.tolerations.operator=Near`."""
    with suppress(msgspec.ValidationError, RecursionError):
        _all_known.decode(pod)  # far quicker than the walk, which nearly every pod is spared
        return ()
    spec = decode(pod, _Pod).spec
    found = set(_among(spec, SPEC_FIELDS, "spec"))
    for key in _CONTAINER_LISTS:
        for container in spec.get(key) or ():
            found.update(_among(container, CONTAINER_FIELDS, f"spec.{key}"))
    return tuple(sorted(found))


def looks_like_scheduling(name: str, value: object = None) -> bool:
    """Judge a field that no schema describes by its name and by the keys that it holds."""
    if name.startswith("preferred"):
        return False
    return bool(_SCHEDULING_NAME.search(name) or _SCHEDULING_KEY.search(msgspec.json.encode(value)))


def _among(fields: dict[str, Any], known: dict[str, Any], path: str) -> Iterator[str]:
    """Search a spec or a container, in which not every field is about scheduling."""
    for name, value in fields.items():
        if name in known:
            yield from _within(value, known[name], f"{path}.{name}")
        elif value not in _EMPTY and looks_like_scheduling(name, value):
            yield f"{path}.{name[:80]}"


def _within(value: Any, schema: Schema, path: str) -> Iterator[str]:
    """Search a scheduling structure."""
    if schema is None or value in _EMPTY:
        return
    if isinstance(value, list):
        for item in value:
            yield from _within(item, schema, path)
    elif isinstance(schema, set):
        if str(value) not in schema:
            yield f"{path}={str(value)[:80]}"
    elif isinstance(value, dict) and value.get("whenUnsatisfiable") != "ScheduleAnyway":
        for key, item in value.items():
            if key in schema:
                yield from _within(item, schema[key], f"{path}.{key}")
            elif item not in _EMPTY and not key.startswith("preferred"):
                yield f"{path}.{key[:80]}"
