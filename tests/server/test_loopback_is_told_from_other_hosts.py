import pytest

from textgen_runtime.loopback import is_loopback


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "127.8.9.1", "::1", "::ffff:127.0.0.1", "::ffff:7f00:1"])
def test_each_spelling_of_loopback_counts(host):
    assert is_loopback(host)


@pytest.mark.parametrize(
    "host",
    [
        None,
        "",
        "0.0.0.0",
        "::",
        "192.0.2.1",
        "::ffff:192.0.2.1",
        "::ffff:::1",
        "localhost.example",
        "127.0.0.1.example",
    ],
)
def test_nothing_else_does(host):
    assert not is_loopback(host)
