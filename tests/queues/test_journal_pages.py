import json

import fakeredis
import pytest

from podyard.broker import journal_pages
from podyard.broker.connection import Broker
from podyard.scheduler.state.journal import Journal
from podyard.workers.tasks.check_answers import Checker
from tests.builders import node, pod
from tests.pure.asking import as_sent
from tests.pure.yard import scheduler_with


@pytest.fixture
def store():
    store = Broker("unix:///nowhere", "podyard", "cluster")
    store.client = fakeredis.FakeRedis()
    return store


def verdict(checker, **request):
    question = as_sent(scheduler_with([])._cluster, json.dumps(request))
    return checker.answer_some([question]).answers[0].verdict


def test_a_worker_that_waited_long_reads_on_past_where_its_task_pointed(store, monkeypatch):
    scheduler = scheduler_with([node()])
    journal, checker = (
        scheduler._cluster.index(Journal),
        Checker(scheduler._cluster.settings, store),
    )
    first = journal_pages.append(store, journal_pages.Position("one"), journal.begin())
    assert checker.catch_up(first)
    assert verdict(checker, cores=4) == "now"
    scheduler.observe(pod(nodeName="node"))
    journal_pages.append(store, first, journal.changes())
    monkeypatch.setattr("podyard.workers.tasks.check_answers._FRESH_SECONDS", -1)
    assert checker.catch_up(first)
    assert verdict(checker, cores=4) == "later"


def test_pages_of_two_leaders_are_never_mixed(store):
    old, new = scheduler_with([node("old", "8")]), scheduler_with([node("new", "2")])
    checker = Checker(old._cluster.settings, store)
    old_end = journal_pages.append(
        store, journal_pages.Position("old"), old._cluster.index(Journal).begin()
    )
    assert checker.catch_up(old_end)
    new_end = journal_pages.append(
        store, journal_pages.Position("new"), new._cluster.index(Journal).begin()
    )
    old.observe(node("late", "8"))
    journal_pages.append(store, old_end, old._cluster.index(Journal).changes())
    assert not checker.catch_up(new_end)
    assert checker.catch_up(
        journal_pages.append(
            store, journal_pages.Position("newer"), new._cluster.index(Journal).begin()
        )
    )
    assert verdict(checker, cores=8) == "never"


def test_a_flush_is_noticed_by_writer_and_reader(store):
    cluster = scheduler_with([node()])._cluster
    whole = cluster.index(Journal).begin()
    end = journal_pages.append(store, journal_pages.Position("one"), whole)
    store.client.flushall()
    assert not Checker(cluster.settings, store).catch_up(end)
    assert journal_pages.append(store, end, whole) is None
