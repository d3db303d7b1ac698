"""Charges, and the totals that they are stored in, on fakeredis."""

import random
from datetime import datetime

import fakeredis
import pytest
from msgspec.structs import replace

from podyard.broker.connection import Broker
from podyard.cli.usage_transfer import read_export
from podyard.daemon.controllers.usage import ledgers
from podyard.daemon.controllers.usage.meter import Meter, Sighting
from podyard.daemon.controllers.usage.report import Report, add_up, figures, sum_up_past
from podyard.errors import BadInput
from podyard.history import usage
from podyard.model.calendar import Calendar
from podyard.model.usage import Account, Checkpoint, JobRef, Ledger, Run, StartedJob
from podyard.text import timestamp
from tests.builders import pod

HOUR, BERLIN = 3600, Calendar("Europe/Berlin")
NOON = int(datetime.fromisoformat("2026-03-28T12:00+01:00").timestamp())  # the next day has 23 h
EVICTION = {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "Preempted"}]}


@pytest.fixture
def broker():
    broker = Broker("redis://127.0.0.1", "podyard", "cluster")
    broker.client = fakeredis.FakeRedis()
    return broker


class Leader:
    """A meter that starts from what is stored. Times are in hours from NOON."""

    def __init__(self, broker):
        stored, runs, started = usage.load(broker)
        self.broker, self.revision = broker, stored and stored.revision
        self.checkpoint = stored or Checkpoint("", Ledger("a", "cluster", NOON, NOON))
        self.meter = Meter(self.checkpoint.ledger, runs, started, BERLIN, account_of)

    def see(
        self, at, name, cpu="1", *, bound=0, since=None, gone=False, job="", kind="Job", **status
    ):
        metadata = {"creationTimestamp": timestamp(NOON + bound * HOUR)}
        if gone:
            metadata["deletionTimestamp"] = timestamp(NOON + at * HOUR)
        if job:
            owner = {"kind": kind, "name": job, "uid": job, "controller": True}
            metadata["ownerReferences"] = [owner]
        state = pod(name, cpu, nodeName="node", metadata=metadata, status=status)
        after = at if since is None else since
        self.meter.see(Sighting(state, gone, NOON + after * HOUR, NOON + at * HOUR))

    def save(self, at):
        self.meter.advance(NOON + at * HOUR)
        ledger = replace(self.checkpoint.ledger, until=self.meter.until)
        self.checkpoint = replace(self.checkpoint, revision=f"{id(self)} {at}", ledger=ledger)
        return usage.commit(self.broker, self.revision, self.checkpoint, self.meter.changes)


def account_of(state):
    return Account("share", state.namespace, "ada")


def rows(broker, by):
    checkpoint, runs, _ = usage.load(broker)
    running = list(filter(None, runs.values()))
    report = Report("2026-03-01", "2026-04-30", [by], bool, checkpoint, BERLIN, running)
    return {key[-1]: figures(group.totals) for key, group in add_up(broker, report).items()}


def cores(broker, by, figure="hours"):
    return {key: row[figure].get("cpu", 0) for key, row in rows(broker, by).items()}


def test_work_is_split_at_midnight_and_at_the_end_of_a_month(broker):
    leader = Leader(broker)
    leader.see(0, "long", "2")
    leader.see(85, "long", "2", gone=True, **EVICTION)
    leader.save(90)
    days = {"2026-03-28": 24, "2026-03-29": 46, "2026-03-30": 48, "2026-03-31": 48, "2026-04-01": 4}
    assert cores(broker, "day") == cores(broker, "day", "lostHours") == days
    assert cores(broker, "month") == {"2026-03": 166, "2026-04": 4}
    assert rows(broker, "user")["ada"]["preemptedHours"] == 85


def test_the_stored_sums_go_when_one_of_their_days_changes(broker):
    leader = Leader(broker)
    leader.see(0, "long")
    leader.save(100)
    sum_up_past(broker, replace(leader.checkpoint, first_day="2026-01-01"), "2026-04-01")
    assert broker.client.keys("*:month:*") == [b"podyard:podyard:usage:month:2026-03"]
    assert cores(broker, "month") == {"2026-03": 83, "2026-04": 17}
    days = {
        "2026-03-28": 12,
        "2026-03-29": 23,
        "2026-03-30": 24,
        "2026-03-31": 24,
        "2026-04-01": 17,
    }
    assert all(usage.read_day_sums(broker, list(days)[:-1]))
    assert cores(broker, "day") == days
    leader = Leader(broker)
    leader.see(100, "long", gone=True, **EVICTION)
    leader.save(100)
    assert cores(broker, "month", "lostHours") == {"2026-03": 83, "2026-04": 17}
    assert cores(broker, "day", "lostHours") == days


def test_pods_that_are_older_than_the_ledger_are_charged_for_each_of_their_days(broker):
    leader = Leader(broker)
    leader.see(0, "oldest", "1", bound=-60)
    leader.see(0, "old", "2", bound=-40)
    leader.see(0, "as-old", "4", bound=-38)
    leader.save(0)
    days = {"2026-03-26": 24 + 2 * 4 + 4 * 2, "2026-03-27": 7 * 24, "2026-03-28": 7 * 12}
    assert cores(broker, "day") == days


def test_a_resize_counts_from_when_it_was_seen_and_the_doubt_is_stated(broker):
    leader = Leader(broker)
    leader.see(0, "pod", "1")
    leader.see(1, "pod", "4")
    leader.see(4, "pod", "2", since=2)
    leader.save(5)
    assert cores(broker, "job") == {"pod": 1 + 4 + 3 * 2}
    assert cores(broker, "user", "uncertainHours") == {"ada": 2 * 2}


@pytest.mark.parametrize(("result", "failed"), [("succeeded", 0), ("failed", 1), (None, 1)])
def test_a_job_with_retries_counts_once_and_fails_only_at_its_end(broker, result, failed):
    for hour in range(3):
        leader = Leader(broker)
        leader.see(hour + 1, f"try-{hour}", bound=hour, job="train", phase="Failed")
        leader.meter.close_jobs(lambda _, hour=hour: result if hour == 2 else "running")
        leader.save(hour + 1)
    [row] = rows(broker, "job").values()
    assert (row["hours"]["cpu"], row["jobs"], row["failed"]) == (3, 1, failed)
    assert usage.load(broker).started == {}


def test_a_workflow_is_remembered_for_a_day_after_its_end_and_then_dropped(broker):
    leader = Leader(broker)
    leader.see(1, "step", job="flow", kind="Workflow", phase="Succeeded")
    for hour, remembered in ((2, 1), (24, 1), (26, 0)):
        leader.meter.advance(NOON + hour * HOUR)
        leader.meter.close_jobs(lambda _: "succeeded")
        assert (len(leader.meter.started), leader.meter.idle) == (remembered, set())


def test_a_write_applies_once_and_only_on_the_checkpoint_that_it_began_from(broker):
    frozen, leader = Leader(broker), Leader(broker)
    for each in (frozen, leader):
        each.see(0, "pod")
    assert leader.save(2)
    assert leader.save(2)  # as when the reply was lost
    assert not frozen.save(3)
    assert cores(broker, "user") == {"ada": 2}


@pytest.mark.parametrize("seed", range(3))
def test_any_resizes_across_leaders_add_up_by_job_as_by_user(broker, seed):
    chance, sizes, expected, leader = random.Random(seed), {}, 0, Leader(broker)
    for hour in range(60):
        name = chance.choice("ab")
        sizes[name] = chance.randint(1, 8)
        leader.see(hour, name, str(sizes[name]), bound=hour)
        expected += sum(sizes.values())
        if chance.random() < 0.2:
            assert leader.save(hour)
            leader = Leader(broker)
    leader.save(60)
    assert cores(broker, "user") == {"ada": expected}
    assert sum(cores(broker, "job").values()) == pytest.approx(expected)


def test_the_largest_namespace_loses_its_jobs_names_but_not_their_hours(broker):
    leader = Leader(broker)
    for number in range(100):
        leader.see(1, f"pod-{number}", gone=True)
    small = pod(nodeName="n", metadata={"namespace": "small", "creationTimestamp": timestamp(NOON)})
    leader.meter.see(Sighting(small, True, NOON + HOUR, NOON + HOUR))
    leader.save(1)
    usage.trim_jobs(broker, "2026-01-01", 2000)
    assert cores(broker, "job") == {"": 100, "pod": 1}
    assert broker.client.hlen(broker.key("usage:day:2026-03-28")) == 2


def test_days_that_were_dropped_or_never_counted_are_gaps():
    day = BERLIN.bounds("2026-03-30")[0]
    checkpoint = Checkpoint("", Ledger("b", "here", NOON, day + 9), first_day="2026-03-30")
    longer = ledgers.kept_from(checkpoint, "2026-01-01", BERLIN)
    assert ledgers.gaps_in(longer, NOON - 5, day + 9, 0) == [(NOON - 5, day)]
    joined = ledgers.with_imported(checkpoint, [Ledger("a", "here", 100, NOON - 60)])
    assert ledgers.gaps_in(joined, 200, day, 0) == [(NOON - 60, NOON)]
    with pytest.raises(BadInput, match="is here already"):
        ledgers.with_imported(checkpoint, [Ledger("twin", "here", NOON, day)])


def test_format_1_is_read_with_or_without_fields_of_later_releases(broker, tmp_path):
    """These texts are what users' Redises and exports hold. Add to them, and never change them."""
    client, key, job = broker.client, broker.key, '[["s","ns","ada"],"Job","train"]'
    ledger = '{"id":"a","origin":"c/p","since":1,"until":1774699200,'
    ledger += '"zones":[[1,"UTC"]],"gaps":[[2,3]]}'
    client.set(
        key("usage:checkpoint"),
        f'{{"revision":"r","ledger":{ledger},"version":7,"newest":6,"firstDay":"2026-01-01",'
        '"imported":[],"later":1}',
    )
    run = f'[{job},"ns/u",[[1774695600,[["cpu",2000]]]],"later"]'
    client.hset(key("usage:pods"), mapping={"p": run, "q": "counted"})
    client.hset(key("usage:started"), "ns/u", f"[{job},5,true,false]")
    totals = '[{"cpu":10800.0},2,{"10":1,"60":1},1,{"cpu":1800.0},{"cpu":900.0},"later"]'
    entries = {"0": f'["a",false,["s","ns","ada"],{totals}]', "broken": "["}
    client.hset(key("usage:day:2026-03-28"), mapping=entries)
    client.set(key("usage:jobs:2026-03-28:ns"), f'[{job},[{{"cpu":3600.0}}]]\n')
    client.hset(key("usage:sizes"), "2026-03-28:ns", "50")

    checkpoint, runs, started = usage.load(broker)
    train = JobRef(Account("s", "ns", "ada"), "Job", "train")
    assert (checkpoint.version, checkpoint.ledger.gaps) == (7, ((2, 3),))
    assert runs == {"p": Run(train, "ns/u", ((NOON, (("cpu", 2000),)),)), "q": None}
    assert started == {"ns/u": StartedJob(train, 5, True)}
    assert cores(broker, "job")["train"] == 3
    expected = {"hours": {"cpu": 3}, "jobs": 2, "failed": 1, "medianWait": 10, "p95Wait": 60}
    expected |= {"preemptedHours": 0, "lostHours": {"cpu": 0.5}, "uncertainHours": {"cpu": 0.25}}
    assert rows(broker, "user") == {"ada": expected}

    text = (
        f'{{"format":"podyard-usage/1",\r\n"ledgers":[{ledger}],"entries":[{{"day":"2026-03-28",'
        '"ledger":"a","early":true,"share":"s","namespace":"ns","user":"ada","jobs":2,"failed":1,'
        '"seconds":{"cpu":10800.0},"waits":{"10":1,"60":1},"lostSeconds":{"cpu":1800.0},'
        '"uncertainSeconds":{"cpu":900.0}}]}'
    )
    (tmp_path / "export").write_text(text, "utf-16")
    [entry] = read_export(tmp_path / "export").entries
    assert (entry.early, entry.account, figures(entry.totals)) == (True, train.account, expected)
