import gzip
from pathlib import Path
from xml.etree import ElementTree

import pytest

from podyard.errors import BadInput
from tests.builders import node_manifest
from tests.simulating import report, run

EXAMPLE = Path(__file__).parents[2] / "examples/morning.swf"
JOB = "1 0 -1 50 2 -1 -1 2 60 -1 1 1 1 -1 -1 -1 -1 -1\n"


def times(*arguments, given=None):
    pods = report("--timeline", *arguments, given=given)["pods"]
    return {pod["name"]: (pod["arrived"], pod["started"], pod["ended"]) for pod in pods}


def test_a_log_is_replayed_on_its_own_machine():
    assert times(EXAMPLE) == {
        "job-1": (0, 0, 3400),
        "job-2": (60, 60, 1560),
        "job-3": (300, 3400, 5100),
        "job-4": (600, 5100, 12100),
        "job-5": (900, 900, 2000),
        "job-7": (1800, 1800, 2700),  # cut at its limit
        "job-8": (5400, 5400, 7900),
    }
    assert "skipped 1 job with no" in run("--timeline", EXAMPLE).stderr
    slowdown = (5 + 4800 / 1700 + 11500 / 7000) / 7
    assert report("--timeline", EXAMPLE)["meanSlowdown"] == round(slowdown, 3)


def test_it_reads_alike_however_it_was_saved(tmp_path):
    text, packed = EXAMPLE.read_text(), tmp_path / "log.swf.gz"
    packed.write_bytes(gzip.compress(text.encode()))
    windows = text.replace(" -1", "\t-1.0").replace("\n", "\r\n\r\n").encode("utf-16")
    assert times(packed) == times(given=windows) == times(EXAMPLE)


def test_the_logs_machine_is_in_the_pool_of_the_settings(tmp_path):
    (tmp_path / "settings.yaml").write_text("nodeSelector: {pool: batch}")
    assert times("--config", tmp_path / "settings.yaml", EXAMPLE) == times(EXAMPLE)


def test_owners_become_namespaces():
    assert list(report("--timeline", "--owners", EXAMPLE)["namespaces"]) == ["group-1", "group-2"]


def test_a_job_that_is_larger_than_any_given_node_is_a_gang(tmp_path):
    log = tmp_path / "log.swf"
    log.write_text(JOB + JOB.replace("1 0 -1 50 2 -1 -1 2", "2 5 -1 50 7 -1 -1 7"))
    found = times(log, given=[node_manifest("a"), node_manifest("b")])
    assert found == {"job-1": (0, 0, 50), "job-2-0": (5, 50, 100), "job-2-1": (5, 50, 100)}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (JOB, "no line like `; MaxProcs"),
        ("; MaxProcs: 4\n", "holds no job that ran"),
        (f"; MaxProcs: 4\n{JOB}2 0 -1\n", "line 3: a job has 18 fields .* not 3"),
        (";\n" + JOB.replace("50", "nan"), "line 2: field 4 is 'nan'"),
        ("; MaxProcs: 1\n" + JOB.replace("2", "999999999"), "limit of 500,000 pods"),
    ],
)
def test_a_bad_log_is_refused_with_the_cause(text, problem):
    with pytest.raises(BadInput, match=problem):
        run("--timeline", given=text)


def test_a_log_needs_a_timeline():
    with pytest.raises(BadInput, match="only `simulate --timeline` reads"):
        run(EXAMPLE)


def drawn(tmp_path, given):
    """Return the hints of the picture's boxes and of its areas, each with its element."""
    run("--timeline", "--picture", tmp_path / "out.svg", given=given)
    svg = ElementTree.parse(tmp_path / "out.svg")
    return [
        {each.findtext("{*}title"): each for each in reversed(svg.findall(f"{{*}}{tag}"))}
        for tag in ("rect", "polygon")
    ]


def test_the_picture_has_a_box_to_scale_for_each_pod(tmp_path):
    boxes, _ = drawn(tmp_path, EXAMPLE.read_text())
    whole = boxes["default/job-3 waited 51m40s and ran 28m20s."]
    half = boxes["default/job-1 waited 0s and ran 56m40s."]
    assert float(whole.get("height")) == 2 * float(half.get("height"))
    assert float(whole.get("width")) == pytest.approx(float(half.get("width")) / 2, abs=0.01)


def test_the_picture_of_a_large_run_shows_mean_use(tmp_path, monkeypatch):
    monkeypatch.setattr("podyard.cli.timeline_picture._MOST_BOXES", 0)
    _, areas = drawn(tmp_path, f"; MaxProcs: 4\n{JOB}")
    heights = {point.split(",")[1] for point in areas["started in turn"].get("points").split()}
    assert heights == {"440.0", "262.0"}  # from the floor to half of the panel, all the way


def test_a_timeline_in_which_nothing_runs_is_drawn_too(tmp_path):
    boxes, _ = drawn(tmp_path, [node_manifest()])
    assert set(boxes) == {None}
