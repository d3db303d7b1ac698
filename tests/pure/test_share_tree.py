"""The tree of shares: what is refused, what is inherited, and who pays for a pod."""

import pytest

from podyard.errors import BadInput
from podyard.model.inheritance import with_job
from podyard.model.job import Job
from podyard.scheduler.values.share_tree import ShareTree
from podyard.settings import sources
from tests.builders import pod

GPU = "nvidia.com/gpu"
INSTITUTE = """
timeLimit: {default: 8h, max: 24h}
fairness: {userLabel: owner}
shares:
  science: {maxPriority: 100, timeLimit: {max: 4h}}
  vision:
    parent: science
    namespaces: [vision, "vision-*"]
    default: true
    guarantee: {nvidia.com/gpu: 16}
    maxPriority: 1000
  grant: {parent: science, namespaces: [vision], guarantee: {nvidia.com/gpu: 4}}
  vision-interns: {caps: {nvidia.com/gpu: 1}}
  guests: {namespaces: ["*-guest"]}
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "s.yaml").write_text(text)
        return ShareTree(sources.load(tmp_path / "s.yaml", {}, {}))

    return load


@pytest.mark.parametrize(
    ("namespace", "labels", "share"),
    [
        ("vision", {}, "vision"),
        ("vision-2", {}, "vision"),
        ("vision-guest", {}, "vision"),
        ("a-guest", {}, "guests"),
        ("elsewhere", {"podyard/share": "vision"}, "elsewhere"),
        ("science", {}, "namespace:science"),
        ("vision", {"podyard/share": "grant"}, "grant"),
        ("vision", {"podyard/share": "science"}, "vision"),
        ("vision-interns", {"podyard/share": "vision"}, "vision-interns"),
        ("vision", {"kueue.x-k8s.io/queue-name": "grant"}, "grant"),
        ("vision", {"kai.scheduler/queue": "grant"}, "grant"),
        ("vision", {"scheduling.volcano.sh/queue-name": "grant"}, "grant"),
        ("vision", {"yunikorn.apache.org/queue": "root.science.grant"}, "grant"),
        ("vision-2", {"kai.scheduler/queue": "grant"}, "vision"),
    ],
)
def test_a_pod_chooses_only_among_the_shares_that_cover_its_namespace(
    load, namespace, labels, share
):
    chooser = pod("p", metadata={"namespace": namespace, "labels": labels})
    assert load(INSTITUTE).share_of(chooser).name == share


def test_the_user_label_goes_before_the_annotation(load):
    tree, marked = load(INSTITUTE), {"annotations": {"podyard/user": "ann"}}
    assert tree.payer(pod("p", metadata=marked)).user == "ann"
    assert tree.payer(pod("p", metadata=marked | {"labels": {"owner": "bo"}})).user == "bo"


def test_limits_are_inherited_and_guarantees_add_up(load):
    shares = load(INSTITUTE).shares
    vision, guests = shares["vision"], shares["guests"]
    assert (vision.time_limit.default, vision.time_limit.max) == (4 * 3600, 4 * 3600)
    assert (guests.time_limit.default, guests.time_limit.max) == (8 * 3600, 24 * 3600)
    assert (vision.max_priority, guests.max_priority) == (100, None)
    assert shares["science"].guarantee == {GPU: 20}


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["a: {parent: b}", "b: {parent: a}"], "line 2: shares.a: .* cycle: a > b > a"),
        (["abc: {}", "b:\n    parent: abd"], "line 4: shares.b: .* did you mean abc"),
        (["a: {}", "b: {namespaces: [a]}"], "line 3: shares.b: a claims namespace a too"),
        (["a: {}", "b: {guarantee: {cpu: 2}, caps: {cpu: 1}}"], "line 3: .* above its cap"),
        (["a: {}", "b: {guarantee: {gpu: 2}}"], "line 3: .* write nvidia.com/gpu"),
        (["a: {namespaces: ['*-x-*']}"], "line 2: .* pattern with one"),
    ],
)
def test_a_bad_tree_is_refused_with_its_line(load, entries, message):
    with pytest.raises(BadInput, match=message):
        load("\n  ".join(["shares:", *entries]))


def test_a_label_cannot_overrule_the_user_that_admission_wrote():
    labels = {"podyard/user": "bob", "podyard/share": "asked"}
    annotations = {"podyard/user": "ada", "podyard/share": "misplaced"}
    marks = pod("p", metadata={"labels": labels, "annotations": annotations}).workload
    assert (marks.user, marks.share) == ("ada", "asked")
    job = Job("uid", "default", "j", 1, annotations={"podyard/user": "ada"})
    assert with_job(pod("p", labels=labels), job).workload.user == "ada"
