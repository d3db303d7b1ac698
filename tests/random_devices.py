"""Seeded clusters of devices, and claims that use every kind of request."""

from tests.builders import container, node_manifest
from tests.device_builders import (
    DRIVER,
    allocation,
    asking,
    at_least,
    claim,
    device,
    device_class,
    having,
    pod_with,
    resource_slice,
)

NAMESPACE = "probes"  # it may use admin access
NIC, EXTENDED = "nic.example.com", "example.com/gpu"
# With DRAConsumableCapacity, kube-scheduler 1.34 looks up a device by its place in the request and
# not in the slice, and so may judge the wrong one, or crash. So with the gates no request spans
# slices, and capacity is asked only of this driver, whose devices have a slice each.
SHARED = "shared.example.com"
_OWN = f'device.attributes["{DRIVER}"]'
_MEMORY = f'device.capacity["{DRIVER}"].memory'
_ROOT = "resource.kubernetes.io/pcieRoot"
EXPRESSIONS = [
    at_least("40Gi"),
    at_least("80Gi"),
    having("model", "a100"),
    having("model", "h100"),
    having("ecc", True),
    f"{_OWN}.numa < 1",
    f"{_OWN}.numa >= 0.5",
    f'{_OWN}.model.upperAscii().startsWith("A")',
    f'{_OWN}.model.matches("^[ah]1")',
    f'{_OWN}.model in ["l4", "h100"]',
    f'{_OWN}.uuid.endsWith("-1")',
    f'{_OWN}.driverVersion.isGreaterThan(semver("1.9.0"))',
    f'{_OWN}.driverVersion.compareTo(semver("2.0.0-rc.2")) < 0',
    f'{_OWN}.driverVersion == semver("v1.9", true)',
    f"{_OWN}.driverVersion.minor() == 10",
    f'{_OWN}.?link.orValue("none") == "nvlink"',
    f"has({_OWN}.link)",
    f'!("link" in {_OWN})',
    f'cel.bind(gpu, {_OWN}, gpu.ecc && gpu.model != "l4")',
    f'{_OWN}.exists(name, name.startsWith("li"))',
    f"size({_OWN}) > 5",
    'device.attributes["other.example.com"].?tier.orValue(0) == 0',
    f'{_MEMORY} == quantity("40960Mi")',
    f'{_MEMORY}.add(quantity("1Gi")).isGreaterThan(quantity("80Gi"))',
    f'{_MEMORY}.sub(1).isLessThan(quantity("40Gi"))',
    f"{_MEMORY}.asInteger() > 30000000000",
    f"{_MEMORY}.asApproximateFloat() < 5e10",
    f'sets.intersects([string({_OWN}.model)], ["a100", "l4"])',
    f"[int({_OWN}.numa), 1].sum() == 2",
]


class RandomDevices:
    """With `gated`, the cluster uses the features that Kubernetes 1.34 has off by default."""

    def __init__(self, rng, gated):
        self._rng, self._gated = rng, gated
        self.nodes = [f"n{number}" for number in range(10)]
        self._has_plugin = False
        self.held = []  # claims, each with its allocation

    def _chance(self, probability):
        return self._rng.random() < probability

    def _pick(self, *options):
        return self._rng.choice(options)

    def objects(self):
        backs = {"extendedResourceName": EXTENDED} if self._gated else {}
        found = [
            device_class(**backs),
            device_class("large", f'device.driver == "{DRIVER}" && {at_least("80Gi")}'),
            device_class("nic", f'device.driver == "{NIC}"'),
            device_class("shared", f'device.driver == "{SHARED}"'),
        ]
        for node in self.nodes:
            plugin = {EXTENDED: "2"} if self._chance(0.15) else None
            self._has_plugin |= bool(plugin)
            labels = {"rack": self._pick("a", "b", "c")}
            found += [node_manifest(node, allocatable=plugin, labels=labels), *self._slices(node)]
        nics = [device(f"nic-{n}", attributes={_ROOT: f"root-{n}"}) for n in range(2)]
        term = {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["a"]}]}
        rack = {"nodeSelector": {"nodeSelectorTerms": [term]}}
        found.append(resource_slice(None, nics, "rack", driver=NIC, **rack))
        if self._chance(0.5):
            found.append(resource_slice(None, nics[:1], "fabric", driver=NIC, allNodes=True))
        if self._gated:
            each = [nics[0] | {"nodeName": self._pick(*self.nodes)}, nics[1] | rack]
            found.append(resource_slice(None, each, "own", driver=NIC, perDeviceNodeSelection=True))
        return found

    def _slices(self, node):
        if self._chance(0.1):
            return []
        devices = [self._gpu(node, number) for number in range(self._pick(1, 2, 3, 4, 4))]
        spec, style = {}, self._pick("plain", "plain", "parts") if self._gated else ""
        for each in devices:
            if style == "parts":
                counters = {"slots": {"value": self._pick("1", "2", "4")}}
                each["consumesCounters"] = [{"counterSet": "card", "counters": counters}]
                spec = {"sharedCounters": [{"name": "card", "counters": {"slots": {"value": "4"}}}]}
            if self._chance(0.2):
                self._hold(node, each)
        if not self._gated and len(devices) > 1 and self._chance(0.3):
            pool = {"name": node, "resourceSliceCount": 2}
            slices = [resource_slice(node, devices[n::2], f"{node}-{n}", pool) for n in (0, 1)]
        else:
            slices = [resource_slice(node, devices, **spec)]
        if self._chance(0.2):
            old = [self._gpu(node, number) for number in range(5, 8)]
            slices.append(resource_slice(node, old, f"{node}-old", {"name": node, "generation": 0}))
        if self._chance(0.4):
            nic = device("nic", attributes={_ROOT: self._pick("root-0", "root-1")})
            slices.append(resource_slice(node, [nic], f"{node}-nic", driver=NIC))
        for number in range(self._pick(0, 1, 2) if self._gated else 0):
            memory = {"value": self._pick("24Gi", "40Gi")} | self._policy()
            attributes = {_ROOT: self._pick("root-0", "root-1")}
            each = device("shared", memory, attributes, allowMultipleAllocations=True)
            slices.append(resource_slice(node, [each], f"{node}-shared-{number}", driver=SHARED))
            if self._chance(0.4):
                self._hold(node, each, pool=f"{node}-shared-{number}", driver=SHARED)
        return slices

    def _gpu(self, node, number):
        attributes = {
            "model": self._pick("a100", "h100", "l4"),
            "uuid": f"{node}-{number}",
            "numa": self._pick(0, 1),
            "ecc": self._chance(0.7),
            "driverVersion": {"version": self._pick("1.9.0", "1.10.0+b1", "2.0.0-rc.1", "2.0.0")},
        }
        attributes |= {"link": "nvlink"} if self._chance(0.4) else {}
        attributes |= {_ROOT: self._pick("root-0", "root-1")} if self._chance(0.8) else {}
        found = device(f"gpu-{number}", self._pick("24Gi", "40Gi", "80Gi", "80Gi"), attributes)
        if self._gated and self._chance(0.15):
            found["taints"] = [{"key": "ill", "effect": self._pick("NoSchedule", "NoExecute")}]
        return found

    def _policy(self):
        steps = {"default": "8Gi", "validRange": {"min": "4Gi", "step": "4Gi", "max": "20Gi"}}
        values = {"default": "8Gi", "validValues": ["8Gi", "16Gi"]}
        return self._pick({}, {"requestPolicy": steps}, {"requestPolicy": values})

    def _hold(self, node, held, **where):
        admin = {"adminAccess": True} if self._chance(0.15) else {}
        share = {}
        if held.get("allowMultipleAllocations") and not admin:
            share_id = f"00000000-0000-4000-8000-{len(self.held):012}"
            share = {"shareID": share_id, "consumedCapacity": {"memory": "16Gi"}}
        holder = claim(f"held-{len(self.held)}", asking(**admin), namespace=NAMESPACE)
        self.held.append((holder, allocation(node, held["name"], **admin, **share, **where)))

    def probe(self, name):
        """Return a pod, after the claims that it needs."""
        count = self._pick(0, 1, 1, 1, 1, 2) if self._gated else self._pick(1, 1, 1, 2)
        claims = [self._claim(f"{name}-{number}") for number in range(count)]
        names = [each["metadata"]["name"] for each in claims]
        if self.held and self._chance(0.08):
            names.append(self._pick(*self.held)[0]["metadata"]["name"])
        pod = pod_with(name, *names, metadata={"namespace": NAMESPACE})
        # kube-scheduler 1.34 rejects a device plug-in's node for a pod that also has a claim.
        if self._gated and (not (names and self._has_plugin)) and (not count or self._chance(0.1)):
            asks = ({EXTENDED: self._pick("1", "1", "2")} for _ in range(self._pick(1, 1, 2)))
            pod["spec"]["containers"] = [container(f"c{n}", each) for n, each in enumerate(asks)]
        return [*claims, pod]

    def _claim(self, name):
        requests = [
            [self._request(), self._later_alternative()]
            if self._chance(0.25)
            else self._request(admin=True)
            for _ in range(self._pick(1, 1, 1, 2, 2, 3))
        ]
        constraints = []
        if self._chance(0.35):
            # Never distinctAttribute, for which kube-scheduler 1.34 can accept equal values.
            attribute = self._pick(f"{DRIVER}/numa", f"{DRIVER}/model", _ROOT)
            some = ["r0/a1" if isinstance(requests[0], list) and self._chance(0.5) else "r0"]
            constraints.append({"matchAttribute": attribute, "requests": self._pick([], [], some)})
        return claim(name, *requests, namespace=NAMESPACE, constraints=constraints)

    def _later_alternative(self):
        """Never `All`, for which kube-scheduler 1.34 takes the first alternative's devices."""
        while "count" not in (request := self._request()):
            pass
        return request

    def _request(self, admin=False):
        if self._chance(0.15):
            return asking(1 if self._gated else self._pick(1, 1, 2), of="nic")
        if self._gated and self._chance(0.3):
            amount = {"requests": {"memory": self._pick("1Gi", "10Gi", "18Gi", "30Gi")}}
            return asking(of="shared", **self._pick({}, *[{"capacity": amount}] * 3))
        fields = {"adminAccess": True} if admin and not self._gated and self._chance(0.1) else {}
        if self._gated and self._chance(0.3):
            effect = self._pick({}, {"effect": "NoSchedule"})
            fields["tolerations"] = [{"key": "ill", "operator": "Exists"} | effect]
        selectors = self._rng.sample(EXPRESSIONS, self._pick(0, 0, 1, 1, 2))
        count = self._pick(1, 1, 1, 1, 2, 2, 3, None)
        return asking(count, *selectors, of=self._pick("gpu", "gpu", "gpu", "large"), **fields)
