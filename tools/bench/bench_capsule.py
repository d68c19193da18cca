"""Start-up, memory and mediated reads."""
from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench_proxy import sandboxes
from common import BARE_BWRAP, Bench, Command, Row

READ = [{"name": "fs.read", "scope": ["."]}]
WEB = ["--web", "docs.example.com"]


def resident_kib(pid: int) -> int:
    """Of a process and all below it."""
    status = Path(f"/proc/{pid}/status").read_text()
    own = int(status.split("VmRSS:")[1].split()[0]) if "VmRSS:" in status else 0
    children = [
        int(child)
        for task in Path(f"/proc/{pid}/task").iterdir()
        for child in (task / "children").read_text().split()
    ]
    return own + sum(map(resident_kib, children))


def resident_at_each_line(bench: Bench, command: Command) -> list[float]:
    """In MiB. The command prints a line, then waits for one, each time that it is to be weighed."""
    weights = []
    with subprocess.Popen(
        command,
        cwd=bench.project,
        env=bench.env,
        text=True,
        bufsize=1,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as run:
        assert run.stdin and run.stdout
        for _ in run.stdout:
            weights.append(resident_kib(run.pid) / 1024)
            run.stdin.write("\n")
    return weights


def start_up(bench: Bench) -> Iterator[Row]:
    wrappers = {"Portero": bench.capsule(flags=WEB), **sandboxes(bench)}
    measures: dict[str, Callable[[], float]] = {"bare": partial(bench.milliseconds, BARE_BWRAP)}
    for name, wrapper in wrappers.items():
        measures[name] = partial(bench.milliseconds, [*wrapper, "true"])
    inside, bare = (len(bench.output([*start, "cat", "/proc/self/mountinfo"]).splitlines())
                    for start in (wrappers["Portero"], BARE_BWRAP[:-1]))
    floor: Command = [bench.build / "bench" / "start-floor", bench.build, bench.folder("floor"),
                      str(inside - bare), shutil.which("bwrap") or "bwrap", *BARE_BWRAP[1:]]
    ours = bench.medians({**{name: measures.pop(name) for name in ("bare", "Portero")},
                          "floor": lambda: float(bench.output(floor))}, 100)
    yield Row("start to exit of true", ours["Portero"], ours["bare"], "bare bwrap", at_most=2)
    yield Row("  its loads, mounts, filters and records alone", ours["floor"], ours["bare"],
              "bare bwrap")
    theirs = bench.medians({"bare": partial(bench.milliseconds, BARE_BWRAP), **measures}, 5)
    for name in measures:
        yield Row(f"  the same in {name}", theirs[name], theirs["bare"], "bare bwrap")

    for name, wrapper in wrappers.items():
        (idle,) = resident_at_each_line(bench, [*wrapper, "sh", "-c", "sleep 1; echo; read _"])
        yield Row(
            f"summed RSS of an idle run, {name}",
            idle,
            20,
            "20 MiB",
            "MiB",
            at_most=1 if name == "Portero" else None,
        )


def mediated_reads(bench: Bench) -> Iterator[Row]:
    (bench.project / "a.txt").write_text("a ticket\n")
    caller = bench.build / "bench" / "call-bench"
    count = 100 if bench.quick else 1000

    def read(callers: int) -> float:
        each = count if callers == 1 else count // 10
        command = bench.capsule(caller, "a.txt", str(callers), str(each), grant=READ)
        return float(bench.output(command)) * 1e6

    def store(action: str) -> float:
        floor = bench.build / "bench" / "store-bench"
        return float(bench.output([floor, action, bench.folder(action), str(count)])) * 1e6

    def least() -> float:
        floor = bench.build / "bench" / "read-floor"
        return float(bench.output([floor, bench.folder("least"), "a.txt", str(count)])) * 1e6

    took = bench.medians({"one": partial(read, 1), "many": partial(read, 64), "least": least,
                          **{action: partial(store, action) for action in ("commit", "append")}}, 5)
    commit = took["commit"]
    yield Row("one mediated read", took["one"], commit, "a synced commit", "µs", at_most=1.6)
    yield Row("  its signed record alone", took["append"], commit, "a synced commit", "µs")
    yield Row("  that, and the file passed over a socket", took["least"], commit,
              "a synced commit", "µs")
    yield Row(
        "64 callers at once",
        1e6 / took["many"],
        1e6 / took["one"],
        "one caller",
        "calls/s",
        at_least=8,
    )

    each = 100 if bench.quick else 128_000 // 64
    calls = f"{caller} a.txt 64 $n >/dev/null; echo; read _"
    grant = {"tools": READ, "runtime": [str(caller)]}
    before, after = resident_at_each_line(
        bench, bench.capsule("sh", "-c", f"for n in 500 {each}; do {calls}; done", grant=grant)
    )
    yield Row(
        f"summed RSS after {64 * each:,} more calls", after, before, "before", "MiB", at_most=1.1
    )


def large_project(bench: Bench) -> Iterator[Row]:
    large, count = bench.folder("large"), 1000 if bench.quick else 100_000
    for folder in range(count // 20):
        parent = bench.folder(f"large/{folder // 50}/{folder}")
        for file in range(20):
            (parent / f"file{file}.c").touch()
    os.sync()

    def with_rules(number: int) -> Command:
        deny = [f"*secret{n}*" for n in range(number)]
        return bench.capsule("true", grant={"extends": "default", "deny": deny})

    commands = {"find": ["find", "."], "ours": bench.capsule("true"),
                "ten": with_rules(10), "thousand": with_rules(1000)}
    took = bench.medians({name: partial(bench.milliseconds, command, large)
                          for name, command in commands.items()}, 11)
    yield Row(f"start to exit among {count:,} files", took["ours"], took["find"], "find",
              at_most=1.5)
    yield Row("  with 1,000 rules such as *secret7*", took["thousand"], took["ten"], "with ten",
              at_most=1.2)


def rows(bench: Bench) -> Iterator[Row]:
    yield from start_up(bench)
    yield from mediated_reads(bench)
    yield from large_project(bench)
