"""Reading what damage has left of an append-only file."""

from hypothesis import given
from hypothesis import strategies as st

from podyard.daemon.core.redis_repair import whole_transactions


def command(*words):
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words)


def transaction(*commands):
    return command(b"MULTI") + b"".join(commands) + command(b"EXEC")


def setting(number):
    return command(b"SET", b"%d" % number, b"")


def test_a_value_that_looks_like_a_command_stays_a_value():
    text = command(b"SET", b"key", command(b"FLUSHALL") + bytes(100))
    assert list(whole_transactions(text + bytes(9))) == [text]


@given(st.data())
def test_zeros_cost_only_the_transactions_that_they_touch(data):
    units = [transaction(setting(2 * i), setting(2 * i + 1)) for i in range(10, 20)]
    text, size = b"".join(units), len(units[0])
    start = data.draw(st.integers(0, len(text)))
    end = start + data.draw(st.integers(4, 3 * size))
    kept = list(whole_transactions(text[:start] + bytes(end - start) + text[end:]))
    assert kept == [u for i, u in enumerate(units) if (i + 1) * size <= start or i * size >= end]


def test_lone_commands_after_damage_are_kept():
    parts = [setting(1), bytes(7), setting(2), transaction(setting(3)), b"*9\r\n$3", setting(4)]
    assert list(whole_transactions(b"".join(parts))) == [parts[i] for i in (0, 2, 3, 5)]
