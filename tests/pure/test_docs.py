"""The manual and the shipped examples say what the code does."""

import re
from pathlib import Path

import pytest

from podyard.settings import sources
from podyard.settings.schema import Settings
from podyard.workers.table import QUEUES

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def test_every_setting_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    assert [key for key, _ in sources.dotted_keys() if f"`{key}" not in manual] == []


def test_every_queue_is_in_the_manual():
    page = (ROOT / "docs/operating.md").read_text()
    assert [queue for queue in QUEUES if f"\n| `{queue}` |" not in page] == []


def test_the_files_that_the_manual_names_exist():
    manual = "".join(page.read_text() for page in PAGES)
    paths = re.findall(r"`((?:podyard|daemon|workers|tests|config|examples)/[\w/-]+\.\w+)`", manual)
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_example_settings_are_the_defaults():
    assert sources.load(ROOT / "config/podyard.yaml", {}, {}) == Settings()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
