"""What a reader of the namespace vision is left of a reply."""

import pytest

from podyard.daemon.http.redaction import Owners, Redaction, public_metrics

OWNERS = Owners(
    {"vision", "vision-2", "nlp", "podyard"},
    {"science": {"vision", "nlp"}, "text": {"nlp"}, "idle": set()},
    lambda namespace, name: namespace != "podyard" or name == "redis-0",
)


def shown(value):
    survey = Redaction(OWNERS, None, None)
    assert survey.apply(value) == value
    return Redaction(OWNERS, survey.mentioned & {"vision"}, set()).apply(value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("behind nlp/sweep.", "behind a job of another group."),
        ("for job nlp/job/a.b, then vision/x", "for a job of another group, then vision/x"),
        ("3 pods (nlp/a, vision-2/b and nlp/c)", "3 pods (jobs of other groups)"),
        ("Namespace nlp: full", "Another group's namespace: full"),
        ("in namespace vision-2.", "in another group's namespace."),
        ("share text, share idle", "another group's share, another group's share"),
        ("move podyard/redis-0", "move a job of another group"),
        ("share science in namespace vision", None),
        ("0/3 nodes have nvidia.com/gpu; its share is 5%", None),
        ("set podyard/time-limit, or see example.org/nlp/x", None),
    ],
)
def test_text(text, expected):
    assert shown(text) == (expected or text)


@pytest.mark.parametrize(
    ("field", "row", "kept"),
    [
        ("jobs", {"namespace": "vision", "user": "ada", "share": "removed"}, True),
        ("jobs", {"namespace": "nlp"}, False),
        ("jobs", {"namespace": "deleted"}, False),
        ("notices", {"namespace": None, "message": "anything"}, False),
        ("shares", {"name": "science"}, True),
        ("shares", {"name": "text"}, False),
        ("shares", {"name": "unknown"}, False),
        ("rows", {"share": "text"}, False),
        ("rows", {"user": "ada"}, False),
        ("rows", {"user": "ada", "namespaces": ["vision"]}, True),
        ("rows", {"user": "ada", "namespaces": ["vision", "nlp"]}, False),
        ("rows", {"user": "ada", "namespaces": ["vision"], "share": "text"}, True),
        ("rows", {"namespaces": [], "share": "text"}, False),
        ("users", {"name": "ada"}, False),
        ("users", "ada", False),
        ("nodes", {"name": "nlp"}, True),
    ],
)
def test_rows(field, row, kept):
    assert shown({field: [row]}) == {field: [row] * kept}


def test_a_node_does_not_show_any_part_of_a_gangs_name():
    nodes = [{"reservedFor": "nlp/the big one"}, {"reservedFor": "vision/ours"}]
    assert shown(nodes) == [{"reservedFor": "a job of another group"}, nodes[1]]


def test_what_is_nested_is_cut_down():
    node = {"reservedFor": {"namespace": "nlp"}, "namespaces": ["nlp", "vision"], "users": {"a": 1}}
    assert shown(node) == {"reservedFor": None, "namespaces": ["vision"], "users": None}


def test_a_series_with_an_unknown_label_is_not_public():
    public = '# HELP a Text.\na 1\nb{reason="x=\\"y\\""} 2\n'
    assert public_metrics(public + 'c{result="ok",team="nlp"} 3\n') == public
