"""Folds numbered names as Slurm does, so that gpu-1, gpu-2 and gpu-3 read gpu-[1-3]."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

_LAST_NUMBER = re.compile(r"(.*?)([0-9]{1,9})([^0-9]*)")


def fold(names: Iterable[str], most: int = 8) -> str:
    """Return the names in short. Past `most` names or ranges, the rest are only counted."""
    numbers: dict[tuple[str, str], list[str]] = defaultdict(list)
    distinct = set(names)
    for name in distinct:
        if match := _LAST_NUMBER.fullmatch(name):
            numbers[match[1], match[3]].append(match[2])
        else:
            numbers[name, " "].append("")  # no name ends with a space, so this stands alone
    parts, left = [], len(distinct)
    for (before, after), found in sorted(numbers.items()):
        if not (runs := list(_runs(found))[:most]):
            break
        count = sum(map(len, runs))
        most, left = most - len(runs), left - count
        spans = ",".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
        parts.append(before + (spans if count == 1 else f"[{spans}]") + after.strip())
    return ",".join(parts) + (f" and {left} more" if left else "")


def _runs(numbers: list[str]) -> Iterator[list[str]]:
    run: list[str] = []
    for number in sorted(numbers, key=lambda each: (len(each), each)):
        if run and number != str(int(run[-1]) + 1).zfill(len(run[-1])):
            yield run
            run = []
        run.append(number)
    yield run
