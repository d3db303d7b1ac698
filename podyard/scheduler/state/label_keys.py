"""Which label keys a changing set of pods may have, so that a search for any other is spared."""

from collections.abc import Callable, Iterable

from podyard.model.pod import Pod

_SLACK = 1000


class LabelKeys:
    """The label keys of some pods, and for a while those of the pods that have gone."""

    def __init__(self, pods: Callable[[], Iterable[Pod]]) -> None:
        self._pods = pods
        self._keys: set[str] = set()
        self._most = _SLACK

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def add(self, pod: Pod) -> None:
        """Note the keys of a pod that has come or changed."""
        if len(self._keys) > self._most:
            pods = list(self._pods())
            self._keys = {key for each in pods for key in each.labels}
            self._most = 2 * len(self._keys) + len(pods) + _SLACK  # so this is seldom done
        self._keys.update(pod.labels)
