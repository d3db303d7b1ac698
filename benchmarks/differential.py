"""Compare our feasible nodes with a real kube-scheduler's, on many random clusters.

python -m benchmarks.differential [--pods N] [--first-seed N] [--devices {core,gated}]
"""

import argparse
from contextlib import closing

from podyard.sandbox.control_plane import ControlPlane
from podyard.sandbox.devices import DEVICE_API_FLAGS
from tests.cluster.device_oracle import DeviceComparison
from tests.cluster.kube import Kube
from tests.cluster.oracle import Comparison

PODS_PER_CLUSTER = 250


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pods", type=int, default=20_000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument(
        "--devices",
        choices=["core", "gated"],
        help="give the pods claims: with Kubernetes 1.34's defaults, or with the gates of 1.36",
    )
    arguments = parser.parse_args()
    gated, seed = arguments.devices == "gated", arguments.first_seed
    comparison = DeviceComparison(gated=gated) if arguments.devices else Comparison()
    with (
        ControlPlane(api_flags=DEVICE_API_FLAGS if gated else ()) as plane,
        closing(Kube(plane)) as kube,
    ):
        while comparison.pods < arguments.pods:
            kube.wipe()
            known = len(comparison.mismatches)
            comparison.run(plane, kube, seed, PODS_PER_CLUSTER)
            print(*comparison.mismatches[known:] or [f"seed {seed}: agreed"], sep="\n", flush=True)
            seed += 1
    for rule, count in comparison.decided_by.most_common():
        print(f"{rule} alone kept {count:,} pods from some node")
    if comparison.unanswered:
        print(f"kube-scheduler gave only an error for {comparison.unanswered:,} more pods")
    print(
        f"{len(comparison.mismatches):,} mismatches in {comparison.pods:,} pods, "
        f"of which {comparison.placeable:,} had a feasible node"
    )
    raise SystemExit(bool(comparison.mismatches))


if __name__ == "__main__":
    main()
