"""Sends a job as OSCAR 4.1 does, and judges the answers as it does."""

import http.client
import json
from contextlib import closing
from urllib.parse import urlsplit

from tests.receiver import PASSWORD, basic

LOGIN = basic("oscar", PASSWORD)


def call(url, headers=(), body=None):
    """Return the status and the body. `headers` are pairs, since a name may come twice."""
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc, timeout=20)) as link:
        link.putrequest("GET" if body is None else "POST", url.partition(parts.netloc)[2])
        length = [] if body is None else [("Content-Length", len(body))]
        for name, value in (("User-Agent", "Go-http-client/1.1"), *length, *headers):
            link.putheader(name, value)
        link.endheaders(body)
        reply = link.getresponse()
        return reply.status, reply.read()


def to_cluster(url, service, event, job_id, bearer=None, headers=()):
    """Return whether OSCAR counts the job as taken by a member of type `oscar`.

    Its rescheduler has no caller's token to pass on, and so logs in.
    """
    sent = [*headers, ("X-Delegated-Job-ID", job_id), ("X-Delegated-From", "origin")]
    sent.append(("Authorization", f"Bearer {bearer}" if bearer else LOGIN))
    status, _ = call(f"{url}/job/{service}", sent, _body(event))
    if status == 401:  # it tries again with a second header, and ignores the answer
        about = call(f"{url}/system/services/{service}", [("Authorization", LOGIN)])[1]
        sent.append(("Authorization", f"Bearer {json.loads(about)['token']}"))
        call(f"{url}/job/{service}", sent, _body(event))
    return status == 201


def to_endpoint(url, event, headers):
    """Return whether OSCAR counts the job as taken by a member of type `endpoint`."""
    return call(url, headers, _body(event))[0] == 200


def has_room(url, millicores, memory):
    """Return whether OSCAR would send a job of this size under `random` or `load-based`."""
    status, body = call(f"{url}/system/status", [("Authorization", LOGIN)])
    return status == 200 and any(
        node["cpu"]["capacity_cores"] - node["cpu"]["request_cores"] >= millicores
        and node["memory"]["capacity_bytes"] - node["memory"]["request_bytes"] >= memory
        for node in json.loads(body)["cluster"]["nodes"]
    )


def _body(event):
    """It loses an event that is not a JSON object."""
    if not event.startswith("{"):
        return b""
    return json.dumps({"storage_provider": "minio.default", "event": event}).encode()
