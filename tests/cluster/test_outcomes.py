"""Every waiter gets the right answer, from a real daemon, API server and Redis."""

from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import pod_path
from tests.cluster.launcher import command
from tests.cluster.outcomes import (
    ask,
    bound,
    create,
    gist,
)
from tests.cluster.proxy import Fault
from tests.pure.yard import member_of
from tests.storage_builders import mounts
from tests.waiting import wait_for

SUCCEEDED = ("succeeded", None, 0)
DELETED = ("deleted", "Deleted", None)
NOT_SEEN = ("deleted", "EndNotSeen", None)


def local_node(name="node", room="2000"):
    """With no address, so that the API server dials nothing for a log."""
    return node_manifest(name, allocatable={"pods": room})


def test_the_private_redis_keeps_outcomes_and_a_missed_end_is_not_guessed(kube, podyard, proxy):
    kube.create(local_node())
    held = {"metadata": {"finalizers": ["example.com/hold"]}}
    create(kube, bound("before"), bound("missed"), bound("stayed"), bound("held", **held))
    first = podyard.run()
    first.wait_logged("monitoring")
    kube.set_phase("before", "Succeeded")
    kube.delete(pod_path("before"))
    assert gist(first, "before") == SUCCEEDED
    first.wait_workers(1).stop()

    kube.delete(pod_path("held"), grace=600)
    for name in ("missed", "stayed", "held"):
        kube.set_phase(name, "Succeeded")
    kube.delete(pod_path("missed"))
    # The changes since the checkpoint have expired. Only the replay asks for so short a watch.
    proxy.choose = lambda call: call.query.get("timeoutSeconds") == "1" and Fault(410)

    second = podyard.run(stateDir=first.folder)
    second.wait_logged("monitoring")
    proxy.choose = lambda call: None
    assert gist(second, "before") == gist(second, "stayed") == SUCCEEDED
    assert gist(second, "missed") == gist(second, "held") == NOT_SEEN


def test_gangs_and_claims_that_never_come_reach_the_waiter(kube, podyard):
    kube.create_many([local_node(), local_node("other")])
    create(
        kube,
        *(pod_manifest(f"large-{n}", "4", metadata=member_of("large", 3)) for n in range(3)),
        *(pod_manifest(f"few-{n}", metadata=member_of("few", 4)) for n in range(2)),
        pod_manifest("claimless", volumes=mounts("absent")),
    )
    daemon = podyard.run(monitor={"stuckAfter": "500ms", "deleteStuck": True})
    daemon.wait_logged("monitoring")
    assert gist(daemon, "few-0") == ("stuck", "GangIncomplete", None)
    assert gist(daemon, "claimless") == ("stuck", "VolumeUnavailable", None)
    for name in ("large-0", "large-1", "large-2"):
        reply = ask(daemon, name, 20, final="true")[1]
        assert (reply["reason"], reply["message"][:9]) == ("DeletedWhileStuck", "NeverFits")
    left = {"few-0", "few-1", "claimless"}
    wait_for(lambda: kube.placements().keys() == left, "only the large gang to have gone")

    create(kube, bound("shut-down"))
    stopped = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
    kube.set_phase("shut-down", "Succeeded", conditions=[stopped])
    done = command("wait", "shut-down", "--server", daemon.url)
    assert done.returncode == 1
    assert done.stdout.startswith("default/shut-down failed (TerminationByKubelet, on node)")
