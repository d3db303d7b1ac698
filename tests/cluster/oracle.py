"""A real kube-scheduler's feasible nodes, to compare ours with.

It is given an extender that records the nodes offered and accepts none, so nothing is bound and
one cluster serves many probes.
"""

import json
import random
import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from podyard.model.kinds import PLACEMENT_KINDS, PODS
from podyard.scheduler.filters.filter import FilterChain
from podyard.scheduler.filters.registry import FILTERS
from tests import random_storage
from tests.pure.yard import feasible, scheduler_with
from tests.random_cluster import NAMESPACES, RandomCluster


@dataclass
class Comparison:
    pods: int = 0
    placeable: int = 0
    unanswered: int = 0  # further pods, for which kube-scheduler gave an error and no nodes
    mismatches: list[str] = field(default_factory=list)
    # For each rule, the pods that it alone kept from some node: had it erred, we would have seen.
    decided_by: Counter = field(default_factory=Counter)

    def run(self, plane, kube, seed, probe_count):
        """Add the results for one random cluster. `kube` must be empty."""
        build(kube, random.Random(seed), probe_count)
        scheduler = scheduler_with([])
        for kind in PLACEMENT_KINDS:
            for item in kube.list(kind.path):
                scheduler.observe(kind.decode(json.dumps(item).encode()))
        self.compare(seed, scheduler, feasible_to_kube_scheduler(plane, kube, probe_count))

    def compare(self, seed, scheduler, theirs):
        for pod in scheduler.view.pending.values():
            if theirs[pod.name] is None:
                self.unanswered += 1
                continue
            ours = feasible(scheduler, pod)
            self.pods += 1
            self.placeable += bool(ours)
            self.decided_by.update(_deciding_filters(scheduler._cluster, pod))
            if ours != theirs[pod.name]:
                self.mismatches.append(
                    f"seed {seed}, {pod.name}: only we allow {sorted(ours - theirs[pod.name])}, "
                    f"only kube-scheduler allows {sorted(theirs[pod.name] - ours)}"
                )


def build(kube, rng, probe_count):
    """Probes are drawn last, so a seed gives the same cluster and first probes for any count."""
    made = RandomCluster(rng)
    nodes = made.nodes()
    kube.create_many([*made.namespaces(), *nodes])
    storage = random_storage.objects(rng, nodes, NAMESPACES)
    random_storage.install(kube, storage)

    def draw(name, rules):
        pod = made.pod(name, rules)
        if made.chance(0.35):
            namespace = pod["metadata"]["namespace"]
            pod["spec"]["volumes"] = random_storage.volumes(rng, storage, namespace)
        return pod

    def probe(name):
        if made.chance(0.9):
            return draw(name, rules=made.pick(0.5, 1, 1))
        pod, other = made.pod(name, rules=0), made.pick(*with_volumes or occupants)
        pod["metadata"]["namespace"] = other["metadata"]["namespace"]
        pod["spec"]["volumes"] = other["spec"].get("volumes")
        return pod

    occupants = [draw(f"occupant-{i}", rules=0.5) for i in range(2 * len(nodes))]
    with_volumes = [pod for pod in occupants if pod["spec"].get("volumes")]
    for pod in occupants:
        pod["spec"]["nodeName"] = made.pick(*made.node_names, "gone")
    kube.create_many(occupants)
    for pod in occupants:
        if made.chance(0.1):
            kube.delete(pod, grace=600)
        elif made.chance(0.05):
            kube.patch(pod, {"status": {"phase": "Succeeded"}}, "status")
    kube.create_many([probe(f"probe-{i}") for i in range(probe_count)])


def feasible_to_kube_scheduler(plane, kube, probe_count, flags=(), tolerated=None):
    """By the name of each unbound pod. It is None if kube-scheduler gave the tolerated error."""
    no_preemption = {"postFilter": {"disabled": [{"name": "*"}]}}
    with _recorder() as (url, offered):
        configuration = {
            "percentageOfNodesToScore": 100,
            "parallelism": 1,  # so that no race among its filters can change an answer
            "profiles": [{"schedulerName": "podyard", "plugins": no_preemption}],
            "extenders": [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}],
        }
        with plane.kube_scheduler(configuration, flags) as process:
            answers = {}
            for _, pod in kube.watch(PODS.path, 150, fieldSelector="spec.nodeName="):
                for condition in pod["status"].get("conditions", ()):
                    failed = bool(tolerated) and tolerated in condition["message"]
                    assert failed or condition["reason"] == "Unschedulable", condition
                    # It does not ask the extender about a pod that no node can take.
                    name = pod["metadata"]["name"]
                    answers[name] = None if failed else offered.get(name, set())
                if len(answers) == probe_count:
                    return answers
            process.check()
    raise AssertionError(f"kube-scheduler judged only {len(answers)} of {probe_count} pods")


@contextmanager
def _recorder():
    offered = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            offered[asked["Pod"]["metadata"]["name"]] = set(asked["NodeNames"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"NodeNames": []}')

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", offered
        finally:
            server.shutdown()


def _deciding_filters(cluster, pod):
    """Return the names of the filters that alone keep the pod off some node."""
    if FILTERS.pre_filter(cluster, pod):
        return []
    rejected = {each.name: FilterChain(each).rejected_nodes(cluster, pod) for each in FILTERS}
    by_one = sum(rejected.values()) == 1
    return [name for name, nodes in rejected.items() if (nodes & by_one).any()]
