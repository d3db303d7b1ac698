import json
import logging

import pytest

from podyard import logs
from podyard.daemon.controllers.reporter import LastWrite, is_due
from podyard.scheduler.values.unschedulable import Unschedulable
from tests.builders import pod

TWO = Unschedulable("Unschedulable", "0/2 nodes are available: 2 Insufficient cpu.")
THREE = Unschedulable("Unschedulable", "0/3 nodes are available: 3 Insufficient cpu.")
OTHER = Unschedulable(
    "Unschedulable", "0/2 nodes are available: 1 Insufficient cpu, 1 Too many pods."
)


def showing(why):
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": why.reason,
        "message": why.message,
    }
    return pod(status={"conditions": [condition]})


@pytest.mark.parametrize(
    ("why", "seconds", "due"),
    [
        (OTHER, 0, True),
        (THREE, 299, False),
        (THREE, 300, True),
        (TWO, 2999, False),
        (TWO, 3000, True),
    ],
)
def test_causes_are_written_at_once_and_counts_every_five_minutes(why, seconds, due):
    assert is_due(showing(TWO), why, LastWrite(0, TWO, 0), seconds) == due


def test_a_write_that_the_watch_has_not_shown_yet_is_not_repeated():
    fresh = pod()
    assert is_due(fresh, TWO, LastWrite(0, TWO, 0), 1)
    assert not is_due(fresh, TWO, LastWrite(fresh.version, TWO, 0), 1)


@pytest.fixture
def logged(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)

    def log(style, value):
        logs.configure("info", style)
        logs.Log("podyard.test").info("seen", pod=value)
        return capsys.readouterr().err

    return log


def test_a_value_cannot_leave_its_log_line(logged):
    hostile = 'a"\nlevel=error \x1b[2J\x9b\u2028'
    text = logged("text", hostile)
    assert text[:-1].isprintable()
    assert r'msg=seen pod="a\"\nlevel=error ' in text
    assert json.loads(logged("json", hostile))["pod"] == hostile
