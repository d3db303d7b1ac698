"""Pods that wait cost nothing while nothing changes, and are looked at again when it does."""

from msgspec.structs import replace

from tests.builders import node, pod
from tests.pure.yard import scheduler_with


def test_writing_why_a_pod_waits_is_no_change_of_the_cluster():
    scheduler = scheduler_with([node("a", "4")], [pod("large", "8")])
    before = scheduler._backlog.pod_changes
    told = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    said = pod("large", "8", status=told)
    scheduler.observe(
        replace(scheduler.view.pending[said.uid], version=said.version, scheduled=said.scheduled)
    )
    assert said.scheduled
    assert scheduler._backlog.pod_changes == before
    scheduler.observe(pod("other", "1", nodeName="a"))
    assert scheduler._backlog.pod_changes == before + 1
