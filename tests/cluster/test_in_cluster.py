"""`kubectl apply -k config/` from installation to removal, on a cluster of its own."""

import json
import subprocess
import sys
from contextlib import ExitStack, closing

from podyard.sandbox.control_plane import POLICY_FLAGS, ControlPlane
from podyard.sandbox.process import Process
from podyard.sandbox.scratch import free_port
from tests.builders import pod_manifest
from tests.cluster.kube import Kube
from tests.cluster.launcher import clean_environment, command
from tests.cluster.redis_server import RedisServer
from tests.cluster.shipped import ROOT, assert_binds, assert_stop_cleanly, moved
from tests.waiting import wait_for

SYSTEM = "/apis/apps/v1/namespaces/kube-system"


def doctor(kubeconfig, *flags):
    done = command("doctor", "--kubeconfig", kubeconfig, "-o", "json", *flags)
    answer = json.loads(done.stdout)
    return done.returncode, answer.get("stranded") or {
        c["check"]: c for c in answer.get("checks", ())
    }


def test_install_upgrade_and_removal(tmp_path):
    with ExitStack() as stack:
        plane = stack.enter_context(ControlPlane(api_flags=POLICY_FLAGS))
        kube = stack.enter_context(closing(Kube(plane)))

        def kubectl(words):
            program = [
                plane.bin / "kubectl",
                "--kubeconfig",
                plane.kubeconfig,
                "--cache-dir",
                tmp_path,
            ]
            return subprocess.check_output([*program, *words.split()], cwd=ROOT, text=True).strip()

        stranger = plane.write_kubeconfig(tmp_path / "stranger", token=plane.tokens["user-1"])
        status, checks = doctor(stranger, "--redis", f"redis://127.0.0.1:{free_port()}")
        assert (status, checks["permissions"]["remedy"]) == (1, "kubectl apply -f config/rbac.yaml")
        assert checks["Redis"]["result"] == "failed"

        kubectl("apply -k config/")
        kubectl("apply -f config/crds/ -f config/default-scheduler-policy.yaml")
        account = plane.write_kubeconfig(
            tmp_path / "account", kubectl("create token podyard -n kube-system")
        )
        deployment = kube.get(f"{SYSTEM}/deployments/podyard")["spec"]
        pod = deployment["template"]["spec"]
        assert (deployment["replicas"], pod["schedulerName"]) == (2, "default-scheduler")

        # What the kubelet would mount and expand.
        name = pod["volumes"][0]["projected"]["sources"][0]["configMap"]["name"]
        files = kube.get(f"/api/v1/namespaces/kube-system/configmaps/{name}")["data"]
        for file, text in (files | {"token": "s3cret"}).items():
            (tmp_path / file).write_text(text)
        [server] = kube.get(f"{SYSTEM}/statefulsets/podyard-redis")["spec"]["template"]["spec"][
            "containers"
        ]
        flags = [word.replace("$(REDISCLI_AUTH)", "pass") for word in server["args"][1:]]
        redis = stack.enter_context(RedisServer(tmp_path, *flags))
        places = {"/etc/podyard": tmp_path, "$(REDIS_PASSWORD)": "pass"}
        places |= {"podyard-redis:6379": f"127.0.0.1:{redis.port}"}

        def replica():
            address = f"127.0.0.1:{free_port()}"
            [main] = json.loads(moved(json.dumps(pod["containers"]), places | {":9470": address}))
            variables = {each["name"]: each["value"] for each in main["env"] if "value" in each}
            variables |= {"KUBECONFIG": str(account), "PODYARD_THREADINESS": "1"}
            words = [sys.executable, "-m", "podyard", *main["args"]]
            process = Process("podyard", words, tmp_path / address, clean_environment() | variables)
            return address, stack.enter_context(process)

        _, old = replica()
        assert_binds(kube, "before", old)
        status, checks = doctor(account, "--redis", f"redis://:pass@127.0.0.1:{redis.port}")
        assert status == 0
        assert "another scheduler can bind to 1 of our 1 node" in checks["nodes"]["message"]
        assert (checks["CRDs"]["message"], checks["power preemption"]["message"]) == (
            "installed",
            "not granted",
        )

        # A rolling upgrade: the new replica is up before the old one stops, and outcomes are kept.
        address, new = replica()
        new.wait_until(lambda: "standing by" in new.log.read_text())
        kube.set_phase("before", "Succeeded")
        assert_stop_cleanly(old)
        kube.delete("/api/v1/namespaces/default/pods/before")
        assert_binds(kube, "after", new)
        waited = command("wait", "before", "--server", address, "--token-file", tmp_path / "token")
        assert "succeeded" in waited.stdout

        # The policy gives podyard a labelled namespace's pods, unless they name another scheduler.
        def scheduler_for(name):
            manifest = pod_manifest(schedulerName=name)
            return kube.call("POST", "/api/v1/namespaces/default/pods", manifest, dryRun="All")[
                "spec"
            ]["schedulerName"]

        assert scheduler_for("") == "default-scheduler"
        kubectl("label namespace default podyard/schedule=true")
        wait_for(lambda: scheduler_for("") == "podyard", "the policy to take effect")
        assert scheduler_for("volcano") == "volcano"

        assert not doctor(plane.kubeconfig, "--leaving")[0]
        kube.create(pod_manifest("huge", "99"))
        template = {"spec": pod_manifest(restartPolicy="Never")["spec"]}
        kube.create(
            {
                "apiVersion": "batch/v1",
                "kind": "Job",
                "metadata": {"name": "job"},
                "spec": {"template": template},
            }
        )
        status, stranded = doctor(plane.kubeconfig, "--leaving")
        assert (status, [(s["kind"], s["name"]) for s in stranded]) == (
            1,
            [("Pod", "huge"), ("Job", "job")],
        )

        plan = {"apiVersion": "planner.ciena.io/v1alpha1", "kind": "SchedulePlan"}
        plan = kube.create({**plan, "metadata": {"name": "theirs"}, "spec": {"plan": []}})
        assert_stop_cleanly(new)
        kubectl("delete -k config/")
        assert kube.get(f"{SYSTEM}/deployments/podyard") is None
        assert kube.get(plan) == plan
        assert kube.node_of("after")
