"""Defines the settings that decide which pod goes next."""

from typing import Annotated

from msgspec import Meta, field

from podyard.model.duration import Duration
from podyard.model.quantity import to_milli
from podyard.model.resources import is_resource, no_such_resource
from podyard.settings.section import Rate, Section


class Share(Section, frozen=True):
    """An entry of `shares`."""

    weight: Rate = 1
    caps: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for resource, quantity in self.caps.items():
            if resource != "pods" and not is_resource(resource):
                raise ValueError(f"caps: {no_such_resource(resource, 'pods')}")
            if to_milli(quantity) < 0:
                raise ValueError(f"the cap on {resource} must not be negative")


class BackfillSettings(Section, frozen=True):
    """The settings under `backfill`."""

    reserve_after: Duration = Duration(60)
    max_share: Annotated[float, Meta(ge=0, le=1)] = 1
