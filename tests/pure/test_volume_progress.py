import pytest

from podyard.scheduler.state.volumes.progress import progress
from podyard.scheduler.values.allocation import VolumeGrant
from podyard.scheduler.values.volumes import Declined, VolumeStage
from tests.pure.test_volumes import DELETED, bound, user, yard
from tests.pure.yard import settle
from tests.storage_builders import claim, storage_class, volume

OURS = {"namespace": "default", "name": "data"}
UNBOUND = claim("data")


@pytest.mark.parametrize(
    ("chosen", "manifests", "stage"),
    [
        ("", [UNBOUND], VolumeStage.UNASKED),
        ("", [claim("data", selected="a")], VolumeStage.ASKED),
        ("", [claim("data", selected="b")], VolumeStage.FAILED),
        ("", [claim("data", bound_to="not-seen-yet")], VolumeStage.ASKED),
        ("", bound(), VolumeStage.DONE),
        ("", [], VolumeStage.FAILED),
        ("", [claim("data", metadata=DELETED)], VolumeStage.FAILED),
        ("", [claim("data", metadata={"uid": "made-again"})], VolumeStage.FAILED),
        ("", [claim("data", bound_to="v", phase="Lost")], VolumeStage.FAILED),
        ("v", [UNBOUND, volume("v")], VolumeStage.UNASKED),
        ("v", [UNBOUND, volume("v", claimRef=OURS)], VolumeStage.UNASKED),
        ("v", [UNBOUND, volume("v", claimRef=OURS | {"uid": "data"})], VolumeStage.ASKED),
        ("v", [UNBOUND, volume("v", claimRef=OURS | {"name": "rival"})], VolumeStage.FAILED),
        ("v", [UNBOUND, volume("v", "1Mi")], VolumeStage.FAILED),
        ("v", [UNBOUND], VolumeStage.FAILED),
    ],
)
def test_the_stage_of_a_claim(chosen, manifests, stage):
    grant = VolumeGrant("default", "data", "data", "a", chosen)
    assert progress(yard(*manifests)._cluster.store, grant).stage is stage


def test_nodes_that_the_provisioner_declined_are_left_out_until_that_is_forgotten():
    scheduler = yard(storage_class(), UNBOUND, pods=[user()])
    declined = Declined("default", "data", 1, frozenset("abcd"))
    scheduler.observe(declined)
    assert settle(scheduler) == {}
    assert scheduler.view.why_waiting("pod").reason == "WaitingForVolume"
    scheduler.forget(declined)
    assert settle(scheduler) == {"pod": "a"}
