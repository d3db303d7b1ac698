"""What came of the evictions for a pod or gang that still waits."""

from podyard.model.meta import Wire


class Preemptor(Wire, frozen=True):
    """One pod's or gang's record. A leader stores it for the next."""

    key: str  # the pod's UID, or the gang's key
    has_evicted: bool  # since its last failed bind
    failures: dict[str, int]  # by cause
    barred: tuple[float, str] | None  # until when it may not evict, and why
