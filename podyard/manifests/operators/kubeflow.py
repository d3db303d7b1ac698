"""Reads Kubeflow's training jobs, which differ mainly in the field that holds their roles."""

from collections.abc import Iterator
from functools import partial

from podyard.manifests.fields import Json, MapOf, Partial, count, dig, flag, one_of
from podyard.manifests.operators.roles import (
    Environment,
    GangRequest,
    Operator,
    Role,
    names_gang_scheduler,
    with_spec,
)
from podyard.manifests.outlines import TEMPLATE

_ROLES_FIELDS = {
    "JAXJob": "jaxReplicaSpecs",
    "MPIJob": "mpiReplicaSpecs",
    "MXJob": "mxReplicaSpecs",
    "PaddleJob": "paddleReplicaSpecs",
    "PyTorchJob": "pytorchReplicaSpecs",
    "TFJob": "tfReplicaSpecs",
    "XGBoostJob": "xgbReplicaSpecs",
}
_ROLE = Partial(
    replicas=count,
    template=TEMPLATE,
    restartPolicy=one_of("Always", "OnFailure", "Never", "ExitCode"),
)
_RUN_POLICY = Partial(suspend=flag, schedulingPolicy=Partial(minAvailable=count))
_ELASTIC_POLICY = Partial(minReplicas=count, maxReplicas=count)
_PREFIX = "training.kubeflow.org"


def _roles(field: str, job: Json, environment: Environment) -> Iterator[Role]:
    name, given = job["metadata"]["name"], job["spec"].get(field, {})
    is_mpi = job["kind"] == "MPIJob"
    counts = {
        role: spec.get("replicas", 0 if is_mpi and role.lower() == "worker" else 1)
        for role, spec in given.items()
    }
    policy = dig(job, "spec", "runPolicy", "schedulingPolicy")
    templates = (spec.get("template") for spec in given.values())
    gang = None
    # The operators make a PodGroup for whichever scheduler they are set up with.
    if policy is not None or names_gang_scheduler(templates, environment.scheduler_name):
        gang = GangRequest(name, dig(policy, "minAvailable") or sum(counts.values()))
    for role, spec in given.items():
        restart = "Always" if spec.get("restartPolicy") == "Always" else "Never"
        template = with_spec(spec.get("template", {}), restartPolicy=restart)
        selector = {f"{_PREFIX}/job-name": name}
        selector[f"{_PREFIX}/{'job-role' if is_mpi else 'replica-type'}"] = role.lower()
        yield Role(
            f"-{role.lower()}",
            {"replicas": counts[role], "template": template},
            ("spec", field, role, "template", "spec"),
            selector,
            {f"{_PREFIX}/replica-type": role.lower()},
            index_label=f"{_PREFIX}/replica-index",
            gang=gang,
            at_once=_at_once(job, role.lower(), counts[role]),
        )


def _at_once(job: Json, role: str, replicas: int) -> int:
    """Return how many of a role's pods training cannot begin without."""
    if role == "evaluator" or dig(job, "spec", "runPolicy", "schedulingPolicy", "minAvailable"):
        return 0  # an evaluator is no rank, and a stated minimum is left to the gang
    if role == "worker" and (elastic := job["spec"].get("elasticPolicy")):
        # A master counts toward the minimum.
        masters = len(job["spec"].get(_ROLES_FIELDS["PyTorchJob"], ())) - 1
        least: int = elastic.get("minReplicas", elastic.get("maxReplicas", replicas + masters))
        return max(least - masters, 0)
    return replicas


KINDS = {
    f"{kind}.kubeflow.org": Operator(
        Partial({field: MapOf(_ROLE), "runPolicy": _RUN_POLICY, "elasticPolicy": _ELASTIC_POLICY}),
        partial(_roles, field),
        final_states=("Succeeded", "Failed"),
    )
    for kind, field in _ROLES_FIELDS.items()
}
