"""Makes the plain Job that `podyard submit` creates, and the Service by which its pods meet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from podyard.model.job import ON_SIGNALS, OUT_OF_TIME
from podyard.model.resources import is_gpu
from podyard.model.workload import HOLD, NICE, SHARE, USER

Manifest = dict[str, Any]

GPU = "nvidia.com/gpu"
# It is outside `podyard/`, whose annotations the daemon keeps in memory.
SCRIPT = "submit.podyard/script"

_SCRIPT_FOLDER = "/podyard"
_PEER_PORT = 29500  # PyTorch's usual one
_INDEX = "metadata.annotations['batch.kubernetes.io/job-completion-index']"


class Script(NamedTuple):
    """A file that the container runs."""

    interpreter: Sequence[str]
    text: str


class Mount(NamedTuple):
    """A volume, and where the container sees it."""

    source: Mapping[str, Any]  # as in a pod's `volumes`, without the name
    path: str
    read_only: bool = False


@dataclass(frozen=True, kw_only=True)
class Submission:
    """What a person asks for. The amounts are those of each pod."""

    name: str
    namespace: str
    image: str
    words: Sequence[str] = ()  # the command, or the script's arguments
    script: Script | None = None
    cpus: str = "1"
    memory: str | None = None
    gpus: int = 0
    resources: Mapping[str, str] = field(default_factory=dict)
    nodes: int | None = None
    array: int | None = None
    parallel: int = 1000
    seconds: int | None = None
    retries: int = 0
    ttl: int | None = None
    share: str | None = None
    user: str | None = None
    priority: str | None = None
    nice: int | None = None
    hold: bool = False
    same_topology: str | None = None
    prefer_topology: str | None = None
    selector: Mapping[str, str] = field(default_factory=dict)
    tolerations: Sequence[Mapping[str, str]] = ()
    mounts: Sequence[Mount] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    workdir: str | None = None
    service_account: str | None = None
    scheduler_name: str = "podyard"

    @property
    def is_gang(self) -> bool:
        """Return whether it has several pods that must start together."""
        return (self.nodes or 1) > 1


def job_of(work: Submission) -> Manifest:
    """Return the Job's manifest."""
    # They are on the Job, since its template cannot be changed and a pod's own marks go first.
    marks = {
        USER: work.user,
        NICE: None if work.nice is None else str(work.nice),
        HOLD: "true" if work.hold else None,
        "podyard/gang": "true" if work.is_gang else None,
    }
    on_pods = {
        "podyard/same-topology": work.same_topology,
        "podyard/prefer-topology": work.prefer_topology,
        SCRIPT: work.script and work.script.text,
    }
    metadata = _stated(
        name=work.name,
        namespace=work.namespace,
        labels=_stated(**{SHARE: work.share}),
        annotations=_stated(**marks),
    )
    template = _stated(metadata=_stated(annotations=_stated(**on_pods)), spec=_pod_spec(work))
    spec = _stated(**_counts(work), ttlSecondsAfterFinished=work.ttl, template=template)
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def service_of(work: Submission, job_uid: str | None = None) -> Manifest | None:
    """Return the headless Service that gives a gang's pods their names. It goes with its Job."""
    if not work.is_gang:
        return None
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": work.name, "uid": job_uid}
    owners = [owner] if job_uid else None
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": _stated(name=work.name, namespace=work.namespace, ownerReferences=owners),
        "spec": {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": {"batch.kubernetes.io/job-name": work.name},
        },
    }


def _counts(work: Submission) -> Manifest:
    """Return the fields that say how many pods run, and which failures are tried again."""
    spec: Manifest = {}
    if size := work.array or work.nodes:
        at_once = min(size, work.parallel) if work.array else size
        spec = {"completionMode": "Indexed", "completions": size, "parallelism": at_once}
    if work.array:  # one task's failure must not end the others
        spec["backoffLimitPerIndex"] = work.retries
    else:  # a gang's pods tend to fail together
        spec["backoffLimit"] = work.retries * (work.nodes or 1)
    rules: list[Manifest] = [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    ]
    if work.retries:
        action = "FailIndex" if work.array else "FailJob"
        out_of_time = {"type": OUT_OF_TIME, "status": "True"}
        rules.append({"action": action, "onPodConditions": [out_of_time]})
        # It was killed for its memory, or at the limit while no daemon ran.
        killed = {"operator": "In", "values": sorted(ON_SIGNALS)}
        rules.append({"action": action, "onExitCodes": killed})
    return spec | {"podFailurePolicy": {"rules": rules}}


def _pod_spec(work: Submission) -> Manifest:
    mounts, words = list(work.mounts), work.words
    if work.script:
        item = {"path": "script", "fieldRef": {"fieldPath": f"metadata.annotations['{SCRIPT}']"}}
        mounts.append(Mount({"downwardAPI": {"items": [item]}}, _SCRIPT_FOLDER, read_only=True))
        words = [*work.script.interpreter, f"{_SCRIPT_FOLDER}/script", *words]
    # NCCL and data loaders outgrow the usual 64 MiB.
    if (work.gpus or work.is_gang) and all(mount.path != "/dev/shm" for mount in mounts):
        mounts.append(Mount({"emptyDir": {"medium": "Memory"}}, "/dev/shm"))
    sources, mounted = _volumes(mounts)
    devices = _stated(**{GPU: str(work.gpus) if work.gpus else None}) | dict(work.resources)
    limits = _stated(memory=work.memory, **devices)
    container = _stated(
        name="main",
        image=work.image,
        command=list(map(_literal, words)),
        workingDir=work.workdir,
        env=_environment(work),
        resources=_stated(requests={"cpu": work.cpus, **limits}, limits=limits),
        volumeMounts=mounted,
    )
    # Nodes with devices are commonly tainted with the device's name.
    tolerated = [
        {"key": name, "operator": "Exists", "effect": "NoSchedule"}
        for name in devices
        if "/" in name
    ]
    return _stated(
        schedulerName=work.scheduler_name,
        restartPolicy="Never",
        activeDeadlineSeconds=work.seconds,  # the Job's own would count waiting too
        priorityClassName=work.priority,
        serviceAccountName=work.service_account,
        subdomain=work.name if work.is_gang else None,
        nodeSelector=dict(work.selector),
        tolerations=[*tolerated, *work.tolerations],
        containers=[container],
        volumes=sources,
    )


def _volumes(mounts: Sequence[Mount]) -> tuple[list[Manifest], list[Manifest]]:
    """Return a pod's volumes and its container's mounts. The kubelet needs each claim just once."""
    names: dict[str, str] = {}
    volumes, mounted = [], []
    for source, path, read_only in mounts:
        if (key := repr(source)) not in names:
            names[key] = f"volume-{len(names)}"
            volumes.append({"name": names[key], **source})
        mounted.append(_stated(name=names[key], mountPath=path, readOnly=read_only or None))
    return volumes, mounted


def _environment(work: Submission) -> list[Manifest]:
    """Return the variables. torchrun reads those that begin with PET_ as its flags."""
    values: dict[str, Manifest] = {}
    if work.nodes:
        rank = {"valueFrom": {"fieldRef": {"fieldPath": _INDEX}}}
        size = {"value": str(work.nodes)}
        others = (n for name, n in work.resources.items() if is_gpu(name) and n != "0")
        shared: dict[str, Manifest] = {
            "NODE_RANK": rank,
            "NNODES": size,
            "NPROC_PER_NODE": {"value": str(work.gpus or next(others, 1))},
            "MASTER_ADDR": {"value": f"{work.name}-0.{work.name}" if work.is_gang else "localhost"},
            "MASTER_PORT": {"value": str(_PEER_PORT)},
        }
        shared |= {name: {"value": _literal(work.env[name])} for name in shared if name in work.env}
        values = {"RANK": rank, "WORLD_SIZE": size, **shared}
        values |= {f"PET_{name}": value for name, value in shared.items()}
    values |= {name: {"value": _literal(text)} for name, text in work.env.items()}
    return [{"name": name, **value} for name, value in values.items()]


def _literal(text: str) -> str:
    """Escape text for the kubelet, which expands `$(NAME)` and makes one `$` of two."""
    return text.replace("$", "$$")


def _stated(**fields: Any) -> Manifest:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}
