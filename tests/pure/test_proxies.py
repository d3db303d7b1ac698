import pytest

from podyard.kube.proxies import from_environment


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize(
    ("no_proxy", "server", "direct"),
    [
        ("", "api.lab.test", False),
        ("", "localhost:6443", True),
        ("", "[::1]:6443", True),
        ("*", "api.lab.test", True),
        ("other.test, LAB.test", "api.lab.test", True),
        ("lab.test", "lab.test", True),
        ("lab.test", "biglab.test", False),
        (".lab.test", "api.lab.test", True),
        (".lab.test", "lab.test", False),
        ("*.lab.test", "api.lab.test", True),
        ("*.lab.test", "lab.test", False),
        ("api.lab.test:6443", "api.lab.test:6443", True),
        ("api.lab.test:6443", "api.lab.test", False),
        ("*.lab.test:443", "api.lab.test", True),
        ("192.0.2.0/24", "192.0.2.7:6443", True),
        ("192.0.2.1/24", "192.0.2.7:6443", True),
        ("192.0.2.0/24", "198.51.100.7", False),
        ("192.0.2.0/24", "api.lab.test", False),
        ("192.0.2.7:6443", "192.0.2.7:6443", True),
        ("192.0.2.7:443", "192.0.2.7:6443", False),
        ("2001:db8::/32", "[2001:db8::7]", True),
        ("2001:db8::7", "[2001:db8::7]:6443", True),
        ("[2001:db8::7]:6443", "[2001:db8::7]:6443", True),
        ("2001:db8::8", "[2001:db8::7]", False),
    ],
)
def test_no_proxy_means_what_it_does_to_kubectl(monkeypatch, no_proxy, server, direct):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert from_environment(f"https://{server}") == (None if direct else "http://proxy.test:3128")


def test_the_variable_in_capitals_wins_and_each_scheme_has_its_own(monkeypatch):
    monkeypatch.setenv("https_proxy", "http://small.test")
    monkeypatch.setenv("HTTPS_PROXY", "socks5://capital.test")
    assert from_environment("https://api.test") == "socks5://capital.test"
    assert from_environment("http://api.test") is None
