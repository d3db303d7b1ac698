"""One row of `podyard nodes`, in the form that the API sends."""

from podyard.model.meta import Wire


class Window(Wire, frozen=True):
    """A time in which a node is kept empty."""

    start: str
    end: str


class NodeStatus(Wire, frozen=True, kw_only=True):
    """What a node has, what is in use on it, and what is planned for it."""

    name: str
    state: str  # docs/jobs.md lists them
    allocatable: dict[str, str]
    used: dict[str, str]
    reserved_for: str | None  # the job, as namespace/name, whose reservation starts first
    free_at: str | None  # when its last pod reaches its time limit, if they all have one
    maintenance: tuple[Window, ...]
