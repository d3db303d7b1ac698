"""`python -m benchmarks.extender`: the extender's answers over mutual TLS, alone and in use."""

import http.client
import random
import statistics
import time
from contextlib import closing

import click
import msgspec

from benchmarks import processes
from podyard.sandbox.control_plane import ControlPlane
from podyard.sandbox.scratch import scratch_folder
from tests.builders import node_manifest
from tests.cluster.auditor import Auditor
from tests.cluster.extending import Certificates, extender_pod
from tests.cluster.kube import Kube
from tests.cluster.launcher import Launcher
from tests.waiting import wait_for

_CORES = 16


def ask(link, verb, body):
    """The reply, and the seconds from sending the request to having read it."""
    data = msgspec.json.encode(body)
    began = time.perf_counter()
    link.request("POST", f"/scheduler/{verb}", data, {"Content-Type": "application/json"})
    text = link.getresponse().read()
    return msgspec.json.decode(text), time.perf_counter() - began


def place(link, pod, names):
    """As kube-scheduler would if it offered every node. The seconds of filter and prioritize."""
    passed, filtering = ask(link, "filter", {"Pod": pod, "NodeNames": names})
    scores, scoring = ask(link, "prioritize", {"Pod": pod, "NodeNames": passed["NodeNames"]})
    best = max(scores, key=lambda each: each["Score"])
    who = pod["metadata"]
    bind = {"PodNamespace": who["namespace"], "PodName": who["name"], "PodUID": who["uid"]}
    if error := ask(link, "bind", {**bind, "Node": best["Host"]})[0]["Error"]:
        raise click.ClickException(error)
    return filtering + scoring


@click.command()
@click.option("--nodes", default=5000, show_default=True)
@click.option("--calls", default=300, show_default=True)
@click.option("--pods", default=1000, show_default=True, help="For the real kube-scheduler.")
def main(nodes, calls, pods):
    sizes, names = random.Random(1), [f"node-{n:05}" for n in range(nodes)]
    with (
        ControlPlane() as plane,
        scratch_folder() as folder,
        closing(Kube(plane)) as kube,
        closing(Launcher(folder, plane.kubeconfig)) as launcher,
    ):
        kube.create_many(node_manifest(name, str(_CORES)) for name in names)
        loads = {name: f"{sizes.randrange(1, _CORES * 1000)}m" for name in names}
        kube.create_many(extender_pod(name, cpu, nodeName=name) for name, cpu in loads.items())
        certificates = Certificates(folder)
        tls = certificates.daemon_settings
        daemon = launcher.run(extender={"enabled": True}, tls=tls, threadiness=2).wait_scheduling()
        daemon.wait_logged("worker started", 2)
        port = int(daemon.url.rpartition(":")[2])

        asked = kube.create_many(extender_pod(f"asked-{n}", f"{500 + n}m") for n in range(calls))
        link = http.client.HTTPSConnection("localhost", port, context=certificates.client_context())
        with closing(link):
            times = [place(link, pod, names) * 1000 for pod in asked]
        median, p99 = statistics.median(times), statistics.quantiles(times, n=100)[-1]
        click.echo(f"filter and prioritize, {nodes:,} names: {median:.1f} ms (target: 10)")
        click.echo(f"  p99: {p99:.1f} ms")

        made = kube.create_many(extender_pod(f"real-{n}") for n in range(pods))
        uids = {pod["metadata"]["uid"] for pod in made}
        configuration = certificates.scheduler_configuration(port)
        with Auditor(kube) as auditor, plane.kube_scheduler(configuration) as stock:
            wait_for(lambda: uids & auditor.seen_bound, "the first bind", 120)
            pids = plane.pids | processes.of_daemon(daemon.process.pid)
            pids["kube-scheduler"] = stock.child.pid
            began, before = time.monotonic(), processes.cpu_seconds(pids)
            wait_for(lambda: uids <= auditor.seen_bound, "the last bind", 600)
            click.echo(f"through kube-scheduler: {pods / (time.monotonic() - began):.0f} pods/s")
            used = processes.cpu_seconds(pids, before)
            each = ", ".join(f"{name} {1000 * cpu / pods:.1f}" for name, cpu in used.items())
            click.echo(f"  CPU ms for each pod: {each}")
        if auditor.violations:
            raise click.ClickException(auditor.violations[0])


if __name__ == "__main__":
    main()
