"""Defines the settings that decide which pod goes next."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, field

from podyard.model.duration import Duration
from podyard.model.names import DNS_LABEL
from podyard.model.quantity import to_milli
from podyard.model.resources import is_resource, no_such_resource
from podyard.settings.section import Rate, Section
from podyard.text import suggest

_MOST_LEVELS = 16
_SHARE_NAME = re.compile(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", re.ASCII)  # a label's value
_PATTERN = re.compile(r"[a-z0-9-]{0,63}\*[a-z0-9-]{0,63}")


class TimeLimit(Section, frozen=True):
    """The settings under `timeLimit`, of the cluster or of a share."""

    default: Duration | None = None
    max: Duration | None = None

    def __post_init__(self) -> None:
        if any(limit is not None and limit < 1 for limit in (self.default, self.max)):
            raise ValueError("a time limit must be at least 1s")
        if self.default and self.max and self.default > self.max:
            raise ValueError("default must not be above max")


class Share(Section, frozen=True):
    """An entry of `shares`."""

    parent: str | None = None
    namespaces: tuple[str, ...] | None = None
    default: bool = False
    weight: Rate = 1
    guarantee: dict[str, str] = field(default_factory=dict)
    caps: dict[str, str] = field(default_factory=dict)
    user_caps: dict[str, str] = field(default_factory=dict)
    max_priority: int | None = None
    time_limit: TimeLimit = TimeLimit()

    def __post_init__(self) -> None:
        _check_amounts("guarantee", self.guarantee)
        _check_amounts("caps", self.caps)
        _check_amounts("userCaps", self.user_caps)
        for resource in self.guarantee.keys() & self.caps.keys():
            if to_milli(self.guarantee[resource]) > to_milli(self.caps[resource]):
                raise ValueError(f"its guarantee of {resource} is above its cap")
        for name in self.namespaces or ():
            if not (DNS_LABEL.fullmatch(name) or _PATTERN.fullmatch(name)):
                raise ValueError(
                    f"namespaces: {name[:80]!r} is neither a namespace nor a pattern with one *"
                )


class FairnessSettings(Section, frozen=True):
    """The settings under `fairness`."""

    half_life: Duration = Duration(168 * 3600)
    min_run_time: Duration = Duration(600)
    user_label: str | None = None


class Headroom(Section, frozen=True):
    """An entry of `headroom`."""

    resources: dict[str, str]
    min_priority: int

    def __post_init__(self) -> None:
        _check_amounts("resources", self.resources)


class BackfillSettings(Section, frozen=True):
    """The settings under `backfill`."""

    reserve_after: Duration = Duration(60)
    depth: Annotated[int, Meta(ge=1, le=100)] | None = None
    max_share: Annotated[float, Meta(ge=0, le=1)] = 1


class BadShare(ValueError):
    """A share does not fit into the tree. `steps` lead to the setting that is at fault."""

    def __init__(self, problem: str, *steps: str) -> None:
        super().__init__(f"shares.{steps[0][:80]}: {problem}")
        self.steps = ("shares", *steps)


def claims(shares: Mapping[str, Share]) -> dict[str, list[str]]:
    """Return the shares that claim each namespace or pattern."""
    parents = {share.parent for share in shares.values()}
    claimed = defaultdict(list)
    for name, share in shares.items():
        implied = () if name in parents else (name,)
        for namespace in dict.fromkeys(implied if share.namespaces is None else share.namespaces):
            claimed[namespace].append(name)
    return dict(claimed)


def check_tree(shares: Mapping[str, Share]) -> None:
    """Raise BadShare unless the shares form a tree that gives each namespace one default."""
    for name, share in shares.items():
        if not _SHARE_NAME.fullmatch(name):
            raise BadShare("a name has at most 63 letters, digits, '-', '_' and '.'", name)
        if share.parent is not None and share.parent not in shares:
            near = suggest(share.parent[:80], shares)
            raise BadShare(f"its parent {share.parent[:80]!r} is no share{near}", name, "parent")
    for name in shares:
        path = [name]
        while parent := shares[path[-1]].parent:
            if parent in path:
                cycle = " > ".join([*path[path.index(parent) :], parent])
                raise BadShare(f"the parents form a cycle: {cycle}", parent, "parent")
            if len(path) == _MOST_LEVELS:
                raise BadShare(f"the tree has over {_MOST_LEVELS} levels", name, "parent")
            path.append(parent)
    for namespace, names in claims(shares).items():
        if "*" not in namespace and not DNS_LABEL.fullmatch(namespace):
            raise BadShare(f"no namespace can be named {namespace!r}; list its namespaces", *names)
        if len(names) > 1 and sum(shares[name].default for name in names) != 1:
            problem = f"{names[0]} claims namespace {namespace} too; give just one `default: true`"
            raise BadShare(problem, names[1], "namespaces")


def _check_amounts(key: str, amounts: Mapping[str, str]) -> None:
    for resource, quantity in amounts.items():
        if resource != "pods" and not is_resource(resource):
            raise ValueError(f"{key}: {no_such_resource(resource, 'pods')}")
        if to_milli(quantity) < 0:
            raise ValueError(f"{key}: {resource} must not be negative")
