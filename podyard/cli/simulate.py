"""`podyard simulate`: what the scheduler would do with some manifests. It writes nothing."""

import asyncio
import gc
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
import msgspec

from podyard.cli import options, simulate_report, timeline_picture, timeline_report
from podyard.errors import BadInput
from podyard.manifests import files, swf
from podyard.manifests.applied import MAX_NEW_PODS, AppliedManifests, Live
from podyard.manifests.manifest import (
    POLICY_KINDS,
    manifests_of,
    passed_over,
    runtime_kinds_for,
)
from podyard.model.kinds import (
    DEVICE_KINDS,
    JOBS,
    NODES,
    PLACEMENT_KINDS,
    POD_GROUP_VERSIONS,
    PODS,
    Kind,
)
from podyard.model.maintenance import MAINTENANCE
from podyard.model.node import Node
from podyard.model.planning import PLANS, SET_LABEL, TRIGGERS, Trigger
from podyard.model.pod import Pod
from podyard.settings.schema import Settings
from podyard.simulator.simulation import Simulation
from podyard.simulator.timeline import RUNS_FOR, Timeline
from podyard.text import counted, one_line, printable, some

_WARNINGS_SHOWN = 20
_GROUP_KINDS = tuple(kind for versions in POD_GROUP_VERSIONS.values() for kind in versions)
_LIVE_KINDS = (
    *PLACEMENT_KINDS,
    *POLICY_KINDS,
    JOBS,
    *DEVICE_KINDS,
    *_GROUP_KINDS,
    TRIGGERS,
    PLANS,
)


@click.command()
@click.argument("paths", nargs=-1, metavar="FILE...")
@click.option("--each", is_flag=True, help="Judge every pod alone, and list the nodes it fits.")
@click.option("--timeline", is_flag=True, help="Play the pods through time; report waits and use.")
@click.option("--picture", type=Path, metavar="FILE.svg", help="Draw the timeline's schedule.")
@click.option("--owners", is_flag=True, help="Keep a log's users, and give each group a namespace.")
@click.option("--from-cluster", is_flag=True, help="Lay the files over a live cluster's state.")
@click.option("-n", "--namespace", default="default", help="For objects that name none.")
@options.output
@options.with_settings("--kubeconfig", "--context", "--scheduler-name")
def simulate(
    paths: tuple[str, ...],
    each: bool,
    timeline: bool,
    picture: Path | None,
    owners: bool,
    from_cluster: bool,
    namespace: str,
    output: str,
    settings: Settings,
) -> int:
    """Place manifests offline, and say why the rest would wait.

    Each FILE is YAML or JSON, a folder of such files, or - for standard input. With --timeline,
    one may be a log in the Standard Workload Format. The exit status is 1 if any pod is left
    without a node, or if an object that makes pods could not be read.
    """
    if each and timeline:
        raise BadInput("--each and --timeline cannot be used together")
    if picture and not (timeline and picture.suffix.lower() == ".svg"):
        raise BadInput("--picture needs --timeline, and a name that ends in .svg")
    if picture and not picture.parent.is_dir():  # said now, since a long log takes minutes
        raise BadInput(f"cannot write {picture}: there is no folder {picture.parent}")
    if not paths and not from_cluster:
        if sys.stdin.isatty():
            raise BadInput("give a FILE, a folder, - for standard input, or --from-cluster")
        paths = ("-",)
    gc.disable()  # nearly all that is read is kept to the end, so collecting only costs time
    click.get_current_context().call_on_close(gc.enable)
    warnings: list[str] = []
    logs: list[swf.Log] = []
    found = files.read(paths, warnings, logs if timeline else None)
    if len(logs) > 1:
        raise BadInput(f"give one workload log at a time, not {some([log.name for log in logs])}")
    if owners and not logs:
        raise BadInput("--owners needs --timeline and a log in the Standard Workload Format")
    if logs and not from_cluster and not any(body["kind"] == "Node" for body, _ in found):
        found.append((logs[0].machine(settings.node_selector), files.Origin(logs[0].name)))
    manifests, unread = manifests_of(found, namespace, warnings), passed_over(found)
    del found  # a large dump's raw form need not be kept beside the checked one
    if unread:
        warnings.insert(0, f"cannot tell what pods these would make: {some(unread)}")
    if not manifests and not from_cluster:
        raise BadInput("; ".join(["the input holds nothing to simulate", *warnings[:1]]))
    runtimes = runtime_kinds_for(manifest.body for manifest in manifests)
    live = asyncio.run(_read_cluster(settings, runtimes, warnings)) if from_cluster else {}
    scene = AppliedManifests(manifests, live, settings, warnings)
    if not from_cluster and not any(kind == "Node" for kind, _, _ in scene.objects):
        warnings.append("there is no Node: add `kubectl get nodes -o yaml`, or use --from-cluster")
    if any(isinstance(item, Trigger) for item in scene.objects.values()):
        warnings.append("no planner is called: the engine plans what no SchedulePlan covers")
    warnings += (
        f"Node {item.name} takes no work until {MAINTENANCE} is mended: {item.maintenance_flaw}"
        for item in scene.objects.values()
        if isinstance(item, Node) and item.maintenance_flaw
    )
    if timeline:
        origin = scene.from_its_origin(from_cluster)
        if logs:
            if not from_cluster and not any(isinstance(o, Pod) for o in scene.objects.values()):
                origin = float(int(logs[0].start or origin))
            _add_log(scene, logs[0], origin, settings, "" if owners else namespace)
        return _play(scene, settings, origin, output, picture, warnings, unread)
    simulation = Simulation(settings, scene.objects.values(), scene.refused, scene.now)
    outcomes = simulation.judge_each() if each else simulation.place_all()
    _warn(warnings)
    if output == "json":
        sys.stdout.buffer.writelines(simulate_report.as_json(simulation, outcomes, unread))
    else:
        click.echo("\n".join(simulate_report.as_text(simulation, outcomes)) + _but(unread))
    return int(bool(unread) or any(outcome.node is None for outcome in outcomes))


def _add_log(
    scene: AppliedManifests, log: swf.Log, origin: float, settings: Settings, namespace: str
) -> None:
    nodes = [item for item in scene.objects.values() if isinstance(item, Node)]
    largest = max((node.allocatable.get("cpu", 0) // 1000 for node in nodes), default=0)
    if not largest:
        raise BadInput(f"no Node has a whole CPU for the jobs of {log.name}")
    for pod in log.pods(origin, largest, settings.scheduler_name, namespace):
        scene.objects["Pod", pod.namespace, pod.uid] = pod  # a log may repeat a job's number


def _play(
    scene: AppliedManifests,
    settings: Settings,
    origin: float,
    output: str,
    picture: Path | None,
    warnings: list[str],
    unread: list[str],
) -> int:
    if sum(scene.further.values()) > MAX_NEW_PODS:
        raise BadInput(f"Jobs' completions make more than the limit of {MAX_NEW_PODS:,} pods")
    gc.enable()  # a long run makes much that it does not keep
    timeline = Timeline(
        settings, scene.objects.values(), origin, scene.refused, scene.further, scene.retries
    )
    timeline.play()
    runs = timeline.runs.values()
    if endless := sum(1 for r in runs if r.node and r.ended is None and r.pod.lifetime.ends):
        warnings.append(f"{counted(endless, 'pod')} with no time limit or {RUNS_FOR} never ended")
    _warn(warnings)
    found = timeline_report.report(timeline)
    if output == "json":
        click.echo(msgspec.json.encode(found | {"passedOver": unread}))
    else:
        click.echo("\n".join(timeline_report.as_text(found)) + _but(unread))
    if picture:
        resource, caption = timeline_report.scarcest(found), timeline_report.headline(found)
        try:
            picture.write_bytes(timeline_picture.draw(timeline, resource, caption))
        except OSError as error:
            raise BadInput(f"cannot write {picture}: {error.strerror}") from None
    return int(bool(unread) or any(run.node is None for run in runs))


def _but(unread: list[str]) -> str:
    return f"\nNot simulated, so it may not fit: {printable(some(unread))}." if unread else ""


def _warn(warnings: list[str]) -> None:
    warnings = list(dict.fromkeys(warnings))
    for warning in warnings[:_WARNINGS_SHOWN]:
        click.echo(f"warning: {one_line(warning)}", err=True)
    if len(warnings) > _WARNINGS_SHOWN:
        click.echo(f"warning: and {len(warnings) - _WARNINGS_SHOWN} more", err=True)


async def _read_cluster(settings: Settings, more: Iterable[Kind[Any]], warnings: list[str]) -> Live:
    # Imported here, since it takes longer to load than a small simulation takes to run.
    from podyard.kube.api import Api
    from podyard.kube.errors import ApiError
    from podyard.kube.watch import list_all

    live: dict[Kind[Any], list[Any]] = {}
    async with Api(settings.kubeconfig, settings.context, settings.api, read_only=True) as api:
        for kind in (*_LIVE_KINDS, *more):
            try:
                events, _ = await list_all(api, kind)
            except ApiError as error:
                if kind in (NODES, PODS) or error.status not in (403, 404):
                    raise
                # The server forbids a kind before it says whether there is such a kind.
                if error.status == 403 and _matters(kind, live):
                    warnings.append(f"you may not list {kind.plural}, so they were left out")
                continue
            live[kind] = [event.item for event in events if event.item is not None]
    return live


def _matters(kind: Kind[Any], live: Live) -> bool:
    if kind in DEVICE_KINDS:  # they serve only claims, and resources that no node offers
        if any(pod.devices and pod.devices.claims for pod in live[PODS]):
            return True
        offered = {name for node in live[NODES] for name in node.allocatable}
        return any(name not in offered for pod in live[PODS] for name, _ in pod.shape.requests)
    if kind in (TRIGGERS, PLANS):
        return any(SET_LABEL in pod.labels for pod in live[PODS])
    return kind not in _GROUP_KINDS or any(pod.gang for pod in live[PODS])
