"""The cost of a change set follows what changed, and not the size of the project."""
from __future__ import annotations

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from common import Bench, Row

CHANGED = 100
EDIT = 'for file in 0/*; do echo more >>"$file"; done'


def project(bench: Bench, count: int) -> Path:
    for folder in range(count // CHANGED):
        path = bench.folder(f"files-{count}/{folder}")
        for number in range(CHANGED):
            (path / f"{number}.txt").write_text(f"{folder} {number}\n")
    return bench.folder(f"files-{count}")


def one_round(bench: Bench, folder: Path) -> dict[str, float]:
    def timed(command: str) -> float:
        return bench.milliseconds([bench.portero, command], folder)

    bench.output(bench.capsule("sh", "-c", EDIT, flags=["--stage"]), folder)
    if len(bench.output([bench.portero, "changes"], folder).splitlines()) != CHANGED:
        raise RuntimeError("the stage does not hold the changes that were made")
    taken = {"changes": timed("changes"), "apply": timed("apply")}
    bench.output(bench.capsule("sh", "-c", EDIT), folder)
    return {**taken, "undo": timed("undo")}


def churn(bench: Bench, tree: Path) -> Iterator[Row]:
    """The worst case for a direct run: every call makes or removes a name."""
    folder, copy = bench.folder("churn"), ["cp", "-r", str(tree), "tree"]
    remove = ["rm", "-rf", "tree"]

    def timed(command: list[str], flags: list[str] | None) -> float:
        bench.output(remove, folder)
        if command is remove:
            bench.output(copy, folder)
        if flags is None:
            return bench.milliseconds(command, folder)
        return bench.milliseconds(
            bench.capsule(*command, flags=["--read", str(tree), *flags]), folder)

    for name, command in ("cp -r", copy), ("rm -rf", remove):
        taken = bench.medians({"outside": partial(timed, command, None),
                               "direct": partial(timed, command, []),
                               "staged": partial(timed, command, ["--stage"])}, 3, warm_up=False)
        for mode in "direct", "staged":
            yield Row(f"`{name}` of 10,000 files in a {mode} run", taken[mode], taken["outside"],
                      "outside")


def rows(bench: Bench) -> Iterator[Row]:
    count = 5_000 if bench.quick else 100_000
    small, large = project(bench, 1_000), project(bench, count)
    bench.output(["sync", "--file-system", large])

    staged, direct = bench.capsule("true", flags=["--stage"]), bench.capsule("true")
    for size, folder, target in ((1_000, small, None), (count, large, 1.5)):
        start = bench.medians({"staged": lambda: bench.milliseconds(staged, folder),
                               "direct": lambda: bench.milliseconds(direct, folder)}, 9)
        yield Row(f"a staged run of `true` among {size:,} files", start["staged"], start["direct"],
                  "a direct one", at_most=target)

    rounds = [(one_round(bench, large), one_round(bench, small))
              for _ in range(2 if bench.quick else 5)]
    for command in ("changes", "apply", "undo"):
        ours, floor = (statistics.median(pair[side][command] for pair in rounds) for side in (0, 1))
        yield Row(f"`{command}` of {CHANGED} files among {count:,}", ours, floor, "among 1,000",
                  at_most=2)
    yield from churn(bench, project(bench, 10_000))
