import asyncio
from unittest.mock import Mock

import pytest
from aiohttp.test_utils import make_mocked_request

from podyard.daemon.http import credentials
from podyard.daemon.http.access import Access, RouteGroup
from podyard.daemon.http.replies import Refused
from podyard.settings.schema import Settings


@pytest.mark.parametrize("listen", [":9470", "0.0.0.0:9470", "[::]:9470", "scheduler.test:9470"])
def test_beyond_loopback_nothing_is_served_without_credentials(listen, caplog):
    access = Access(Settings(listen=listen), None)
    request = make_mocked_request("GET", "/v1/notices", {"Host": "127.0.0.1"})
    with pytest.raises(Refused, match="needs tokenFile"):
        asyncio.run(access.identify(request, RouteGroup.API, None))
    access.warn_if_closed()
    assert "serving only health and metrics" in caplog.text


def test_a_byte_that_is_not_text_stands_for_no_other():
    request = Mock(headers={"Authorization": b"Bearer a\xff".decode(errors="surrogateescape")})
    assert credentials.bearer(request) == b"a\xff"
