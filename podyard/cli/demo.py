"""`podyard demo` plays a run on a sandbox. Progress goes to stderr and the result to stdout."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import click
from rich.console import Console, Group
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Column, Table

from podyard import logs
from podyard.cli import options
from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.model.quantity import show_amount, to_amount
from podyard.sandbox.cluster import CONTROLLERS
from podyard.sandbox.control_plane import ControlPlane
from podyard.sandbox.demo import DemoState, run_demo
from podyard.sandbox.demo_workload import CPU_NODES, GPU_NODES, LABEL, WORKLOAD
from podyard.sandbox.nodes import GPU, ZONE
from podyard.sandbox.process import interrupt_on_signals
from podyard.sandbox.programs import KUBERNETES_VERSION
from podyard.text import counted, printable

_STATES = ("waiting", "running", "done")
_RESOURCES = {"cpu": "cores", "memory": "memory", GPU: "GPUs"}


@click.command()
@options.output
def demo(output: str) -> None:
    """Watch podyard schedule a mixed workload.

    It starts a sandbox, runs the real daemon on it, shows where the pods went and why one waits,
    and removes everything. No cluster of yours is touched.
    """
    logs.configure("warning", "text")
    interrupt_on_signals()
    errors = Console(stderr=True, markup=False, highlight=False)
    errors.print(f"Starting Kubernetes {KUBERNETES_VERSION} on this machine")
    with ControlPlane(CONTROLLERS) as plane:
        pods, nodes = sum(work.count for work in WORKLOAD), CPU_NODES + GPU_NODES
        errors.print(f"Starting podyard, to place {pods} pods on {nodes} simulated nodes")
        with _progress(errors) as show:
            demo_state = run_demo(plane, show)
    if output == "json":
        click.echo(json.dumps({"pods": [_as_json(pod) for pod in demo_state.pods]}))
    else:
        _print_result(demo_state)


@contextmanager
def _progress(console: Console) -> Iterator[Callable[[DemoState], None]]:
    """Yield a function that shows progress: live on a terminal, or else a line a second."""
    next_line = 1.0

    def print_line(demo_state: DemoState) -> None:
        nonlocal next_line
        if demo_state.seconds >= next_line:
            next_line = int(demo_state.seconds) + 1
            states = Counter(map(_state, demo_state.pods))
            counts = ", ".join(f"{states[state]} {state}" for state in _STATES)
            console.print(f"{int(demo_state.seconds):3} s  {counts}")

    if console.is_interactive:
        with Live(console=console, auto_refresh=False, transient=True) as live:
            yield lambda demo_state: live.update(
                Group("", _work_table(demo_state), "", _use_table(demo_state)), refresh=True
            )
    else:
        yield print_line


def _print_result(demo_state: DemoState) -> None:
    console = Console(markup=False, highlight=False)
    placed = sum(bool(pod.node) for pod in demo_state.pods)
    console.print(Group("", _work_table(demo_state), "", _placement_table(demo_state), ""))
    for pod in demo_state.pods:
        if pod.scheduled:
            console.print(
                f"Why {pod.name} waits, as `kubectl describe pod` tells it:", style="bold"
            )
            why = printable(f"{pod.scheduled.reason}: {pod.scheduled.message}")
            console.print(Padding(why, (0, 0, 1, 2), expand=False))
    console.print(
        f"{placed} of {len(demo_state.pods)} pods were placed; no node was over-committed."
    )
    console.print("To try your own, run `podyard sandbox`.")


def _work_table(demo_state: DemoState) -> Table:
    table = _table("work", "each pod asks for", *(Column(s, justify="right") for s in _STATES))
    for work in WORKLOAD:
        states = Counter(map(_state, demo_state.pods_of(work)))
        amounts = {name: to_amount(name, quantity) for name, quantity in work.requests.items()}
        asks = ", ".join(filter(None, [_size(amounts), work.note]))
        table.add_row(work.name, asks, *(str(states[state] or "") for state in _STATES))
    return table


def _use_table(demo_state: DemoState) -> Table:
    table = _table("node", *(f"{title} in use" for title in _RESOURCES.values()))
    for node in demo_state.nodes:
        used: Counter[str] = Counter()
        for pod in _pods_on(node, demo_state):
            if pod.occupies_node:
                used.update(dict(pod.shape.requests))
        bars = [
            ProgressBar(capacity, used[name], 18, complete_style="cyan", finished_style="cyan")
            for name in _RESOURCES
            if (capacity := node.allocatable.get(name))
        ]
        table.add_row(node.name, *bars)
    return table


def _placement_table(demo_state: DemoState) -> Table:
    table = _table("node", "zone", Column("size", no_wrap=True), "pods that went there")
    for node in demo_state.nodes:
        counts = Counter(pod.labels[LABEL] for pod in _pods_on(node, demo_state))
        went = ", ".join(f"{count} {name}" for name, count in counts.most_common())
        table.add_row(node.name, node.labels[ZONE], _size(node.allocatable), went)
    return table


def _table(*columns: str | Column) -> Table:
    table = Table(*columns, box=None, pad_edge=False)
    for column in table.columns:
        column.header = str(column.header).upper()
    return table


def _pods_on(node: Node, demo_state: DemoState) -> list[Pod]:
    return [pod for pod in demo_state.pods if pod.node == node.name]


def _size(amounts: Mapping[str, int]) -> str:
    words = [counted(amounts["cpu"] // 1000, "core"), show_amount("memory", amounts["memory"])]
    return ", ".join([*words, counted(amounts[GPU], "GPU")] if GPU in amounts else words)


def _state(pod: Pod) -> str:
    return "done" if pod.finished else "running" if pod.node else "waiting"


def _as_json(pod: Pod) -> dict[str, str | None]:
    return {
        "namespace": pod.namespace,
        "name": pod.name,
        "node": pod.node or None,
        "reason": pod.scheduled.message if pod.scheduled else None,
    }
