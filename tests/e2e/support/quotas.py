"""Programs that use up what a run may have, and cgroups for a test to hand out."""
import contextlib
import os
from pathlib import Path

from harness import wait_until

CGROUPS = Path("/sys/fs/cgroup")

# Prints how many MiB, of at most 64, it could write to the file that it is given.
FILL = """
import sys
written = 0
try:
    with open(sys.argv[1], "wb", buffering=0) as file:
        while written < 64 << 20:
            written += file.write(bytes(1 << 20))
except OSError:
    pass
print(round(written / (1 << 20)))
"""
SIZE_OF_TMP = "echo $(($(stat -f -c '%b * %S' /tmp) >> 20))"


def limited(**limits):
    return {"extends": "default", "limits": limits}


def cgroup_of(pid, controller):
    """The folder of a process's cgroup, in either version."""
    lines = [line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines()]
    for _, names, path in lines:
        if controller in names.split(","):
            return CGROUPS / controller / path[1:]
    return CGROUPS / lines[-1][2][1:]


def cpu_quota(folder):
    """In microseconds of each tenth of a second."""
    [file] = [path for path in (folder / "cpu.max", folder / "cpu.cfs_quota_us") if path.exists()]
    return file.read_text().split()[0]


def was_throttled(folder):
    counts = dict(line.split() for line in (folder / "cpu.stat").read_text().splitlines())
    return counts["nr_throttled"] != "0"


@contextlib.contextmanager
def delegated(uid):
    """Yields a function that moves its process into cgroups that belong to this user."""
    name = f"test-{os.getpid()}"
    unified = (CGROUPS / "cgroup.controllers").exists()
    tops = [CGROUPS / name] if unified else [CGROUPS / "cpu" / name,
                                             cgroup_of("self", "memory") / name]
    for top in tops:
        (top / "start").mkdir(parents=True)
        if unified:
            (top / "cgroup.subtree_control").write_text("+cpu +memory")
        for path in (top, top / "start", top / "cgroup.procs"):
            os.chown(path, uid, uid)

    def enter():
        for top in tops:
            (top / "start/cgroup.procs").write_text("0")
    try:
        yield enter
    finally:
        for top in tops:
            for folder, _, _ in os.walk(top, topdown=False):
                wait_until(lambda: remove(folder), f"{folder} to be empty")


def remove(folder):
    with contextlib.suppress(OSError):
        os.rmdir(folder)
    return not os.path.exists(folder)
