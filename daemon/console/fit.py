"""Serves the form that asks whether work would fit."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from aiohttp import web

from podyard.daemon.api.checks import Checks
from podyard.daemon.console.formats import is_gpu
from podyard.daemon.console.frame import Page
from podyard.daemon.core.context import DaemonContext
from podyard.daemon.http import bodies
from podyard.daemon.http.replies import Refused
from podyard.daemon.http.rights import for_users, principal
from podyard.errors import BadInput
from podyard.manifests import files
from podyard.manifests.manifest import manifests_of, passed_over
from podyard.model.kinds import NAMESPACES
from podyard.model.submission import GPU
from podyard.tasks import in_thread
from podyard.text import some

_FIELDS = ("in", "count", "gpus", "cores", "ram", "time", "tolerate", "manifest")
_LONGEST_MANIFEST = 256 * 2**10
_NAMESPACES_OFFERED = 500


class FitPage(Page):
    """Puts amounts or a pasted manifest to the same check as `podyard check`."""

    def __init__(self, context: DaemonContext, checks: Checks) -> None:
        super().__init__(context)
        self._checks = checks

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the form's routes. Amounts go in the address, and a manifest is posted."""
        return [web.get("/fit", self._page), web.post("/fit", self._page)]

    @for_users
    async def _page(self, request: web.Request) -> web.Response:
        pasted = request.method == "POST"
        given: Mapping[str, str] = await bodies.form(request) if pasted else request.query
        typed = {name: given.get(name, "").replace("\r\n", "\n") for name in _FIELDS}
        gpu = next(filter(is_gpu, self._resources(request)[1]), GPU)
        may_see = await principal().namespace_filter()
        known = self._context.informers[NAMESPACES.name].items.values()
        namespaces = sorted(each.name for each in known if may_see(each.name))
        usual = "default" if may_see("default") else [*namespaces, "default"][0]
        typed["in"] = typed["in"].strip() or usual
        answer = problem = None
        warnings: list[str] = []
        try:
            if pasted:
                question = await in_thread(lambda: _of_manifest(typed, warnings))
                answer = await self._ask(question)
            elif given.keys() & set(_FIELDS):
                answer = await self._ask(_of_amounts(typed, gpu))
        except (BadInput, Refused) as error:  # the form comes back with what was typed
            problem = str(error)
        offered = namespaces[:_NAMESPACES_OFFERED]
        values = {"answer": answer, "problem": problem, "offered": {"namespaces": offered}}
        own = {"typed": typed, "pasted": pasted, "warnings": warnings, "gpu": gpu}
        return await self._show(request, "fit.html", values, lambda _: own)

    async def _ask(self, question: dict[str, Any]) -> object:
        return (await self._checks.answer([msgspec.json.encode(question).decode()]))[0]


def _of_amounts(typed: dict[str, str], gpu: str) -> dict[str, Any]:
    given = {name: text.strip() for name, text in typed.items() if text.strip()}
    if not given.get("count", "1").isdecimal() or len(given.get("count", "")) > 9:
        raise BadInput("count: it must be a whole number")
    question: dict[str, Any] = {name: given.get(name) for name in ("cores", "ram", "time")}
    keys = given.get("tolerate", "").replace(",", " ").split()
    return question | {
        "namespace": given["in"],
        "count": int(given.get("count", 1)),
        "resources": {gpu: given["gpus"]} if "gpus" in given else None,
        "other": {f"toleration.{key}": "" for key in keys},
    }


def _of_manifest(typed: dict[str, str], warnings: list[str]) -> dict[str, Any]:
    if len(typed["manifest"]) > _LONGEST_MANIFEST:
        raise BadInput(f"the manifest is over {_LONGEST_MANIFEST // 2**10} KiB; use podyard check")
    found = files.in_text(typed["manifest"], "the manifest", warnings)
    if unread := passed_over(found):
        raise BadInput(f"cannot tell which pods these would make: {some(unread)}")
    if not found:
        raise BadInput("paste the YAML or JSON of a Job, a Pod or another workload")
    manifests = [each.body for each in manifests_of(found, typed["in"], [])]
    return {"namespace": typed["in"], "manifests": manifests}
