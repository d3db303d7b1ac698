"""Follows an optional kind that moves from one API version to the next between releases."""

from collections.abc import Sequence

from podyard.kube.api import Api
from podyard.kube.errors import ApiError
from podyard.kube.informer import OptionalInformer
from podyard.model.kinds import Kind, T


class VersionedInformer(OptionalInformer[T]):
    """An informer that uses the first of some versions that the server has, each time it lists."""

    def __init__(self, api: Api, versions: Sequence[Kind[T]]) -> None:
        super().__init__(api, versions[0])
        self._versions = versions

    async def _list(self) -> None:
        for kind in self._versions:
            self.kind = kind
            try:
                return await super()._list()
            except ApiError as error:
                if error.status != 404:
                    raise
                not_found = error
        self.kind = self._versions[0]
        raise not_found
