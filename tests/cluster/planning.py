"""Planned sets for tests, and a planner that knows nothing of podyard but config/planner.proto."""

import functools
import importlib
import os
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from unittest import mock

import grpc
import yaml
from grpc_tools import protoc

from tests.planned_builders import API_VERSION, GROUP, SET
from tests.waiting import wait_for

CONFIG = files("podyard.config")

# The tests fork only to start programs, and gRPC's own handling of a fork can stall them.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"


@functools.cache
def generated():
    """The messages and the stubs, as protoc makes them."""
    with tempfile.TemporaryDirectory() as out, mock.patch.object(sys, "path", [out, *sys.path]):
        flags = [f"-I{CONFIG}", f"--python_out={out}", f"--grpc_python_out={out}"]
        assert protoc.main(["protoc", *flags, "planner.proto"]) == 0
        return importlib.import_module("planner_pb2"), importlib.import_module("planner_pb2_grpc")


class Planner:
    """`answer` is the assignments, an error's text, or None to stay silent until it is closed."""

    def __init__(self, answer, credentials=None):
        self.answer, self.requests = answer, []
        self._closing = threading.Event()
        self._server = grpc.server(ThreadPoolExecutor(64))
        generated()[1].add_SchedulePlannerServicer_to_server(self, self._server)
        if credentials:
            self.port = self._server.add_secure_port("127.0.0.1:0", credentials)
        else:
            self.port = self._server.add_insecure_port("127.0.0.1:0")
        self._server.start()

    def BuildSchedulePlan(self, request, context):
        answer = self.answer
        self.requests.append(request)
        if answer is None:
            self._closing.wait()
        if isinstance(answer, str):
            context.abort(grpc.StatusCode.INTERNAL, answer)
        return generated()[0].SchedulePlanResponse(assignments=answer)

    def close(self):
        self._closing.set()
        self._server.stop(0).wait()


def install_crds(kube):
    for file in (CONFIG / "crds").iterdir():
        if file.name.startswith("schedule"):
            kube.create(yaml.safe_load(file.read_text()))
    paths = [f"/apis/{API_VERSION}/{kind}" for kind in ("scheduletriggers", "scheduleplans")]
    wait_for(lambda: all(map(kube.get, paths)), "the kinds to be served")
    kube.delete(f"/apis/{API_VERSION}/namespaces/default/scheduleplans")  # an earlier test's


def service(name, port, *sets, namespace="default"):
    labels = {f"{GROUP}/{each}": "enabled" for each in sets}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "spec": {"type": "ExternalName", "externalName": "localhost", "ports": [{"port": port}]},
    }


def plan_object(kube, pod_set):
    plans = kube.list(f"/apis/{API_VERSION}/scheduleplans", labelSelector=f"{SET}={pod_set}")
    return plans[0] if plans else None


def stored_plan(kube, pod_set):
    plan = plan_object(kube, pod_set)
    return plan and {entry["pod"]: entry["node"] for entry in plan["spec"]["plan"]}


def wait_plan(kube, pod_set, expected):
    wait_for(lambda: stored_plan(kube, pod_set) == expected, f"the plan to be {expected}")
