"""Does to an object what is done in a namespace that is labelled `podyard/schedule=true`.

config/default-scheduler-policy.yaml says the same in CEL, and one test runs both.
"""

from collections.abc import Iterator

from podyard.manifests.fields import Json
from podyard.model.namespace import Namespace
from podyard.settings.schema import Settings

USER = "podyard/user"

_TEMPLATE = "/spec/template/metadata"
_USER_PLACES = {
    "Pod": ("/metadata",),
    "Job": ("/metadata", _TEMPLATE),
    "CronJob": ("/spec/jobTemplate/metadata", f"/spec/jobTemplate{_TEMPLATE}"),
}


def applies_in(namespace: Namespace) -> bool:
    """Return whether the namespace hands its pods to podyard."""
    return namespace.labels.get("podyard/schedule") == "true" and namespace.name != "kube-system"


def pool_fields(spec: Json, settings: Settings) -> Json:
    """Return the fields of a new pod's spec that hand it to podyard and its pool."""
    name = spec.get("schedulerName") or "default-scheduler"
    if name not in ("default-scheduler", settings.scheduler_name) or spec.get("nodeName"):
        return {}
    own = spec.get("tolerations") or []
    taints = settings.node_selector | settings.admission.tolerate
    wanted = ({"key": key, "operator": "Equal", "value": value} for key, value in taints.items())
    present = [{"value": ""} | toleration for toleration in own]
    return {
        "schedulerName": settings.scheduler_name,
        "nodeSelector": settings.node_selector | (spec.get("nodeSelector") or {}),
        "tolerations": [*own, *(each for each in wanted if each not in present)],
    }


def patch_for(request: Json, settings: Settings) -> list[Json]:
    """Return the JSON patch that answers the request of an AdmissionReview."""
    kind, new, old = request["kind"]["kind"], request["object"], request.get("oldObject")
    patch = []
    if kind == "Pod" and not old and not _belongs_to_a_daemon_set(new):
        fields = pool_fields(new["spec"], settings)
        patch += [_add(f"/spec/{name}", value) for name, value in fields.items()]
    if not _may_name_others(request["userInfo"], settings):
        for path in _USER_PLACES.get(kind, (_TEMPLATE,)):
            patch += _user_patch(path, new, old, request["userInfo"]["username"])
    return patch


def _belongs_to_a_daemon_set(pod: Json) -> bool:
    """Such a pod is tied to one node, which may be outside the pool."""
    return any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", ()))


def _may_name_others(caller: Json, settings: Settings) -> bool:
    """Kubernetes's controllers only copy templates, in which the user has been set already."""
    trusted = ("system:kube-controller-manager", *settings.admission.trusted_users)
    groups = caller.get("groups", ())
    return caller["username"] in trusted or "system:serviceaccounts:kube-system" in groups


def _user_patch(path: str, new: Json, old: Json | None, caller: str) -> Iterator[Json]:
    annotations = _annotations_at(path, new)
    before = _annotations_at(path, old).get(USER) if old else None
    if not old or annotations.get(USER) != before:
        yield _add(
            f"{path}/annotations", annotations | {USER: caller if before is None else before}
        )


def _annotations_at(path: str, found: Json) -> Json:
    for step in (*path.split("/")[1:], "annotations"):
        found = found.get(step) or {}
    return found


def _add(path: str, value: object) -> Json:
    return {"op": "add", "path": path, "value": value}
