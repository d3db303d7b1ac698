"""Reads a LeaderWorkerSet, which makes groups of a leader and some workers by StatefulSets."""

from collections.abc import Iterator

from podyard.manifests.fields import Json, Partial, count, dig, text
from podyard.manifests.operators.roles import (
    MAX_GROUPS,
    Environment,
    GangRequest,
    Operator,
    Role,
    names_gang_scheduler,
    with_exclusive_topology,
)
from podyard.manifests.outlines import CLAIM_TEMPLATES, TEMPLATE

_GROUP = Partial(
    size=count,
    leaderTemplate=TEMPLATE,
    workerTemplate=TEMPLATE,
    volumeClaimTemplates=CLAIM_TEMPLATES,
)
_SPEC = Partial(replicas=count, startupPolicy=text, leaderWorkerTemplate=_GROUP)
_PREFIX = "leaderworkerset.sigs.k8s.io"
_GROUP_KEY = f"{_PREFIX}/group-key"
_WORKER_INDEX = f"{_PREFIX}/worker-index"


def _roles(body: Json, _: Environment) -> Iterator[Role]:
    name, spec = body["metadata"]["name"], body["spec"]
    group, groups = spec.get("leaderWorkerTemplate", {}), spec.get("replicas", 1)
    if groups > MAX_GROUPS:
        raise ValueError(f"it makes more than the limit of {MAX_GROUPS:,} groups")
    size = max(group.get("size", 1), 1) if groups else 0
    leader = "leaderTemplate" if "leaderTemplate" in group else "workerTemplate"
    topology = dig(body, "metadata", "annotations", f"{_PREFIX}/exclusive-topology")
    # Workers that wait for their leader to be ready cannot be in one gang with it.
    is_gang = spec.get("startupPolicy") != "LeaderReady" and names_gang_scheduler(group.values())
    for index in range(max(groups, 1)):  # the templates are checked even if they make no group
        key = f"{name}-{index}"
        of_group = {f"{_PREFIX}/name": name, f"{_PREFIX}/group-index": str(index)}
        for field, suffix, first, replicas in (
            (leader, "", index, min(size, 1)),
            ("workerTemplate", f"-{index}", 1, max(size - 1, 0)),
        ):
            template = group.get(field, {})
            if topology:
                template = with_exclusive_topology(template, topology, _GROUP_KEY, key)
            yield Role(
                suffix,
                {
                    "replicas": replicas,
                    "ordinals": {"start": first},
                    "template": template,
                    "volumeClaimTemplates": group.get("volumeClaimTemplates", ()),
                },
                ("spec", "leaderWorkerTemplate", field, "spec"),
                of_group,
                {_GROUP_KEY: key, _WORKER_INDEX: "0"},
                index_label=_WORKER_INDEX if suffix else "",
                gang=GangRequest(key, size) if is_gang else None,
                controller="StatefulSet",
            )


KINDS = {"LeaderWorkerSet.leaderworkerset.x-k8s.io": Operator(_SPEC, _roles)}
