"""A cluster of GPU nodes in which binds are instant, and every victim is made again at once."""

import itertools
from collections import Counter

from msgspec.structs import replace

from podyard.model.duration import Duration
from podyard.scheduler.scheduler import Scheduler
from podyard.scheduler.values.allocation import AllocationKind
from podyard.settings.schema import Settings
from podyard.settings.shares import FairnessSettings, Share
from tests.builders import node, pod
from tests.pure.yard import member_of

GPU = "nvidia.com/gpu"
HOUR = 3600.0


def gpus(count):
    return {GPU: str(count)}


def owed(count, **fields):
    return Share(guarantee=gpus(count), **fields)


class Institute:
    def __init__(self, nodes, min_run_time=0, **settings):
        fairness = FairnessSettings(min_run_time=Duration(min_run_time))
        self.settings = Settings(**{"fairness": fairness} | settings)
        self.scheduler = Scheduler(self.settings)
        self.view, self.now = self.scheduler.view, 1000 * HOUR
        self.evicted, self._serial = [], itertools.count()
        self.on_eviction = lambda preemptor, victims: None
        self.scheduler.set_time(self.now)
        for number in range(nodes):
            self.scheduler.observe(node(f"n{number}", "64", allocatable=gpus(8)))

    def submit(self, namespace, count=1, size=1, gang=None, cpu="1", marks=(), **fields):
        """Add pods, and return them. `gang` is the minimum of the gang that they form."""
        job = f"{namespace}-{next(self._serial)}"
        metadata = member_of(job, gang) if gang else {"labels": {}, "annotations": {}}
        metadata["annotations"] |= {f"podyard/{key}": text for key, text in dict(marks).items()}
        fields |= {"metadata": metadata | {"namespace": namespace}}
        fields |= {"requests": gpus(size)} if size else {}
        pods = [replace(pod(f"{job}-{i}", cpu, **fields), created=self.now) for i in range(count)]
        for each in pods:
            self.scheduler.observe(each)
        return pods

    def run(self, *args, **fields):
        pods = self.submit(*args, **fields)
        self.settle()
        return pods

    def wait(self, seconds):
        self.now += seconds
        self.settle()

    def settle(self):
        """Play until nothing more happens. Victims leave once there is nothing else to decide."""
        scheduler = self.scheduler
        for _ in range(200):
            scheduler.tick(self.now)
            victims, busy = {}, False
            while (decision := scheduler.schedule_one()) is not None:
                busy |= bool(decision)
                for each in decision:
                    if each.kind is not AllocationKind.NOMINATION:
                        scheduler.observe(replace(each.pod, node=each.node, started=self.now))
                    elif new := [v for v in each.victims if v.uid not in victims]:
                        self.on_eviction(each.pod, new)
                        victims |= {victim.uid: victim for victim in new}
            for victim in victims.values():
                self.evicted.append(victim)
                scheduler.forget(victim)
                uid = f"{victim.name}-{next(self._serial)}"
                scheduler.observe(replace(victim, uid=uid, node="", started=None))
            if not busy and scheduler.tick(self.now) != self.now:
                return
        raise AssertionError("the evictions do not stop")

    def held(self, by=lambda pod: pod.namespace):
        held = Counter()
        for each in self.view.bound.values():
            held[by(each)] += dict(each.shape.requests).get(GPU, 0)
        return +held

    def why(self, pod):
        return self.view.why_waiting(pod.uid)
