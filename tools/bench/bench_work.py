"""What the witness costs the work that agents do, with real programs and the default grant."""
from __future__ import annotations

import json
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench_proxy import sandboxes
from common import Bench, Command, Row

PER_FOLDER = 20
TIMED = ["bash", "-c", 'a=$EPOCHREALTIME; "$@" >/dev/null && echo $a $EPOCHREALTIME', "-"]
WRITES = {"extends": "default", "witness": "writes"}

READ_EACH = """
import os
for folder, _, names in os.walk("src"):
    for name in names:
        with open(os.path.join(folder, name), "rb") as file:
            file.read()
"""
SHORT_COMMANDS = """for i in $(seq 40); do
    cat proto/buf.h; ls proto; wc -l proto/io.c; grep -c int proto/base.h; head -1 proto/text.c
done"""


@dataclass(frozen=True)
class Work:
    name: str
    command: Command
    folder: Path
    at_most: float
    reads: int = 0  # of files in src/, each of which must be on record
    writes_at_most: float | None = None  # under "witness": "writes"
    rounds: int = 3
    threaded: bool = False  # then the floor has several threads too


def make_tree(top: Path, count: int) -> None:
    """Files of about 1 KiB that all differ."""
    for number in range(count):
        folder = top / str(number // 1000) / str(number // PER_FOLDER)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file{number % PER_FOLDER}.c").write_text(f"int f{number}(void);\n" * 64)


def searches(bench: Bench) -> Iterator[Work]:
    count, folder = 1000 if bench.quick else 20_000, bench.folder("search")
    make_tree(folder / "src", count)
    # Only the index is needed, so no object is written.
    bench.output(["sh", "-c", "git init -q && find src -type f | "
                  "git update-index --add --info-only --stdin && sync -f ."], folder)
    yield Work("ripgrep", ["rg", "-w", "f7", "src"], folder, 3.5, count, 1.3, rounds=7,
               threaded=True)
    yield Work("git grep", ["git", "grep", "-w", "f7"], folder, 3.5, count, 1.3, threaded=True)
    yield Work("Python reading each file", ["python3", "-c", READ_EACH], folder, 2, count, 1.3)
    yield Work("grep -r", ["grep", "-rw", "f7", "src"], folder, 3.5, count)
    yield Work("tar", ["sh", "-c", "tar -c src | wc -c"], folder, 3.5, count)


def other_work(bench: Bench) -> Iterator[Work]:
    count, folder = 500 if bench.quick else 11_000, bench.folder("unpack")
    make_tree(folder / "tree", count)
    bench.output(["sh", "-c", "tar -cf tree.tar tree && rm -r tree"], folder)
    yield Work(f"unpacking and removing {count:,} files",
               ["sh", "-c", "tar -xf tree.tar && rm -rf tree"], folder, 2)

    folder = bench.folder("sources")
    for path in (Path(__file__).parents[2] / "proto").glob("*.[ch]"):
        (bench.folder("sources/proto") / path.name).write_bytes(path.read_bytes())
    yield Work("200 short commands", ["sh", "-c", SHORT_COMMANDS], folder, 1.3, rounds=5)
    names = [f"proto/{name}.c" for name in "base buf fault io path places spawn text wire".split()]
    yield Work("a gcc build", ["gcc", "-O2", "-D_GNU_SOURCE", "-I.", "-c", *names], folder, 1.08,
               rounds=5)


def writing_peers(bench: Bench) -> dict[str, Command]:
    peers, home = sandboxes(bench), Path(bench.env["HOME"])
    writable = [str(bench.folder(name)) for name in ("unpack", "sources")] + ["/tmp"]
    with (home / ".codex" / "config.toml").open("a") as settings:
        settings.writelines(f'filesystem.{json.dumps(path)} = "write"\n' for path in writable)
    srt = json.loads((home / ".srt-settings.json").read_text())
    srt["filesystem"]["allowWrite"] = writable
    (home / ".srt-settings.json").write_text(json.dumps(srt))
    return peers


def check_record(bench: Bench, work: Work) -> None:
    log = bench.output([bench.portero, "log", "--json", "--run", "last", "--tool", "fs.read"])
    targets = {json.loads(line).get("target", "") for line in log.splitlines()}
    found = sum(target.startswith(f"{work.folder}/src/") for target in targets)
    if found != work.reads:
        raise RuntimeError(f"{work.name} read {work.reads} files, and {found} are on record")


def measure(bench: Bench, work: Work, peers: dict[str, Command]) -> Iterator[Row]:
    wholes: dict[str, list[float]] = {}

    def take(name: str, start: Command) -> float:
        """By the command's own clock. From start to exit goes into `wholes`."""
        started = time.perf_counter()
        times = bench.output([*start, *TIMED, *work.command], work.folder)
        began, ended = map(float, times.split())
        wholes.setdefault(name, []).append((time.perf_counter() - started) * 1000)
        return (ended - began) * 1000

    def in_turns(ways: dict[str, Command], rounds: int, warm_up: bool = True) -> dict[str, float]:
        ways = {"outside": [], **ways}
        measures = {name: partial(take, name, way) for name, way in ways.items()}
        return bench.medians(measures, rounds, warm_up)

    floor: Command = [bench.build / "bench" / "notify-floor", *["--threads"] * work.threaded]
    ways = {"floor": floor, "record": [*floor, "--record", bench.folder("floor")]}
    if work.writes_at_most:
        ways["writes"] = bench.capsule(grant=WRITES)
    took = in_turns({**ways, "ours": bench.capsule()}, work.rounds)
    if work.reads:
        check_record(bench, work)

    outside = took["outside"]
    yield Row(work.name, took["ours"], outside, "outside", at_most=work.at_most)
    ours, theirs = (statistics.median(wholes[name][1:]) for name in ("ours", "outside"))
    yield Row("  from start to exit, with all on disk", ours, theirs, "outside")
    yield Row("  bare notifications", took["floor"], outside, "outside")
    yield Row("  with a look-up and a signed record", took["record"], outside, "outside")
    if work.writes_at_most:
        yield Row('  with "witness": "writes"', took["writes"], outside, "outside",
                  at_most=work.writes_at_most)
    took = in_turns(peers, 1, warm_up=False) if peers else {}
    for name in peers:
        yield Row(f"  in {name}", took[name], took["outside"], "outside")


def rows(bench: Bench) -> Iterator[Row]:
    peers = writing_peers(bench)
    for work in (*searches(bench), *other_work(bench)):
        yield from measure(bench, work, peers)
