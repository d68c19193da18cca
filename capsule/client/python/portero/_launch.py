"""Starting runs from the host: `portero run --status-fd`, and the lines that it writes."""
from __future__ import annotations

import json
import os
import queue
import subprocess
import threading
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence

from ._exchange import Word


def _program() -> str:
    """The `portero` that was built or installed with this module, else the one on the PATH."""
    beside = Path(__file__).resolve().parent.joinpath("../../../../bin/portero").resolve()
    return str(beside) if os.access(beside, os.X_OK) else "portero"


class Run(subprocess.Popen):  # type: ignore[type-arg]
    """A live run, which start() makes: the Popen of its `portero run`, and its events."""

    def __init__(self, argv: Sequence[Word], status: int, **options: Any) -> None:
        super().__init__(argv, **options)
        self._environment = options.get("env")  # it names the state folder
        self._id: str | None = None
        self._started = threading.Event()
        self._events: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        # A thread, so that events which nobody asks for never fill the pipe.
        threading.Thread(target=self._collect, args=(status,), daemon=True).start()

    def _collect(self, status: int) -> None:
        try:
            with open(status, "rb") as lines:
                for event in map(json.loads, lines):
                    self._id = self._id or event.get("run")
                    self._started.set()
                    self._events.put(event)
        finally:
            self._started.set()
            self._events.put(None)

    @property
    def id(self) -> str | None:
        """The run's id, once it has started; None if it never did."""
        self._started.wait()
        return self._id

    def events(self) -> Iterator[dict[str, Any]]:
        """Each event once, as it happens: start, approval, answer and exit."""
        yield from iter(self._events.get, None)
        self._events.put(None)

    def approve(self, question: str | int) -> None:
        """Answers the question of an "approval" event, by its "id"."""
        self._answer("approve", question)

    def reject(self, question: str | int) -> None:
        self._answer("reject", question)

    def _answer(self, verb: str, question: str | int) -> None:
        done = subprocess.run([_program(), verb, str(question)], env=self._environment,
                              stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if done.returncode:
            raise OSError(done.stderr.decode(errors="replace").strip())


def start(command: Sequence[Word], *, grant: Word | Mapping[str, Any] | None = None,
          options: Sequence[Word] = (), **popen: Any) -> Run:
    """Starts `portero run OPTIONS -- COMMAND`. `grant` is a file, or the grant itself. Other
    keywords are those of subprocess.Popen."""
    if isinstance(command, (str, bytes)):
        raise TypeError("command is a list of arguments, never a shell string")
    ours, theirs = os.pipe()
    passed = [theirs]
    try:
        if isinstance(grant, Mapping):
            text = json.dumps(dict(grant)).encode()
            passed.append(os.memfd_create("grant"))
            with open(passed[-1], "wb", closefd=False) as file:
                file.write(text)
                file.seek(0)
            grant = f"/dev/fd/{passed[-1]}"
        chosen: list[Word] = [] if grant is None else ["--grant", grant]
        argv = [_program(), "run", "--status-fd", str(theirs), *chosen, *options, "--", *command]
        return Run(argv, ours, pass_fds=passed, **popen)
    except BaseException:
        os.close(ours)
        raise
    finally:
        for fd in passed:
            os.close(fd)


def run(command: Sequence[Word], *, grant: Word | Mapping[str, Any] | None = None,
        options: Sequence[Word] = (), input: str | bytes | None = None,
        capture_output: bool = False, timeout: float | None = None, check: bool = False,
        **popen: Any) -> subprocess.CompletedProcess[Any]:
    """A whole run, in the manner of subprocess.run()."""
    if input is not None:
        popen["stdin"] = subprocess.PIPE
    if capture_output:
        popen.update(stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    with start(command, grant=grant, options=options, **popen) as started:
        try:
            stdout, stderr = started.communicate(input, timeout)
        except BaseException:
            started.kill()
            raise
    if check and started.returncode:
        raise subprocess.CalledProcessError(started.returncode, command, stdout, stderr)
    return subprocess.CompletedProcess(command, started.returncode, stdout, stderr)
