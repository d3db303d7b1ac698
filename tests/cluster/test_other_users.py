"""With default settings, another user of the machine gets into nothing that podyard starts."""

import json
import subprocess
import sys

from tests.other_user import STRANGER, needs_root

# It imports first, since the other user may be unable to read the installation.
_VISIT = """
import asyncio, concurrent.futures.thread, encodings.idna, json, os, socket, sys
from podyard.connection import Connection
from podyard.kube import credentials
from podyard.peers import planner
from podyard.settings.planners import PlannerTls

uid, url, port, redis, etcd = sys.argv[1:]
os.setuid(int(uid))

def plan(host):
    asked = planner.request("default", "set", "", [])
    asyncio.run(planner.call(f"{host}:{port}", "", PlannerTls(), asked, 30))

def outcome(call, *arguments):
    try:
        call(*arguments)
        return "served"
    except Exception as error:
        return str(error)

print(json.dumps({
    "api": outcome(Connection(url).ask, "POST", "/v1/resume"),
    "planner": outcome(plan, "127.0.0.1"),
    "redis": outcome(socket.socket(socket.AF_UNIX).connect, redis),
    "etcd": outcome(socket.socket(socket.AF_UNIX).connect, etcd),
}))
"""


@needs_root
def test_root_is_served_and_another_user_is_not(control_plane, podyard):
    planner = podyard.start("planner", "--listen", "localhost:0")
    daemon = podyard.run(threadiness=0).wait_scheduling()
    port = planner.wait_logged("listening")[0]["port"]
    for folder in (daemon.folder, daemon.folder.parent):  # as a stateDir that the operator made
        folder.chmod(0o755)

    def visit(uid):
        places = [daemon.url, port, daemon.folder / "redis.sock", control_plane.etcd_socket]
        command = [sys.executable, "-c", _VISIT, *map(str, [uid, *places])]
        return json.loads(subprocess.check_output(command))

    assert set(visit(0).values()) == {"served"}
    refused = visit(STRANGER)
    assert f"this call came from UID {STRANGER}" in refused["api"]
    assert refused["planner"].startswith("UNAUTHENTICATED")
    assert refused["redis"] == refused["etcd"] == "[Errno 13] Permission denied"
