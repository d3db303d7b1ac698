"""Real Helm, and the chart."""

import json
import subprocess

import yaml

from podyard.sandbox import programs
from tests.cluster.shipped import ROOT


def program(version="4"):
    prefix = programs.fetch().parent.with_name(f"helm-{version}")
    return programs.fetch_into(prefix, [f"kubernetes-helm {version}.*"], "Helm") / "helm"


def helm(home, *words, values=None, kubeconfig=None, version="4"):
    """The command's output. It keeps its files under `home`, and knows no cluster but this one."""
    environment = {"HOME": str(home), "KUBECONFIG": str(kubeconfig or home / "no-cluster")}
    given = ["--values=-"] if values else []
    done = subprocess.run(
        [program(version), *map(str, words), *given],
        input=json.dumps(values),
        capture_output=True,
        text=True,
        cwd=ROOT,
        env=environment,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def rendered(home, *words, release="podyard", **values):
    """What the chart would install, by kind, namespace and name."""
    return by_identity(helm(home, "template", release, "./chart", *words, values=values))


def by_identity(text):
    found = list(filter(None, yaml.load_all(text, yaml.CSafeLoader)))
    keys = [(o["kind"], o["metadata"].get("namespace"), o["metadata"]["name"]) for o in found]
    assert len(set(keys)) == len(keys)
    return dict(zip(keys, found, strict=True))
