"""Which pods' ends a start time may count on."""

from msgspec.structs import replace

from tests.pure.test_backfill import NOW, big, busy, reservation, task


def test_no_node_is_reserved_behind_a_pod_that_is_stuck_terminating():
    stuck = replace(task("stuck", "4", on="a"), terminating=True, deletion_due=NOW - 100.0)
    scheduler = busy(stuck, task("timed", "4", on="b", limit=300), big(), nodes="ab")
    assert reservation(scheduler) == ("b", 300)
