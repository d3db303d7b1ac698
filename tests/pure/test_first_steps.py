"""What a newcomer sees of the command before any daemon answers."""

import http.client
import json

import pytest
from click.testing import CliRunner

from podyard.cli.main import COMMANDS, podyard
from podyard.connection import Connection
from podyard.errors import Unreachable
from podyard.kube.errors import error_from


@pytest.fixture
def no_daemon(monkeypatch):
    def refuse(_):
        raise ConnectionRefusedError(111, "Connection refused")

    monkeypatch.setattr(http.client.HTTPConnection, "connect", refuse)


def test_the_help_has_each_command_with_its_whole_summary():
    text = CliRunner().invoke(podyard, ["--help"]).output
    commands = text.partition("Run jobs:")[2]
    assert all(f"\n  {name} " in commands for name in COMMANDS)
    assert "..." not in commands


@pytest.mark.parametrize(
    ("typed", "meant"), [("squeue", "jobs"), ("sbatch", "submit"), ("explian", "explain")]
)
def test_a_command_that_does_not_exist_leads_to_the_one_that_was_meant(typed, meant):
    assert f"did you mean {meant}?" in CliRunner().invoke(podyard, [typed]).output


@pytest.mark.parametrize(("server", "hinted"), [((), True), (("127.0.0.1:1",), False)])
def test_only_the_default_address_is_suspected_of_being_the_wrong_one(no_daemon, server, hinted):
    with pytest.raises(Unreachable) as raised:
        Connection(*server).ask("GET", "/v1/jobs")
    assert ("PODYARD_SERVER" in str(raised.value)) == hinted


def test_submit_says_that_nothing_was_submitted_and_how_to_do_without_the_daemon(no_daemon):
    words = ["submit", "-n", "ml", "--image", "busybox", "--", "true"]
    message = str(CliRunner().invoke(podyard, words).exception)
    assert message.startswith("not submitted: cannot reach podyard")
    assert "--no-check" in message


def test_a_node_with_no_address_is_named_as_the_reason_for_no_log():
    body = json.dumps({"message": "no preferred addresses found; known addresses: []"})
    assert "its node has no address" in str(error_from(500, {}, body.encode()))
