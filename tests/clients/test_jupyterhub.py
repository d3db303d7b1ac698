import json
import secrets
import urllib.request
from pathlib import Path

from tests.clients.environments import RECIPES
from tests.clients.lab import PATIENCE, marks

TOKEN = secrets.token_hex()
USER = "user-3@example.org"  # no label could hold this name
HUB, SERVER = f"http://127.0.0.1:8081/hub/api/users/{USER}", f"http://127.0.0.1:8888/user/{USER}"


def call(method, url):
    request = urllib.request.Request(url, None, {"Authorization": f"token {TOKEN}"}, method=method)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return opener.open(request, timeout=PATIENCE)


def test_a_server_says_why_it_waits_and_then_answers(lab, tmp_path):
    command = ("jupyterhub", f"--config={Path(__file__).with_name('hub_config.py')}")
    variables = {"RECIPE": str(RECIPES / "jupyterhub/jupyterhub_config.py"), "TOKEN": TOKEN}
    with lab.client("jupyterhub", "hub", tmp_path, *command, **variables) as hub:
        hub.wait_until(lambda: "JupyterHub is now running" in hub.log.read_text(), PATIENCE)
        with lab.busy():
            call("POST", HUB).close()
            call("POST", f"{HUB}/server").close()
            assert marks(lab.wait_reserved("jupyter")) == ("notebooks", USER, "8h")
            progress = call("GET", f"{HUB}/server/progress")  # what the waiting person is shown
            events = (json.loads(line[5:]) for line in progress if line.startswith(b"data:"))
            assert any("Insufficient cpu" in event["message"] for event in events)
        with progress:
            assert any(event.get("ready") for event in events)
        with call("GET", f"{SERVER}/api/status") as reply:
            assert json.load(reply)["kernels"] == 0
        call("DELETE", f"{HUB}/server").close()
        assert [job["state"] for job in lab.wait_jobs("jupyter", "ended")] == ["cancelled"]
