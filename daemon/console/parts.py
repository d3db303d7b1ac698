"""Lists the console's components."""

from typing import TypeVar

from podyard.daemon.api.checks import Checks
from podyard.daemon.api.job_details import JobDetails
from podyard.daemon.api.jobs import JobPages
from podyard.daemon.api.shares import SharePages
from podyard.daemon.api.usage import UsagePages
from podyard.daemon.console.fit import FitPage
from podyard.daemon.console.jobs import JobsPage
from podyard.daemon.console.nodes import NodesPage
from podyard.daemon.console.overview import OverviewPage
from podyard.daemon.console.schedule import SchedulePage
from podyard.daemon.console.shares import SharesPage
from podyard.daemon.console.survey import Surveyor
from podyard.daemon.console.system import SystemPage
from podyard.daemon.console.usage import UsagePage
from podyard.daemon.controllers.jobs.read_model import ReadModel
from podyard.daemon.core.context import Component, DaemonContext

C = TypeVar("C", bound=Component)


def console(context: DaemonContext, features: list[Component]) -> list[Component]:
    """Build the pages, on those of the features that answer the commands."""

    def the(kind: type[C]) -> C:
        return next(each for each in features if isinstance(each, kind))

    model, jobs, shares = the(ReadModel), the(JobPages), the(SharePages)
    surveyor = Surveyor(context)
    return [
        OverviewPage(context, model, surveyor, jobs, shares),
        JobsPage(context, jobs, the(JobDetails)),
        SchedulePage(context, model, surveyor),
        NodesPage(context, model, surveyor),
        SharesPage(context, shares),
        UsagePage(context, the(UsagePages)),
        FitPage(context, the(Checks)),
        SystemPage(context),
    ]
