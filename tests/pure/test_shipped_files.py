from pathlib import Path

import yaml

CONFIG = Path(__file__).parents[2] / "config"


def test_the_admission_policy_is_the_same_in_both_versions():
    beta = (CONFIG / "default-scheduler-policy.yaml").read_text()
    stable = list(yaml.safe_load_all((CONFIG / "default-scheduler-policy-v1.yaml").read_text()))
    assert {each["apiVersion"] for each in stable} == {"admissionregistration.k8s.io/v1"}
    assert stable == list(yaml.safe_load_all(beta.replace("/v1beta1", "/v1")))
