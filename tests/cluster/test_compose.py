import json
import re
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import ExitStack

import pytest
import yaml

from podyard.kube.login import basic_authorization
from podyard.sandbox import programs
from podyard.sandbox.process import Process
from podyard.sandbox.scratch import free_port
from tests.cluster.launcher import clean_environment
from tests.cluster.redis_server import RedisServer
from tests.cluster.shipped import ROOT, assert_stop_cleanly, moved, tools
from tests.waiting import wait_for

_FETCH = "import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])"


def get(url, password="secret"):
    login = {"Authorization": basic_authorization("podyard", password)}
    request = urllib.request.Request(url, headers=login)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return json.load(reply)


def compose_config(credentials):
    variables = {"REDIS_PASSWORD": "secret", "RUN_AS": "1000", "CREDENTIALS": str(credentials)}
    words = ["--file", ROOT / "docker-compose.yml", "--profile", "sandbox", "config"]
    return subprocess.check_output([tools() / "docker-compose", *words], env=variables, text=True)


def test_nothing_is_published_beyond_loopback_and_every_service_is_checked(tmp_path):
    services = yaml.safe_load(compose_config(tmp_path))["services"]
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", ())} == {
        "127.0.0.1"
    }
    assert "ports" not in services["redis"]
    assert all("healthcheck" in each for each in services.values())


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_the_alert_rules_pass_their_tests():
    cases = ROOT / "tests/cluster/alert_cases.yaml"
    subprocess.run(["promtool", "test", "rules", cases], check=True)


@pytest.mark.long
def test_the_whole_stack_runs_on_its_sandbox(tmp_path):
    (tmp_path / "credentials").mkdir()
    text = compose_config(tmp_path / "credentials")
    daemon, prometheus, dashboard = (f"127.0.0.1:{free_port()}" for _ in range(3))
    path = ":".join(map(str, [f"{sys.prefix}/bin", programs.fetch(), tools()]))
    with ExitStack() as stack:
        flags = yaml.safe_load(text)["services"]["redis"]["command"][1:]
        redis = stack.enter_context(RedisServer(tmp_path, *flags))
        places = dict.fromkeys(["/etc/podyard", "/etc/prometheus", "=/prometheus"], tmp_path)
        places |= dict.fromkeys([":9470", "127.0.0.1:9470", "podyard:9470"], daemon)
        places |= {"=/prometheus": f"={tmp_path}/data", "redis:6379": f"127.0.0.1:{redis.port}"}
        places |= {"127.0.0.1:9090": prometheus}
        places |= {"0.0.0.0": "127.0.0.1", "9181": dashboard.rpartition(":")[2], "15s": "1s"}
        for name in ("podyard.yaml", "prometheus.yaml", "alerts.yaml"):
            (tmp_path / name).write_text(moved((ROOT / "config" / name).read_text(), places))
        services = yaml.safe_load(moved(text, places))["services"]
        services["sandbox"]["command"][2] = "localhost"
        services["prometheus"]["entrypoint"] = ["prometheus", f"--web.listen-address={prometheus}"]
        # Its image has wget, which this machine may lack.
        check = services["prometheus"]["healthcheck"]["test"]
        check[:-1] = ["CMD", sys.executable, "-c", _FETCH]
        services["redis"]["healthcheck"]["test"][2:2] = ["-p", str(redis.port)]

        def environment(name):
            return clean_environment() | services[name].get("environment", {}) | {"PATH": path}

        def healthy(name):
            check = services[name]["healthcheck"]["test"][1:]
            return not subprocess.run(check, env=environment(name), capture_output=True).returncode

        def start(name, is_up=healthy):
            program, *words = (
                services[name].get("entrypoint", ["podyard"]) + services[name]["command"]
            )
            command = [shutil.which(program, path=path), *words]
            process = Process(name, command, tmp_path / f"{name}.log", environment(name), 20)
            stack.enter_context(process).wait_until(lambda: is_up(name))
            return process

        assert healthy("redis")
        assert not healthy("podyard")
        start("sandbox")
        start("dashboard")
        start("prometheus")
        supervisor = start(
            "podyard", lambda _: "scheduling" in (tmp_path / "podyard.log").read_text()
        )
        assert not healthy("podyard"), "it has no worker yet"

        def kubectl(words):
            command = [programs.fetch() / "kubectl", "--cache-dir", tmp_path, *words.split()]
            variables = {"KUBECONFIG": str(tmp_path / "credentials/kubeconfig")}
            return subprocess.check_output(command, env=variables, text=True)

        # With no worker yet the job waits, and the dashboard and Prometheus both show it.
        kubectl('run hello --image=busybox --overrides={"spec":{"schedulerName":"podyard"}}')
        jobs = f"http://{dashboard}/0/data/jobs/podyard.bind/queued/8/asc/1.json"
        assert (
            "bind default/hello" in wait_for(lambda: get(jobs)["jobs"], "the job")[0]["description"]
        )

        with pytest.raises(urllib.error.HTTPError, match="401"):
            get(jobs, password="")

        def alerts():
            found = get(f"http://{prometheus}/api/v1/alerts")["data"]["alerts"]
            names = {alert["labels"]["alertname"] for alert in found}
            return names - {"PodyardLoopIsBlocked"}  # which a busy machine may bring about

        expected = {"PodyardHasNoWorkers", "PodyardIsNotReady"}
        wait_for(lambda: alerts() == expected, "just those alerts to be pending", 60)
        worker = start("worker")
        supervisor.wait_until(lambda: healthy("podyard"))
        wait_for(lambda: kubectl("get pod hello -o jsonpath={.spec.nodeName}"), "the bind")
        wait_for(lambda: not alerts(), "the alerts to clear")
        assert get(f"http://{dashboard}/0/data/workers.json")["workers"]
        scraped = get(f"http://{prometheus}/api/v1/label/__name__/values")["data"]
        assert set(re.findall(r"podyard_\w+", (tmp_path / "alerts.yaml").read_text())) <= set(
            scraped
        )
        assert_stop_cleanly(worker, supervisor)
