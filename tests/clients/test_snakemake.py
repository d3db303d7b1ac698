import shutil

from tests.clients.environments import RECIPES
from tests.clients.lab import PATIENCE, marks
from tests.simulating import thing


def test_a_workflow_runs_to_its_result(lab, tmp_path):
    data, workflow = tmp_path / "data", shutil.copytree(RECIPES / "snakemake", tmp_path / "work")
    data.mkdir()
    size = {"storage": "1Gi"}
    both = {"accessModes": ["ReadWriteMany"]}
    volume = both | {"capacity": size, "hostPath": {"path": str(data)}}
    lab.kube.create(thing("PersistentVolume", "data", spec=volume))
    claim = both | {"resources": {"requests": size}}
    lab.kube.create(thing("PersistentVolumeClaim", "data", {"namespace": "lab"}, spec=claim))
    # The test may not write to /data, so the shared folder has another path.
    moved = (f"--kubernetes-persistent-volumes=data:{data}", f"--default-storage-prefix={data}")
    no_disk = "--default-resources=disk=0"  # this kubelet reports no ephemeral storage
    with lab.client("snakemake", "user-1", workflow, "snakemake", *moved, no_disk) as snakemake:
        assert snakemake.child.wait(2 * PATIENCE) == 0
    assert (data / "total.txt").read_text() == f"{sum(range(101)) + sum(range(201))}\n"
    jobs = lab.wait_jobs("snakejob", "ended", count=3)
    assert [(job["state"], *marks(job)) for job in jobs] == 3 * [
        ("succeeded", "lab", "user-1", "4h")
    ]
