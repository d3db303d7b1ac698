"""The benchmark still runs. At this size its figures mean nothing, and none is judged."""

import json
import re
from contextlib import asynccontextmanager, nullcontext

from click.testing import CliRunner

from benchmarks import __main__ as main
from benchmarks.cluster import Cluster
from benchmarks.parts import races
from podyard.sandbox.cluster import administrator, create_all


def test_the_benchmark_races_both_schedulers_and_the_floor(
    control_plane, kube, monkeypatch, tmp_path
):
    @asynccontextmanager
    async def reloaded(workload):  # starting four new planes would take most of the time
        kube.wipe()
        async with administrator(control_plane) as api:
            await create_all(api, workload.nodes + workload.pods)
            yield Cluster(control_plane, api)

    monkeypatch.setattr(races, "snapshot", nullcontext)
    monkeypatch.setattr(races, "restored", reloaded)
    monkeypatch.setattr(main, "interrupt_on_signals", lambda: None)
    flags = ["plain", "--nodes=4", "--pods=32", "--runs=1", f"--results={tmp_path}"]
    result = CliRunner().invoke(main.bench, flags, catch_exceptions=False)

    assert result.exit_code == 0, result.output
    audited = re.findall(r"(\S+), 1: 32 pods in \S+ s, audited", result.stdout)
    assert audited == ["podyard", "kube-scheduler", "floor"]
    assert re.search(r"against kube-scheduler's +\S+ times +target: at least 2.50", result.stdout)
    (run,) = json.loads((tmp_path / "plain.json").read_text())["runs"]["podyard"]
    ours = {"supervisor", "worker 1", "worker 2", "Redis"}
    assert run["memory"].keys() == ours
    assert run["cpu"].keys() == ours | {"kube-apiserver", "etcd", "benchmark"}
