"""Counts the lines of C in each program, headers included, from `make sources` on stdin."""
from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def includes(name: str) -> list[str]:
    """The project's own headers that a file names. Generated ones are not in the tree."""
    named = re.findall(r'^#include "(.+)"', (ROOT / name).read_text(), re.MULTILINE)
    return [header for header in named if (ROOT / header).exists()]


def with_headers(sources: Iterable[str]) -> set[str]:
    found: set[str] = set()
    waiting = list(sources)
    while waiting:
        name = waiting.pop()
        if name not in found:
            found.add(name)
            waiting += includes(name)
    return found


def lines(names: Iterable[str]) -> int:
    return sum((ROOT / name).read_text().count("\n") for name in names)


def programs(listing: str) -> dict[str, list[str]]:
    return {name: sources for name, *sources in map(str.split, listing.splitlines())}


if __name__ == "__main__":
    for program, sources in programs(sys.stdin.read()).items():
        print(f"{program:12}{lines(with_headers(sources)):7,}")
