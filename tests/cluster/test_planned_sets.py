from contextlib import ExitStack, closing
from pathlib import Path

import grpc
import pytest
import trustme

from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import Refused, pod_path
from tests.cluster.launcher import command
from tests.cluster.planning import (
    Planner,
    generated,
    install_crds,
    plan_object,
    service,
    stored_plan,
    wait_plan,
)
from tests.cluster.steps import (
    wait_told,
)
from tests.planned_builders import member, trigger
from tests.waiting import wait_for

OPEN = {"spec": {"state": "Schedule"}}


@pytest.fixture
def planner():
    with ExitStack() as stack:
        yield lambda *given: stack.enter_context(closing(Planner(*given)))


@pytest.fixture(autouse=True)
def _nodes(kube):
    kube.create_many(node_manifest(name) for name in "abc")


def namespace(name):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def has_loaded_grpc(pid):
    return "cygrpc" in Path(f"/proc/{pid}/maps").read_text()


def test_a_set_waits_for_its_trigger_and_follows_the_best_plan(kube, podyard, planner):
    name = "planner-podset"
    kube.create_many([namespace("planners"), namespace("strangers")])
    kube.create_many(member(f"p{i}", name, "2") for i in range(3))
    kube.create(pod_manifest("plain", "100m", nodeSelector={"kubernetes.io/hostname": "a"}))
    daemon = podyard.run(planners={"namespaces": ["planners"]})
    kube.wait_bound("plain")
    wait_told(kube, "p0", "pod-cannot-be-assigned: scheduletriggers.planner.ciena.io/v1alpha1 is")

    install_crds(kube)
    assert wait_told(kube, "p0", "no ScheduleTrigger has")["reason"] == "WaitingForTrigger"
    gate = kube.create(trigger(name, "Planning"))
    wait_told(kube, "p2", "does not say Schedule")
    assert daemon.request("/v1/pods/default/p1/explain")[1]["reason"] == "WaitingForTrigger"
    assert not any(map(has_loaded_grpc, [daemon.process.pid, *daemon.worker_pids()]))

    best = {"p0": "c", "p1": "b", "p2": "c"}
    good, broken = planner(best | {"plain": "b"}), planner("no idea")
    crowded, loose = planner(dict.fromkeys(best, "b")), planner({"p0": "a", "p1": "b", "p2": "c"})
    unasked = planner(best)
    kube.create_many(
        [
            service("good", good.port, name, namespace="planners"),
            service("broken", broken.port, name),
            service("crowded", crowded.port, name),
            service("loose", loose.port, name),
            service("fallback", unasked.port, "default"),
            service("volunteer", unasked.port, name, namespace="strangers"),
        ]
    )
    kube.patch(gate, OPEN)
    assert kube.wait_all_bound() == best | {"plain": "a"}
    [asked] = good.requests
    assert (asked.namespace, asked.podSet, list(asked.eligibleNodes)) == ("default", name, [*"abc"])
    assert asked.scheduledPod in best
    assert [len(each.requests) for each in (broken, crowded, loose, unasked)] == [1, 1, 1, 0]
    plan = plan_object(kube, name)
    assert plan["metadata"]["name"] == "planner-podset-d4cd7dc68"
    assert plan["metadata"]["ownerReferences"][0]["uid"] == gate["metadata"]["uid"]
    assert plan["spec"]["plan"] == [{"pod": pod, "node": node} for pod, node in best.items()]
    assert not has_loaded_grpc(daemon.process.pid)

    kube.create(member("p3", name, nodeName="a"))
    wait_plan(kube, name, best | {"p3": "a"})
    kube.delete(pod_path("p0"), grace=30)
    wait_plan(kube, name, {"p1": "b", "p2": "c", "p3": "a"})
    for pod in ("p1", "p2", "p3"):
        kube.delete(pod_path(pod))
    wait_plan(kube, name, None)


def test_a_failed_bind_is_trimmed_and_a_silent_planner_times_out(kube, podyard, planner):
    install_crds(kube)
    policy = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "no-binds"}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    checks = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods/binding"]}]},
        "validations": [{"expression": "object.target.name != 'c'", "message": "c is taboo"}],
    }
    kube.create(policy | {"kind": "ValidatingAdmissionPolicy", "spec": checks})
    binding = {"policyName": "no-binds", "validationActions": ["Deny"]}
    kube.create(policy | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})
    source = planner({"p": "a", "q": "c"})
    kube.create_many([service("own", source.port, "s"), member("p", "s"), member("q", "s")])
    podyard.run(planners={"callTimeout": "1s", "updatePeriod": "200ms"}).wait_workers(1)
    wait_for(lambda: _is_refused(kube, "q", "c"), "the policy to take effect")
    kube.create(trigger("s"))
    kube.wait_bound("p")
    source.answer = None
    wait_told(kube, "q", "plan-build-failure: planner default/own: no answer in 1s")
    assert stored_plan(kube, "s") == {"p": "a"}
    source.answer = {"q": "b"}
    assert kube.wait_bound("q") == "b"
    assert stored_plan(kube, "s") == {"p": "a", "q": "b"}


def _is_refused(kube, pod, node):
    binding = {"metadata": {"name": pod}, "target": {"name": node}}
    try:
        kube.call("POST", f"{pod_path(pod)}/binding", binding, dryRun="All")
    except Refused:
        return True
    return False


def test_the_planner_command_serves_any_client_over_mutual_tls(kube, podyard, tmp_path):
    authority = trustme.CA()
    ca, both = tmp_path / "ca.pem", tmp_path / "localhost.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(both)
    pair = {"certFile": both, "keyFile": both}
    install_crds(kube)
    sizes = {"small0": "1", "small1": "1", "large0": "3", "large1": "3", "vast": "9"}
    kube.create_many(member(name, "s", cpu) for name, cpu in sizes.items())
    kube.create(member("placed", "s", "4", nodeName="c"))
    server = podyard.start("planner", "--listen", "127.0.0.1:0", tls=pair | {"clientCaFile": ca})
    podyard.run(planners={"tls": pair | {"caFile": ca}})
    port = server.wait_logged("listening")[0]["port"]

    messages, stubs = generated()

    def ask(*identity, **fields):
        credentials = grpc.ssl_channel_credentials(ca.read_bytes(), *identity)
        options = [("grpc.enable_http_proxy", 0)]
        with grpc.secure_channel(f"localhost:{port}", credentials, options) as channel:
            build = stubs.SchedulePlannerStub(channel).BuildSchedulePlan
            try:
                return dict(build(messages.SchedulePlanRequest(**fields), timeout=30).assignments)
            except grpc.RpcError as error:
                return error.code().name

    key = [both.read_bytes()] * 2
    about = {"namespace": "default", "podSet": "s"}
    answer = ask(*key, **about, scheduledPod="large0", eligibleNodes=["b"])
    assert (answer["large0"], answer["large1"], answer["placed"]) == ("b", "a", "c")
    assert "vast" not in answer
    assert ask(*key) == ask(*key, namespace="default", podSet="a b") == "INVALID_ARGUMENT"
    assert ask(**about) == "UNAVAILABLE"

    kube.delete(pod_path("vast"))
    kube.create_many([service("ours", port, "default"), trigger("s")])
    nodes = kube.wait_all_bound()
    assert stored_plan(kube, "s") == nodes
    assert len(server.logged("planned")) == 2

    taken = command("planner", "--kubeconfig", podyard.kubeconfig, "--listen", f"127.0.0.1:{port}")
    assert taken.returncode == 3
    assert taken.stderr.splitlines()[-1].startswith(f"podyard: cannot listen on 127.0.0.1:{port}")
    assert server.stop() == 0
