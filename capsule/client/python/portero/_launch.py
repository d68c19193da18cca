"""Starting runs from the host: `portero run --status-fd`, and the lines that it writes."""
from __future__ import annotations

import json
import os
import queue
import subprocess
import threading
from typing import Any, Iterator, Mapping, Sequence

from ._exchange import Word
from ._host import Store, program

MAX_UNREAD = 10_000  # events; past that, refusals are only in the record


class _Recorded:
    """What can be read of a run, while it lives and after it."""

    _store: Store
    _id: str | None

    @property
    def id(self) -> str | None:
        """The run's id; None if it never started."""
        return self._id

    def records(self, *filters: Word) -> list[dict[str, Any]]:
        """Its records, or those that match the filters of `portero log`, such as "--refused"."""
        return self._store.objects("log", "--run", self.id, *filters) if self.id else []

    def changes(self) -> list[dict[str, Any]]:
        """Once it has ended: what it changed, or what its stage would change."""
        return self._store.objects("changes", self.id) if self.id else []


class Run(subprocess.Popen, _Recorded):  # type: ignore[type-arg]
    """A live run, which start() makes: the Popen of its `portero run`, and its events."""

    def __init__(self, argv: Sequence[Word], status: int, system: bool = False,
                 **options: Any) -> None:
        super().__init__(argv, **options)
        self._store = Store(options.get("env"), options.get("cwd"), system)
        self._id = None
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
                    if event["event"] != "refusal" or self._events.qsize() < MAX_UNREAD:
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
        """Each event once, as it happens: start, approval, answer, refusal and exit."""
        yield from iter(self._events.get, None)
        self._events.put(None)

    def approve(self, question: str | int, *, approver: str = "", reason: str = "") -> None:
        """Answers the question of an "approval" event, by its "id". `approver` names the person
        who decided; it and `reason` go into the record."""
        self._answer("approve", question, approver, reason)

    def reject(self, question: str | int, *, approver: str = "", reason: str = "") -> None:
        """The same. The agent is told `reason`."""
        self._answer("reject", question, approver, reason)

    def _answer(self, verb: str, question: str | int, approver: str, reason: str) -> None:
        self._store.command(verb, f"--approver={approver}", f"--reason={reason}", "--",
                            str(question))


class Completed(subprocess.CompletedProcess, _Recorded):  # type: ignore[type-arg]
    """A run that has ended, which run() makes."""

    def __init__(self, command: Sequence[Word], ended: Run, stdout: Any, stderr: Any) -> None:
        super().__init__(command, ended.returncode, stdout, stderr)
        self._id, self._store = ended.id, ended._store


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
        argv = [program(), "run", "--status-fd", str(theirs), *chosen, *options, "--", *command]
        return Run(argv, ours, "--system" in options, pass_fds=passed, **popen)
    except BaseException:
        os.close(ours)
        raise
    finally:
        for fd in passed:
            os.close(fd)


def run(command: Sequence[Word], *, grant: Word | Mapping[str, Any] | None = None,
        options: Sequence[Word] = (), input: str | bytes | None = None,
        capture_output: bool = False, timeout: float | None = None, check: bool = False,
        **popen: Any) -> Completed:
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
    return Completed(command, started, stdout, stderr)
