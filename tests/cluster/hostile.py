"""Scenarios in which one namespace does its worst, and the others' pods must still be bound."""

import socket
from contextlib import contextmanager

from tests.cluster.churn import name_of
from tests.cluster.kube import Refused, pod_path
from tests.cluster.stage import PATIENCE, manifest_for, namespace
from tests.waiting import wait_for

ABSURD, HANGING, UNBINDABLE, UNWRITABLE = "absurd", "hanging", "unbindable", "unwritable"

_ADMISSION = "admissionregistration.k8s.io/v1"


@contextmanager
def namespaces(kube):
    """Create the hostile namespaces. Their webhook is a socket of ours that never answers."""
    kube.create_many(map(namespace, (ABSURD, HANGING, UNBINDABLE, UNWRITABLE)))
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        webhook = {
            "name": "hanging.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{deaf.getsockname()[1]}/"},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "namespaceSelector": _only(HANGING),
            # With resets hanging too no slot ever frees, so the verdict does not rest on a delay.
            "rules": _rules("pods/binding", "pods/status"),
        }
        kube.create(_admission("ValidatingWebhookConfiguration", HANGING, webhooks=[webhook]))
        _refuse(kube, UNBINDABLE, "pods/binding")
        _refuse(kube, UNWRITABLE, "pods/binding", "pods/status")
        yield


def _admission(kind, name, **fields):
    return {"apiVersion": _ADMISSION, "kind": kind, "metadata": {"name": name}, **fields}


def _only(name):
    return {"matchLabels": {"kubernetes.io/metadata.name": name}}


def _rules(*resources):
    return [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": resources}]


def _refuse(kube, name, *resources):
    policy = {
        "matchConstraints": {"namespaceSelector": _only(name), "resourceRules": _rules(*resources)},
        "validations": [{"expression": "false", "message": "not in this namespace"}],
    }
    kube.create(_admission("ValidatingAdmissionPolicy", name, spec=policy))
    denial = {"policyName": name, "validationActions": ["Deny"]}
    kube.create(_admission("ValidatingAdmissionPolicyBinding", name, spec=denial))


def _wait_refused(kube, name):
    """A policy comes into force a moment after it is made, and after the API server starts."""
    pod = kube.create(manifest_for("nowhere", "trial", namespace=name, schedulerName="nobody"))

    def refused():
        binding = {"metadata": {"name": "trial"}, "target": {"name": "nowhere"}}
        try:
            kube.call("POST", f"{pod_path('trial', name)}/binding", binding, dryRun="All")
        except Refused as refusal:
            return "not in this namespace" in str(refusal)

    wait_for(refused, "the policy to take effect", PATIENCE)
    kube.delete(pod)


def _crowd(stage, name):
    """Fill the namespace with pods that all fit, and return once podyard tries to bind them."""
    node, calls = stage.node("1000", pods="10000"), stage.rig.proxy.calls
    earlier = len(calls)
    stage.pod("crowd", node, "10m", namespace=name)
    stage.kube.create_many(
        manifest_for(node, stage.name("crowd"), "10m", name) for _ in range(stage.crowd - 1)
    )
    stage.wait_seen()
    stage.wait(
        lambda: any(call.is_bind and f"/{name}/" in call.path for call in calls[earlier:]),
        f"a bind in the namespace {name}",
    )


def _others_go_on(stage, when):
    for _ in range(3):
        stage.probe(when)


def absurd_values(stage):
    node = stage.node("4")

    def create(**fields):
        return stage.pod("absurd", node, namespace=ABSURD, **fields)

    create(requests={"memory": "1e400"}, nodeName="no-such-node")
    create(requests={"memory": "9" * 250}, nodeName="no-such-node")
    for resource in ("cpu", "memory", "ephemeral-storage"):
        create(requests={resource: "1e400"})
    create(requests={"memory": "9" * 250})
    create(cpu="5", activeDeadlineSeconds=2**31 - 1, terminationGracePeriodSeconds=2**63 - 1)
    notes = {"podyard/min-members": "9" * 5000, "podyard/time-limit": "9" * 400 + "h"}
    create(metadata={"labels": {"podyard/gang": "absurd"}, "annotations": notes})
    create(metadata={"annotations": notes})
    ancient = create(nodeName=node)
    stage.kube.set_phase(name_of(ancient), "Running", ABSURD, startTime="0000-01-01T00:00:00Z")
    stage.wait_seen()
    _others_go_on(stage, "beside absurd pods")


def binds_hang(stage):
    _crowd(stage, HANGING)
    _others_go_on(stage, "while a namespace's binds hang")


def writes_are_refused(stage):
    _wait_refused(stage.kube, UNWRITABLE)
    _crowd(stage, UNWRITABLE)
    _others_go_on(stage, "while a namespace's pods cannot be written")
    stage.kill_leader()
    _others_go_on(stage, "after a crash, while a namespace's pods cannot be reset")


def preemptor_cannot_be_bound(stage):
    _wait_refused(stage.kube, UNBINDABLE)
    node = stage.node("4")
    victim = stage.pod("victim", node, "4", nodeName=node)
    barred = stage.pod("barred", node, "4", namespace=UNBINDABLE, priorityClassName="highest")

    def answered():
        condition = stage.kube.condition(name_of(barred), UNBINDABLE) or {}
        return stage.is_evicted(victim) or "not in this namespace" in condition.get("message", "")

    stage.wait(answered, f"{name_of(barred)} to be told that its bind is refused")
    stage.probe("beside a pod of high priority that cannot be bound")
    assert not stage.is_evicted(victim), f"{name_of(victim)} was evicted for {name_of(barred)}"


SCENARIOS = {
    "a namespace has absurd values": absurd_values,
    "a namespace's binds hang": binds_hang,
    "a namespace's binds and status writes are refused": writes_are_refused,
    "a namespace's preemptor cannot be bound": preemptor_cannot_be_bound,
}
