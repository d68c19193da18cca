"""What the benchmarks share. A figure is always a ratio of things measured in turns, in one run."""
from __future__ import annotations

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence["str | Path"]

BARE_BWRAP = (
    "bwrap --unshare-all --die-with-parent --ro-bind /usr /usr --symlink usr/bin /bin "
    "--symlink usr/lib /lib --symlink usr/lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp true"
).split()


@dataclass(frozen=True)
class Row:
    """`ours` against `floor`, both in `unit`. Without a target it is only shown."""

    work: str
    ours: float
    floor: float
    floor_name: str
    unit: str = "ms"
    at_most: float | None = None
    at_least: float | None = None

    @property
    def ratio(self) -> float:
        return self.ours / self.floor

    @property
    def missed(self) -> bool:
        return (self.at_most is not None and self.ratio > self.at_most) or (
            self.at_least is not None and self.ratio < self.at_least
        )


class Bench:
    """A scratch home, state folder and project. With `quick`, use small sizes and few rounds."""

    def __init__(self, build: Path, scratch: Path, quick: bool, rounds: int = 0) -> None:
        self.build = build
        self.scratch = scratch
        self.quick = quick
        self.rounds = rounds  # the least for any measure
        self.portero = build / "bin" / "portero"
        self.project = self.folder("project")
        self.env = {
            "PATH": "/usr/local/bin:/usr/local/sbin:/usr/bin:/usr/sbin:/bin",
            "HOME": str(self.folder("home")),
            "PORTERO_HOME": str(scratch / "state"),
            "LANG": "C.UTF-8",
        }

    def folder(self, name: str) -> Path:
        path = self.scratch / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    def note(self, text: str) -> None:
        print(f"  note: {text}", flush=True)

    def capsule(self, *command: str | Path, grant: object = None, flags: Command = ()) -> Command:
        """The argv of `portero run`. A list stands for the grant {"tools": LIST}."""
        chosen: list[str | Path] = []
        if grant is not None:
            path = self.scratch / f"grant-{len(os.listdir(self.scratch))}.json"
            whole = {"agent": "bench", "tools": grant} if isinstance(grant, list) else grant
            path.write_text(json.dumps(whole))
            chosen = ["--grant", path]
        return [self.portero, "run", "-q", *chosen, *flags, "--", *command]

    def output(self, command: Command, cwd: Path | None = None) -> str:
        return subprocess.run(
            command, cwd=cwd or self.project, env=self.env, check=True, text=True,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
        ).stdout

    def milliseconds(self, command: Command, cwd: Path | None = None) -> float:
        """From start to exit."""
        began = time.perf_counter()
        subprocess.run(
            command, cwd=cwd or self.project, env=self.env, check=True,
            stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
        )
        return (time.perf_counter() - began) * 1000

    def medians(
        self, measures: Mapping[str, Callable[[], float]], rounds: int, warm_up: bool = True
    ) -> dict[str, float]:
        """Takes the measures in turns, and gives their medians. A round to warm up is not counted;
        long work does without, as the median drops a slow first round."""
        taken: dict[str, list[float]] = {name: [] for name in measures}
        for _ in range(warm_up + max(self.rounds, min(rounds, 2) if self.quick else rounds)):
            for name, measure in measures.items():
                taken[name].append(measure())
        return {name: statistics.median(values[warm_up:]) for name, values in taken.items()}
