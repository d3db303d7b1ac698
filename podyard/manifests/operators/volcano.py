"""Reads Volcano's Job, whose tasks are always one gang."""

from collections.abc import Iterator

from podyard.manifests.fields import Json, Partial, count, dig, text
from podyard.manifests.operators.roles import Environment, GangRequest, Operator, Role, with_spec
from podyard.manifests.outlines import TEMPLATE

_SPEC = Partial(
    minAvailable=count,
    priorityClassName=text,
    volumes=[Partial(volumeClaimName=text, volumeClaim=Partial())],
    tasks=[Partial(name=text, replicas=count, minAvailable=count, template=TEMPLATE)],
)


def _roles(job: Json, _: Environment) -> Iterator[Role]:
    name, spec = job["metadata"]["name"], job["spec"]
    tasks = spec.get("tasks", ())
    names = [task.get("name") or f"default{index}" for index, task in enumerate(tasks)]
    needed = [task.get("minAvailable", task.get("replicas", 0)) for task in tasks]
    minimum = max(spec.get("minAvailable") or sum(needed), 1)
    by_task = ",".join(f"{task}={n}" for task, n in zip(names, needed, strict=True) if n)
    gang = GangRequest(name, minimum, by_task if len(tasks) > 1 and sum(needed) <= minimum else "")
    claims = [
        {"name": claim, "persistentVolumeClaim": {"claimName": claim}}
        for volume in spec.get("volumes", ())
        if (claim := volume.get("volumeClaimName")) and "volumeClaim" not in volume
    ]
    for index, task in enumerate(tasks):
        task_name, template = names[index], task.get("template", {})
        template = with_spec(
            template,
            volumes=[*(dig(template, "spec", "volumes") or ()), *claims],
            priorityClassName=dig(template, "spec", "priorityClassName")
            or spec.get("priorityClassName"),
        )
        yield Role(
            f"-{task_name}",
            {"replicas": task.get("replicas", 0), "template": template},
            ("spec", "tasks", index, "template", "spec"),
            {"volcano.sh/job-name": name, "volcano.sh/task-spec": task_name},
            index_label="volcano.sh/task-index",
            gang=gang,
        )


KINDS = {
    "Job.batch.volcano.sh": Operator(
        _SPEC, _roles, ("state", "phase"), ("Completed", "Failed", "Terminated", "Aborted")
    )
}
