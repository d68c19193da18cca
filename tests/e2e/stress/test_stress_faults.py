"""One allocation or system call of one program fails (tests/faults). The run may end or go on, but
nothing is gained by it, nothing crashes or hangs, and no descriptor stays open."""
import os
import re
from collections import Counter
from pathlib import Path

import pytest

from harness import BUILD, descendants, name_of, wait_until
from workload import STEPS, nothing_left_behind, seeded, workload

FAULTY = BUILD / "faults/bin/portero"
KEEPERS = ("portero-broker", "portero-launche", "portero-proxy")

# About how many system calls and allocations each program makes in one run of the workload.
CALLS = {"portero": (60, 60), "portero-broker": (1500, 3000), "portero-launcher": (800, 3000),
         "portero-init": (24, 24), "portero-proxy": (70, 200), "portero-mail": (20, 24),
         "portero-db": (60, 24), "portero-content": (50, 3000)}


def counts_as_held(fd):
    """The witness keeps the memory of a few processes open, and which depends on their pids."""
    try:
        return not re.match(r"/proc/\d+/mem", os.readlink(fd))
    except FileNotFoundError:
        return True


def descriptors(run):
    """Only root may look at those of a process that cannot be dumped."""
    counts = Counter()
    for pid in descendants(run.pid) if os.geteuid() == 0 else []:
        try:
            if (name := name_of(pid)) in KEEPERS:
                counts[name] += sum(map(counts_as_held, Path(f"/proc/{pid}/fd").iterdir()))
        except OSError:
            pass
    return counts


def run_failing(work, program, allocation, number, usual=None):
    """Returns the descriptors that the run held after its last step, and all that it said."""
    plan = number << 17 | allocation << 16 | sum(program.encode())
    what = f"{program}, {'allocation' if allocation else 'system call'} {number}"
    with nothing_left_behind(work.box):
        agent = work.start("prlimit", f"--locks={plan}", FAULTY)
        # When `portero run` cannot pass the agent's lines on, they are lost.
        assert program == "portero" or agent.takes(STEPS), f"{what}: hangs after {agent.lines}"
        held = descriptors(agent.run)
        if usual:
            wait_until(lambda: not descriptors(agent.run) - usual, f"{what}: descriptors to close")
        said = agent.finish(what)
    assert agent.run.returncode in (0, 1, 120, 125, 126, 137), f"{what}: {said}"
    return held, said


def try_faults(box, faults):
    with workload(box, requests=1000) as work:
        usual, said = run_failing(work, "", False, 0)
        assert said.startswith("done\n" * STEPS), said
        return [run_failing(work, *fault, usual)[1] for fault in faults]


def test_a_failed_call_fails_closed_and_leaks_no_descriptor(box):
    rng = seeded("faults")
    faults = [(program, kind, 1 + rng.randrange(CALLS[program][kind]))
              for program in ["portero-broker"] * 2 + ["portero-launcher", "portero-proxy"]
              for kind in (0, 1)]
    first, *_ = try_faults(box, [("portero-broker", 1, 1), *faults])
    assert "injected: " in first and "done" not in first


@pytest.mark.slow
@pytest.mark.parametrize("share", range(10))
@pytest.mark.parametrize("program", CALLS)
def test_every_system_call_and_many_allocations_may_fail(box, program, share):
    calls, allocations = (range(1 + share, 1 + count, 10) for count in CALLS[program])
    chosen = seeded(program, share).sample(allocations, min(len(allocations), 30))
    try_faults(box, [(program, 0, n) for n in calls] + [(program, 1, n) for n in chosen])
