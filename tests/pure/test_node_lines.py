"""Which nodes `podyard nodes` folds into one line."""

from podyard.cli import nodes


def node(name, **allocatable):
    idle = {"state": "idle", "used": {}, "reservedFor": None, "freeAt": None, "maintenance": []}
    return {"name": name, "allocatable": {"cpu": "32", **allocatable}, **idle}


def test_nodes_with_as_many_gpus_of_another_make_are_not_alike():
    one, other = {"nvidia.com/gpu": "4"}, {"amd.com/gpu": "4"}
    _, *rows = nodes.lines([node("a-1", **one), node("a-2", **one), node("b-1", **other)])
    assert [row.split()[0] for row in rows] == ["a-[1-2]", "b-1"]
