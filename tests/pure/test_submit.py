"""What `podyard submit` makes of flags and scripts."""

import json
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from podyard.cli.submit import submit
from podyard.documents import load_manifests
from podyard.errors import BadInput
from podyard.model.submission import GPU, SCRIPT

TRAIN = """\
#!/usr/bin/env bash
# Trains the model.
#PODYARD --image pytorch --name train
#PODYARD --nodes 4 --gpus=8   # a rack
#PODYARD -e COLOUR=#fff -e 'NOTE=two words' -v data:/data

torchrun train.py "$@"
"""


def printed(*words):
    arguments = ["--dry-run", "-n", "lab", *map(str, words)]
    return CliRunner().invoke(submit, arguments, catch_exceptions=False, standalone_mode=False)


def made(*words):
    job, *service = json.loads(printed("-ojson", *words).stdout)["items"]
    pod = job["spec"]["template"]["spec"]
    return job, pod, pod["containers"][0], *service


def variables(container):
    return {each["name"]: each.get("value", "its index") for each in container["env"]}


def test_a_gang_has_its_size_its_peers_address_and_a_limit_on_running_time_alone():
    flags = "--image x --name big --nodes 4 --gpus 8 --memory 1Gi --time 2h --share vision"
    job, pod, container, service = made(*flags.split(), "--prefer-topology", "rack")
    assert job["metadata"]["annotations"] == {"podyard/gang": "true"}
    assert job["metadata"]["labels"] == {"podyard/share": "vision"}
    assert (job["spec"]["completions"], job["spec"]["parallelism"]) == (4, 4)
    assert (job["spec"].get("activeDeadlineSeconds"), pod["activeDeadlineSeconds"]) == (None, 7200)
    assert container["resources"]["limits"] == {"memory": "1Gi", GPU: "8"}
    assert [each["key"] for each in pod["tolerations"]] == [GPU]
    assert pod["subdomain"] == service["metadata"]["name"] == "big"
    for_torchrun = {k: v for k, v in variables(container).items() if k.startswith("PET_")}
    assert for_torchrun == {
        "PET_NODE_RANK": "its index",
        "PET_NNODES": "4",
        "PET_NPROC_PER_NODE": "8",
        "PET_MASTER_ADDR": "big-0.big",
        "PET_MASTER_PORT": "29500",
    }


def test_the_yaml_of_a_dry_run_reads_back_as_it_was_typed():
    words = ["y", "n", "1e3", "0o17", "on", "", "1_000", "12:30", "a\n b \n", "é", "--", "--wait"]
    text = printed("--image", "x", "--name", "a", "--", *words).stdout
    [job] = load_manifests(text, "stdout", [])
    assert job["spec"]["template"]["spec"]["containers"][0]["command"] == words


def test_one_claim_at_two_paths_is_one_volume():
    _, pod, container = made("--image", "x", "-v", "data:/a", "-v", "data:/b:ro")
    assert len(pod["volumes"]) == 1
    assert [each.get("readOnly") for each in container["volumeMounts"]] == [None, True]


@pytest.mark.parametrize(
    "saved",
    [
        TRAIN.encode(),
        TRAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        TRAIN.replace("\n", "\r\n").encode("utf-16"),
        TRAIN.replace("#PODYARD ", "  # podyard\t").encode(),
    ],
)
def test_a_script_states_flags_and_the_command_line_overrides_them(saved, tmp_path, monkeypatch):
    monkeypatch.setenv("PODYARD_IMAGE", "lowest")
    (script := tmp_path / "train.sh").write_bytes(saved)
    job, _, container, _ = made(script, "--nodes", "2", "-e", "MORE=1", "--", "--lr", "0.1")
    assert (job["metadata"]["name"], job["spec"]["completions"]) == ("train", 2)
    assert container["image"] == "pytorch"
    assert container["command"] == ["/usr/bin/env", "bash", "/podyard/script", "--lr", "0.1"]
    stated = {"COLOUR": "#fff", "NOTE": "two words", "MORE": "1", "NPROC_PER_NODE": "8"}
    assert stated.items() <= variables(container).items()
    text = job["spec"]["template"]["metadata"]["annotations"][SCRIPT]
    assert text.startswith("#!/usr/bin/env bash\n")
    assert text.endswith('train.py "$@"\n')


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("#PODYARD --gpu 1\ntrue", "line 1: No such option.*--gpus"),
        ("#!/bin/sh\n#PODYARD --time 5\ntrue", "line 2: .*--time.*not a duration"),
        ("#PODYARD -e 'A=b\ntrue", "line 1: no closing quotation"),
        ("true\n#PODYARD --gpus 1", "line 2: put #PODYARD before the first command"),
        ("#SBATCH --gres=gpu:1\ntrue", "line 1: #SBATCH is not read"),
        ("#PODYARD --gpus 1\n", "has no command"),
        ("true\n" * 20_000, "over the limit of 64 KiB"),
    ],
    ids=range(7),
)
def test_a_bad_script_is_refused_with_its_line(text, error, tmp_path):
    (script := tmp_path / "job.sh").write_text(text)
    with pytest.raises(BadInput, match=error):
        printed("--image", "x", script)


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("--memory 16", "give a unit"),
        ("--memory 512m", "give a unit"),
        ("--cpus 0", "above zero"),
        ("--time 0", "from 1s"),
        ("--name Big", "small letters"),
        ("--nodes 2 --array 2", "not both"),
        ("--parallel 2", "goes with --array"),
        ("--same-topology rack", "go with --nodes"),
        ("-v ./data:/data", "CLAIM:/PATH"),
        ("-n ../x", "no namespace can be named"),
        ("python train.py", "put -- before a command"),
        ("-- \udcff", "UTF-8"),
    ],
)
def test_bad_flags_are_refused_with_the_cause(flags, error):
    with pytest.raises((BadInput, click.UsageError), match=error):
        printed("--image", "x", *flags.split())


def test_commands_that_only_ask_the_daemon_import_nothing_heavy():
    commands = "jobs nodes history explain wait check notices queues pause resume completion"
    program = (
        "import sys, podyard.cli.main, podyard.cli.cluster, "
        + ", ".join(f"podyard.cli.{name}" for name in commands.split())
        + "; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"aiohttp", "numpy", "redis", "kubernetes", "rich", "jinja2"} & set(loaded)


def test_torchrun_gets_a_process_for_each_gpu_of_another_maker():
    _, _, container, _ = made("--image", "x", "--nodes", 2, "--resource", "amd.com/gpu=8")
    assert variables(container)["PET_NPROC_PER_NODE"] == "8"
