"""Defines the settings that decide where pods go."""

from typing import Annotated, Literal

from msgspec import Meta, field

from podyard.model.duration import Duration
from podyard.settings.plugins import PluginSettings
from podyard.settings.section import Section
from podyard.settings.shares import BackfillSettings, FairnessSettings, Headroom, Share, TimeLimit
from podyard.settings.topology import TopologySettings


class ScoringSettings(Section, frozen=True):
    """The settings under `scoring`."""

    strategy: Literal["pack", "spread"] = "pack"
    accelerators: tuple[str, ...] = (
        "*/*gpu*",
        "gpu.*/*",
        "nvidia.com/mig-*",
        "google.com/tpu",
        "aws.amazon.com/neuron*",
        "habana.ai/*",
    )


class PreemptionSettings(Section, frozen=True):
    """The settings under `preemption`."""

    victims: Literal["own", "any", "none"] = "own"


class DefragmentationSettings(Section, frozen=True):
    """The settings under `defragmentation`."""

    after: Duration = Duration(120)
    max_moves: Annotated[int, Meta(ge=0, le=256)] = 32
    moves_per_hour: Annotated[int, Meta(ge=0, le=10_000)] = 60

    @property
    def most_at_once(self) -> int:
        """Return how many pods may be moved for one pod or gang. Zero switches moving off."""
        return min(self.max_moves, self.moves_per_hour)


class GangSettings(Section, frozen=True):
    """The settings under `gang`."""

    complete_within: Duration = Duration(120)
    evict_partial: bool = True
    keep_room_for: Duration = Duration(900)
    volcano_namespaces: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.complete_within:
            raise ValueError("completeWithin must be above zero")


class MaintenanceSettings(Section, frozen=True):
    """The settings under `maintenance`."""

    drain_ahead: Duration = Duration(24 * 3600)


class PlacementSettings(Section, frozen=True):
    """The top-level settings that the scheduler reads."""

    node_selector: dict[str, str] = field(default_factory=dict)
    ignored_pod_fields: tuple[str, ...] = ()  # unknown ones that leave a pod schedulable
    scoring: ScoringSettings = ScoringSettings()
    preemption: PreemptionSettings = PreemptionSettings()
    defragmentation: DefragmentationSettings = DefragmentationSettings()
    gang: GangSettings = GangSettings()
    topology: TopologySettings = TopologySettings()
    shares: dict[str, Share] = field(default_factory=dict)
    fairness: FairnessSettings = FairnessSettings()
    headroom: tuple[Headroom, ...] = ()
    time_limit: TimeLimit = TimeLimit()
    backfill: BackfillSettings = BackfillSettings()
    maintenance: MaintenanceSettings = MaintenanceSettings()
    plugins: tuple[PluginSettings, ...] = ()
