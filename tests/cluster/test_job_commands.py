"""The commands on jobs, as a user of one namespace runs them, with the real controllers."""

import asyncio
import json
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import pytest

from podyard.sandbox.cluster import simulated_nodes
from podyard.sandbox.control_plane import ControlPlane
from podyard.sandbox.nodes import sandbox_nodes
from podyard.sandbox.scratch import free_port, scratch_folder
from tests.builders import pod_manifest
from tests.cluster.kube import Kube
from tests.cluster.launcher import Launcher, clean_environment, command, grant_shipped_roles
from tests.cluster.outcomes import in_background
from tests.cluster.redis_server import RedisServer
from tests.pure.yard import member_of
from tests.waiting import wait_for

CONTROLLERS = ("job", "garbagecollector", "deployment", "replicaset")
RBAC = "rbac.authorization.k8s.io"
JOBS = "/apis/batch/v1/namespaces/default/jobs"
SERVICES = "/api/v1/namespaces/default/services"


def role(user, verbs, *resources):
    head = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": user, "namespace": "default"}}
    rule = {"apiGroups": ["", "batch", "apps"], "resources": resources, "verbs": verbs}
    binding = {
        "subjects": [{"kind": "User", "name": user}],
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": user},
    }
    return [head | {"kind": "Role", "rules": [rule]}, head | {"kind": "RoleBinding", **binding}]


@pytest.fixture(scope="module")
def site():
    """It has 8 GPUs. user-1 may do anything, user-2 may only look, and user-3 has no Services."""
    with ExitStack() as stack:
        plane = stack.enter_context(ControlPlane(CONTROLLERS))
        kube = stack.enter_context(closing(Kube(plane)))
        folder = stack.enter_context(scratch_folder())
        redis = stack.enter_context(RedisServer(folder))
        kube.create_many(
            role("user-1", ["*"], "*")
            + role("user-2", ["get", "list"], "*")
            + role("user-3", ["*"], "jobs", "pods")
        )
        over = Event()

        async def play_nodes():
            async with simulated_nodes(plane, sandbox_nodes(1, 2)):
                await asyncio.to_thread(over.wait)

        stack.callback(in_background(asyncio.run, play_nodes()).result)
        stack.callback(over.set)
        own = plane.write_kubeconfig(folder / "kubeconfig", token=grant_shipped_roles(plane))
        podyard = stack.enter_context(closing(Launcher(folder, own)))
        address = f"127.0.0.1:{free_port()}"

        def start():
            return podyard.run(listen=address, redis=redis.url).wait_scheduling().wait_workers(1)

        def environment(user="user-1"):
            kubeconfig = plane.write_kubeconfig(folder / user, plane.tokens[user])
            path = f"{Path(sys.executable).parent}:{plane.bin}"
            ours = {"KUBECONFIG": str(kubeconfig), "PODYARD_SERVER": address, "PATH": path}
            return clean_environment() | ours | {"PODYARD_IMAGE": "busybox"}

        def ask(line, user="user-1", status=0):
            done = command(*line.split(), env=environment(user))
            assert done.returncode == status, done.stdout + done.stderr
            return done.stdout + done.stderr

        yield SimpleNamespace(
            kube=kube, ask=ask, start=start, daemon=start(), environment=environment
        )


def wait_job(site, name, **fields):
    def matches():
        job = site.daemon.request(f"/v1/jobs/default/{name}")[1]
        return fields.items() <= job.items() and job

    return wait_for(matches, f"{name} to have {fields}", 90)


def running(count):
    return {"waiting": 0, "running": count, "succeeded": 0, "failed": 0}


def test_what_is_refused_leaves_nothing_behind(site):
    assert "can never start" in site.ask("submit --nodes 3 --gpus 4 -- true", status=1)
    assert "services is forbidden" in site.ask("submit --nodes 2 -- true", "user-3", status=3)
    assert "missing" in site.ask("submit --priority missing -- true", status=2)
    assert not site.kube.list(JOBS)
    assert [each["metadata"]["name"] for each in site.kube.list(SERVICES)] in ([], ["kubernetes"])


def test_a_hold_a_nice_and_a_wait_outlast_the_daemon_and_an_eviction_uses_no_retry(site):
    ask, kube = site.ask, site.kube
    ask("submit --name first --nodes 2 --gpus 4 --time 1h -- sleep 1h")
    assert wait_job(site, "first", pods=running(2))["user"] == "user-1"
    assert "Estimated start" in ask("submit --name second --nodes 2 --gpus 4 --time 1h -- true")
    ask("submit --name third --nodes 2 --gpus 4 --time 1h -- true")
    ask("submit --name kept --hold -- false")
    waiting = in_background(ask, "wait job/kept", status=1)
    wait_job(site, "third", position=2)
    assert "forbidden" in ask("cancel job/first", "user-2", status=3)
    assert "did you mean third?" in ask("hold job/thrid", status=1)

    site.daemon.stop()
    ask("nice job/third -5")
    site.daemon = site.start()
    wait_job(site, "third", position=1, nice=-5)
    wait_job(site, "kept", state="held")
    ask("release default/kept")
    assert "Job default/kept failed" in waiting.result(90)
    assert "has already ended" in ask("cancel job/kept", status=1)

    ask("hold job/second job/third")
    wait_job(site, "third", state="held")
    victim = wait_job(site, "first")["members"][0]["name"]
    assert "only a part of job/first" in ask(f"cancel pod/{victim}", status=1)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": victim}}
    kube.call("POST", f"/api/v1/namespaces/default/pods/{victim}/eviction", eviction)
    wait_for(lambda: kube.pod(victim) is None, "the victim to go")
    wait_job(site, "first", pods=running(2))

    ask("cancel job/first job/second")
    ask("release job/third")
    assert json.loads(ask("wait job/third -o json"))["pods"]["succeeded"] == 2
    assert "was cancelled" in ask("wait job/first", status=1)
    wait_for(lambda: kube.get(f"{SERVICES}/first") is None, "its Service to go with it")


def test_jobs_of_other_kinds_are_held_and_cancelled_and_their_names_are_completed(site):
    ask, kube = site.ask, site.kube
    template = pod_manifest(cpu="99", labels={"app": "web"})
    template = {"metadata": {"labels": {"app": "web"}}, "spec": template["spec"]}
    deployment = kube.create(
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "web", "namespace": "default"},
            "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": template},
        }
    )
    kube.create_many(pod_manifest(f"w{i}", "99", metadata=member_of("wide", 2)) for i in range(2))
    wait_job(site, "web", state="waiting")

    def run(*words):
        return subprocess.check_output(words, env=site.environment(), text=True)

    assert run("kubectl", "podyard", "hold", "job/web", "gang/wide").count("is held") == 2
    wait_job(site, "web", state="held")
    wait_job(site, "wide", state="held")
    assert run("kubectl", "__complete", "podyard", "cancel", "job/w").split()[0] == "job/web"
    typed = "COMP_WORDS=(podyard logs gang/); COMP_CWORD=2; _podyard_completion podyard"
    script = f"source <(podyard completion bash); {typed}; echo ${{COMPREPLY[@]}}"
    assert run("/bin/bash", "-c", f"PATH+=:/usr/bin; {script}") == "gang/wide\n"

    ask("cancel job/web gang/wide")
    assert [kube.get(deployment), kube.pod("w0"), kube.pod("w1")] == [None] * 3
