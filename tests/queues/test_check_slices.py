import asyncio
import itertools
import json
import threading

import fakeredis
import pytest

from podyard.broker import cancellations, journal_pages
from podyard.broker.connection import Broker
from podyard.errors import BadInput
from podyard.scheduler.queries.check import effort, feasibility
from podyard.scheduler.state.journal import Journal
from podyard.workers.task import WorkerContext
from podyard.workers.tasks import check, check_answers
from tests.builders import node, pod_manifest
from tests.pure.asking import as_sent
from tests.pure.yard import HOST, affinity, member_of, scheduler_with, selecting


def with_terms(terms, count, **fields):
    apart = affinity(apart=[selecting({f"k{n}": "v"}, HOST) for n in range(terms)])
    return {"pod": pod_manifest(cpu=None, **apart, **fields), "count": count}


class Worker:
    def __init__(self):
        self.cluster = scheduler_with([node("a"), node("b")])._cluster
        self.store = Broker("unix:///nowhere", "podyard", "cluster")
        self.store.client = fakeredis.FakeRedis()
        whole = self.cluster.index(Journal).begin()
        self.end = journal_pages.append(self.store, journal_pages.Position("one"), whole)
        self.checker = check_answers.Checker(self.cluster.settings, self.store)
        assert self.checker.catch_up(self.end)

    def sent(self, request):
        return [as_sent(self.cluster, json.dumps(request))]


def test_work_past_the_limit_is_refused_before_it_is_sent():
    with pytest.raises(BadInput, match="limit of 100,000 steps"):
        Worker().sent(with_terms(600, 1000))


def test_a_search_stops_at_the_limit(monkeypatch):
    worker = Worker()
    requests = worker.sent(with_terms(1, 30))
    monkeypatch.setattr(effort, "MAX_STEPS", 200)
    monkeypatch.setattr(check_answers, "_LONG_SECONDS", 60)
    assert "steps to check" in worker.checker.answer_some(requests).mistake


@pytest.mark.parametrize("fields", [{}, {"metadata": member_of("g", 20)}])
def test_a_check_that_outlasts_its_slice_leaves_no_trace_and_is_answered_apart(monkeypatch, fields):
    worker, ticks = Worker(), itertools.count()
    with monkeypatch.context() as patch:
        patch.setattr(check_answers.time, "thread_time", lambda: next(ticks) / 100)
        long = worker.checker.answer_some(worker.sent(with_terms(1, 20, **fields)))
    assert isinstance(long, check_answers.LongCheck)
    assert worker.checker.answer_some(worker.sent({"count": 220})).answers[0].verdict == "now"
    assert long.answer(lambda: False).answers[0].verdict == "now"
    steps = itertools.count()
    assert long.answer(lambda: next(steps) > 5).answers == []
    assert next(steps) == 7


def test_a_long_check_holds_up_no_other_and_stops_when_it_is_withdrawn(monkeypatch):
    monkeypatch.setattr(check, "_LONG_ADMITTED", 1)
    worker, runner, begun = Worker(), check._CheckRunner(), threading.Event()
    context, real = (
        WorkerContext(worker.cluster.settings, None, worker.store),
        feasibility.feasibility_of,
    )

    def endless(cluster, batches):
        while batches[0].copies > 1:
            begun.set()
            cluster.spend(0)
        return real(cluster, batches)

    monkeypatch.setattr(feasibility, "feasibility_of", endless)

    async def scenario():
        questions = check.Questions(worker.end, worker.sent(with_terms(600, 100)), "long")
        long = asyncio.create_task(runner(context, questions))
        assert await asyncio.to_thread(begun.wait, 20)
        short = await runner(context, check.Questions(worker.end, worker.sent({}), "short"))
        assert (short.answers[0].verdict, long.done()) == ("now", False)
        assert (await runner(context, questions)).busy
        cancellations.cancel(worker.store, "long")
        assert (await long).answers == []

    asyncio.run(asyncio.wait_for(scenario(), 30))
