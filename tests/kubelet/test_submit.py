"""Submitted jobs, run to their ends in real containers."""

import json

import pytest

from tests.cluster.launcher import command
from tests.kubelet.node import IMAGE

WORDS = ["$(HOME)", "$$", "$HOME", "two  words", "", "'\"\\", "--wait", "é*", "$"]
SCRIPT = """\
#!/bin/sh\r
#PODYARD --nodes 2 --name pair --time 1m\r
echo "$PET_NODE_RANK of $PET_NNODES meets $PET_MASTER_ADDR as $(hostname) with $1 $$" | cut -c-50\r
sleep 2; printf 'no line end'\r
"""


@pytest.fixture
def ask(control_plane, podyard, kube):
    daemon = podyard.run().wait_scheduling().wait_workers(1)
    own = "--server", daemon.url, "--kubeconfig", control_plane.kubeconfig
    yield lambda verb, *words: command(verb, *own, *words, timeout=180)
    for job in kube.list("/apis/batch/v1/jobs"):
        kube.call("DELETE", f"/apis/batch/v1/namespaces/default/jobs/{job['metadata']['name']}")


def test_words_ranks_logs_and_limits_are_as_they_were_asked_for(ask, kube, tmp_path):
    def submit(*words):
        done = ask("submit", "--image", IMAGE, "--cpus", "10m", *words)
        assert done.returncode == 0, done.stderr

    def ended(name):
        done = ask("wait", f"job/{name}", "-o", "json")
        job = json.loads(done.stdout)
        assert done.returncode == (job["state"] != "succeeded")
        return job["state"], sorted((m["rank"], m["state"]) for m in job["members"])

    (script := tmp_path / "pair.sh").write_text(SCRIPT, newline="")
    submit(script, "--", "$(an) argument")
    logs = ask("logs", "job/pair")
    assert logs.returncode == 0, (logs.stderr, [e["message"] for e in kube.list("/api/v1/events")])
    assert sorted(logs.stdout.splitlines()) == [
        "[0] 0 of 2 meets pair-0.pair as pair-0 with $(an) argu",
        "[0] no line end",
        "[1] 1 of 2 meets pair-0.pair as pair-1 with $(an) argu",
        "[1] no line end",
    ]
    assert ended("pair") == ("succeeded", [(0, "succeeded"), (1, "succeeded")])

    echo = "sh", "-c", 'printf "<%s>\\n" "$@" "$NOTE"', "sh"
    submit("--name", "words", "-e", "NOTE=$(HOME) $$", "--", *echo, *WORDS)
    slow = "trap 'exit 1' TERM; sleep 99 & wait"
    submit("--name", "slow", "--time", "8s", "--retries", "2", "--", "sh", "-c", slow)
    task = "echo task; exit $JOB_COMPLETION_INDEX"
    submit("--name", "tasks", "--array", "2", "--retries", "1", "--", "sh", "-c", task)

    assert ask("logs", "job/words").stdout == "".join(f"<{w}>\n" for w in [*WORDS, "$(HOME) $$"])
    assert ask("logs", "job/tasks", "--rank", "1").stdout == "[1] task\n" * 2
    assert ended("tasks") == ("failed", [(0, "succeeded"), (1, "failed"), (1, "failed")])
    assert "The end of its log:\n    task\n" in ask("wait", "job/tasks").stdout
    assert ended("slow") == ("failed", [(None, "failed")])
