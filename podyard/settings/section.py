"""Defines the base of every group of settings."""

from typing import Annotated

import msgspec

Positive = Annotated[int, msgspec.Meta(gt=0)]
Rate = Annotated[float, msgspec.Meta(gt=0)]


class Section(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """A group of settings with camelCase keys.

    To refuse a combination of values, raise ValueError in `__post_init__`.
    """
