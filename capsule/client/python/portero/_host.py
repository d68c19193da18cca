"""The record and a run's changes on the host, through the commands that print them."""
from __future__ import annotations

import json
import os
import subprocess
from pathlib import Path
from typing import Any, Mapping, NamedTuple

from ._exchange import Word


def program() -> str:
    """The `portero` that was built or installed with this module, else the one on the PATH."""
    beside = Path(__file__).resolve().parent.joinpath("../../../../bin/portero").resolve()
    return str(beside) if os.access(beside, os.X_OK) else "portero"


class Store(NamedTuple):
    """Whose store and live runs a command means: the environment names the state folder."""

    env: Mapping[str, str] | None = None
    cwd: Word | None = None
    system: bool = False

    def command(self, name: str, *words: Word) -> bytes:
        argv = [program(), name, *(["--system"] if self.system else []), *words]
        done = subprocess.run(argv, env=self.env, cwd=self.cwd, stdin=subprocess.DEVNULL,
                              capture_output=True, check=False)
        if done.returncode:
            raise OSError(done.stderr.decode(errors="replace").strip())
        return done.stdout

    def objects(self, name: str, *words: Word) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.command(name, "--json", *words).splitlines()]


def records(*filters: Word) -> list[dict[str, Any]]:
    """The records that match the filters of `portero log`, such as "--since", "1h"."""
    return Store().objects("log", *filters)


def changes(run: str = "last") -> list[dict[str, Any]]:
    """What a run changed, or what its stage would change."""
    return Store().objects("changes", run)
