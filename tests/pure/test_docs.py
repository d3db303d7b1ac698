"""The manual and the shipped examples say what the code does."""

import re
from pathlib import Path
from textwrap import indent

import click
import msgspec.inspect as types
import pytest
import yaml

from podyard.cli.main import podyard
from podyard.model.duration import Duration
from podyard.settings import sources
from podyard.settings.schema import Settings
from podyard.settings.values import required
from podyard.workers.table import QUEUES

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def settings_in(section, prefix=""):
    """Yield each setting's key and field, with those inside lists and maps of sections."""
    for field in section.fields:
        key, kind = prefix + field.encode_name, required(field.type)
        inner, mark = kind, "."
        if isinstance(kind, types.DictType):
            inner, mark = kind.value_type, ".NAME."
        elif isinstance(kind, types.CollectionType):
            inner, mark = kind.item_type, "[]."
        if isinstance(inner, types.StructType):
            yield from settings_in(inner, key + mark)
        else:
            yield key, field


def is_the_default(cell, field):
    """A cell that is not code describes a default that is empty or worked out later."""
    default = field.default or None  # a factory makes only empty maps
    if field.required or cell == "required":
        return field.required and cell == "required"
    if not cell.startswith("`"):
        return default is None or callable(field.default_factory)
    text = cell.strip("`")
    if isinstance(field.default, Duration):
        return Duration.parse(text) == field.default
    return yaml.safe_load(text) == (list(default) if isinstance(default, tuple) else field.default)


def test_the_table_of_settings_has_every_key_once_with_its_default():
    rows = re.findall(r"^\| `(.*?)` \| (.*?) \|", (ROOT / "docs/settings.md").read_text(), re.M)
    stated = [(key, default) for keys, default in rows for key in keys.split("`, `")]
    fields = dict(settings_in(types.type_info(Settings)))
    assert sorted(key for key, _ in stated) == sorted(fields)
    assert [key for key, default in stated if not is_the_default(default, fields[key])] == []


def unknown_words(line):
    """Return the subcommand or the flags of a command line that podyard does not have."""
    command, words = podyard, re.split(r" (?:--|#|\||&&|\|\|) ", f"{line} ")[0].split()
    while isinstance(command, click.Group) and words and words[0].isalpha():
        if words[0] not in command.list_commands(None):
            return words[:1]
        command = command.get_command(None, words.pop(0))
    known = {"--help"} | {
        flag for each in command.params for flag in each.opts + each.secondary_opts
    }
    return [
        flag for flag in re.findall(r"(?<![\w-])--[a-z-]+", " ".join(words)) if flag not in known
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_and_flags_that_a_page_names_exist(page):
    text = page.read_text()
    code = "".join(re.findall(r"```(?:sh|shell|console)\n(.*?)```", text, re.S))
    lines = re.findall(r"`podyard ([^`]+)`", text)
    lines += re.findall(r"^(?:\$ |\.venv/bin/)?podyard (.+)", code, re.M)
    assert [line for line in lines if unknown_words(line)] == []


def test_the_administrators_guide_quotes_its_example():
    example = (ROOT / "examples/site.yaml").read_text()
    quoted = blocks("run-a-cluster.md", "yaml")
    assert quoted
    assert [
        each for each in quoted if each not in example and indent(each, "  ") not in example
    ] == []


def test_the_developers_guide_has_a_test_that_passes():
    (source,), module = blocks("change-podyard.md", "python"), {}
    exec(source, module)
    module["test_a_cordoned_node_is_passed_over"]()


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"{page.name})" not in readme] == []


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_row_of_a_table_is_wrapped(page):
    assert re.findall(r"^\|.*[^|\n]$", page.read_text(), re.M) == []
