"""Writes triggers and plans. Each write names a UID and version, so a late one is refused."""

from collections.abc import Mapping
from typing import Any

from podyard.kube.api import MERGE_PATCH, Api
from podyard.kube.versions import exactly
from podyard.model.kinds import Kind
from podyard.model.meta import Value
from podyard.model.planning import (
    API_VERSION,
    MARKS,
    PLANS,
    SCHEDULE,
    SET_LABEL,
    TRIGGERS,
    Entry,
    Trigger,
)


class Revision(Value, frozen=True):
    """What a set's plan is to become. With no entries it is deleted."""

    namespace: str
    name: str
    entries: Mapping[str, Entry]
    replaces: tuple[str, int] | None  # a UID and version
    trigger: Trigger | None  # it owns a new plan


async def open_trigger(api: Api, trigger: Trigger) -> None:
    """Set a trigger's state to Schedule."""
    path = f"{_collection(TRIGGERS, trigger.namespace)}/{trigger.name}"
    patch = {"metadata": exactly(trigger.uid, trigger.version), "spec": {"state": SCHEDULE}}
    await api.call("PATCH", path, patch, content_type=MERGE_PATCH, tries=3)


async def store_plan(api: Api, plan: Revision) -> None:
    """Create, change or delete a SchedulePlan, as the revision calls for."""
    plans, entries = _collection(PLANS, plan.namespace), sorted(plan.entries.items())
    marks = " ".join(f"{pod}={entry.mark}" for pod, entry in entries if entry.mark)
    metadata: dict[str, Any] = {"annotations": {MARKS: marks}}
    spec = {"plan": [{"pod": pod, "node": entry.node} for pod, entry in entries]}
    if plan.replaces and entries:
        patch = {"metadata": metadata | exactly(*plan.replaces), "spec": spec}
        await api.call("PATCH", f"{plans}/{plan.name}", patch, content_type=MERGE_PATCH, tries=3)
    elif plan.replaces:
        options = {"preconditions": exactly(*plan.replaces)}
        await api.call("DELETE", f"{plans}/{plan.name}", options, tries=3)
    elif trigger := plan.trigger:
        owner = {"kind": TRIGGERS.name, "name": trigger.name, "uid": trigger.uid}
        metadata |= {
            "name": plan.name,
            "labels": {SET_LABEL: trigger.pod_set},
            "ownerReferences": [{"apiVersion": API_VERSION, **owner}],
        }
        body = {"apiVersion": API_VERSION, "kind": PLANS.name, "metadata": metadata, "spec": spec}
        await api.call("POST", plans, body, tries=3)


def _collection(kind: Kind[Any], namespace: str) -> str:
    return f"/apis/{API_VERSION}/namespaces/{namespace}/{kind.plural}"
