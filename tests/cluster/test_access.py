"""Who may call the daemon, over TLS."""

import trustme

from tests.cluster.launcher import command


def test_a_client_certificate_is_taken_and_a_standby_forwards_over_tls(podyard, tmp_path):
    ours, theirs = trustme.CA(), trustme.CA()
    ours.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name, authority in (("server", ours), ("client", ours), ("stranger", theirs)):
        issued = authority.issue_cert("127.0.0.1")
        issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / f"{name}.pem")
    both = tmp_path / "server.pem"
    tls = {"certFile": both, "keyFile": both, "clientCaFile": tmp_path / "ca.pem"}
    leader = podyard.run(threadiness=0, tls=tls).wait_scheduling()
    standby = podyard.run(threadiness=0, tls=tls)
    standby.wait_logged("standing by")

    def resume(*flags):
        server = standby.url.replace("http:", "https:")
        return command("resume", "--server", server, "--ca-file", tmp_path / "ca.pem", *flags)

    assert "needs the API token or a client certificate" in resume().stderr
    assert resume("--cert-file", tmp_path / "stranger.pem").returncode == 3
    assert not leader.logged("resumed")
    assert resume("--cert-file", tmp_path / "client.pem").returncode == 0
    assert leader.logged("resumed")
