"""The fault harness: seeded harm to an installation under churn, with the auditor watching.

Each round does every kind of fault once. The faults of processes and calls come first, and overlap,
since the next comes whether or not the last has been recovered from. The scenarios follow one by
one, each from a sound installation, so that their verdicts cannot be put down to another fault.
The sleeps here are how long a fault lasts; nothing is judged by them.
"""

import itertools
import os
import random
import re
import shutil
import signal
import threading
import time
from collections import Counter
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from functools import partial

from tests.cluster import gang_churn, hostile, move_churn, rivals, usage_audit
from tests.cluster.auditor import WASTED
from tests.cluster.churn import CHURN_PODS, Churn
from tests.cluster.device_auditor import DeviceAuditor
from tests.cluster.device_churn import DeviceChurn
from tests.cluster.kube import QUICK_DELETES
from tests.cluster.proxy import Fault
from tests.cluster.redis_pair import RedisPair
from tests.cluster.rig import rig
from tests.cluster.stage import Stage
from tests.cluster.waiters import Waiters
from tests.waiting import wait_for

_CALL_FAULTS = {
    "drop calls": Fault(drop=True),
    "delay calls": Fault(delay=3),
    "delay calls past their timeout": Fault(delay=13),
    "answer 429": Fault(429, retry_after=1),
    "answer 500": Fault(500),
    "lose replies": Fault(lose_reply=True),
}
SCENARIOS = rivals.SCENARIOS | hostile.SCENARIOS
SETTINGS = gang_churn.SETTINGS | move_churn.SETTINGS
_SMALL_CROWD = 40
_LARGE_CROWD_EVERY = 12  # rounds; a large one takes as long as many other faults


class Saboteur:
    """The faults of processes and calls."""

    def __init__(self, installation, seed, longest_freeze):
        self._rig, self._random, self._longest = installation, random.Random(seed), longest_freeze
        self._thaws, self._stopping = [], []
        self.faults = {
            "kill a local worker": lambda: self._signal(self._local_worker(), signal.SIGKILL),
            "freeze a local worker": lambda: self._freeze_one(self._local_worker()),
            "kill the remote worker": lambda: installation.remote.kill(),
            "freeze the remote worker": lambda: self._freeze_all(installation.remote),
            "kill the leader": lambda: installation.leader().kill(),
            "stop the leader": self._stop_leader,
            "freeze the leader": lambda: self._freeze_one(installation.leader().process.pid),
            "flush Redis": lambda: installation.redis.client().flushall(),
            "restart Redis": lambda: self._restart(
                installation.redis.primary.stop, installation.redis.primary.start
            ),
            "demote Redis": lambda: self._fail_over("is demoted"),
            "fail over from a dead Redis": lambda: self._fail_over("dies"),
            "fail over from a hung Redis": lambda: self._fail_over("hangs"),
            "restart the API server": lambda: self._restart(
                installation.plane.stop_api, installation.plane.start_api
            ),
            "expire watches": installation.proxy.expire_watches,
            "the worst case": self._worst_case,
        } | {name: lambda fault=fault: self._spoil(fault) for name, fault in _CALL_FAULTS.items()}

    def strike(self, name):
        self.faults[name]()
        time.sleep(self._random.uniform(0.2, 1.5))
        self._rig.revive()

    def relent(self):
        """Wait until every fault has ended and both supervisors serve."""
        while self._thaws:
            self._thaws.pop().join()
        while self._stopping:
            self._stopping.pop().wait(60)
        self._rig.wait_whole()

    def _stop_leader(self):
        self._stopping.append(self._rig.leader().process)
        self._stopping[-1].terminate()

    def _fail_over(self, old_primary):
        self._rig.redis.replicate()
        if self._random.random() < 0.5:
            self._rig.redis.stop_replicating()
            time.sleep(self._random.uniform(0, 1))
        self._rig.redis.fail_over(old_primary)

    def _local_worker(self):
        supervisors = self._rig.supervisors.values()
        pids = wait_for(
            lambda: [p for each in supervisors for p in each.worker_pids()], "a worker", 120
        )
        return self._random.choice(pids)

    def _signal(self, pid, number):
        with suppress(ProcessLookupError):
            os.kill(pid, number)

    def _later(self, call):
        self._thaws.append(threading.Timer(self._random.uniform(1, self._longest), call))
        self._thaws[-1].start()

    def _freeze_one(self, pid):
        self._signal(pid, signal.SIGSTOP)
        self._later(lambda: self._signal(pid, signal.SIGCONT))

    def _freeze_all(self, process):
        process.freeze()
        self._later(process.thaw)

    def _restart(self, stop, start):
        stop()
        time.sleep(self._random.uniform(0, 1))
        start()

    def _spoil(self, fault):
        chance = random.Random(self._random.random())
        self._rig.proxy.choose = lambda call: chance.random() < 0.5 and fault
        time.sleep(1.5)
        self._rig.proxy.choose = lambda call: None

    def _worst_case(self):
        """Binds and allocations are held on their way while Redis, the leader and the room go."""
        installation, gate = self._rig, threading.Event()
        leader = installation.leader()
        installation.proxy.choose = lambda call: (
            (call.is_bind or call.is_allocation) and Fault(gate=gate)
        )
        time.sleep(1.5)
        worker = installation.remote
        worker.freeze()
        installation.redis.client().flushall()
        leader.kill()
        installation.proxy.choose = lambda call: None
        installation.revive()
        wait_for(lambda: installation.leader().logged("scheduling"), "the next leader", 120)
        time.sleep(1.5)
        gate.set()
        worker.thaw()


class Run:
    """One run of the harness. `say` is given a line for each fault and each broken promise."""

    def __init__(self, installation, seed, longest_freeze, crowd, say):
        self.broken, self.done = [], Counter()
        self._rig, self._seed, self._crowd, self._say = installation, seed, crowd, say
        self._random = random.Random(seed)
        self._saboteur = Saboteur(installation, seed, longest_freeze)

    def figures(self, count, only):
        installation, auditor = self._rig, self._rig.auditor
        installation.revive()
        installation.leader()
        waiters = Waiters(each.url for each in installation.supervisors.values())
        churn, stage = Churn(installation.kube, self._seed, waiters.offer), Stage(installation)
        devices = isinstance(auditor, DeviceAuditor) and DeviceChurn(installation.kube, self._seed)
        moves = move_churn.MoveChurn(installation.kube)
        with hostile.namespaces(installation.kube), churn, moves, devices or nullcontext():
            for name, harm in itertools.islice(self._rounds(stage, only), count):
                self.done[name] += 1
                self._note(f"{self.done.total()}/{count} {name}")
                with self._judged(name):
                    harm()
            self._saboteur.relent()
        with self._judged("at the end"):
            wait_for(lambda: not churn.left_out(), "every pod that fits to be bound", 120)
        with self._judged("at the end"):
            wait_for(churn.make_way, "every pod that may preempt to be bound", 120)
        installation.kube.delete(CHURN_PODS)
        with self._judged("at the end"):
            wait_for(moves.drain, "the moved pods and the wide ones to be bound", 120)
        if devices:
            with self._judged("at the end"):
                wait_for(devices.drain, "every pod with a claim to be bound", 120)
                wait_for(lambda: not auditor.stranded(), "every device to be freed", 120)
        export = self._usage()
        auditor.stop()
        usage, miscounted = usage_audit.compare(auditor.history(), export)
        self.broken += miscounted
        assert not auditor.gaps, "the auditor has missed some steps"
        self.broken += auditor.violations + churn.gangs.broken_promises + moves.broken_promises
        self.broken += [f"{victim} was evicted for no bind" for victim in auditor.evictions[WASTED]]
        with self._judged("at the end"):
            self.broken += [f"wrong answer: {a}" for a in waiters.wrong_answers(auditor.phases)]
        answers = filter(None, waiters.answers.values())
        return {
            "broken promises": self.broken,
            "faults": self.done,
            "pods": churn.created,
            "gangs": churn.gangs.counts,
            "moves": moves.counts,
            "binds": auditor.binds,
            "usage": usage,
            "devices": devices and {"pods": devices.created, "allocations": auditor.allocations},
            "evictions": {result: len(victims) for result, victims in auditor.evictions.items()},
            "answers": Counter(
                a.reason if a.reason == "EndNotSeen" else a.outcome for a in answers
            ),
            "exits": Counter(str(each.process.poll()) for each in installation.launcher.started),
        }

    def _usage(self):
        """The leader's totals, once they have stopped changing."""
        exports = [None]

        def settled():
            status, export = self._rig.leader().request("/v1/usage/export")
            if status == 200 and exports[-1] and export["entries"] == exports[-1]["entries"]:
                return export
            exports.append(export if status == 200 else None)
            time.sleep(2)
            return None

        return wait_for(settled, "usage to settle", 120)

    def _rounds(self, stage, only):
        """Yield the name of each fault, and the call that does it."""

        def shuffled(kinds):
            names = sorted(name for name in kinds if re.search(only, name))
            return self._random.sample(names, len(names))

        assert shuffled([*self._saboteur.faults, *SCENARIOS]), f"no fault is named like {only!r}"
        for number in itertools.count():
            stage.crowd = _SMALL_CROWD if number % _LARGE_CROWD_EVERY else self._crowd
            for name in shuffled(self._saboteur.faults):
                yield name, partial(self._saboteur.strike, name)
            self._saboteur.relent()
            for name in shuffled(SCENARIOS):
                yield name, partial(stage.play, SCENARIOS[name])
            self._rig.proxy.calls.clear()

    @contextmanager
    def _judged(self, name):
        try:
            yield
        except AssertionError as error:
            self.broken.append(f"{name}: {error}")
            self._note(f"BROKEN {self.broken[-1]}")

    def _note(self, line):
        self._say(f"{time.strftime('%H:%M:%S', time.gmtime())} {line}")


def run_faults(
    seed, count, longest_freeze=14, crowd=_SMALL_CROWD, only="", logs=None, say=print, **settings
):
    """Do `count` faults whose names match `only`, and return the run's figures.

    `crowd` is how many pods a hostile namespace has at most, and `settings` are those of `rig`.
    If anything goes wrong, the daemons' logs and the auditor's history are copied to the
    folder `logs`.
    """
    # With no watch cache the auditor can resume after a restart, so it misses no step.
    options = {"api_flags": ["--watch-cache=false", QUICK_DELETES], "redis_kind": RedisPair}
    with rig(**options, **SETTINGS | settings) as installation:
        run, sound = Run(installation, seed, longest_freeze, crowd, say), False
        try:
            figures = run.figures(count, only)
            run.broken += installation.launcher.take_tracebacks()
            sound = not run.broken
            return figures
        finally:
            if logs and not sound:
                _keep_logs(installation, logs)
                say(f"The logs are in {logs}")


def _keep_logs(installation, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for each in installation.launcher.started:
        (folder / f"podyard-{each.folder.name}.log").write_text(each.output)
    shutil.copy(installation.plane.folder / "kube-apiserver.log", folder)
    with (folder / "history.log").open("w") as history:
        for version, seen, change, _, states in installation.auditor.history():
            when = datetime.fromtimestamp(seen, UTC).time()
            history.writelines(f"{when} {version} {change} {state}\n" for state in states)
