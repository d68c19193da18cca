"""SIGKILL for any process of a run, at any moment. PORTERO_SEED chooses other moments."""
import time

import pytest

from harness import PORTERO
from workload import STEPS, VICTIMS, kill_one, nothing_left_behind, seeded, workload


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
