"""Defines the nodes that an autoscaler could add. Checks count on them; scheduling does not."""

from msgspec import field

from podyard.model.constraints import EFFECTS
from podyard.model.quantity import to_milli
from podyard.settings.section import Positive, Section


class ShapeTaint(Section, frozen=True):
    """A taint that a new node would have."""

    key: str
    value: str = ""
    effect: str = "NoSchedule"

    def __post_init__(self) -> None:
        if self.effect not in EFFECTS:
            raise ValueError(f"effect must be one of {', '.join(EFFECTS)}")


class NodeShape(Section, frozen=True):
    """An entry of `nodeShapes`."""

    allocatable: dict[str, str]
    labels: dict[str, str] = field(default_factory=dict)
    taints: tuple[ShapeTaint, ...] = ()
    max_nodes: Positive | None = None

    def __post_init__(self) -> None:
        if not {"cpu", "memory"} <= self.allocatable.keys():
            raise ValueError("allocatable needs cpu and memory")
        for resource, quantity in self.allocatable.items():
            if to_milli(quantity) < 0:
                raise ValueError(f"allocatable {resource} must not be negative")
