"""The plug-ins' `before_bind` hooks, which may annotate a pod or refuse its bind."""

import re
from collections.abc import Hashable, Mapping

from podyard.model.meta import Pairs, pairs
from podyard.model.pod import Pod
from podyard.plugins import Refused
from podyard.scheduler.plugin_runner import faults, views
from podyard.scheduler.plugin_runner.views import Misuse
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.values.unschedulable import SCHEDULER_ERROR, Unschedulable

_PART = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_KEY = re.compile(
    rf"((?=[^/]{{1,253}}/){_PART}(\.{_PART})*/)?[A-Za-z0-9]([\w.-]{{0,61}}[A-Za-z0-9])?", re.ASCII
)
_MOST_KIB = 16  # they travel through Redis in batches, and a pod may have only 256 KiB in all


def ask(cluster: Cluster, pod: Pod, node: str) -> Pairs | Unschedulable:
    """Return the annotations that the pod is to be bound with, or why it is not to be bound."""
    annotations: dict[str, str] = {}
    for named in cluster.settings.plugins:
        plugin = named.load()
        if not plugin.before_bind:
            continue
        if node not in cluster.nodes:
            return Unschedulable(SCHEDULER_ERROR, "Its node went away before the bind.")
        shown = views.of_named_pod(plugin, pod), views.of_node(plugin, cluster, cluster.nodes[node])
        try:
            annotations |= _checked(plugin.before_bind(*shown))
        except Refused as refusal:
            message = f"The plug-in {plugin.name} refused the bind: {faults.reason(refusal)}."
            return Unschedulable("RefusedByPlugin", message)
        except faults.FAULTS as error:
            return faults.unschedulable(plugin, "before_bind", error, node)
    return pairs(annotations)


def key_of(cluster: Cluster, pod: Pod) -> Hashable:
    """Return a key that changes whenever the hooks would be shown something new of the pod."""
    plugins = (named.load() for named in cluster.settings.plugins)
    return tuple(views.key(plugin, pod) for plugin in plugins if plugin.before_bind)


def _checked(answer: object) -> dict[str, str]:
    if answer is None:
        return {}
    if not isinstance(answer, Mapping):
        raise Misuse(f"returned a {type(answer).__name__}, not a mapping or None")
    size = 0
    for key, value in answer.items():
        if not (isinstance(key, str) and isinstance(value, str)):
            raise Misuse("returned an annotation whose key or value is not a string")
        if not _KEY.fullmatch(key):
            raise Misuse("returned an annotation whose key is not like name or example.com/name")
        if key.startswith("podyard/"):
            raise Misuse("returned an annotation under podyard/, which is kept for podyard")
        try:
            size += len(key) + len(value.encode())
        except UnicodeError:
            raise Misuse("returned an annotation that is not valid Unicode") from None
    if size > _MOST_KIB * 1024:
        raise Misuse(f"returned more than {_MOST_KIB} KiB of annotations")
    # Joined, since subclasses of str, such as NumPy's, cannot be encoded for a worker.
    return {"".join(key): "".join(value) for key, value in answer.items()}
