"""SIGKILL for any process of a run, at any moment. PORTERO_SEED chooses other moments."""
import time

import pytest

from harness import PORTERO, descendants, name_of
from workload import STEPS, nothing_left_behind, seeded, signal_below, workload

# Each with the number of the agent's steps before which it need not exist.
VICTIMS = {"portero-broker": 0, "portero-launche": 0, "portero": 0, "portero-init": 0, "bwrap": 0,
           "portero-proxy": 2, "portero-mail": 3, "portero-db": 4, "portero-content": 6}


def kill_one(run, name, rng):
    """Kills a process of that name as soon as there is one, or else any."""
    deadline = time.monotonic() + 0.3
    while True:
        pids = [run.pid, *descendants(run.pid)]
        if time.monotonic() < deadline:
            pids = [pid for pid in pids if name_of(pid) == name]
        if pids and signal_below(run, rng.choice(pids)):
            return


def run_and_kill(work, victim, rng):
    with nothing_left_behind(work.box):
        agent = work.start(PORTERO)
        assert agent.takes(rng.choice([VICTIMS[victim], rng.randrange(VICTIMS[victim], STEPS)]))
        time.sleep(rng.choice([0.001, 0.005, 0.03]) * rng.random())
        kill_one(agent.run, victim, rng)
        agent.finish(victim)


@pytest.mark.parametrize("batch, kills", [(0, len(VICTIMS))] + [
    pytest.param(batch, 50, marks=pytest.mark.slow) for batch in range(1, 21)])
def test_whatever_is_killed_nothing_happens_unrecorded_twice_or_past_a_cap(box, batch, kills):
    rng = seeded(batch)
    with workload(box, requests=kills // 2) as work:
        assert work.start(PORTERO).finish().startswith("done\n" * STEPS)
        for turn in range(kills):
            run_and_kill(work, list(VICTIMS)[turn % len(VICTIMS)], rng)
        last = work.start(PORTERO).finish().splitlines()
        assert last.count("done") >= STEPS - 1, "only the budget may be used up"
