"""Random objects of every watched kind, with the most extreme values that the API accepts."""

from tests import storage_builders as storage
from tests.builders import container, node_manifest, pod_manifest
from tests.pure.yard import HOST, member_of, spread

GPU = "nvidia.com/gpu"
INT32, INT64 = 2**31 - 1, 2**63 - 1
AMOUNTS = (
    *("0", "1", "2", "4", "1e400", "1e399", "9" * 250, "1" + "0" * 5000),
    *("4Ei", "7Ei", "8Ei", "9223372036854775", str(INT64 - 1), str(INT64), str(2**64)),
)
TIMES = (
    *("0000-01-01T00:00:00Z", "0001-01-01T00:00:01Z", "1969-12-31T23:59:59Z"),
    *("2026-01-01T00:00:00Z", "9999-12-31T23:59:59Z"),
)


class Extremes:
    """A `status` is one that a client may write after it has made the object."""

    def __init__(self, rng):
        self.rng = rng
        self.node_names = [f"odd-{i}" for i in range(4)]

    def pick(self, *choices):
        return self.rng.choice(choices)

    def maybe(self, chance, **fields):
        return fields if self.rng.random() < chance else {}

    def amounts(self):
        names = self.rng.sample(["cpu", "memory", GPU, "ephemeral-storage"], self.pick(1, 1, 2))
        return {name: self.pick(*AMOUNTS, *"1111222244") for name in names}

    def node(self, name):
        room = {GPU: "4", "ephemeral-storage": "4", "pods": self.pick("110", "110", "1e400")}
        node = node_manifest(name, allocatable=room | self.amounts(), labels={"pool": "odd"})
        node["status"]["conditions"][0]["lastTransitionTime"] = self.pick(*TIMES)
        node["status"]["images"] = [{"names": ["busybox"], "sizeBytes": self.pick(INT64, -INT64)}]
        return node

    def pod(self, name, bound):
        gang = member_of(f"gang-{self.pick(1, 2)}", self.pick(2, 2, 0, -1, INT64, "9" * 5000))
        metadata = self.pick(gang, {}, {}, {"labels": {"scheduling.x-k8s.io/pod-group": "group"}})
        limit = self.maybe(
            0.3, **{"podyard/time-limit": self.pick("1ns", "596523h", "9" * 18 + "h")}
        )
        job = {"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": "job"}
        skew = self.pick(1, INT32)
        return pod_manifest(
            name,
            metadata={
                "labels": {"app": "odd", **metadata.get("labels", {})},
                "annotations": metadata.get("annotations", {}) | limit,
                **self.maybe(0.3, ownerReferences=[job | {"controller": True}]),
            },
            containers=[container(f"c{i}", self.amounts()) for i in range(self.pick(1, 1, 3))],
            restartPolicy="Never",
            nodeSelector={"pool": "odd"},
            status=self.status() if bound else None,
            terminationGracePeriodSeconds=self.pick(0, INT64),
            **({"nodeName": self.pick(*self.node_names, "nowhere")} if bound else {}),
            **self.maybe(0.5, activeDeadlineSeconds=self.pick(1, INT32)),
            **self.maybe(0.2, **spread({"app": "odd"}, HOST, maxSkew=skew, minDomains=skew)),
            **self.maybe(0.2, volumes=[self.mount()]),
        )

    def mount(self):
        return {"name": "data", "persistentVolumeClaim": {"claimName": f"claim-{self.pick(0, 1)}"}}

    def status(self):
        placed = {"type": "PodScheduled", "status": "True", "lastTransitionTime": self.pick(*TIMES)}
        return {"phase": "Running", "startTime": self.pick(*TIMES), "conditions": [placed]}

    def others(self):
        def size():
            return self.pick(*AMOUNTS[1:])

        template = {"spec": {"restartPolicy": "Never", "containers": [container()]}}
        disrupted = {"pod-0": self.pick("0001-01-01T00:00:00Z", *TIMES)}
        return [
            storage.storage_class(),
            storage.csi_driver(),
            storage.capacity("room", {"pool": "odd"}, size()),
            storage.csi_node(self.node_names[0], {storage.DRIVER: self.pick(0, INT32)}),
            *(storage.volume(f"volume-{i}", size()) for i in range(2)),
            *(storage.claim(f"claim-{i}", size()) for i in range(2)),
            _object(
                "batch/v1",
                "Job",
                {"activeDeadlineSeconds": self.pick(0, INT64), "template": template},
                {"startTime": self.pick(*TIMES)},
            ),
            _object(
                "policy/v1",
                "PodDisruptionBudget",
                {"selector": {"matchLabels": {"app": "odd"}}},
                {"disruptionsAllowed": self.pick(0, INT32), "disruptedPods": disrupted},
            ),
            _object(
                "scheduling.x-k8s.io/v1alpha1",
                "PodGroup",
                {"minMember": self.pick(2, -1, INT32, INT64, "three", 1e300)},
                {},
                name="group",
            ),
        ]

    def everything(self, pods=16):
        return [
            *map(self.node, self.node_names),
            *self.others(),
            *(self.pod(f"pod-{i}", bound=i < pods // 4) for i in range(pods)),
        ]


def _object(version, kind, spec, status, name="job"):
    metadata = {"name": name, "namespace": "default"}
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": metadata,
        "spec": spec,
        "status": status,
    }
