"""What the supervisor does about outcomes and notices when Redis or the workers fail it."""

import asyncio
from types import SimpleNamespace

import fakeredis
import pytest

from podyard.broker.connection import Broker, RedisDown
from podyard.daemon.controllers.outcomes import recorder
from podyard.daemon.controllers.outcomes.monitor import Monitor
from podyard.daemon.controllers.outcomes.notices import Notices
from podyard.daemon.controllers.outcomes.recorder import Recorder
from podyard.daemon.core.context import DaemonContext
from podyard.daemon.leader.leadership import LeaseHandover, NoElection
from podyard.history import notices, outcomes
from podyard.model.outcome import PodOutcome
from podyard.settings.schema import Settings
from podyard.tasks import until
from podyard.workers.task import WorkerContext
from tests.builders import pod


def test_a_task_that_is_given_up_becomes_a_notice_even_if_redis_is_away_at_the_time():
    server = fakeredis.FakeServer()
    store = Broker("redis://127.0.0.1", "podyard", "cluster")
    store.client = fakeredis.FakeRedis(server=server)
    context = SimpleNamespace(
        broker=store, dispatcher=SimpleNamespace(on_failure=[]), on_unresettable=[]
    )
    board = Notices(context)
    server.connected = False
    for call in context.dispatcher.on_failure:
        call("job bind-1 failed 15 times")
    with pytest.raises(RedisDown):
        asyncio.run(board.flush())
    server.connected = True
    asyncio.run(board.flush())
    [notice] = notices.read(store, notices.START).notices
    assert (notice.kind, notice.reason) == ("error", "JobFailed")
    assert notice.message == "job bind-1 failed 15 times"


@pytest.mark.parametrize(
    ("workers", "waited", "why"), [(0, 6, "no worker is running"), (2, 16, "workers are behind")]
)
def test_a_failure_is_reported_without_its_log_when_no_worker_brings_it(workers, waited, why):
    context = SimpleNamespace(dispatcher=SimpleNamespace(problem=None, workers=workers))
    held = Recorder(context, on_saved=None)
    record = held.add(PodOutcome("failed", "default", "a", "a", exit_code=3, container="main"), 1)
    record.made -= waited
    outcome = asyncio.run(held.with_logs_or_reason(record))
    assert outcome.exit_code == 3
    assert why in outcome.logs_error
    assert record.outcome.wants_logs


def test_outcomes_that_cannot_be_saved_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(recorder, "_MAX_UNSAVED", 2)
    held = Recorder(None, on_saved=None)
    for uid in "abc":
        held.add(PodOutcome("succeeded", "default", uid, uid), 1)
    assert (held.drop_overflow(), list(held.unsaved)) == (1, ["b", "c"])


def test_a_delegation_is_saved_before_its_pod_may_be_deleted(tmp_path):
    store = Broker("redis://127.0.0.1", "podyard", "cluster")
    store.client = fakeredis.FakeRedis()

    async def delegate():
        context = DaemonContext(
            Settings(), None, store, NoElection(tmp_path, LeaseHandover(clean=True))
        )
        worker = WorkerContext(context.settings, None, store)
        context.dispatcher.do = lambda task, work: task.run(worker, work.payload)
        job = context.pods.items["job"] = pod("job")
        monitor = Monitor(context, Notices(context))
        leading = asyncio.create_task(monitor.lead())
        assert await until(lambda: monitor.caught_up, 30)
        with monitor.waiter("job") as waiter:
            await monitor.mark_delegated(job, "east", "It did not fit here.")
        leading.cancel()
        return waiter.record.outcome

    outcome = asyncio.run(delegate())
    assert (outcome.outcome, outcome.delegated_to) == ("delegated", "east")
    assert outcomes.read(store, ["job"]) == [outcome]
