"""What one scheduling cycle yields."""

from podyard.scheduler.values.allocation import Allocation

# The allocations that were made for one pod or gang. There are none if it has to wait.
Decision = list[Allocation]
