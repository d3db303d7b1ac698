"""How an informer takes in a list of several pages."""

import asyncio
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

from podyard.kube.errors import ApiError
from podyard.kube.informer import Informer
from podyard.model.kinds import NAMESPACES


class Pages:
    """A server with one list after another. A page is some names, or the error that it gets."""

    def __init__(self, *lists):
        self.lists, self.log = list(lists), []
        self.settings = SimpleNamespace(watch_timeout=1, timeout=1)
        self.outage_logged = True

    async def call(self, method, path, *, query, **_):
        number = int(query.get("continue", 0))
        if not number:
            self.pages = self.lists.pop(0)
        self.log.append(f"page {number}")
        if isinstance(page := self.pages[number], ApiError):
            raise page
        following = str(number + 1) if number + 1 < len(self.pages) else ""
        items = [{"metadata": {"name": n, "uid": n, "resourceVersion": "1"}} for n in page]
        metadata = {"resourceVersion": "9", "continue": following}
        return json.dumps({"metadata": metadata, "items": items}).encode()

    @asynccontextmanager
    async def open(self, *_, **__):
        if self.lists:
            raise ApiError(410, "expired")
        raise asyncio.CancelledError
        yield


def follow(server):
    """Run an informer through the server's lists, and return what happened, in order."""

    async def run():
        informer = Informer(server, NAMESPACES)
        informer.subscribe(
            lambda each: server.log.append(f"+{each.name}"),
            lambda each: server.log.append(f"-{each.name}"),
        )
        informer.on_recovery(lambda: server.log.append("synced"))
        await asyncio.wait([asyncio.create_task(informer.run())])

    asyncio.run(run())
    return ", ".join(server.log)


def test_a_first_list_is_applied_while_its_next_page_is_on_its_way():
    log = follow(Pages(["a", "b", "c"]))
    assert log == "page 0, page 1, +a, page 2, +b, +c, synced"


def test_a_later_list_applies_only_its_changes_and_all_at_once():
    log = follow(Pages(["ab"], ["bc", "d"]))
    assert log == "page 0, +a, +b, synced, page 0, page 1, -a, +c, +d, synced"


def test_what_a_broken_first_list_showed_is_dropped_if_it_has_gone_since():
    log = follow(Pages(["ab", ApiError(410, "expired")], ["b", "c"]))
    assert log == "page 0, page 1, +a, +b, page 0, page 1, -a, +c, synced"
