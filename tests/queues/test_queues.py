"""Jobs, the ledger and the roster, on fakeredis."""

import asyncio
import json
from queue import SimpleQueue

import fakeredis
import pytest
import redis
import rq

from podyard.broker import ledger, worker_registry
from podyard.broker.connection import (
    Broker,
    RedisDown,
    WrongRedis,
    check_identity,
    mark_as_ours,
    ping,
)
from podyard.broker.jobs import Sender, TaskMessage, rq_queue
from podyard.broker.listener import Listener, interrupt
from podyard.daemon.core import dispatch
from podyard.daemon.core.dispatch import Dispatcher, Loss, TaskFailed, Work
from podyard.daemon.leader.leadership import LeaseHandover, NoElection
from podyard.tasks import until
from podyard.workers.task import Task

POD = ledger.PodRef("uid-1", "default/a", "node")
ECHO = Task("echo", "bind", None, int, int)


@pytest.fixture
def server():
    return fakeredis.FakeServer()


@pytest.fixture
def store(server, monkeypatch):
    monkeypatch.setattr(
        redis.Redis, "from_url", lambda *_, **__: fakeredis.FakeRedis(server=server)
    )
    return Broker("redis://user:secret@redis.test/0?password=secret", "podyard", "cluster-a")


@pytest.fixture
def deliveries(store):
    received = SimpleQueue()
    listener = Listener(store, "bind", "worker-1", received.put)
    listener.accepting.set()
    listener.start()
    yield received
    listener.stopping.set()
    interrupt(store, [listener])


def send(store, job="job-1"):
    order = TaskMessage(
        job,
        "bind",
        [1],
        "bind default/a",
        "leader",
        "digest",
        ledger.LedgerEntry("bind", (POD,), 0),
    )
    Sender(store, ["bind"]).send(store, order)


def test_a_task_is_json_and_is_written_with_its_ledger_entry(store):
    send(store)
    found = ledger.snapshot(store, ["bind"])
    assert found.queued == {"bind": ["job-1"]}
    assert found.entries == {"job-1": ledger.LedgerEntry("bind", (POD,), 0)}
    assert not found.taken
    [job] = rq_queue(store, "bind").jobs
    assert (job.origin, job.description) == ("podyard.bind", "bind default/a")
    assert json.loads(job.data)[2] == [[1]]


def test_a_task_is_taken_by_a_named_worker_and_leaves_nothing_once_settled(store, deliveries):
    send(store)
    delivery = deliveries.get(timeout=30)
    assert (delivery.task, delivery.payload, delivery.settings) == ("bind", [1], "digest")
    assert ledger.snapshot(store, ["bind"]).taken["job-1"].worker == "worker-1"

    ledger.settle(store, delivery.reply_to, ledger.Reply("job-1", result=7))
    assert ledger.next_replies(store, "leader") == [ledger.Reply("job-1", result=7)]
    found = ledger.snapshot(store, ["bind"])
    assert (found.entries, found.taken, found.queued) == ({}, {}, {"bind": []})
    assert asyncio.run(until(lambda: not store.client.keys("*job-1*"), 30))


def test_a_task_cannot_name_a_function_or_a_callback(store, deliveries, tmp_path):
    queue = rq_queue(store, "bind")
    callback = rq.Callback("os.abort")
    queue.enqueue("os.mkdir", str(tmp_path / "made"), on_success=callback, on_failure=callback)
    store.client.hset("rq:job:garbled", mapping={"data": b"\x80\x04pickle", "origin": queue.name})
    store.client.rpush(queue.key, "garbled", "missing")
    send(store)
    assert deliveries.get(timeout=30).id == "job-1"
    assert not (tmp_path / "made").exists()


def test_the_redis_of_another_cluster_is_refused(store):
    assert not check_identity(store)
    assert mark_as_ours(store)
    assert not mark_as_ours(store)
    store.cluster = "cluster-b"
    with pytest.raises(WrongRedis, match="of another cluster"):
        mark_as_ours(store)


def test_an_outage_is_named_without_the_password(store, server):
    server.connected = False
    with pytest.raises(RedisDown, match=r"cannot use Redis at redis://redis\.test/0: ") as caught:
        asyncio.run(store.run(ping))
    assert "secret" not in str(caught.value)


def test_workers_are_judged_by_their_heartbeats_and_their_counts_add_up(store):
    series = worker_registry.Series("things", "Things.", (("kind", "a"),))
    assert worker_registry.beat(store, "early", "digest", False, {}) is None
    mark_as_ours(store)
    worker_registry.publish_settings(store, "digest")
    for worker in ("one", "two"):
        assert worker_registry.beat(store, worker, "digest", False, {series: 2}) == "digest"
    long_ago = store.client.time()[0] - worker_registry.SILENT_SECONDS - 1
    store.client.hset(store.key("workers"), "two", json.dumps({"beat": long_ago, "settings": ""}))
    found = worker_registry.read(store)
    assert (list(found.alive), found.silent) == (["one"], ["two"])
    assert worker_registry.counts(store) == {series: 4}


async def dispatcher_for(store, folder):
    leadership = NoElection(folder, LeaseHandover(clean=True))
    await leadership.acquire()
    dispatcher = Dispatcher(store, "digest", leadership)
    dispatcher.problem = None
    return dispatcher, leadership


async def next_job(dispatcher, seen):
    def new():
        return [job for job, sent in dispatcher.sent.items() if sent.enqueued and job not in seen]

    assert await until(new, 30)
    seen.extend(new())
    return seen[-1]


def test_lost_work_is_checked_again_and_a_late_reply_is_ignored(store, tmp_path):
    async def story():
        dispatcher, _ = await dispatcher_for(store, tmp_path)
        replies, seen = asyncio.create_task(dispatcher.read_replies(lambda: None)), []
        doing = asyncio.create_task(dispatcher.do(ECHO, Work(1), lambda loss: Work(2)))
        dispatcher.give_up(await next_job(dispatcher, seen), Loss("stale", "worker gone"))
        await next_job(dispatcher, seen)
        for job in rq_queue(store, "bind").jobs:
            ledger.settle(store, job.kwargs["reply_to"], ledger.Reply(job.id, job.args[0]))
        assert await doing == 2
        replies.cancel()

    asyncio.run(story())


def test_after_fifteen_failures_a_task_lands_in_the_failed_registry(store, tmp_path):
    async def story():
        dispatcher, _ = await dispatcher_for(store, tmp_path)
        notices, seen = [], []
        dispatcher.on_failure.append(notices.append)
        doing = asyncio.create_task(dispatcher.do(ECHO, Work(1, [POD])))
        for _ in range(dispatch.MAX_FAILURES):
            job = await next_job(dispatcher, seen)
            dispatcher.sender.drop(store, job)
            dispatcher.give_up(job, Loss("stale", "worker gone"))
        with pytest.raises(TaskFailed):
            await doing
        assert notices == [f"job {job} (echo default/a) failed 15 times: worker gone"]
        return job

    last = asyncio.run(story())
    queue = rq_queue(store, "bind")
    assert (queue.job_ids, queue.failed_job_registry.get_job_ids()) == ([], [last])
    assert queue.fetch_job(last).latest_result().exc_string == "worker gone"


def test_nothing_is_enqueued_without_the_lease(store, tmp_path):
    async def story():
        dispatcher, leadership = await dispatcher_for(store, tmp_path)
        leadership.leading = False
        tries = []
        doing = asyncio.create_task(
            dispatcher.do(ECHO, Work(1), lambda _: tries.append(1) or Work(1))
        )
        assert await until(lambda: len(tries) > 1, 30)
        assert not store.client.keys()
        leadership.leading = True
        await next_job(dispatcher, [])
        doing.cancel()

    asyncio.run(story())
