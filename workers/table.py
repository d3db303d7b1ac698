"""Lists the tasks that a worker can run. A name that is not here is never run."""

from typing import Any

from podyard.workers.task import Task
from podyard.workers.tasks.alive import DELETE_STUCK, READ_LOGS, SAVE
from podyard.workers.tasks.bind import BIND
from podyard.workers.tasks.check import CHECK
from podyard.workers.tasks.delegate.step import DELEGATE
from podyard.workers.tasks.delegate.withdrawal import RELEASE
from podyard.workers.tasks.devices import WRITE_CLAIMS
from podyard.workers.tasks.dry_run_bind import DRY_RUN_BIND
from podyard.workers.tasks.nominate import NOMINATE
from podyard.workers.tasks.plan import ASK_PLANNERS, OPEN_TRIGGER, STORE_PLAN
from podyard.workers.tasks.preempt import PREEMPT
from podyard.workers.tasks.report import REPORT
from podyard.workers.tasks.setup_events import READ_SETUP_EVENTS
from podyard.workers.tasks.stage import STAGE
from podyard.workers.tasks.volume import REQUEST_VOLUMES
from podyard.workers.tasks.wake import WAKE

_ALL: tuple[Task[Any, Any], ...] = (
    BIND,
    DRY_RUN_BIND,
    WAKE,
    REPORT,
    CHECK,
    STAGE,
    PREEMPT,
    NOMINATE,
    REQUEST_VOLUMES,
    WRITE_CLAIMS,
    DELEGATE,
    RELEASE,
    SAVE,
    READ_LOGS,
    READ_SETUP_EVENTS,
    DELETE_STUCK,
    ASK_PLANNERS,
    OPEN_TRIGGER,
    STORE_PLAN,
)

THROTTLED_QUEUE = "throttled"  # it takes any task, for namespaces whose calls hang

TASKS = {task.name: task for task in _ALL}
QUEUES = (*dict.fromkeys(task.queue for task in _ALL), THROTTLED_QUEUE)
# Their tasks call other people's programs, many of which may be dead at once.
SLOW_QUEUES = frozenset({ASK_PLANNERS.queue, THROTTLED_QUEUE})
