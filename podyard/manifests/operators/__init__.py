"""Lists the custom resources whose operators make pods, with a reader for each."""

from podyard.manifests.operators import (
    jobset,
    kubeflow,
    leader_worker_set,
    ray,
    spark,
    trainer,
    volcano,
)
from podyard.manifests.operators.roles import Operator

# By kind and group, as in Job.batch.volcano.sh.
OPERATORS: dict[str, Operator] = {
    **jobset.KINDS,
    **kubeflow.KINDS,
    **leader_worker_set.KINDS,
    **ray.KINDS,
    **spark.KINDS,
    **trainer.KINDS,
    **volcano.KINDS,
}
