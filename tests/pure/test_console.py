import asyncio
import subprocess
import sys
import time

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from podyard.daemon.api.job_details import JobDetail
from podyard.daemon.console import formats
from podyard.daemon.console.cookies import TokenCookies
from podyard.daemon.console.frame import Frame
from podyard.daemon.console.gantt import ROW, chart_of
from podyard.daemon.console.rendering import render
from podyard.model.job_status import FirstFailure


def test_a_log_stays_text_and_a_name_is_quoted_for_the_shell():
    failure = FirstFailure(
        "failed", "a", "<b>", "1", reason="{{ 7 * 7 }}", logs="first\n</pre><script>\x1b[2J\u202e\n"
    )
    job = JobDetail(
        namespace="a",
        name="x; ls",
        kind="Gang",
        state="waiting",
        submitted="2026-01-01T00:00:00Z",
        first_failure=failure,
    )
    page = Frame(make_mocked_request("GET", "/jobs/a/x"))
    values = {"job": msgspec.json.decode(msgspec.json.encode(job)), "page": page}
    reply = asyncio.run(render("job.html", lambda: values))
    assert "<strong>&lt;b&gt;</strong>" in reply.text
    assert "{{ 7 * 7 }}" in reply.text
    assert ">first\n&lt;/pre&gt;&lt;script&gt;" in reply.text
    assert "podyard cancel &#39;gang/x; ls&#39; -n a" in reply.text
    assert reply.text.replace("\n", "").isprintable()
    assert "unsafe" not in reply.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("value", "resource", "words"),
    [
        (8 * 2**20, "hugepages-2Mi", "8 MiB of hugepages-2Mi"),
        (3 * 2**30 + 1, "memory", "3 GiB of memory"),
        ("5m", "cpu", "0.005 CPUs"),
        ("1", "amd.com/gpu", "1 GPU (amd.com)"),
        (40_000, "nvidia.com/gpu", "40,000 GPUs"),
    ],
)
def test_an_amount_is_short_and_never_rounded_to_nothing(value, resource, words):
    assert formats.in_words(value, resource) == words


def test_bars_that_share_a_time_never_overlap_and_a_gangs_whole_nodes_are_one_bar():
    now = time.time()

    def work(name, amount, start, end, kind="running"):
        job = {"namespace": "a", "name": name, "share": "a"}
        return {
            "kind": kind,
            "job": job,
            "amount": amount,
            "start": now + start,
            "end": end and now + end,
        }

    gang = work("gang", 8, 600, 1200, "reserved")
    stretches = [
        [
            work("short", 2, -60, 100),
            work("long", 4, -60, 600),
            work("next", 4, 100, 500, "reserved"),
            gang,
        ],
        [gang],
        [work("endless", 8, -60, None)],
    ]
    rows = [{"size": 8, "stretches": each, "windows": []} for each in stretches]
    bars = {bar.stretch["job"]["name"]: bar for bar in chart_of({"rows": rows})["chart"].bars}
    assert (bars["gang"].nodes, bars["gang"].amount, bars["gang"].height > ROW) == (2, 16, True)
    assert bars["short"].top + bars["short"].height == bars["long"].top
    assert bars["next"].top + bars["next"].height == bars["long"].top
    assert bars["endless"].right == 1


def test_a_token_too_long_for_one_cookie_comes_back_whole_but_opens_no_api():
    token, reply, cookies = "a.b=" * 2500, web.Response(), TokenCookies()
    signing_in = make_mocked_request("POST", "/sign-in", {"Origin": "https://podyard.test"})
    cookies.keep(signing_in, reply, f"Bearer {token}\n")
    kept = [each for each in reply.cookies.values() if each.value]
    assert all(each["secure"] and len(each.OutputString()) < 4096 for each in kept)
    headers = {"Cookie": "; ".join(f"{each.key}={each.coded_value}" for each in kept)}
    assert cookies.kept(make_mocked_request("GET", "/jobs", headers)) == token.encode()
    assert cookies.kept(make_mocked_request("POST", "/v1/pause", headers)) == b""
    assert "a.b" not in headers["Cookie"]
    assert TokenCookies().kept(make_mocked_request("GET", "/jobs", headers)) == b""


def test_the_template_library_is_not_loaded_with_the_daemon():
    code = "import sys, podyard.daemon.supervisor; sys.exit('jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
