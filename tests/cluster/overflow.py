"""More jobs than a cluster has room for, with podyard killed at each step and replies dropped.

A kill comes when the step's write has been made and its reply has not arrived. Runs are counted
from what the two clusters bound and what the loopback receiver took, never from podyard's word.
"""

import http.client
import itertools
import json
import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace

from podyard.sandbox.scratch import free_port
from tests.cluster.auditor import Auditor
from tests.cluster.kube import PODS
from tests.cluster.proxy import Proxy
from tests.cluster.redis_server import RedisServer
from tests.cluster.site import job_manifest, record_of, submit
from tests.receiver import DROP, Receiver
from tests.waiting import wait_for

STEPS = (
    *("create", "holding", "withdraw", "suspending", "sending", "intent", "send"),
    *("copy", "starting", "start", "delegated", "delete", "release"),
)
EVERY_KILL = tuple(itertools.product(STEPS, ("worker", "supervisor")))
SERVICES = ("podyard", "kubernetes", "endpoint", "oscar")  # each is named for its replica


def _step_at_home(method, path, body):
    if "/pods/" in path and b"podyard/withdrawn" in body:
        return "release" if b"$deleteFromPrimitiveList" in body else "withdraw"
    if "/jobs" not in path or method == "GET":
        return None
    if method == "PATCH":
        record = record_of(json.loads(body))
        return "intent" if record.get("sends") else record.get("stage", "resume")
    return "create" if method == "POST" else "delete"


def _step_abroad(method, path, _):
    if path.startswith("/job/"):
        return "send"
    return {"POST": "copy", "PATCH": "start"}.get(method) if "/jobs" in path else None


class _Harm:
    def __init__(self, kills, drop_share, seed):
        self.kills, self.dropped = list(kills), 0
        self.daemon = None
        self._share, self._random = drop_share, random.Random(seed)
        self._lock = threading.Lock()

    def spoils(self, step):
        """Call it once the step's write has been made. Whether its reply is to be lost."""
        with self._lock:
            due = next((kill for kill in self.kills if kill[0] == step), None)
            if due and self._kill(due[1]):
                self.kills.remove(due)
                return True
            lost = self._random.random() < self._share
            self.dropped += lost
            return lost

    def _kill(self, victim):
        daemon = self.daemon
        if daemon.process.poll() is not None:
            return False
        if victim == "supervisor":
            daemon.kill()
            return True
        workers = daemon.worker_pids()
        for pid in workers:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return bool(workers)


class _Ambush(Proxy):
    def __init__(self, behind, harm, step_of):
        super().__init__(behind)
        self._harm, self._step_of = harm, step_of

    async def _relay(self, request, body, fault):
        reply = await super()._relay(request, body, fault)
        step = self._step_of(request.method, request.path, body)
        return None if step and reply.status < 300 and self._harm.spoils(step) else reply


def run_overflow(home, away, jobs, room, kills, drop_share=0.2, seed=1, timeout=150):
    """The figures. It raises unless every kill was made and every job ran exactly once."""
    harm = _Harm(kills, drop_share, seed)
    events = [f'job {number}: $HOME $(JOB_UUID) $$ "é"\n' for number in range(jobs)]
    home.set_room(room)
    away.set_room(jobs)
    with ExitStack() as stack:
        enter = stack.enter_context
        receiver = enter(Receiver())
        receiver.choose = lambda post: DROP if harm.spoils("send") else None
        redis = enter(RedisServer(home.folder))
        to_home = enter(_Ambush(home.plane, harm, _step_at_home))
        to_away = enter(_Ambush(away.plane, harm, _step_abroad))

        # Its Jobs end at once and ask to be deleted, which would free their names.
        brief = job_manifest(command=["true"], ttlSecondsAfterFinished=0)
        theirs = away.delegation("away", away.service("podyard", template=brief))
        peer = enter(away.launcher()).run(delegation=theirs)
        behind = SimpleNamespace(server=peer.url, ca_file=away.plane.ca_file)
        to_peer = enter(_Ambush(behind, harm, _step_abroad))

        kubeconfig = away.kubeconfig("for-home", to_away.url)
        replicas = (
            home.oscar(to_peer.url, clusterId="away", caFile=away.plane.ca_file),
            {"type": "kubernetes", "clusterId": "away", "kubeconfig": kubeconfig},
            {"type": "endpoint", "url": f"{receiver.url}/hook"},
            home.oscar(receiver.url),
        )
        settings = {
            "listen": f"127.0.0.1:{free_port()}",
            "redis": redis.url,
            "lease": {"enabled": False},
            "delegation": home.delegation("home", *map(home.service, SERVICES, replicas)),
        }
        launcher = enter(home.launcher(to_home.url))
        auditor = enter(Auditor(home.kube))
        harm.daemon = launcher.run(**settings)
        deadline = time.monotonic() + timeout

        def send(number):
            service, name = SERVICES[number % len(SERVICES)], f"job-{number}"
            if number % 3 == 2:  # a plain Job, which only the rescheduler can move
                home.kube.create(job_manifest(name, {"podyard/service": service}, events[number]))
                return
            while time.monotonic() < deadline:
                with suppress(OSError, http.client.HTTPException):
                    status = submit(harm.daemon, service, events[number], X_Delegated_Job_ID=name)
                    if status == 201:
                        return
                    assert status in (503, 504), status
                time.sleep(0.2)

        def runs():
            abroad = map(json.loads, [*away.runs.values(), *receiver.jobs.values()])
            unwrapped = [each["event"] for each in abroad if each["storage_provider"] == "home"]
            return Counter([*home.runs.values(), *unwrapped])

        def settled():
            if harm.daemon.process.poll() is not None:
                assert harm.daemon.process.returncode == -signal.SIGKILL, harm.daemon.output
                harm.daemon = launcher.start("run", **settings)
            return runs().keys() >= set(events) and _nothing_can_start(home, away)

        with ThreadPoolExecutor(8) as pool:
            sent = pool.map(send, range(jobs))
            wait_for(settled, "every job to run", timeout)
            list(sent)
        auditor.stop()
        assert runs() == Counter(events)
        assert not harm.kills
        assert not auditor.violations
        return {
            "jobs": jobs,
            "runs": runs().total(),
            "at_home": len(home.runs),
            "in_the_other_cluster": len(away.runs),
            "at_the_receiver": len(receiver.jobs),
            "kills": len(kills),
            "replies_dropped": harm.dropped,
            "copies_never_started": sum(job["spec"]["suspend"] for job in away.jobs().values()),
        }


def _nothing_can_start(home, away):
    """No handover is under way, no pod waits, and every Job that may run has had its pod."""
    for each in (home, away):
        for job in each.jobs().values():
            status = job["status"]
            if record_of(job).get("stage", "here") not in ("here", "staying", "delegated"):
                return False
            if not (job["spec"]["suspend"] or status.get("active") or status.get("succeeded")):
                return False
        if any(pod["metadata"]["uid"] not in each.runs for pod in each.kube.list(PODS)):
            return False
    return True
