import pytest

from podyard.scheduler.state.volumes.plan import Declined, VolumeGrant
from podyard.scheduler.state.volumes.progress import Stage, progress
from tests.pure.test_volumes import DELETED, bound, user, yard
from tests.pure.yard import settle
from tests.storage_builders import claim, storage_class, volume

OURS = {"namespace": "default", "name": "data"}
UNBOUND = claim("data")


@pytest.mark.parametrize(
    ("chosen", "manifests", "stage"),
    [
        ("", [UNBOUND], Stage.UNASKED),
        ("", [claim("data", selected="a")], Stage.ASKED),
        ("", [claim("data", selected="b")], Stage.FAILED),
        ("", [claim("data", bound_to="not-seen-yet")], Stage.ASKED),
        ("", bound(), Stage.DONE),
        ("", [], Stage.FAILED),
        ("", [claim("data", metadata=DELETED)], Stage.FAILED),
        ("", [claim("data", metadata={"uid": "made-again"})], Stage.FAILED),
        ("", [claim("data", bound_to="v", phase="Lost")], Stage.FAILED),
        ("v", [UNBOUND, volume("v")], Stage.UNASKED),
        ("v", [UNBOUND, volume("v", claimRef=OURS)], Stage.UNASKED),
        ("v", [UNBOUND, volume("v", claimRef=OURS | {"uid": "data"})], Stage.ASKED),
        ("v", [UNBOUND, volume("v", claimRef=OURS | {"name": "rival"})], Stage.FAILED),
        ("v", [UNBOUND, volume("v", "1Mi")], Stage.FAILED),
        ("v", [UNBOUND], Stage.FAILED),
    ],
)
def test_the_stage_of_a_claim(chosen, manifests, stage):
    step = VolumeGrant("default", "data", "data", "a", chosen)
    assert progress(yard(*manifests).cluster.store, step).stage is stage


def test_nodes_that_the_provisioner_declined_are_left_out_until_that_is_forgotten():
    scheduler = yard(storage_class(), UNBOUND, pods=[user()])
    declined = Declined("default", "data", 1, frozenset("abcd"))
    scheduler.observe(declined)
    assert settle(scheduler) == {}
    assert scheduler.wait_of("pod").reason == "WaitingForVolume"
    scheduler.forget(declined)
    assert settle(scheduler) == {"pod": "a"}
