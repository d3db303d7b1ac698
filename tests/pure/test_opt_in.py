"""Labelled namespaces in `check` and `simulate`, and what the webhook makes of a bad body."""

import json

import pytest

from podyard.daemon.http.replies import Refused
from podyard.daemon.webhook import answer as review
from podyard.model.namespace import Namespace
from podyard.settings.schema import Settings
from tests.builders import node, node_manifest
from tests.pure.asking import answer
from tests.pure.yard import scheduler_with
from tests.simulating import placements, thing, workload

POOL = {"labels": {"pool": "a"}, "taints": [{"key": "pool", "value": "a", "effect": "NoSchedule"}]}
JOB = workload("Job", "job", pod={"schedulerName": ""})
LABELLED = pytest.mark.parametrize("label", ["true", "false"])


@LABELLED
def test_a_check_sees_the_toleration_that_the_namespace_gives(label):
    namespace = Namespace("default", "default", 1, {"podyard/schedule": label})
    scheduler = scheduler_with([node(**POOL), namespace], node_selector=POOL["labels"])
    found = answer(scheduler._cluster, json.dumps({"manifests": [JOB]}))
    assert (found.verdict == "never") == (label == "false")


@LABELLED
def test_so_does_a_simulation(label, tmp_path):
    (settings := tmp_path / "podyard.yaml").write_text("nodeSelector: {pool: a}")
    namespace = thing("Namespace", "default", {"labels": {"podyard/schedule": label}})
    placed = placements("--config", settings, given=[JOB, node_manifest(**POOL), namespace])
    assert ("node" in placed.values()) == (label == "true")


@pytest.mark.parametrize("body", [b"", b"[]", b'{"request": {"uid": "a"}}', b"[" * 10**5], ids=len)
def test_the_webhook_refuses_what_is_no_review(body):
    with pytest.raises(Refused, match="not an AdmissionReview"):
        review(body, Settings())
