"""Holding up the store or a process of a live run."""
import fcntl
import os
import signal
from contextlib import contextmanager
from pathlib import Path

from harness import descendants, name_of, wait_until


def role(run, name):
    """The last process of that role below a run; the launcher's first only waits for it."""
    return [pid for pid in descendants(run.pid) if name_of(pid) == f"portero-{name}"[:15]
            and status(pid)["State"][0] != "Z"][-1]


def status(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def run_id(box):
    return next(box.state.glob("live/*.sock")).stem


@contextmanager
def store_locked(box):
    """As by another process that is in the middle of a commit."""
    with open(box.state / "store/turns", "r+b") as turns:
        fcntl.lockf(turns, fcntl.LOCK_EX, 1)
        yield


@contextmanager
def commit_waiting(run):
    """Ends once the recorder, which was idle, polls for the store's lock."""
    def naps():
        return int(status(recorder)["voluntary_ctxt_switches"][0])
    recorder = role(run, "recorder")
    before = naps()
    yield
    wait_until(lambda: naps() > before + 5, "a commit")


def suspend(pid):
    """Returns once each thread has stopped: those that the signal does not wake go on a while."""
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: all(status(thread)["State"][0] == "T"
                           for thread in os.listdir(f"/proc/{pid}/task")), "the suspension")


@contextmanager
def suspended(pid):
    suspend(pid)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
