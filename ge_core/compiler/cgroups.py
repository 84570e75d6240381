"""Reads the CPU quotas of Linux's control groups, of versions 1 and 2."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _unescaped(field: str) -> str:
    """Decodes a field of mountinfo, which writes spaces, tabs, newlines and backslashes in
    octal."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _mounts(mountinfo: Path, usual_place: Path) -> Iterator[tuple[int, str, Path]]:
    """Yields the version, top group and folder of each hierarchy that may limit CPU time."""
    for line in _text(mountinfo).split("\n"):
        where, _, what = (part.split(" ") for part in line.partition(" - "))
        if len(where) > 4 and (
            what[0] == "cgroup2" or (what[0] == "cgroup" and "cpu" in what[-1].split(","))
        ):
            yield 2 if what[0] == "cgroup2" else 1, _unescaped(where[3]), Path(_unescaped(where[4]))
    # In a sandbox, mountinfo may be missing or may describe the host.
    yield 2, "/", usual_place
    for name in ("cpu", "cpu,cpuacct", "cpuacct,cpu"):
        yield 1, "/", usual_place / name


def _groups(membership: Path) -> dict[int, PurePosixPath]:
    """This process's group, by version."""
    groups = {}
    for line in _text(membership).split("\n"):
        _, controllers, name = [*line.split(":", 2), "", ""][:3]
        if name and (not controllers or "cpu" in controllers.split(",")):
            groups[1 if controllers else 2] = PurePosixPath(name)
    return groups


def cpu_quotas(membership: Path, mountinfo: Path, usual_place: Path) -> Iterator[int]:
    """Yields the quotas of this process's groups and their visible ancestors, in whole
    processors."""
    groups = _groups(membership)
    for version, top, folder in dict.fromkeys(_mounts(mountinfo, usual_place)):
        if version not in groups or not groups[version].is_relative_to(top):
            continue
        group = groups[version].relative_to(top)
        if ".." in group.parts:  # it lies outside this namespace
            continue
        files = ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        for level in (group, *group.parents):
            words = [word for name in files for word in _text(folder / level / name).split()]
            if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                yield math.ceil(int(words[0]) / int(words[1]))
