"""Reads `podyard/gang: "true"` on a Job, which makes a gang of the pods that it runs at once."""

from msgspec.structs import replace

from podyard.model.dialects import own
from podyard.model.dialects.dialect import LONGEST_NAME, Dialect, count
from podyard.model.gang import Membership, shared
from podyard.model.gang_spec import GangSpec, merged
from podyard.model.job import Job
from podyard.model.meta import Labels

DIALECT = Dialect("job", (), lambda pod: None, own.MIN_MEMBERS)


def membership_in(
    job: Job, stated: Membership | None, labels: Labels, annotations: Labels
) -> Membership | None:
    """Return the gang of the Job's pod that has these labels and annotations, and states so much.

    A gang that the pod names itself stands, and takes from the Job only a minimum that it lacks.
    """
    asked = annotations.get(own.GANG, job.annotations.get(own.GANG))
    if asked is None and job.labels.get(own.GANG) != "true":  # any other label names a gang
        return stated
    if asked and asked.strip().lower() == "false":
        return stated
    annotations = {**job.annotations, **annotations}
    at_once = min(job.parallelism, job.completions or job.parallelism)
    size = count(annotations.get(own.MIN_MEMBERS, "")) or max(at_once, 1)
    role = labels.get(own.ROLE, "")[:LONGEST_NAME]
    spec = merged([GangSpec(size), own.additions(annotations, role)])
    if stated is None or stated.dialect == DIALECT.name:
        key = f"{job.namespace}/{DIALECT.name}/{job.name}/{job.uid}"
        return shared(Membership(key, DIALECT.name, job.name, spec, role))
    if stated.dialect == own.DIALECT.name and not (stated.spec.min_members or stated.spec.flaw):
        return shared(replace(stated, spec=spec))
    return stated
