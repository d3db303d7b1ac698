"""Which nodes have which images. It is apart from the node table, since pulls are frequent."""

from collections import defaultdict

from podyard.model.node import Image


class ImageIndex:
    """The size of each image on each node that has it."""

    def __init__(self) -> None:
        self.revision = 0
        self._on_node: dict[str, tuple[Image, ...]] = {}
        self._holders: dict[str, dict[str, int]] = defaultdict(dict)

    def sizes_by_node(self, name: str) -> dict[str, int]:
        """Return the image's size on each node that has it."""
        return self._holders.get(name, {})

    def set(self, node: str, images: tuple[Image, ...]) -> None:
        """Record the images that the node has now."""
        before = self._on_node.pop(node, ())
        if images:
            self._on_node[node] = images
        if images == before:
            return
        self.revision += 1
        for name in {name for image in before for name in image.names or ()}:
            del self._holders[name][node]
            if not self._holders[name]:
                del self._holders[name]
        for image in images:
            for name in image.names or ():
                self._holders[name][node] = image.size_bytes
