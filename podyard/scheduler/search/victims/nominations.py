"""TRANSITION"""

from podyard.scheduler.search.nominations import overdue as overdue
from podyard.scheduler.values.events import CapacityFreed

capacity_freed = CapacityFreed
