"""Pods that wait cost nothing while nothing changes, and are looked at again when it does."""

import asyncio

from msgspec.structs import replace

from podyard.scheduler.queries.check import shortages
from podyard.scheduler.queries.check.shortages import Shortages
from tests.builders import node, node_manifest, pod, pod_manifest
from tests.pure.host import Host
from tests.pure.yard import scheduler_with

DAEMON_SET = {
    "ownerReferences": [{"kind": "DaemonSet", "name": "d", "uid": "d", "controller": True}]
}


def test_a_shortage_is_worked_out_again_only_when_its_grounds_change(monkeypatch):
    asked, real = [], shortages.never_fits
    monkeypatch.setattr(shortages, "never_fits", lambda *each: asked.append(each) or real(*each))
    scheduler, large = scheduler_with([node("a", "4")]), pod("large", "4")
    known = Shortages(scheduler.cluster)
    assert known.of(large) is None
    scheduler.observe(pod("passing", "1", nodeName="a"))
    assert known.of(replace(large, version=large.version + 1)) is None
    assert known.of(pod("twin", "4")) is None
    assert len(asked) == 1

    agent = pod("agent", "1", nodeName="a", metadata=DAEMON_SET)
    scheduler.observe(agent)
    assert "the largest that would fit is 3" in known.of(large)
    scheduler.forget(agent)
    assert known.of(large) is None
    resized = replace(large, shape=pod("larger", "5").shape)
    assert "5 asked" in known.of(resized)
    scheduler.observe(node("b", "8"))
    assert known.of(resized) is None


def test_writing_why_a_pod_waits_is_no_change_of_the_cluster():
    scheduler = scheduler_with([node("a", "4")], [pod("large", "8")])
    before = scheduler.pod_changes
    told = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    said = pod("large", "8", status=told)
    scheduler.observe(
        replace(scheduler.pending[said.uid], version=said.version, scheduled=said.scheduled)
    )
    assert said.scheduled
    assert scheduler.pod_changes == before
    scheduler.observe(pod("other", "1", nodeName="a"))
    assert scheduler.pod_changes == before + 1


def test_the_reasons_of_every_parked_pod_are_brought_up_to_date(tmp_path):
    names = [f"large-{n}" for n in range(100)]
    waiting = [
        pod_manifest(name, f"{5000 + n}m", requests={"memory": "1Gi"})
        for n, name in enumerate(names)
    ]

    async def scenario():
        async with Host(
            tmp_path, [node_manifest("a", allocatable={"memory": "1Gi"}), *waiting]
        ) as h:

            def all_lack(resource):
                waits = map(h.scheduler.wait_of, names)
                return all(wait and f"Insufficient {resource}" in wait.message for wait in waits)

            await h.wait_for(lambda: all_lack("cpu"))
            assert not all_lack("memory")
            h.show(pod_manifest("tenant", "1", requests={"memory": "1Mi"}, nodeName="a"))
            await h.wait_for(lambda: all_lack("memory"))

    asyncio.run(scenario())
