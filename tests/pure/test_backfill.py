"""The reservation, the pods that may backfill, and estimates of when a pod starts."""

import random
from datetime import UTC, datetime

import msgspec
import pytest
from msgspec.structs import replace

from podyard.model.job import Job
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.journal import Journal, replay
from podyard.scheduler.values.allocation import Deadline
from podyard.scheduler.values.explanation import as_date
from podyard.scheduler.values.journal import JournalPage
from podyard.settings.shares import BackfillSettings, Share
from tests.builders import node, pod
from tests.pure.asking import answer, explain
from tests.pure.yard import HOST, affinity, member_of, scheduler_with, selecting, settle

NOW = 1_800_000_000


def task(name, cpu="1", *, limit=None, stated=None, on=None, age=0, metadata=None, **spec):
    """Return a batch pod. One that is `on` a node has run there for `age`."""
    at = datetime.fromtimestamp(NOW - age, UTC).isoformat()
    annotations = {"podyard/time-limit": stated} if stated else {}
    metadata = {"creationTimestamp": at, "annotations": annotations, **(metadata or {})}
    spec = {"restartPolicy": "Never", "activeDeadlineSeconds": limit, **spec}
    status = {"startTime": at} if on else {}
    return pod(name, cpu, metadata=metadata, nodeName=on or "", status=status, **spec)


def gang(size, cpu, age=100, minimum=None):
    marks = {
        "labels": {"podyard/gang": "g"},
        "annotations": {"podyard/min-members": str(minimum or size)},
    }
    return [task(f"g{i}", cpu, age=age, metadata=marks) for i in range(size)]


def big():
    return task("big", "4", age=100, limit=50)


def at(scheduler, seconds, *pods):
    """Return what is placed once so long has passed and these pods have come."""
    scheduler._cluster.now = NOW + seconds
    for each in pods:
        scheduler.observe(each)
    scheduler._backfill.review()
    return settle(scheduler)


def busy(*pods, nodes="a", **settings):
    scheduler = scheduler_with(map(node, nodes), pods, **settings)
    assert at(scheduler, 0) == {}
    return scheduler


def reservation(scheduler):
    reservation = next(iter(scheduler.view.reservations), None)
    return reservation and (
        "".join(sorted(reservation.nodes)),
        reservation.start and reservation.start - NOW,
    )


def test_the_node_that_frees_soonest_is_reserved_once_a_pod_has_waited():
    first = task("b1", "2", on="b", limit=300)
    running = [task("a1", on="a", limit=900), first, task("b2", on="b", limit=50)]
    scheduler = busy(*running, task("big", "4", age=59), nodes="ab")
    assert reservation(scheduler) is None
    at(scheduler, 1)
    assert reservation(scheduler) == ("b", 300)
    assert at(scheduler, 2, *(task(f"s{i}") for i in range(5))) == {"s0": "a", "s1": "a", "s2": "a"}
    scheduler.forget(running[2])
    assert at(scheduler, 50) == {}
    scheduler.forget(first)
    assert at(scheduler, 60) == {"big": "b"}


@pytest.mark.parametrize("cpus", [1, 2, 4])
def test_among_many_nodes_too(cpus):
    rng = random.Random(cpus)
    limits = {f"n{i}": sorted(rng.sample(range(1, 10**6), 4)) for i in range(120)}
    running = [task(f"{n}-{limit}", on=n, limit=limit) for n in limits for limit in limits[n]]
    best = min(limits, key=lambda name: limits[name][cpus - 1])
    scheduler = busy(*running, task("waiting", str(cpus), age=100), nodes=limits)
    assert reservation(scheduler) == (best, limits[best][cpus - 1])


@pytest.mark.parametrize(
    ("fields", "written"),
    [
        ({"limit": 600}, ()),
        ({"limit": 601}, None),
        ({}, None),
        ({"priority": 1}, ()),
        ({"priority": -1}, None),
        ({"stated": "9m59.5s"}, (Deadline(600),)),
        ({"stated": "11m"}, None),
        ({"stated": "1m", "limit": 9000}, (Deadline(60),)),
        ({"stated": "1m", "limit": 500}, ()),
        ({"stated": "1m", "priority": 1}, ()),
        ({"stated": "soon"}, None),
        ({"stated": "0"}, None),
    ],
)
def test_only_what_ends_in_time_backfills(fields, written):
    scheduler = busy(task("old", on="a", limit=600), big())
    at(scheduler, 0, task("late", **fields))
    allocation = scheduler._cluster.allocations.get("late")
    assert (allocation and allocation.grants) == written


def test_an_annotation_is_not_trusted_if_it_could_not_be_enforced():
    scheduler = busy(task("old", on="a", limit=600), big())
    scheduler.allow_deadlines(unless="no permission")
    late = task("late", stated="1s")
    assert at(scheduler, 0, late) == {}
    assert explain(scheduler, late).facts[-2:] == (
        "a is reserved for default/big; only a time limit under 10m may backfill",
        "its annotation podyard/time-limit cannot be relied on: no permission",
    )


def test_a_jobs_deadline_counts_for_its_pods_whenever_it_is_seen():
    def of(job):
        return {"ownerReferences": [{"kind": "Job", "name": job, "uid": job, "controller": True}]}

    scheduler = busy(task("old", on="a", metadata=of("long")), big())
    assert at(scheduler, 0, task("plain"), task("late", metadata=of("short"))) == {}
    assert at(scheduler, 0, Job("long", "default", "long", 1, 700, NOW - 100)) == {}
    assert reservation(scheduler) == ("a", 600)
    assert at(scheduler, 0, Job("short", "default", "short", 1, 600, NOW)) == {"late": "a"}


def test_behind_a_pod_with_no_limit_there_is_no_estimate_and_no_backfill():
    waiting = big()
    scheduler = busy(task("old", on="a"), waiting)
    assert reservation(scheduler) == ("a", None)
    assert at(scheduler, 0, task("late", limit=1)) == {}
    assert explain(scheduler, waiting).estimated_start is None


@pytest.mark.parametrize(
    ("pods", "settings"),
    [
        ([task("old", on="a", restartPolicy="Always"), big()], {}),
        ([task("old", on="a", limit=9), task("vast", "5", age=100)], {}),
        ([task("old", on="a", limit=9), task("picky", age=100, nodeSelector={"x": "y"})], {}),
        ([task("old", on="a", limit=9), *gang(2, "2", minimum=3)], {}),
        ([task("old", on="a", limit=9), big()], {"shares": {"default": Share(caps={"cpu": "4"})}}),
        ([task("old", on="a", limit=9), big()], {"backfill": BackfillSettings(max_share=0.9)}),
    ],
)
def test_nothing_is_reserved_in_vain(pods, settings):
    assert reservation(busy(*pods, **settings)) is None


def test_what_can_never_fit_does_not_keep_the_next_from_a_reservation():
    scheduler = busy(task("old", on="a", limit=9), task("vast", "5", age=200), big())
    assert scheduler.view.reservations[0].pods == {"big"}


def test_a_host_port_is_waited_for_like_capacity():
    ports = {"containers": [{"name": "main", "ports": [{"hostPort": 80}]}]}
    running = [task("first", on="a", limit=10), task("holder", on="a", limit=70, **ports)]
    assert reservation(busy(*running, task("next", age=100, **ports))) == ("a", 70)


def test_an_overrun_only_moves_the_estimate():
    scheduler = busy(
        task("old", on="a", stated="10s"), task("b1", on="b", limit=100), big(), nodes="ab"
    )
    at(scheduler, 30)
    assert reservation(scheduler) == ("a", 50)
    at(scheduler, 70)
    assert reservation(scheduler) == ("b", 100)


@pytest.mark.parametrize(("most", "reserved"), [(0.5, ("bd", 200)), (0.49, None)])
def test_a_gang_gets_the_nodes_that_free_soonest_within_the_cap(most, reserved):
    limits = {"a": 900, "b": 200, "c": 500, "d": 100}
    running = [task(name, "3", on=name, limit=limit) for name, limit in limits.items()]
    scheduler = busy(
        *running, *gang(4, "2"), nodes=limits, backfill=BackfillSettings(max_share=most)
    )
    assert reservation(scheduler) == reserved
    if reserved:
        scheduler.forget(running[3])
        assert at(scheduler, 100, task("long", "2"), task("short", "2", limit=99)) == {"short": "d"}
        scheduler.forget(running[1])
        scheduler.forget(scheduler.view.pending["short"])
        assert at(scheduler, 200).keys() == {"g0", "g1", "g2", "g3"}


def test_only_a_higher_priority_takes_a_reservation_away():
    scheduler = busy(task("old", on="a", limit=600), big())
    at(scheduler, 0, task("poorer", "4", age=500, metadata={"namespace": "other"}))
    assert scheduler.view.reservations[0].pods == {"big"}
    at(scheduler, 0, task("urgent", "4", age=60, priority=1, preemptionPolicy="Never"))
    assert scheduler.view.reservations[0].pods == {"urgent"}


def test_a_floods_old_pods_do_not_reserve_ahead_of_a_smaller_share():
    running = [task(f"r{i}", "2", on="a", limit=10) for i in range(2)]
    newcomer = task("new", "2", metadata={"namespace": "other"})
    scheduler = busy(*running, *(task(f"f{i}", "2", age=500) for i in range(3)), newcomer)
    scheduler.forget(running[0])
    assert at(scheduler, 10) == {"new": "a"}


def test_the_next_in_the_queue_reserves_before_later_work_takes_its_capacity():
    running = [task(name, on=name, limit=limit) for name, limit in (("a", 10), ("b", 900))]
    scheduler = busy(*running, big(), task("next", "4", age=90), nodes="ab")
    scheduler.forget(running[0])
    assert at(scheduler, 10, task("small")) == {"big": "a", "small": "b"}
    assert reservation(scheduler) == ("a", 60)


def test_estimates_come_from_limits_and_respect_the_reservation():
    waiting, late = big(), task("late")
    scheduler = busy(
        task("old", "2", on="a", limit=600), task("brief", on="a", limit=30), waiting, late
    )
    assert explain(scheduler, waiting).estimated_start == as_date(NOW + 600)
    assert explain(scheduler, late).estimated_start == as_date(NOW + 650)

    copy = Cluster(scheduler._cluster.settings)
    for page in scheduler._cluster.index(Journal).begin():
        replay(copy, msgspec.json.decode(msgspec.json.encode(page), type=JournalPage))
    copy.now = NOW

    def check(**request):
        found = answer(copy, msgspec.json.encode(request).decode())
        return found.verdict, found.estimated_start

    assert check(cores=1, time="10m") == ("now", None)
    assert check(cores=1, time="11m") == ("later", as_date(NOW + 650))
    assert check(cores=1, count=2, time="5m") == ("later", as_date(NOW + 30))


def test_an_allocation_made_before_the_reservation_stands():
    scheduler = busy(task("old", on="a", limit=600))
    small = task("small")
    at(scheduler, 0, small)
    at(scheduler, 1, big())
    scheduler.observe(replace(small, version=small.version + 1))
    assert scheduler.still_allowed("small")


@pytest.mark.parametrize("metadata", [{}, member_of("late", 1)])
def test_nobody_is_evicted_for_backfill_whose_limit_may_stop_fitting(metadata):
    running = [
        task("long", "2", on="a", limit=300, priority=9),
        task("low", "2", on="a", limit=200),
    ]
    holder = task("big", "4", age=100, priority=1)
    scheduler = busy(*running, holder)
    assert at(scheduler, 0, task("late", "2", limit=290, priority=1, metadata=metadata)) == {}
    assert not scheduler._cluster.pending_eviction
    scheduler.forget(holder)
    assert settle(scheduler) == {"late": "a"}


def never_fitting_gang(number, together):
    """Return two pods of over 3 CPUs that must share a node of 4."""
    marks = member_of(f"never{number}", 2, HOST if together == "by topology" else None)
    near = affinity([selecting(marks["labels"], HOST)]) if together == "by affinity" else {}
    cpu = f"{3000 + number}m"
    return [task(f"n{number}-{i}", cpu, age=500, metadata=marks, **near) for i in range(2)]


@pytest.mark.parametrize("together", ["by topology", "by affinity"])
def test_gangs_that_never_fit_keep_nobody_from_a_reservation(together):
    names = [f"x{i:02}" for i in range(40)]
    running = [task(f"{n}-{i}", "500m", on=n, limit=100 + i) for n in names for i in range(8)]
    hopeless = [each for number in range(14) for each in never_fitting_gang(number, together)]
    scheduler = scheduler_with(map(node, names), [*running, *hopeless, big()])
    scheduler._cluster.now = NOW
    assert settle(scheduler) == {}
    assert [each.key for each in scheduler.view.reservations] == ["big"]
    at(scheduler, 31)  # they are all due another look, which must not cost it its place
    assert [each.key for each in scheduler.view.reservations] == ["big"]
    assert len(scheduler._cluster.bound) == len(running)


@pytest.mark.parametrize("limit", [None, 600])
def test_an_expired_gang_does_not_reserve_behind_its_own_members(limit):
    member = task("member", "2", on="a", limit=limit, metadata=member_of("g", 2))
    missing = task("missing", "2", age=100, metadata=member_of("g", 2))
    service = task("service", "2", on="a", restartPolicy="Always")
    scheduler = scheduler_with([node("a", "5")], [member, service, missing])
    settle(scheduler)
    scheduler.expire_gangs()
    assert at(scheduler, 0, task("small")) == {"small": "a"}
    assert reservation(scheduler) is None
