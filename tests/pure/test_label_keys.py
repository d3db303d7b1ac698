from msgspec.structs import replace

from podyard.scheduler.state.label_keys import LabelKeys
from tests.builders import pod


def test_the_keys_of_pods_that_stay_are_kept_and_those_of_pods_that_have_gone_are_dropped():
    staying = pod(labels={"stays": ""})
    keys = LabelKeys(lambda: [staying])
    keys.add(staying)
    for number in range(1500):
        keys.add(replace(staying, labels={f"key-{number}": ""}))
        assert "stays" in keys
        assert f"key-{number}" in keys
    assert "key-0" not in keys
