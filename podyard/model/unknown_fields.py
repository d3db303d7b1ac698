"""Finding the scheduling fields of a pod that are newer than podyard.

Inside a scheduling structure, every unknown key or enum value counts, unless it only states a
preference. Elsewhere in the spec or a container, an unknown field counts if it is named like a
scheduling field or holds a scheduling structure. Any other is taken to be the kubelet's business.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

from podyard.model.constraints import EFFECTS
from podyard.model.decoding import decode, normalized

# A schema is a dict of known keys, a set of known values, or None for anything. It applies to
# each item of a list.
Schema = dict[str, Any] | set[str] | None

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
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
        "nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": _NODE_TERM}},
        "podAffinity": {_REQUIRED: _POD_TERM},
        "podAntiAffinity": {_REQUIRED: _POD_TERM},
    },
    preemptionPolicy={"PreemptLowerPriority", "Never"},
    resources=_RESOURCES,
    tolerations=_keys(
        "key value tolerationSeconds", operator={"Equal", "Exists", "Gt", "Lt"}, effect={*EFFECTS}
    ),
    topologySpreadConstraints=_keys(
        "maxSkew minDomains topologyKey matchLabelKeys",
        whenUnsatisfiable={"DoNotSchedule"},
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
_LONGEST_CACHED = 4096  # bytes

_Fields = dict[str, msgspec.Raw]
_Containers: Any = list[_Fields] | None


class _Pod(msgspec.Struct):
    spec: _Fields = {}


def unknown_fields(pod: bytes | msgspec.Raw) -> tuple[str, ...]:
    """Return paths such as `spec.tolerations.expression` and `spec.tolerations.operator=Near`."""
    spec = decode(pod, _Pod).spec
    found = _among(spec, SPEC_FIELDS, "spec")
    for key in ("containers", "initContainers"):
        for container in decode(spec.get(key, b"[]"), _Containers) or ():
            found += _among(container, CONTAINER_FIELDS, "spec.containers")
    return tuple(sorted(set(found))) if found else ()


def looks_like_scheduling(name: str, value: bytes = b"") -> bool:
    """Judge a field that no schema describes by its name and its JSON."""
    if name.startswith("preferred"):
        return False
    return bool(_SCHEDULING_NAME.search(name) or _SCHEDULING_KEY.search(value))


def _among(fields: _Fields, known: dict[str, Any], path: str) -> list[str]:
    found: list[str] = []
    for name, raw in fields.items():
        if name not in known:
            if looks_like_scheduling(name, bytes(raw)) and normalized(raw) not in _EMPTY:
                found.append(f"{path}.{name[:80]}")
        elif known[name]:
            look = _within_cached if len(raw) <= _LONGEST_CACHED else _within
            found += look(path, name, bytes(raw))
    return found


def _within(path: str, name: str, json: bytes) -> tuple[str, ...]:
    return tuple(_walk(normalized(json), SPEC_FIELDS[name], f"{path}.{name}"))


_within_cached = lru_cache(maxsize=512)(_within)


def _walk(value: Any, schema: Schema, path: str) -> Iterator[str]:
    if schema is None or value in _EMPTY:
        return
    if isinstance(value, list):
        for item in value:
            yield from _walk(item, schema, path)
    elif isinstance(schema, set):
        if str(value) not in schema:
            yield f"{path}={str(value)[:80]}"
    elif isinstance(value, dict) and value.get("whenUnsatisfiable") != "ScheduleAnyway":
        for key, item in value.items():
            if key in schema:
                yield from _walk(item, schema[key], f"{path}.{key}")
            elif item not in _EMPTY and not key.startswith("preferred"):
                yield f"{path}.{key[:80]}"
