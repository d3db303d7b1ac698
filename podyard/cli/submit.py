"""`podyard submit` makes a plain Job from flags or a script."""

import json
import math
import re
import secrets
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import click
import yaml

from podyard.calls import Caller
from podyard.cli import job_waiting, options, spelling, submit_flags
from podyard.cli.cluster import CallersCluster
from podyard.cli.job_names import JobName
from podyard.cli.submit_script import read_script
from podyard.connection import Connection
from podyard.errors import BadInput, PodyardError, Unreachable
from podyard.model.names import check_namespace
from podyard.model.submission import Manifest, Submission, job_of, service_of
from podyard.text import one_line

_AFTER_DASHES = "podyard.words"
_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"  # as in Kubernetes's own names, which spell no word
_DECISION_SECONDS = 3.0
_PATIENCE_SECONDS = 20.0  # enough for a change of leader


class NeverFits(PodyardError):
    """The work could not run on this cluster, however long it waited."""

    exit_status = 1


class _Submit(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Set aside the words after `--`, which click would not tell from a script's name."""
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_AFTER_DASHES] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


@click.command(cls=_Submit, params=list(submit_flags.FLAGS))
@click.argument(
    "script", nargs=-1, metavar="[SCRIPT] [-- WORD...]", type=click.Path(readable=False)
)
@click.option("--wait", is_flag=True, help="Wait for its end, and exit with 0 if it succeeded.")
@click.option("--dry-run", is_flag=True, help="Print the manifests, and ask nobody.")
@click.option("--no-check", is_flag=True, help="Submit it without asking whether it can fit.")
@options.with_connection
@options.output
def submit(
    connection: Connection,
    script: tuple[str, ...],
    wait: bool,
    dry_run: bool,
    no_check: bool,
    output: str,
    **_: Any,
) -> int:
    """Submit a command or a script as a Job, with your own kubeconfig.

    The words after -- are the command, or the arguments of SCRIPT. A script may hold flags on lines
    that begin with #PODYARD. The exit status is 1 if the work can never fit.

    \b
      podyard submit --image busybox --time 5m -- echo hello
      podyard submit --nodes 4 --gpus 8 train.sh
    """
    cluster = CallersCluster(connection.kubeconfig, connection.context)
    work = _described(click.get_current_context(), script, cluster)
    if dry_run:
        _print_manifests(work, output)
        return 0
    if not no_check:
        _check(connection, work)

    from podyard.kube.submitting import create  # a dry run and --help start faster

    name, uid = JobName(work.namespace, work.name, "job"), cluster.run(partial(create, work))
    job = {} if no_check else _first_decision(connection, name, uid)
    if output == "text":
        click.echo(f"job/{work.name} submitted in {work.namespace}.{_outlook(job)}")
    elif not wait:
        created = {"namespace": work.namespace, "name": work.name, "uid": uid}
        click.echo(json.dumps(created | {key: job.get(key) for key in ("state", "estimatedStart")}))
    return job_waiting.wait(connection, name, uid, math.inf, output) if wait else 0


def _described(
    context: click.Context, files: tuple[str, ...], cluster: CallersCluster
) -> Submission:
    """Return what the environment, the script and the command line ask for, in rising rank."""
    words = context.meta[_AFTER_DASHES]
    if len(files) > 1 or (files and not Path(files[0]).exists()):
        missing = "" if Path(files[0]).exists() else f"there is no script {files[0]}; "
        raise BadInput(f"{missing}put -- before a command, and before a script's arguments")
    script, lines = None, []
    if files:
        script, directives = read_script(path := Path(files[0]))
        lines = submit_flags.in_script(path, directives)
    inherited = submit_flags.typed(context, click.ParameterSource.ENVIRONMENT)
    fields = submit_flags.merged(inherited, *lines, submit_flags.typed(context))
    if not fields.get("image"):
        raise BadInput("give the container's image, with --image")
    fields.setdefault("name", _new_name([*files, *words, fields["image"].partition(":")[0]][0]))
    fields["namespace"] = fields.get("namespace") or cluster.default_namespace()
    try:
        check_namespace(fields["namespace"], "--namespace")
        json.dumps([words, fields], ensure_ascii=False).encode()
    except UnicodeError:
        raise BadInput("the command and the flags must be UTF-8 text") from None
    except ValueError as error:
        raise BadInput(str(error)) from None
    work = Submission(words=words, script=script, **fields)
    if work.nodes and work.array:
        raise BadInput("give --nodes or --array, not both")
    if "parallel" in fields and not work.array:
        raise BadInput("--parallel goes with --array")
    if (work.same_topology or work.prefer_topology) and not work.nodes:
        raise BadInput("--same-topology and --prefer-topology go with --nodes")
    return work


def _new_name(program: str) -> str:
    stem = re.sub("[^a-z0-9]+", "-", PurePosixPath(program).stem.lower()).lstrip("-0123456789")
    suffix = "".join(secrets.choice(_SUFFIX_LETTERS) for _ in range(5))
    return f"{stem[:30].rstrip('-') or 'job'}-{suffix}"


def _check(connection: Connection, work: Submission) -> None:
    """Raise NeverFits if the daemon says so. It is sent none of the work's text."""
    job = job_of(replace(work, words=(), script=None, env={}, hold=False))
    try:
        with connection.open("GET", "/healthz"):  # a daemon that is not there fails at once
            pass
    except Unreachable as error:
        raise Unreachable(f"not submitted: {error}; --no-check submits without it") from None
    answer = Caller(connection, _PATIENCE_SECONDS).check({"pod": job})
    for warning in answer["warnings"]:
        click.echo(f"warning: {one_line(warning)}", err=True)
    if answer["verdict"] == "never":
        raise NeverFits(f"not submitted, since it can never start. {answer['error']}")


def _first_decision(connection: Connection, name: JobName, uid: str) -> dict[str, Any]:
    """Return the job once it has started or has an estimate, or as it is after a short while.

    The check's estimate would not do, since it leaves out the jobs that are ahead in the line.
    """
    job: dict[str, Any] = {}
    with suppress(PodyardError):  # the Job exists by now, whatever becomes of the daemon
        for job in job_waiting.states(Caller(connection, 0), name, uid, _DECISION_SECONDS):
            if job["state"] != "waiting" or job["estimatedStart"]:
                break
    return job


def _outlook(job: dict[str, Any]) -> str:
    if not job:
        return ""
    if job["state"] != "waiting":
        return " It is held." if job["state"] == "held" else " It has started."
    if start := job["estimatedStart"]:
        return f" Estimated start: {spelling.clock(start)}, in {spelling.until(start)}."
    return f" It waits, with no estimate so far: {one_line(job['why'])}."


def _print_manifests(work: Submission, output: str) -> None:
    manifests: list[Manifest] = list(filter(None, (job_of(work), service_of(work))))
    if output == "json":
        click.echo(json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}))
    else:
        click.echo(
            yaml.dump_all(manifests, Dumper=_Dumper, sort_keys=False, allow_unicode=True), nl=False
        )


class _Dumper(yaml.SafeDumper):
    """Writes YAML that people can read, and in which kubectl takes no text for another type."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def _text(self, text: str) -> yaml.ScalarNode:
        ambiguous = re.fullmatch(r"[yYnN]|[-+.0-9][-+.\w]*", text)
        style = "|" if "\n" in text else '"' if ambiguous else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper._text)
