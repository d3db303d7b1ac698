import json

import pytest
import yaml

from podyard import documents
from podyard.errors import BadInput


def load(text, name):
    return documents.load_manifests(text, name, [])


def test_yaml_reads_as_pyyaml_reads_it():
    text = """
base: &base {a: 1, b: [x, 0.5, -3, 0644, 0x1F, 1_000, 1.5e+3]}
other: &other {a: 2, c: "3", d: 'yes', e: !!str 4}
merged: {<<: [*base, *other], c: own}
words: [yes, No, ON, false, null, ~, nope, 500m]
empty:
block: |
  two
  lines
---
---
- last
"""
    assert load(text, "f") == list(yaml.safe_load_all(text))


AS_KUBECTL = {
    "a: [1e3, 09, 0o14, 0b101, 0X1f, 0_7, 1_0.5]": [1000, 9, 12, 5, 31, 7, 10.5],
    "a: [_1, 1e, 1e400]": ["_1", "1e", "1e400"],
    "a: {x: 1}\na: {z: 2}": {"z": 2},
    '{"a": {"x": 1}, "a": {"z": 2}}': {"z": 2},
    "b: &b {x: 1, z: 1}\na: {x: 2, <<: *b, z: 2}": {"x": 1, "z": 2},
    "a: {<<: {x: 1}, <<: {x: 2}}": {"x": 2},
    "a: {'<<': 1}": {"<<": 1},
    "b: &k x\na: {*k : 1}": {"x": 1},
    'b: 1\na: "it\\\'s"': "it's",
    "b: 1\n---# next\na: 2": 2,
}


@pytest.mark.parametrize(("text", "value"), AS_KUBECTL.items())
def test_where_yaml_readers_differ_manifests_read_as_with_kubectl(text, value):
    assert load(text, "f")[-1]["a"] == value


def test_a_repeated_key_is_a_warning_in_a_manifest_and_a_mistake_in_settings():
    text, warnings = "kind: A\nkind: B", []
    documents.load_manifests(text, "f", warnings)
    assert warnings == ["f, line 2: kind is set twice; the last is used"]
    assert documents.line_of(text, 0, ("kind",)) == 2
    with pytest.raises(BadInput, match="line 2: kind is set twice"):
        documents.load_settings(text, "f")


def test_settings_stay_text_and_keep_their_own_keys_over_merged_ones():
    text = "a: 1.10\nb: no\nc: ~\n<<: {a: 2, d: 010}"
    assert documents.load_settings(text, "f") == [{"a": "1.10", "b": "no", "c": None, "d": "010"}]


@pytest.mark.parametrize("duration", ["2d", "02:00:00", "12:30", "2-00:00:00"])
def test_durations_stay_text(duration):
    text = f"a: {duration}\nb: {{c: {duration}}}"
    expected = [{"a": duration, "b": {"c": duration}}]
    assert load(text, "f") == documents.load_settings(text, "f") == expected


def test_bytes_that_are_not_text_are_named_by_their_line():
    with pytest.raises(BadInput, match="f, line 2: not valid text"):
        documents.decode(b"\xef\xbb\xbfa:\n\xe9", "f")


def test_times_and_keys_stay_text():
    assert load("on: 2024-01-02T03:04:05Z\n1: 12:30", "f") == [
        {"on": "2024-01-02T03:04:05Z", "1": "12:30"}
    ]


@pytest.mark.parametrize(
    "text", ['{"a": 1}\n{"a": 2}', '{"a": 1}\n---\n{"a": 2}', "{a: 1}\n---\na: 2"]
)
def test_json_values_may_follow_one_another(text):
    assert load(text, "f") == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_every_unicode_encoding_reads_alike(encoding):
    assert documents.decode("a: é\r\n".encode(encoding), "f") == "a: é\r\n"


def test_joined_files_lose_their_marks():
    data = "a: 1\n---\n".encode("utf-8-sig") + "a: 2\n".encode("utf-8-sig")
    assert load(documents.decode(data, "f"), "f") == [{"a": 1}, {"a": 2}]


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))
CHAIN = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(1200))
REFUSED = {
    "laughs": (LAUGHS, "aliases expand past the limit of 1,000,000"),
    "long text": (f"a: &a {'x' * 64_000}\nb: [{'*a,' * 1001}]", "line 2: aliases expand past"),
    "cycle": ("a: &a [*a]", "aliases expand past"),
    "chain": (CHAIN, "line 101: nested deeper than the limit of 100"),
    "deep yaml": ("a: " + "[" * 100_000, "nested deeper"),
    "deep json": ("[" * 101 + "]" * 101, "nested deeper"),
    "deeper json": ("[" * 100_000, "nested deeper"),
    "no anchor": ("a: 1\nb: *c", "line 2: no anchor is named c"),
    "two objects": ("kind: A\nmetadata:\n" * 2, "line 3: kind is set twice; is a `---` missing"),
    "escape": ('a: 1\nb: "\\d"', "line 2: found unknown escape"),
    "tab": ("é: é\na:\n\tb: 1", "line 3: a tab"),
    "template": ("a: 1\nb: {{ .Values.b }}", "line 2: a key must be plain text"),
    "control": ("a: 1\nb: \x01", "line 2: it holds control characters"),
    "open quote": ('a: "1\nb: 2\n', "that began on line 1"),
    "comment in json": ('// note\n{\n"a": 1}', "line 1: not valid JSON"),
    "fence": ("```yaml\na: 1\n```", "line 1: a Markdown fence"),
    "no-break space": (
        "a:\xa01\nb: 2",
        "line 2: mapping values are not allowed in this context; there",
    ),
    "bad json": ('{"a": 1\n"b": 2}', "line 2: not valid JSON"),
}


@pytest.mark.parametrize(("text", "problem"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_read_is_refused_by_name(text, problem):
    name = "f.json" if "JSON" in problem else "f.yaml"
    with pytest.raises(BadInput, match=f"^{name}") as error:
        load(text, name)
    assert problem in str(error.value)


def test_nesting_up_to_the_limit_is_read():
    text = "[" * 100 + "]" * 100
    assert load(text, "f") == load(f"---\n{text}", "f") == [json.loads(text)]


@pytest.mark.parametrize(
    ("steps", "line"), [((), 3), (("b", 1, "d"), 8), (("b", 1, "gone"), 7), (("e", "x"), 9)]
)
def test_a_value_is_traced_to_its_line(steps, line):
    text = "b: 0\n---\na: {d: [1, 2]}\nb:\n- c: 1\n  d: 1\n- c: 2\n  d: 2\ne: 3\n"
    assert documents.line_of(text, 1, steps) == line
