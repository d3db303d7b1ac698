"""What the console's tests need besides a daemon: a proxy, and a check of accessibility."""

import http.client
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from axe_playwright_python.sync_playwright import Axe

PREFIX = "/tools/queue"


@contextmanager
def behind_proxy(url, token=None):
    """The console's address behind a proxy that strips PREFIX, changes Host and may add a token."""

    class Relay(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{PREFIX}/"):
                return self.send_error(404)
            headers = {name: value for name, value in self.headers.items() if name != "Host"}
            headers |= {"Authorization": f"Bearer {token}"} if token else {}
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as link:
                link.request(self.command, self.path.removeprefix(PREFIX), body, headers)
                reply = link.getresponse()
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    if name != "Transfer-Encoding":
                        self.send_header(name, value)
                self.end_headers()
                return self.wfile.write(reply.read())

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}{PREFIX}/"
        server.shutdown()


def check_accessible(page):
    """Axe finds no fault in the page, and nothing makes it wider than the window."""
    results = Axe().run(page)
    assert not results.violations_count, results.generate_report()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
