import io
import os
import subprocess
import tarfile
from pathlib import Path

import pytest
import yaml

from podyard.errors import BadInput
from podyard.settings import sources
from podyard.settings.staging import MARKER, StagedFile
from podyard.workers.tasks import archive

EXAMPLE = Path(__file__).parents[2] / "examples/workflow"


def test_tar_unpacks_it_with_modes_times_links_and_the_marker_last(tmp_path):
    folder, out = tmp_path / "tools", tmp_path / "out"
    long = folder / ("é" * 80) / "a b"
    long.parent.mkdir(parents=True)
    long.write_bytes(b"x" * 600_001)
    long.chmod(0o751)
    os.utime(long, (1e9, 1e9))
    (folder / "secret").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "link").symlink_to(long)
    files = [StagedFile(source=folder), StagedFile(source=tmp_path / "link", destination="/in/x")]

    pieces = list(archive.chunks(files))
    assert max(map(len, pieces)) < 600_001
    whole = b"".join(pieces)
    out.mkdir()
    subprocess.run(["tar", "-xpf", "-"], input=whole, cwd=out, check=True)
    for copy in (out / long.relative_to(tmp_path), out / "in/x"):
        status = copy.lstat()
        assert (status.st_mode, status.st_mtime) == (0o100751, 1e9)
        assert copy.read_bytes() == long.read_bytes()
    assert (out / "tools/secret").is_symlink()
    with tarfile.open(fileobj=io.BytesIO(whole)) as read:
        assert read.getnames()[-1] == MARKER


def test_the_example_refuses_an_archive_that_is_cut_between_entries(tmp_path):
    files = sources.load(EXAMPLE / "podyard.yaml", {}, {}).staging[0].files
    whole = b"".join(archive.chunks(files))
    pod = yaml.safe_load((EXAMPLE / "pod.yaml").read_text())
    command = pod["spec"]["initContainers"][0]["command"]
    with tarfile.open(fileobj=io.BytesIO(whole)) as read:
        cuts = [entry.offset for entry in read][1:]
    ends = [subprocess.run(command, input=whole[:at], cwd=tmp_path) for at in (*cuts, None)]
    assert [end.returncode == 0 for end in ends] == [False, False, True]


@pytest.mark.parametrize("size", [10, 700_000])
def test_a_file_that_changes_on_the_way_ends_the_stream_before_the_marker(tmp_path, size):
    file = tmp_path / "file"
    file.write_bytes(bytes(600_000))
    pieces = archive.chunks([StagedFile(source=file)])
    next(pieces)
    os.truncate(file, size)
    with pytest.raises(BadInput, match="changed while it was being sent"):
        list(pieces)


def test_what_cannot_be_sent_is_named(tmp_path):
    with pytest.raises(BadInput, match="missing: No such file"):
        archive.verify([StagedFile(source=tmp_path / "missing")])
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BadInput, match="pipe: it is not a file"):
        archive.verify([StagedFile(source=tmp_path)])


@pytest.mark.parametrize(
    ("destination", "entry"),
    [("./", "a.txt"), (".", "a.txt"), ("/", "a.txt"), ("in/", "in/a.txt"), ("/in/b", "in/b")],
)
def test_a_destination_that_is_a_folder_keeps_the_name(tmp_path, destination, entry):
    assert StagedFile(source=tmp_path / "a.txt", destination=destination).entry == entry


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("staging: [{selector: {a: b}, files: [{source: x}]}]", "staging.0.: it needs `namespace`"),
        ("staging: [{namespace: n, selector: {}, files: [{source: x}]}]", "none of them empty"),
        ("staging: [{files: [{source: x, destination: ../y}]}]", "no '..' in it"),
        ("staging: [{files: [{source: ..}]}]", "no name of its own"),
        ("staging: [{files: [{source: .podyard-staged}]}]", "kept for the end"),
        ("nodeShapes: [{allocatable: {cpu: 4}}]", "needs cpu and memory"),
        ("nodeShapes: [{allocatable: {cpu: 4, memory: 4GB}}]", "write 4G or 4Gi"),
    ],
)
def test_bad_rules_and_shapes_are_refused(tmp_path, text, problem):
    (tmp_path / "podyard.yaml").write_text(text)
    with pytest.raises(BadInput, match=problem):
        sources.load(tmp_path / "podyard.yaml", {}, {})
