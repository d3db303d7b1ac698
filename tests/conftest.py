from hypothesis import HealthCheck, settings
from xdist.scheduler import LoadFileScheduling

from podyard.collector import collect_seldom

_KUBELET_TIER = "tests/kubelet/"

collect_ignore = ["slow", "clients"]  # these have make targets of their own

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
collect_seldom()  # as the daemon does, and for the same gain


class _KubeletTierAsOneFile(LoadFileScheduling):
    """One process runs that whole tier, so any other that got a file of it would only wait."""

    def _split_scope(self, nodeid):
        return _KUBELET_TIER if nodeid.startswith(_KUBELET_TIER) else super()._split_scope(nodeid)


def pytest_xdist_make_scheduler(config, log):
    return _KubeletTierAsOneFile(config, log) if config.getvalue("dist") == "loadfile" else None


def pytest_collection_modifyitems(items):
    """Start the kubelet tier first, so that no run ends with one process still at it."""
    items.sort(key=lambda item: not item.nodeid.startswith(_KUBELET_TIER))
