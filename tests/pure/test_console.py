import asyncio
import subprocess
import sys
from types import SimpleNamespace

from podyard.broker.inspection import Overview
from podyard.daemon.console.rendering import render


def test_a_log_stays_text_and_shows_its_control_characters():
    failed = SimpleNamespace(time="", namespace="a", name="<b>", node=None, reason="{{ 7 * 7 }}")
    failed.exit_code, failed.logs = 0, "first\n</pre><script>\x1b[2J\u202e\n"
    waiting = SimpleNamespace(pods=[], gangs=[], left_out=3)
    values = {"title": "", "headline": "", "resources": [], "reservations": [], "waiting": waiting}
    reply = asyncio.run(
        render("status.html", **values, overview=Overview([], []), failures=[failed])
    )
    assert "<td>a/&lt;b&gt;</td><td></td><td>{{ 7 * 7 }}</td><td>0</td>" in reply.text
    assert "<summary>&lt;/pre&gt;&lt;script&gt;" in reply.text
    assert "<pre>first\n&lt;/pre&gt;" in reply.text
    assert "And 3 more groups." in reply.text
    assert reply.text.replace("\n", "").isprintable()
    assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_the_template_library_is_not_loaded_with_the_daemon():
    code = "import sys, podyard.daemon.supervisor; sys.exit('jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
