"""Naming the run that `portero stop` and `portero revoke` act on."""
import fcntl

import pytest

from harness import PORTERO, descendants, name_of, ok, wait_until


@pytest.mark.parametrize("name", ["last", "prefix"])
def test_a_live_run_is_found_while_the_store_is_locked(box, name):
    run = box.start("sh", "-c", "echo $PORTERO_RUN; cat")
    whole = run.stdout.readline().strip()
    with open(box.state / "store" / "turns", "r+b") as turns:
        fcntl.lockf(turns, fcntl.LOCK_EX, 1, 1)  # the turn to open it
        stop = box.spawn(PORTERO, "stop", whole[:4] if name == "prefix" else name)
        wait_until(lambda: "portero-init" not in map(name_of, descendants(run.pid)), "its end")
    assert (stop.stdout.read(), stop.wait()) == (f"stopped run {whole}\n", 0)


def test_last_is_not_guessed_among_several_live_runs(box):
    runs = [box.start("sh", "-c", "echo $PORTERO_RUN; cat") for _ in range(2)]
    ids = [run.stdout.readline().strip() for run in runs]
    with open(box.state / "store" / "turns", "r+b") as turns:
        fcntl.lockf(turns, fcntl.LOCK_EX, 1, 1)
        refused = box.portero("revoke", "last")
        assert refused.returncode == 1 and all(each in refused.stderr for each in ids)
        assert ids[0] in ok(box.portero("revoke", ids[0][:12]))
