"""The history of jobs, on fakeredis."""

import fakeredis
import pytest

from podyard.broker.connection import Broker
from podyard.history import jobs
from podyard.history.jobs import Change
from podyard.model.job_status import JobRecord, JobStatus

PLENTY = 2**30


@pytest.fixture
def store():
    store = Broker("redis://127.0.0.1", "podyard", "cluster")
    store.client = fakeredis.FakeRedis()
    return store


def change(name, ended=None, namespace="lab", state="succeeded", newest=0, uid=None):
    job = JobStatus(
        namespace=namespace, name=name, kind="Job", uid=uid or name, state=state, submitted=""
    )
    return Change(f"{namespace}/{job.uid}", JobRecord(job), newest, ended)


def names(broker, namespace="", after="", most=1000):
    return [job.name for _, job in jobs.page(broker, namespace, after, most)]


def test_ended_jobs_are_paged_newest_first_and_found_by_name(store):
    odd = change("a b/c\n", 25)
    again = change("a", 40, uid="second", state="failed")
    jobs.save(
        store, [change("a", 10), change("b", 30), change("c", 20, "lab-2"), odd, again], 0, PLENTY
    )
    assert names(store) == ["a", "b", "a b/c\n", "c", "a"]
    assert names(store, "lab-2") == ["c"]
    cursor, _ = jobs.page(store, "lab", "", 2)[-1]
    assert names(store, "lab", cursor) == ["a b/c\n", "a"]
    assert [each.job.uid for each in jobs.named(store, "lab", "a")] == ["second", "a"]
    assert jobs.named(store, "lab", "a", "second") == [again.record]
    assert jobs.named(store, "lab-2", "a", "second") == []


def test_the_first_end_stands_unless_the_job_has_a_new_pod_after_it(store):
    jobs.save(store, [change("a")], 0, PLENTY)
    assert list(jobs.read_live(store, 0)[1]) == ["lab/a"]
    jobs.save(store, [change("a", 10), change("a", 11, state="cancelled"), change("a")], 0, PLENTY)
    assert [each.job.state for each in jobs.named(store, "lab", "a")] == ["succeeded"]
    assert jobs.read_live(store, 0) == (0, {})
    jobs.save(store, [change("a", newest=12)], 0, PLENTY)
    assert (names(store), list(jobs.read_live(store, 0)[1])) == ([], ["lab/a"])


def test_age_drops_the_oldest_and_size_drops_from_the_largest_namespace(store):
    flood = [change(f"f{n}", 100 + n, "flood") for n in range(50)]
    jobs.save(store, [change("old", 5), change("kept", 20), *flood], 10, 12_000)
    assert names(store, "lab") == ["kept"]
    assert 5 < len(kept := names(store, "flood")) < 15
    assert kept[0] == "f49"
    jobs.save(store, [], 1000, PLENTY)
    assert store.client.keys() == []
