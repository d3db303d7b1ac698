import pytest

from podyard import documents
from podyard.model.duration import Duration
from podyard.model.timeout import parse_timeout
from podyard.settings import sources
from tests.builders import pod


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("2d", 172_800),
        ("1d12h", 129_600),
        ("02:00:00", 7200),
        ("12:00:00", 43_200),
        ("100:30:05", 361_805),
        ("2-00:00:00", 172_800),
        ("1-1:2:3", 90_123),
    ],
)
def test_days_and_clock_forms_are_read_everywhere_without_quotes(text, seconds, tmp_path):
    assert Duration.parse(text) == parse_timeout(text) == seconds
    (annotations,) = documents.load_manifests(f"podyard/time-limit: {text}", "a file", [])
    assert pod(metadata={"annotations": annotations}).lifetime.stated == seconds
    (file := tmp_path / "settings.yaml").write_text(f"monitor:\n  stuckAfter: {text}")
    assert sources.load(file, {}, {}).monitor.stuck_after == seconds


@pytest.mark.parametrize("text", ["12:30", "2-12", "1:60:00", "-1:00:00", "1:00:00:00", "d"])
def test_ambiguous_and_malformed_durations_are_refused(text):
    with pytest.raises(ValueError, match="is not a duration"):
        Duration.parse(text)
