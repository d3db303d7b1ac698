import asyncio
import json
from types import SimpleNamespace

import pytest

from podyard.kube.watch import WatchEvent
from podyard.sandbox.kubelet import Kubelet
from podyard.tasks import until
from tests.builders import node_manifest, pod_manifest, stored

DELETING = {"deletionTimestamp": "2030-01-01T00:00:00Z"}


@pytest.mark.parametrize(
    ("phase", "metadata", "outcome"),
    [("Running", {}, "OutOfcpu"), ("Succeeded", {}, None), ("Succeeded", DELETING, None)],
)
def test_a_pod_is_rejected_only_for_pods_that_have_not_finished(phase, metadata, outcome):
    written = {}

    async def call(method, path, body, **_):
        written.setdefault(path.removeprefix("/api/v1/namespaces/default/pods/"), body)

    def show(informer, manifest):
        item = informer.kind.decode(json.dumps(stored(manifest)).encode())
        informer._apply(WatchEvent(item.version, item.uid, item, deleted=False))

    async def scenario():
        kubelet = Kubelet(SimpleNamespace(call=call))
        show(kubelet._node_informer, node_manifest("a", "4"))
        old = pod_manifest("old", "4", nodeName="a", metadata=metadata, status={"phase": phase})
        show(kubelet._pod_informer, old)
        show(kubelet._pod_informer, pod_manifest("new", "4", nodeName="a"))
        assert await until(lambda: "new/status" in written, 10)

    asyncio.run(scenario())
    assert written["new/status"]["status"].get("reason") == outcome
