"""Removes from a reply whatever belongs to the namespaces that its reader may not see.

A reply marks its owners by the names of its fields:

- An object with `namespace` belongs to that namespace, or with a null one to the operators.
- An object with `share`, or a row of `shares`, belongs to the namespaces that the share covers.
- An object with `user`, or a row of `users`, must be in or be one that has a `namespace`. Failing
  that, its `namespaces` must list all that it was summed from. Otherwise nobody is shown it.
- Text names an object as `namespace/name`, and others as `namespace NAME` and `share NAME`.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from podyard.model.names import DNS_LABEL

ANOTHER_JOB = "a job of another group"
HIDDEN = object()  # what is left of an object that may not be seen

# A series with any other label may name a namespace, a share or a user.
_PUBLIC_LABELS = frozenset(
    {"by", "cause", "code", "kind", "le", "method", "queue", "reason", "resource", "result"}
    | {"stage", "state", "verb", "verdict", "plugin", "hook"}
    | {"generation", "implementation", "major", "minor", "patchlevel", "version"}  # Python's own
)
_LABEL = re.compile(r'(\w+)="(?:[^"\\]|\\.)*"')
_MENTION = re.compile(
    rf"(?<![\w./-])(?:(?:(?:[Jj]ob|pod|gang) )?(?P<owner>{DNS_LABEL.pattern})/(?P<name>[\w./:-]*\w)"
    r"|(?P<kind>[Nn]amespace|[Ss]hare) (?P<group>[\w.:-]*\w)(?![\w/]|[.:-]+\w))"
)
_REPEATS = re.compile(rf"{ANOTHER_JOB}(?:(?:,| and) {ANOTHER_JOB})+")
_NAMING = ("reservedFor", "users")  # the fields in which even one word may name an owner
_NUMBERS_AND_NULL = frozenset((int, float, bool, type(None)))
_NO_LOGS = "you may not get pods/log in this namespace"


class Owners(NamedTuple):
    """Tells the names of the cluster's namespaces and shares from other words."""

    namespaces: Collection[str]
    shares: Mapping[str, Collection[str]]  # the namespaces that each covers
    names_object: Callable[[str, str], bool]  # given a namespace, and the word after its slash


class Redaction:
    """Redacts decoded JSON for a reader of some namespaces, and of the logs in some.

    None stands for all, which serves to find the namespaces that a value mentions.
    """

    def __init__(self, owners: Owners, visible: set[str] | None, logs: set[str] | None) -> None:
        self._owners, self._visible, self._logs = owners, visible, logs
        self.mentioned: set[str] = set()
        self.with_logs: set[str] = set()
        self._texts: dict[str, str] = {}  # as redacted, since many rows say the same

    def apply(self, value: Any, field: str = "", namespace: str | None = None) -> Any:
        """Return what may be shown of a field's value, in an object of the namespace."""
        if isinstance(value, str) and field == "reservedFor":  # a gang's name may be any text
            return value if self._seen([value.partition("/")[0]]) else ANOTHER_JOB
        if isinstance(value, str):
            unowned_user = field == "users" and not namespace
            return HIDDEN if unowned_user and self._visible is not None else self._text(value)
        if isinstance(value, list):
            if field == "namespaces":
                seen = self._seen(map(str, value))
                return [each for each in value if str(each) in seen]
            items = (self.apply(each, field, namespace) for each in value)
            return [each for each in items if each is not HIDDEN]
        return self._object(value, field, namespace) if isinstance(value, dict) else value

    def _object(self, fields: dict[str, Any], field: str, namespace: str | None) -> Any:
        if "namespace" in fields:
            namespace = fields["namespace"]
            may_see = isinstance(namespace, str) and bool(self._seen([namespace]))
        else:
            may_see = bool(namespace) or self._may_see_sum(fields, field)
        if not (may_see or self._visible is None):
            return HIDDEN
        # A program's last words are in its own pod's status, and may hold any path or image.
        is_outcome = namespace and ("exitCode" in fields or fields.get("kind") == "badPod")
        verbatim = ("user", "logs", "message") if is_outcome else ("user", "logs")
        shown = dict(fields)
        for name, value in fields.items():
            kind = type(value)
            if kind in _NUMBERS_AND_NULL or name in verbatim:
                continue
            if kind is str and name not in _NAMING and " " not in value and "/" not in value:
                continue  # most fields are one word, and a page has thousands
            kept = self.apply(value, name, namespace)
            shown[name] = None if kept is HIDDEN else kept
        if fields.get("logs") is not None and not self._may_read_logs(namespace):
            shown |= {"logs": None, "logsError": _NO_LOGS}
        return shown

    def _may_see_sum(self, fields: dict[str, Any], field: str) -> bool:
        share = fields.get("name") if field == "shares" else fields.get("share")
        listed = fields.get("namespaces")
        sources = set(map(str, listed)) if isinstance(listed, list) else set()
        seen = self._seen(sources)
        covered = self._owners.shares.get(str(share), ())
        is_all_seen = bool(sources) and seen == sources  # the share may be one of the past
        if (field == "shares" or share) and not (self._seen(covered) or is_all_seen):
            return False
        if field == "users" or fields.get("user"):
            return is_all_seen
        return bool(share or seen or not sources)

    def _text(self, text: str) -> str:
        if "/" not in text and " " not in text:
            return text
        if text not in self._texts:
            hidden = _MENTION.sub(self._mention, text)
            self._texts[text] = _REPEATS.sub("jobs of other groups", hidden)
        return self._texts[text]

    def _mention(self, found: re.Match[str]) -> str:
        owners = self._owners
        if (owner := found["owner"]) is not None:
            is_object = owner in owners.namespaces and owners.names_object(owner, found["name"])
            return ANOTHER_JOB if is_object and not self._seen([owner]) else found[0]
        kind, name = found["kind"], found["group"]
        if kind.lower() == "share":
            covered = owners.shares.get(name)
        else:
            covered = [name] if name in owners.namespaces else None
        if covered is None or self._seen(covered) or self._visible is None:
            return found[0]
        return f"{'Another' if kind.istitle() else 'another'} group's {kind.lower()}"

    def _seen(self, namespaces: Iterable[str]) -> set[str]:
        names = set(namespaces)
        self.mentioned |= names
        return names if self._visible is None else names & self._visible

    def _may_read_logs(self, namespace: str | None) -> bool:
        if namespace:
            self.with_logs.add(namespace)
        return self._logs is None or namespace in self._logs


def public_metrics(exposition: str) -> str:
    """Return metrics in Prometheus's text format, less the series that may name an owner."""
    lines = exposition.split("\n")
    return "\n".join(line for line in lines if _PUBLIC_LABELS.issuperset(_LABEL.findall(line)))
