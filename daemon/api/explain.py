"""Serves `podyard explain`. It asks the scheduler, and calls neither the API server nor Redis."""

from collections.abc import Iterable, Iterator

import msgspec
from aiohttp import web

from podyard.daemon.api.stepping import Stepper
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.http.replies import NotYet, Refused, as_json
from podyard.daemon.http.rights import for_users
from podyard.scheduler.values.explanation import Explanation
from podyard.scheduler.values.steps import Steps


class Explainer(Component):
    """Explains why a pod waits, in steps that let scheduling go on in between."""

    def __init__(self, context: DaemonContext) -> None:
        self._context = context
        self._stepper = Stepper(context)

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the explain route."""
        return [web.get("/v1/pods/{namespace}/{name}/explain", self._explain)]

    @for_users
    async def _explain(self, request: web.Request) -> web.Response:
        context = self._context
        if not context.is_synced:
            raise NotYet("the cluster has not been read yet")
        namespace, name = request.match_info["namespace"], request.match_info["name"]
        return as_json(await self._stepper.run(self._explaining(namespace, name)))

    def _explaining(self, namespace: str, name: str) -> Steps[Explanation]:
        context = self._context
        pods = context.pods.items.values()
        pod = next((p for p in pods if p.name == name and p.namespace == namespace), None)
        if pod is None:
            raise Refused(404, f"there is no pod {name} in namespace {namespace}")
        view = context.scheduler.view
        found = yield from view.explain(view.pending.get(pod.uid) or view.with_job(pod))
        facts = list(found.facts)
        if pod.uid in context.unresettable:
            facts.append(context.unresettable[pod.uid])
        if pod.uid in view.pending:
            facts += global_reasons(context)
        return msgspec.structs.replace(found, facts=tuple(facts))


def global_reasons(context: DaemonContext) -> Iterator[str]:
    """Yield the reasons that keep every pod of ours waiting."""
    if context.settings.dry_run:
        yield "this is a dry run, so nothing is bound"
    if context.leadership.paused:
        yield "podyard is paused; nothing is bound until `podyard resume`"
    if not context.fenced:
        yield "nothing is bound until this leader has fenced off the last one's binds"
    for problem in context.problems:
        yield f"nothing is bound while this lasts: {problem}"
