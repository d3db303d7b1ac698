"""Exit codes and logs, from real containers."""

import socket

from podyard.client import Client
from tests.cluster.kube import pod_path
from tests.cluster.launcher import command
from tests.cluster.outcomes import ask, in_background
from tests.kubelet.node import NODE, real_container, real_pod
from tests.waiting import wait_for


def test_real_ends_are_told_with_their_logs_which_outlive_the_pods(kube, podyard):
    daemon = podyard.run(monitor={"stuckAfter": "1s"})
    client = Client(daemon.url)
    pair = real_pod("pair", "echo fine")
    pair["spec"]["containers"].append(real_container("second", "echo second broke >&2; exit 5"))
    imageless = real_pod("imageless", "true")
    imageless["spec"]["containers"][0]["image"] = "absent"
    manifests = [
        real_pod("good", "true"),
        real_pod("bad", r"seq 1 99; printf '\033[2J\377end\n'; exit 3"),
        real_pod("wordy", "yes x | head -n 40000 | tr -d '\\n'; echo last; exit 1"),
        real_pod("init", "echo never", init="echo no input; exit 4"),
        real_pod("late", "trap 'exit 7' TERM; echo slow; sleep 99 & wait", activeDeadlineSeconds=8),
        real_pod("polite", "trap 'exit 0' TERM; sleep 99 & wait"),
        real_pod("loop", "echo again; exit 2", restartPolicy="OnFailure"),
        real_pod("theirs", "echo secret; exit 6", schedulerName="another", nodeName=NODE),
        pair,
        imageless,
    ]
    names = [made["metadata"]["name"] for made in kube.create_many(manifests)]
    waits = {name: in_background(client.wait, name, timeout=120) for name in names}
    wait_for(lambda: kube.pod("polite")["status"]["phase"] == "Running", "the pod to run", 120)
    kube.delete(pod_path("polite"), grace=30)
    ends = {name: wait.result() for name, wait in waits.items()}

    late = ends.pop("late")  # on a busy machine the deadline may come before its container starts
    assert (late.outcome, late.reason) == ("failed", "DeadlineExceeded")
    assert late.logs is not None or late.logs_error
    assert {n: (e.outcome, e.reason, e.exit_code, e.container) for n, e in ends.items()} == {
        "good": ("succeeded", None, 0, None),
        "bad": ("failed", "Error", 3, "main"),
        "wordy": ("failed", "Error", 1, "main"),
        "init": ("failed", "Error", 4, "init"),
        "pair": ("failed", "Error", 5, "second"),
        "theirs": ("failed", "Error", 6, "main"),
        "polite": ("deleted", "Deleted", None, None),
        "loop": ("stuck", "CrashLoopBackOff", 2, "main"),
        "imageless": ("stuck", "ErrImageNeverPull", None, "main"),
    }
    assert ends["bad"].logs.splitlines() == [*map(str, range(76, 100)), "\x1b[2J\ufffdend"]
    assert ends["wordy"].logs == "[cut] " + "x" * (16 * 1024 - 5) + "last\n"
    assert [ends[name].logs for name in ("init", "pair", "loop", "theirs")] == [
        "no input\n",
        "second broke\n",
        "again\n",
        None,
    ]

    kube.delete(pod_path("bad"))
    assert client.wait("bad") == ends["bad"]
    done = command("wait", "bad", "--server", daemon.url)
    assert done.returncode == 1
    assert done.stdout.endswith("  99\n  \\x1b[2J\ufffdend\n")


def test_a_dead_container_and_a_missing_secret_are_stuck_and_a_slow_pull_is_not(kube, podyard):
    daemon = podyard.run(monitor={"stuckAfter": "1s", "deleteStuck": True})

    def beside(name, main, helper):
        return real_pod(
            name, "", containers=[real_container("main", main), real_container("helper", helper)]
        )

    def wait(name, *flags):
        done = command("wait", name, "--server", daemon.url, *flags)
        return done.returncode, done.stdout

    unmounted = real_pod(
        "unmounted", "true", volumes=[{"name": "key", "secret": {"secretName": "late"}}]
    )
    unmounted["spec"]["containers"][0]["volumeMounts"] = [{"name": "key", "mountPath": "/key"}]
    with socket.create_server(("127.0.0.1", 0)) as registry:  # it never answers
        slow = real_pod("slow", "true")
        image = f"127.0.0.1:{registry.getsockname()[1]}/large"
        slow["spec"]["containers"][0] |= {"image": image, "imagePullPolicy": "Always"}
        kube.create_many(
            [
                beside("dead", "echo no input; exit 3", "sleep 99"),
                beside("unhelped", "sleep 99", "exit 4"),
                beside("helped", "sleep 99", "true"),
                unmounted,
                slow,
            ]
        )
        registry.settimeout(120)
        with registry.accept()[0]:
            assert kube.condition("slow", kind="PodReadyToStartContainers")["status"] == "False"
            assert wait("slow", "--timeout", "3s") == (1, "default/slow has not ended\n")
            kube.delete(pod_path("slow"))

    status, text = wait("dead", "--final")
    assert status == 1
    assert text.startswith("default/dead deleted (DeletedWhileStuck, exit code 3, on ")
    assert text.endswith("  no input\n")
    assert wait("unhelped")[1].startswith("default/unhelped stuck (Error, exit code 4, on ")
    assert ask(daemon, "helped")[0] == 202
    status, text = wait("unmounted")
    assert status == 1
    assert text.startswith("default/unmounted stuck (FailedMount, on ")
    assert 'secret "late" not found' in text

    secret = {"metadata": {"name": "late"}}
    kube.call("POST", "/api/v1/namespaces/default/secrets", secret)
    assert wait("unmounted", "--final")[0] == 0
    assert "deletionTimestamp" not in kube.pod("unhelped")["metadata"]
