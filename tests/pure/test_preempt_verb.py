"""What the extender lets kube-scheduler evict."""

from podyard.kube.errors import ApiError
from tests.pure.host import Host
from tests.pure.test_extender_calls import guest, in_a_loop, low, nodes


@in_a_loop
async def test_a_node_whose_bind_would_be_refused_is_turned_down(tmp_path):
    refusing = {"a"}

    async def call(method, path, body, query, **_):
        assert (path.rsplit("/", 1)[1], query) == ("binding", {"dryRun": "All"})
        if body["target"]["name"] in refusing:
            raise ApiError(403, "not there")

    async with Host(tmp_path, [*nodes("ab"), low("a"), low("b"), guest("p")]) as host:
        host.context.api.call = call
        assert await host.preempt("p", a="low-a", b="low-b") == ["b"]
        refusing.add("b")
        assert await host.preempt("p", a="low-a", b="low-b") == []
        assert "not there" in host.context.events[-1].message


@in_a_loop
async def test_a_node_whose_victim_is_a_mirror_pod_is_turned_down(tmp_path):
    static = low("a")
    static["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "hash"}
    async with Host(tmp_path, [*nodes("ab"), static, low("b"), guest("p")]) as host:
        assert await host.preempt("p", a="low-a", b="low-b") == ["b"]
