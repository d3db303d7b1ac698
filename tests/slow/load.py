"""Work that goes on while something is done to an installation, and the verdict on it."""

from contextlib import contextmanager

from podyard.client import Client
from tests.cluster.churn import Churn
from tests.cluster.waiters import Waiters
from tests.waiting import wait_for


class Load:
    """Pods and gangs that come and go, and callers who wait for some of them."""

    def __init__(self, installation, urls):
        self.waiters = Waiters(urls)
        self.churn = Churn(installation.kube, 1, self.waiters.offer)
        self._auditor, self._client = installation.auditor, Client(urls[0], patience=60)

    def goes_on(self, binds=30):
        """Wait for so many more binds, and for one more outcome."""
        goal, answered = len(self._auditor.seen_bound) + binds, len(self.answers())
        wait_for(lambda: len(self._auditor.seen_bound) >= goal, f"{binds} more binds", 90)
        wait_for(lambda: len(self.answers()) > answered, "another outcome", 90)

    def answers(self):
        return [answer for answer in list(self.waiters.answers.values()) if answer]

    def asked_again(self, answers):
        return [self._client.wait(each.name, uid=each.uid, timeout=10) for each in answers]


@contextmanager
def under_load(installation, urls):
    """At the end, every pod that fits must be bound, no node over-committed and no answer wrong."""
    load, auditor = Load(installation, urls), installation.auditor
    with load.churn:
        yield load
    wait_for(lambda: not load.churn.left_out(), "every pod that fits to be bound", 120)
    wait_for(load.churn.make_way, "every pod that may preempt to be bound", 120)
    auditor.stop()
    faults = {
        "gaps in the audit": auditor.gaps,
        "violations": auditor.violations,
        "broken promises to gangs": load.churn.gangs.broken_promises,
        "wrong answers": load.waiters.wrong_answers(auditor.phases),
    }
    assert not any(faults.values()), faults
    print(f"{load.churn.created} pods, {auditor.binds} binds, {len(load.answers())} outcomes")
