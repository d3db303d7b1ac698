"""Reads how long a caller will wait."""

import re

from podyard.model.duration import Duration


def parse_timeout(text: str) -> float:
    """Return seconds, from a duration or a bare number of them. Raises ValueError."""
    bare = re.fullmatch(r"[0-9]{1,18}(\.[0-9]{0,18})?", text)
    return float(text) if bare else Duration.parse(text)
