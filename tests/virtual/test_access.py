"""Who may call the daemon. /v1/resume stands for every guarded route."""

import base64


def status(daemon, **headers):
    return daemon.request(
        "/v1/resume", b"", headers={k.replace("_", "-"): v for k, v in headers.items()}
    )[0]


def test_on_loopback_local_programs_may_call_and_web_pages_may_not(podyard):
    daemon = podyard.run(threadiness=0).wait_scheduling()
    assert status(daemon) == 200
    assert status(daemon, Host="localhost:1", Origin="http://localhost:1") == 200
    assert status(daemon, Host="rebound.example") == 403
    assert status(daemon, Origin="http://site.example") == 403
    assert status(daemon, Origin="null") == 403
    assert status(daemon, Sec_Fetch_Site="cross-site") == 403
    assert daemon.request("/metrics", headers={"Host": "monitor.example"})[0] == 200
    assert daemon.request("/v1/resume")[0] == 405
    assert daemon.request("/v2/nothing")[0] == 404


def test_a_token_is_taken_as_bearer_or_as_a_password(podyard, tmp_path):
    (tmp_path / "token").write_bytes("s3cret\r\n".encode("utf-16"))
    daemon = podyard.run(threadiness=0, tokenFile=tmp_path / "token").wait_scheduling()
    assert status(daemon, Authorization="Bearer s3cret") == 200
    assert status(daemon, Authorization="Basic " + base64.b64encode(b"me:s3cret").decode()) == 200
    for wrong in ("", "Bearer", "Bearer s3cre", "Bearer é", "Basic !", "s3cret"):
        assert status(daemon, Authorization=wrong) == 401
    assert daemon.request("/readyz") == (503, "no worker is running\n")
