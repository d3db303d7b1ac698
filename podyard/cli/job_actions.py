"""What `podyard hold`, `release`, `nice` and `cancel` share: they act on each job that is named."""

from collections.abc import Awaitable, Callable, Sequence

import click

from podyard.cli import job_names
from podyard.cli.cluster import CallersCluster, with_cluster
from podyard.cli.options import Command
from podyard.errors import PodyardError
from podyard.kube import job_control
from podyard.kube.api import Api
from podyard.kube.job_control import ONLY_JOB
from podyard.text import one_line

# It is given the job's parts and its name, and returns what it did, as in "is held".
Action = Callable[[Api, job_control.Parts, str], Awaitable[str]]


class NotDone(PodyardError):
    """The job is not in a state in which the command could do what was asked."""

    exit_status = 1


def on_jobs(command: Command) -> Command:
    """Give a command the arguments `names`, `namespace` and `cluster`."""
    command = with_cluster(command)
    click.option("-n", "--namespace", help="Default: that of the kubeconfig's context.")(command)
    return click.argument(
        "names", nargs=-1, required=True, metavar="JOB...", shell_complete=job_names.complete
    )(command)


async def require_lasting(api: Api, parts: job_control.Parts, key: str) -> None:
    """Raise NotDone if a Job's later pods will undo the change to this mark."""
    if job := await job_control.marked_template(api, parts, key):
        raise NotDone(
            f"only the present pods of Job {job.name} are changed, since its pod template has "
            f"{key}; in the next manifest, put that on the Job itself"
        )


def apply(
    action: Action, names: Sequence[str], namespace: str | None, cluster: CallersCluster
) -> int:
    """Act on each job, whatever becomes of the others, and return the worst exit status."""
    jobs = [job_names.parse(name, namespace, cluster) for name in names]

    async def act(api: Api) -> int:
        status = 0
        for text, job in zip(names, jobs, strict=True):
            kind = ONLY_JOB if text.startswith(f"{ONLY_JOB}/") else job.kind
            try:
                parts = await job_control.find(api, job.namespace, job.name, kind)
                if parts.ended:
                    raise NotDone(f"{job.namespace}/{job.name} has already ended")
                done = await action(api, parts, job.name)
                click.echo(one_line(f"{job.namespace}/{job.name} {done}"))
            except PodyardError as error:
                click.echo(f"podyard: {one_line(error)}", err=True)
                status = max(status, error.exit_status)
        return status

    return cluster.run(act)
