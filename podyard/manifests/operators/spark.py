"""Reads the Spark operator's applications, whose pods Spark itself builds from its settings.

They are no gang: it is the running driver that makes the executors.
"""

import re
from collections.abc import Iterator
from typing import Any

from podyard.manifests.fields import (
    Json,
    MapOf,
    Partial,
    anything,
    count,
    dig,
    flag,
    quantity,
    text,
)
from podyard.manifests.operators.roles import Operator, Role
from podyard.manifests.outlines import CONTAINER, LABELS, POD_SPEC, TEMPLATE

_POD_FIELDS = ("affinity", "hostNetwork", "initContainers", "priorityClassName", "tolerations")
_MIB = 2**20
_LEAST_OVERHEAD = 384  # MiB
_SIZE = re.compile(r"([0-9]{1,18})(b|[kmgtp]i?b?)?")


def _setting(value: Any) -> str:
    return str(value) if isinstance(value, int | float) else text(value)


_POD = Partial(
    {field: POD_SPEC[field] for field in _POD_FIELDS},
    **dict.fromkeys(("cores", "coreRequest"), quantity),
    **dict.fromkeys(("memory", "memoryOverhead"), _setting),
    **dict.fromkeys(("labels", "annotations", "nodeSelector"), LABELS),
    instances=count,
    gpu=Partial(name=text, quantity=count),
    sidecars=[CONTAINER],
    volumeMounts=[Partial(name=text)],
    template=TEMPLATE,
)
_APPLICATION = Partial(
    suspend=flag,
    type=text,
    driver=_POD,
    executor=_POD,
    sparkConf=MapOf(_setting),
    memoryOverheadFactor=_setting,
    nodeSelector=LABELS,
    volumes=POD_SPEC["volumes"],
    dynamicAllocation=Partial(
        dict.fromkeys(("initialExecutors", "minExecutors", "maxExecutors"), count), enabled=flag
    ),
)
# The fields that the operator passes to Spark as settings, where they override `sparkConf`.
_APPLICATION_SETTINGS = {
    "spark.kubernetes.memoryOverheadFactor": ("memoryOverheadFactor",),
    "spark.executor.instances": ("executor", "instances"),
    **{
        f"spark.dynamicAllocation.{field}": ("dynamicAllocation", field)
        for field in ("enabled", "initialExecutors", "minExecutors")
    },
    **{
        setting.format(role): (role, field)
        for role in ("driver", "executor")
        for setting, field in (
            ("spark.{}.cores", "cores"),
            ("spark.kubernetes.{}.request.cores", "coreRequest"),
            ("spark.{}.memory", "memory"),
            ("spark.{}.memoryOverhead", "memoryOverhead"),
        )
    },
}


def _roles(body: Json, *field: str) -> Iterator[Role]:
    application = dig(body, "spec", *field) or {}
    settings: dict[str, str] = application.get("sparkConf", {}) | {
        setting: str(value)
        for setting, keys in _APPLICATION_SETTINGS.items()
        if (value := dig(application, *keys)) is not None
    }
    for role, replicas in (("driver", 1), ("executor", _executors(settings))):
        yield Role(
            f"-{role}",
            {"replicas": replicas, "template": _template(application, settings, role)},
            ("spec", *field, role),
            {"sparkoperator.k8s.io/app-name": body["metadata"]["name"], "spark-role": role},
            at_once=1,  # the driver outlives its executors, and can work with one
        )


def _executors(settings: dict[str, str]) -> int:
    """Return how many it starts with."""
    names = ["spark.executor.instances"]
    if settings.get("spark.dynamicAllocation.enabled", "").lower() != "true":
        return int(_number(settings, names[0], 1))
    names += [f"spark.dynamicAllocation.{name}" for name in ("initialExecutors", "minExecutors")]
    return int(max(_number(settings, name, 0) for name in names))


def _template(application: Json, settings: dict[str, str], role: str) -> Json:
    given = application.get(role, {})
    template = anything(given.get("template", {}))
    metadata, spec = template.setdefault("metadata", {}), template.setdefault("spec", {})
    for field in ("labels", "annotations"):
        prefix = f"spark.kubernetes.{role}.{field.removesuffix('s')}."
        metadata[field] = metadata.get(field, {}) | _under(settings, prefix) | given.get(field, {})
    spec["nodeSelector"] = (
        spec.get("nodeSelector", {})
        | _under(settings, "spark.kubernetes.node.selector.")
        | application.get("nodeSelector", {})
        | _under(settings, f"spark.kubernetes.{role}.node.selector.")
        | given.get("nodeSelector", {})
    )
    for field in given.keys() & _POD_FIELDS:
        value = given[field]
        spec[field] = [*spec.get(field, ()), *value] if isinstance(value, list) else value
    mounted = {mount.get("name") for mount in given.get("volumeMounts", ())}
    volumes = (each for each in application.get("volumes", ()) if each.get("name") in mounted)
    spec["volumes"] = [*spec.get("volumes", ()), *volumes]
    spec["restartPolicy"] = "Never"

    main, *others = spec.get("containers") or [{"name": f"spark-kubernetes-{role}"}]
    spec["containers"] = [main, *others, *given.get("sidecars", ())]
    devices = {
        f"{vendor}/{name}": str(int(_number(settings, f"spark.{role}.resource.{name}.amount", 0)))
        for key, vendor in _under(settings, f"spark.{role}.resource.").items()
        if (name := key.removesuffix(".vendor")) != key
    }
    if gpu := dig(given, "gpu", "name"):
        devices[gpu] = str(given["gpu"].get("quantity", 0))
    cores = settings.get(f"spark.{role}.cores", "1")
    cpu = quantity(settings.get(f"spark.kubernetes.{role}.request.cores", cores))
    memory = f"{_memory(settings, role, application.get('type', ''))}Mi"
    resources = main.setdefault("resources", {})
    resources["requests"] = resources.get("requests", {}) | {"cpu": cpu, "memory": memory} | devices
    limits = resources.get("limits", {}).items()
    resources["limits"] = {k: v for k, v in limits if k not in ("cpu", "memory")} | devices
    return dict(template)


def _memory(settings: dict[str, str], role: str, language: str) -> int:
    """Return the MiB that a pod requests: the heap, the overhead, and an executor's extras."""
    total = _mebibytes(settings, f"spark.{role}.memory", "1g")
    factor = 0.4 if language in ("Python", "R") else 0.1
    factor = _number(settings, "spark.kubernetes.memoryOverheadFactor", factor)
    factor = _number(settings, f"spark.{role}.memoryOverheadFactor", factor)
    overhead = max(int(total * factor), _LEAST_OVERHEAD)
    total += _mebibytes(settings, f"spark.{role}.memoryOverhead", str(overhead))
    if role == "executor" and language == "Python":
        total += _mebibytes(settings, "spark.executor.pyspark.memory", "0")
    if role == "executor" and settings.get("spark.memory.offHeap.enabled", "").lower() == "true":
        total += _mebibytes(settings, "spark.memory.offHeap.size", "0", unit="b")
    return total


def _mebibytes(settings: dict[str, str], name: str, default: str, unit: str = "m") -> int:
    """Read a size as the JVM spells it, in which every unit is a power of 1024."""
    written = settings.get(name, default)
    if not (size := _SIZE.fullmatch(written.strip().lower())):
        raise ValueError(f"{name}: {written[:40]!r} is not a size; write one like 512m or 4g")
    return (int(size[1]) << 10 * "bkmgtp".index((size[2] or unit)[0])) // _MIB


def _number(settings: dict[str, str], name: str, default: float) -> float:
    if name not in settings:
        return default
    if not re.fullmatch(r"[0-9]{1,10}(\.[0-9]*)?|\.[0-9]+", settings[name].strip()):
        raise ValueError(f"{name[:80]}: {settings[name][:40]!r} is not a number")
    return float(settings[name])


def _under(settings: dict[str, str], prefix: str) -> dict[str, str]:
    return {key.removeprefix(prefix): v for key, v in settings.items() if key.startswith(prefix)}


KINDS = {
    "SparkApplication.sparkoperator.k8s.io": Operator(
        _APPLICATION,
        lambda body, _: _roles(body),
        ("applicationState", "state"),
        ("COMPLETED", "FAILED"),
    ),
    "ScheduledSparkApplication.sparkoperator.k8s.io": Operator(
        Partial(suspend=flag, template=_APPLICATION), lambda body, _: _roles(body, "template")
    ),
}
