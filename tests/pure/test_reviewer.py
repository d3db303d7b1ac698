import asyncio
from unittest.mock import AsyncMock, Mock

from podyard import rate
from podyard.daemon.http.reviewer import Reviewer


def test_bad_tokens_from_many_sources_share_one_limit(monkeypatch):
    monkeypatch.setattr(rate, "time", Mock(monotonic=lambda: 0))
    api = Mock(call=AsyncMock(return_value=b'{"status": {}}'))

    async def run():
        reviewer = Reviewer(api)
        tries = (reviewer.user_of(b"bad-%d" % source, source) for source in range(300))
        return await asyncio.gather(*tries, return_exceptions=True)

    assert [each and each.status for each in asyncio.run(run())] == [None] * 200 + [429] * 100
    assert api.call.await_count == 200
