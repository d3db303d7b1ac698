"""Messages for a plug-in's faults and rejections that are the same from call to call."""

import os
import traceback

from podyard.logs import Log
from podyard.scheduler.plugin_runner.views import Misuse
from podyard.scheduler.values.unschedulable import Unschedulable
from podyard.settings.plugins import Plugin
from podyard.text import one_line

log = Log(__name__)

FAULTS = (Exception, SystemExit)

_LONGEST_REASON = 200
_MOST_LOGGED = 1000
_logged: set[str] = set()


def unschedulable(plugin: Plugin, method: str, error: BaseException, node: str) -> Unschedulable:
    """Return why a pod waits after the plug-in failed on it.

    An exception's text may hold a time or an address, so only the log gets it, and only once.
    """
    what = str(error) if isinstance(error, Misuse) else _raised(error)
    message = one_line(f"The plug-in {plugin.name} failed: {method} {what}.")
    if message not in _logged and len(_logged) < _MOST_LOGGED:
        _logged.add(message)
        detail = "".join(traceback.format_exception_only(error))
        detail = "" if isinstance(error, Misuse) else f": {one_line(detail)[:1000]}"
        log.warning(f"{message} First on node {node}{detail}", plugin=plugin.name)
    return Unschedulable("PluginError", message)


def reason(text: object) -> str:
    """Return a plug-in's own reason as one short line."""
    return one_line(text)[:_LONGEST_REASON].rstrip(".") or "no reason given"


def _raised(error: BaseException) -> str:
    frames = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    ours = os.path.dirname(__file__)
    theirs = (f" at {os.path.basename(f)}:{line}" for f, line in frames if not f.startswith(ours))
    return f"raised {type(error).__name__}{next(theirs, '')}"
