"""Which pods are stuck, and which of those `monitor.deleteStuck` deletes."""

import asyncio
import json
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from podyard.broker.connection import Broker
from podyard.daemon.controllers.outcomes.monitor import Monitor
from podyard.daemon.controllers.outcomes.stuck import StuckPods
from podyard.daemon.core.context import DaemonContext
from podyard.kube.errors import ApiError
from podyard.kube.watch import WatchEvent
from podyard.model.duration import Duration
from podyard.settings.monitor import MonitorSettings
from podyard.settings.schema import Settings
from podyard.text import timestamp
from podyard.workers.tasks.alive import DELETE_STUCK
from tests.builders import container, node_manifest, pod_manifest, stored
from tests.pure.yard import member_of
from tests.storage_builders import claim, mounts, storage_class, volume


class Watch:
    """The monitor over a cluster of two 4-CPU nodes, with `deleteStuck` on and a clock to wind."""

    def __init__(self, monkeypatch):
        self.now = time.time()
        monkeypatch.setattr(time, "time", lambda: self.now)
        self.events, self.deleted, self.notices = [], [], []
        settings = Settings(monitor=MonitorSettings(stuck_after=Duration(300), delete_stuck=True))
        leadership = SimpleNamespace(on_change=lambda _: None, valid=True, paused=False)
        store = Broker("unix:///never-opened", "podyard", "")
        self.context = context = DaemonContext(settings, None, store, leadership)
        context.dispatcher.do, context.dispatcher.problem, context.fenced = self._work, None, True
        for informer in context.informers.values():
            informer.problem = None
        notices = SimpleNamespace(
            post=lambda kind, reason, *_, **__: self.notices.append(reason),
            rearm=lambda _: None,
            subject=lambda uid: uid,
        )
        self.monitor = Monitor(context, notices)
        self.monitor.leading = True
        self._stuck = StuckPods(context, self.monitor, notices, SimpleNamespace(is_restored=True))
        self._manifests = {}
        self.show(node_manifest("a"), node_manifest("b"))

    def show(self, *manifests, deleted=False):
        for manifest in manifests:
            self._manifests[manifest["metadata"]["name"]] = manifest
            informer = self.context.informers[manifest["kind"]]
            item = informer.kind.decode(json.dumps(stored(manifest)).encode())
            informer._apply(WatchEvent(item.version, item.uid, item, deleted))

    def event(self, pod, reason, second=0):
        at = f"2026-01-01T00:00:0{second}Z"
        self.events.append({"involvedObject": {"uid": pod}, "reason": reason, "lastTimestamp": at})

    def after(self, seconds=300):
        """Return the reason of each pod that is stuck by then."""

        async def review():
            for step in (0, seconds, 0):
                self.now += step
                self.context.scheduler.update_queue()
                await self._stuck._review_all()
                await self._stuck._tasks.wait()

        asyncio.run(review())
        return {uid: w.stuck.reason for uid, w in self.monitor.watched.items() if w.stuck}

    async def _work(self, task, work, recheck=None):
        if task is not DELETE_STUCK:
            return await task.run(SimpleNamespace(api=self), work.payload)
        self.deleted.append(work.payload.name)
        manifest = self._manifests[work.payload.name]
        manifest["metadata"]["deletionTimestamp"] = timestamp()
        self.show(manifest, deleted=True)
        return ""

    async def call(self, method, path, query, tries):
        """List the events, one to a page."""
        if self.events is None:
            raise ApiError(403, "forbidden")
        at = int(query.get("continue", 0))
        more = {"continue": str(at + 1)} if at + 1 < len(self.events) else {}
        return json.dumps({"metadata": more, "items": self.events[at : at + 1]}).encode()


@pytest.fixture
def watch(monkeypatch):
    return Watch(monkeypatch)


def pending(name, cpu="1", reason="Unschedulable", **fields):
    condition = {"type": "PodScheduled", "status": "False", "reason": reason}
    return pod_manifest(name, cpu, status={"conditions": [condition]}, **fields)


def members(count, minimum, cpu="1", **fields):
    return [pending(f"m{n}", cpu, metadata=member_of("g", minimum), **fields) for n in range(count)]


def being_set_up(name, started=None):
    status = {"conditions": [{"type": "PodReadyToStartContainers", "status": "False"}]}
    return pod_manifest(name, nodeName="a", status=status | {"startTime": started or timestamp()})


def test_a_gang_that_can_never_fit_is_deleted_whole(watch):
    first, *rest = members(3, 3, "4")
    watch.show(first)
    assert watch.after(100) == {}
    watch.show(*rest)
    assert watch.after(299) == {}
    watch.after(1)
    assert sorted(watch.deleted) == ["m0", "m1", "m2"]
    assert set(watch.notices) == {"NeverFits"}


def test_waiting_for_capacity_or_for_gated_members_is_not_stuck(watch):
    gated = pending("gated", metadata=member_of("g", 2), reason="SchedulingGated")
    gated["spec"]["schedulingGates"] = [{"name": "quota"}]
    busy = [pod_manifest(f"on-{node}", "4", nodeName=node) for node in "ab"]
    whole = [pending(name, "4", metadata=member_of("h", 2)) for name in "xy"]
    watch.show(*busy, *whole, *members(1, 2), gated, pending("lone", "4"))
    assert watch.after(9999) == {}


def test_a_gang_that_lacks_members_is_stuck_until_they_come(watch):
    gang = members(4, 4)
    watch.show(*gang[:2])
    assert watch.after(299) == {}
    assert watch.after(1) == {"m0": "GangIncomplete", "m1": "GangIncomplete"}
    watch.show(*gang[2:])
    assert (watch.after(), watch.deleted) == ({}, [])


@pytest.mark.parametrize(
    ("metadata", "reason"),
    [
        (member_of("g", "many"), "InvalidGang"),
        ({"labels": {"scheduling.x-k8s.io/pod-group": "absent"}}, "GangIncomplete"),
    ],
)
def test_a_gang_without_a_minimum_is_stuck(watch, metadata, reason):
    watch.show(pending("p", metadata=metadata))
    assert (watch.after(), watch.deleted) == ({"p": reason}, [])


@pytest.mark.parametrize(
    "objects",
    [
        [],
        [claim("data")],
        [claim("data"), storage_class(mode="Immediate")],
        [claim("data"), storage_class(provisioner="kubernetes.io/no-provisioner")],
        [claim("data", bound_to="gone")],
    ],
)
def test_a_claim_that_does_not_come_is_stuck_until_it_does(watch, objects):
    watch.show(*objects, pending("p", reason="WaitingForVolume", volumes=mounts("data")))
    assert watch.after() == {"p": "VolumeUnavailable"}
    watch.show(claim("data", bound_to="disk"), volume("disk"))
    assert (watch.after(), watch.deleted) == ({}, [])


def test_one_members_missing_claim_is_reported_to_the_whole_gang(watch):
    gang = members(2, 2)
    gang[1]["spec"]["volumes"] = mounts("data")
    watch.show(*gang)
    assert watch.after() == {"m0": "VolumeUnavailable", "m1": "VolumeUnavailable"}


def test_waiting_for_a_claim_that_is_in_use_is_not_stuck(watch):
    only = {"accessModes": ["ReadWriteOncePod"]}
    watch.show(claim("data", bound_to="disk", **only), volume("disk", **only))
    watch.show(pod_manifest("user", nodeName="a", volumes=mounts("data")))
    watch.show(pending("p", reason="WaitingForVolume", volumes=mounts("data")))
    assert watch.after() == {}


def test_events_tell_a_failed_setup_from_a_slow_pull(watch):
    watch.show(*map(being_set_up, ["mount", "network", "silent", "pull", "mended"]))
    watch.show(being_set_up("pull-of-hours", started="2020-01-01T00:00:00Z"))
    just_now = datetime.fromtimestamp(watch.now + 290, UTC).isoformat()
    watch.show(being_set_up("young", started=just_now))
    watch.event("mended", "Pulling", 5)
    watch.event("pull", "Pulling")
    watch.event("pull", "DNSConfigForming", 5)
    watch.event("network", "FailedCreatePodSandBox")
    for name in ("mount", "mended"):
        watch.event(name, "FailedMount")
    assert watch.after(299) == {}
    others = {"network": "FailedCreatePodSandBox", "silent": "SetupStalled"}
    assert watch.after(1) == {"mount": "FailedMount", **others}
    watch.event("mount", "Pulling", 9)
    assert (watch.after(0), watch.deleted) == (others, [])


def test_without_the_right_to_list_events_nothing_is_guessed(watch):
    watch.events = None
    watch.show(being_set_up("p"))
    assert watch.after() == {}
    assert set(watch.notices) == {"EventsUnreadable"}


@pytest.mark.parametrize(("lost", "deleted"), [("a", ["p"]), ("ab", [])])
def test_nothing_is_deleted_while_most_nodes_are_out_of_reach(watch, lost, deleted):
    for name in lost:
        node = node_manifest(name)
        node["status"]["conditions"][0]["status"] = "Unknown"
        watch.show(node)
    watch.show(pod_manifest("p", nodeName="a"))
    watch.after()
    assert (watch.notices, watch.deleted) == (["NodeLost"], deleted)


@pytest.mark.parametrize(("state", "deleted"), [("running", ["p"]), ("terminated", [])])
def test_a_pod_that_got_past_staging_is_not_deleted_for_it(watch, state, deleted):
    status = {"initContainerStatuses": [{"name": "receive", "state": {state: {}}}]}
    receive = container("receive", stdin=True)
    watch.show(pod_manifest("p", nodeName="a", initContainers=[receive], status=status))
    watch.monitor.mark_stuck(watch.context.pods.items["p"], "StagingInterrupted", "")
    watch.after(0)
    assert watch.deleted == deleted


def test_no_member_is_deleted_if_one_uses_an_unsupported_feature(watch):
    gang = members(2, 2)
    gang[1]["spec"]["nodePlacement"] = {"near": "storage"}
    watch.show(*gang)
    assert (watch.after(), watch.deleted) == ({"m0": "NeverFits", "m1": "NeverFits"}, [])
    assert "m1" in watch.monitor.watched["m0"].stuck.message
