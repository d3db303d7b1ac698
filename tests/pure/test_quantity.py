import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podyard.model.duration import Duration
from podyard.model.quantity import show_amount, to_amount, to_milli


@pytest.mark.parametrize(
    ("spelling", "milli"),
    [
        ("1", 1000), ("100m", 100), ("0.1", 100), (".5", 500), ("5.", 5000), ("+2", 2000),
        ("-1.5", -1500), ("1k", 10**6), ("1Ki", 1024_000), ("1.5Gi", 3 * 2**29 * 1000),
        ("1e3", 10**6), ("1E3", 10**6), ("12e-1", 1200), ("1e+2", 10**5), ("1E", 10**21),
        ("1Ei", 2**60 * 1000), ("50E", 50 * 10**21), ("100u", 1), ("1n", 1), ("1000001u", 1001),
        ("0", 0), ("0Gi", 0), ("007", 7000), (2, 2000), (0.5, 500), (1e-05, 1), (1e22, 10**25),
        ("9007199254740993", 9007199254740993_000), ("1e-999999999", 1),
    ],
)  # fmt: skip
def test_every_spelling_is_exact(spelling, milli):
    assert to_milli(spelling) == milli


def test_a_vast_exponent_stays_vast():
    assert to_milli("1e999999999") > 2**200


@pytest.mark.parametrize(
    "spelling", ["", ".", "Gi", "1K", "1gi", "1e", "1e1.5", "1e3Ki", "1,5", "٣", True, math.nan]
)
def test_other_spellings_are_refused(spelling):
    with pytest.raises(ValueError, match="is not a quantity"):
        to_milli(spelling)


@pytest.mark.parametrize(
    ("spelling", "hint"), [("4GB", "4G or 4Gi"), ("512 MiB", "512M or 512Mi"), ("8K", "8k or 8Ki")]
)
def test_a_near_miss_gets_the_right_spellings(spelling, hint):
    with pytest.raises(ValueError, match=hint):
        to_milli(spelling)


@given(
    st.integers(0, 10**22),
    st.text("0123456789", max_size=12),
    st.sampled_from([("", 1), ("m", Fraction(1, 1000)), ("G", 10**9), ("Ti", 2**40)]),
)
def test_agrees_with_exact_fractions(whole, fraction, unit):
    exact = Fraction(f"{whole}.{fraction}0") * unit[1] * 1000
    assert to_milli(f"{whole}.{fraction}{unit[0]}") == math.ceil(exact)


@given(
    st.sampled_from(["cpu", "memory", "nvidia.com/gpu"]), st.integers(0, 2**40), st.integers(0, 22)
)
def test_a_shown_amount_reads_back(resource, number, shift):
    assert to_amount(resource, show_amount(resource, number << shift)) == number << shift


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("500ms", 0.5), ("1.5h", 5400), ("0", 0)]
)
def test_durations(text, seconds):
    assert Duration.parse(text) == seconds


@pytest.mark.parametrize("text", ["", "90", "1w", "-5s", "s", "1h 30m"])
def test_other_durations_are_refused(text):
    with pytest.raises(ValueError, match="is not a duration"):
        Duration.parse(text)
