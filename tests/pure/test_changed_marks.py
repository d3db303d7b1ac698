"""Shares and minimums that change while their pods run."""

from collections import Counter

import pytest
from msgspec.structs import replace

from podyard.daemon.controllers.usage.ledgers import counted_once
from podyard.model.usage import Account, Entry, Ledger, Totals
from podyard.scheduler.values.steps import to_the_end
from podyard.settings.shares import Share
from tests.builders import node_manifest, pod_manifest
from tests.pure.test_devices import add, run
from tests.pure.test_grants_beside_features import NOW, end, mounting, start_all
from tests.pure.yard import member_of, scheduler_with


def test_a_gang_that_loses_a_member_after_asking_for_more_keeps_its_room():
    def member(name, minimum):
        return pod_manifest(name, "2", metadata=member_of("g", minimum))

    scheduler = scheduler_with([])
    start_all(scheduler, node_manifest("a"), member("g0", 2), member("g1", 2))
    add(scheduler, pod_manifest("earlier", "2"), member("g2", 3))
    run(scheduler)
    end(scheduler, "g1")
    add(scheduler, member("g3", 3), node_manifest("b", "2"))
    assert sorted(run(scheduler)) == ["g2", "g3"]


def test_estimates_go_by_the_share_that_a_relabelled_pod_began_with():
    main = Share(namespaces=("default",), default=True, caps={"cpu": 2})
    scheduler = scheduler_with([], shares={"main": main, "side": Share(namespaces=("default",))})
    start_all(scheduler, node_manifest("a"), mounting("first", "2", metadata=member_of("g", 1)))
    first = scheduler.view.bound["first"]
    scheduler.observe(replace(first, labels={**first.labels, "podyard/share": "side"}))
    add(scheduler, mounting("second", "2"))
    assert run(scheduler) == {}
    to_the_end(scheduler.view.update_forecast())
    assert scheduler.view.forecast.starts == {"second": NOW + 600}


@pytest.mark.parametrize(
    ("early", "total"),
    [
        ({"side": 50, "main": 150}, {"main": 150, "side": 50}),
        ({"renamed": 150}, {"main": 100, "renamed": 50}),
    ],
)
def test_use_that_two_ledgers_have_is_matched_within_its_share_first(early, total):
    def entry(ledger, share, seconds):
        return Entry(ledger, ledger == "new", Account(share, "lab", ""), Totals({"cpu": seconds}))

    ledgers = {"old": Ledger("old", "cluster", 0, 100), "new": Ledger("new", "cluster", 150, 200)}
    entries = [entry("old", "main", 100), *(entry("new", *each) for each in early.items())]
    found = Counter()
    for account, totals in counted_once(entries, ledgers):
        found[account.share] += totals.used.get("cpu", 0)
    assert found == total
