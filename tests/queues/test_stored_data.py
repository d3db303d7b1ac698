"""Outcomes, the checkpoint and notices, on fakeredis."""

import fakeredis
import pytest

from podyard.broker.connection import Broker
from podyard.history import checkpoint, notices, outcomes
from podyard.history.checkpoint import Watched
from podyard.history.notices import Notice, Posting
from podyard.history.outcomes import Ending
from podyard.model.outcome import PodOutcome

DAY, PLENTY = 86400, 2**30


@pytest.fixture
def store():
    store = Broker("redis://127.0.0.1", "podyard", "cluster")
    store.client = fakeredis.FakeRedis()
    return store


def ending(uid, name=None, version=1, outcome="failed", **fields):
    return Ending(PodOutcome(outcome, "default", name or uid, uid, **fields), version)


def posting(message, key=""):
    return Posting(key, Notice(kind="error", reason="Test", message=message))


def messages(page):
    return [notice.message for notice in page.notices]


def test_the_first_outcome_stands_and_a_name_means_its_latest_pod(store):
    new, old = ending("new", "job", 20), ending("old", "job", 3)
    assert outcomes.save(store, [new, old], DAY, PLENTY) == [None, None]
    assert outcomes.save(store, [ending("old", outcome="deleted")], DAY, PLENTY) == [old.outcome]
    assert outcomes.read(store, ["old", "other"]) == [old.outcome, None]
    assert outcomes.latest_uid(store, "default/job") == "new"


def test_size_and_age_drop_the_oldest_and_leave_nothing_behind(store):
    uids = [f"{i:03}" for i in range(30)]
    for uid in uids:
        outcomes.save(store, [ending(uid, logs="é" * 4500)], DAY, 100_000)
    assert [found.uid for found in outcomes.read(store, uids) if found] == uids[-10:]
    assert outcomes.latest_uid(store, "default/000") is None

    store.client.zadd(store.key("outcomes:order"), {"029 default/029": 1})
    outcomes.save(store, [], DAY, PLENTY)
    assert [found.uid for found in outcomes.read(store, uids) if found] == uids[-10:-1]
    outcomes.save(store, [], 0, PLENTY)
    assert store.client.keys() == [b"podyard:podyard:outcomes:size"]
    assert store.client.get(store.key("outcomes:size")) == b"0"


def test_the_checkpoint_only_rises(store):
    assert checkpoint.read(store) == (0, {})
    a, b = Watched("default", "a", 4), Watched("default", "b", 5)
    assert checkpoint.write(store, 10, {"a": a, "b": b}) == 0
    assert checkpoint.write(store, 9, {"a": None}) == 10
    assert checkpoint.read(store) == (10, {"b": b})


def test_a_notice_is_posted_once_until_it_is_rearmed(store):
    postings = [posting("a", "k"), posting("b", "k"), posting("c"), posting("c")]
    notices.append(store, [*postings, Posting("k", None), posting("d", "k")])
    assert messages(notices.read(store, notices.START)) == ["a", "c", "c", "d"]


def test_the_stream_is_bounded_and_says_when_a_reader_fell_behind(store, monkeypatch):
    monkeypatch.setattr(notices, "KEPT", 600)
    notices.append(store, [posting("first")])
    place = notices.read(store, notices.START).next
    assert not notices.read(store, place).missed
    notices.append(store, [posting(str(i)) for i in range(700)])
    page = notices.read(store, place)
    rest = notices.read(store, page.next)
    assert (page.missed, page.more, rest.missed, rest.more) == (True, True, False, False)
    assert messages(page) + messages(rest) == [str(i) for i in range(100, 700)]


def test_format_1_is_read_with_or_without_fields_of_later_releases(store):
    """These texts are what users' Redises hold. Add to them, and never change them."""
    failed = (
        '{"outcome":"failed","namespace":"ns","name":"p","uid":"u","time":"2026-01-02T03:04:05Z",'
        '"node":"n","exitCode":3,"reason":"Error","message":"m","container":"c","logs":"l\\n",'
        '"logsError":null,"delegatedTo":null,"later":[1]}'
    )
    client = store.client
    client.hset("podyard:podyard:outcomes", mapping={"u": failed, "broken": "{"})
    client.hset("podyard:podyard:outcomes:names", "ns/p", "u 7")
    client.zadd("podyard:podyard:outcomes:order", {"u ns/p": 1767323045000})
    client.set("podyard:podyard:monitor:version", "7")
    watched = '{"namespace":"ns","name":"q","version":5,"trouble":"NodeLost","troubleSince":1.5}'
    client.hset("podyard:podyard:monitor:pods", mapping={"v": watched, "broken": "{"})
    notice = '{"id":"","time":"t","kind":"later","reason":"R","message":"m","node":"n","later":1}'
    client.xadd("podyard:podyard:notices", {"json": notice}, id="5-0")
    client.xadd("podyard:podyard:notices", {"other": "x"}, id="6-0")

    expected = PodOutcome(
        "failed", "ns", "p", "u", "2026-01-02T03:04:05Z", "n", 3, "Error", "m", "c", "l\n"
    )
    assert outcomes.read(store, ["u", "broken"]) == [expected, None]
    assert outcomes.latest_uid(store, "ns/p") == "u"
    assert checkpoint.read(store) == (7, {"v": Watched("ns", "q", 5, "NodeLost", 1.5)})
    page = notices.read(store, notices.START)
    assert page.notices == [
        Notice(id="5-0", time="t", kind="later", reason="R", message="m", node="n")
    ]
    assert page.next == "6-0"
    outcomes.save(store, [], 0, PLENTY)
    assert outcomes.latest_uid(store, "ns/p") is None
