from tests.clients.environments import RECIPES
from tests.clients.lab import marks


def test_a_plain_job_waits_its_turn_and_runs(lab):
    with lab.busy():
        lab.kubectl("apply", "-f", RECIPES / "jobs/plain.yaml")
        [job] = lab.wait_jobs("plain", "waiting", position=1)
        assert marks(job) == ("pipelines", "user-1", "10m")
    lab.wait_jobs("plain", "succeeded")
    assert lab.logs("job-name=plain") == ["42"]
    assert [pod["spec"]["activeDeadlineSeconds"] for pod in lab.pods()] == [600]


def test_an_indexed_job_runs_each_task(lab):
    lab.kubectl("apply", "-f", RECIPES / "jobs/indexed.yaml")
    [job] = lab.wait_jobs("indexed", "succeeded")
    assert marks(job) == ("pipelines", "user-1", "10m")
    assert lab.logs("job-name=indexed") == ["0", "1", "4", "9"]


def test_a_gang_waits_for_room_for_both_and_then_its_members_hear_each_other(lab):
    with lab.busy(free_millicores=300):
        lab.kubectl("apply", "-f", RECIPES / "jobs/gang.yaml")
        lab.wait_reserved("gang")
        assert [pod["spec"].get("nodeName") for pod in lab.pods()] == [None, None]
    lab.wait_jobs("gang", "succeeded")
    assert lab.logs("job-name=gang") == ["0 heard: hello from 1", "1 heard: hello from 0"]
