"""`stop` and `revoke` while the store or the launcher is held up, and what is then on record.
Nothing here is timed: the stall lasts until the test has seen what it waits for."""
import itertools
import os
import signal
import subprocess
from contextlib import ExitStack

import pytest

from harness import descendants, name_of, ok, wait_until
from person import ending, outcomes, say
from stalls import commit_waiting, role, run_id, store_locked, suspend, suspended

STEPS = 'echo up; while read -r step; do eval "$step" 2>&1; echo "status $?"; done'


def started(box, **options):
    box.write("a", "text\n")
    agent = box.start("sh", "-c", STEPS, **options)
    assert agent.stdout.readline() == "up\n"
    return agent


def step(agent, command):
    say(agent, command)
    return "".join(itertools.takewhile(lambda line: not line.startswith("status"), agent.stdout))


def stall(stack, box, agent, what):
    """Also gives it work, so that the broker has something outstanding with it."""
    if what == "store":
        stack.enter_context(store_locked(box))
    else:
        stack.enter_context(suspended(role(agent, what)))
    say(agent, "sleep 600 & portero call fs.read a")
    wait_until(lambda: "portero" in map(name_of, descendants(agent.pid)), "the call")


@pytest.mark.parametrize("what", ["store", "recorder", "launcher", "init"])
def test_stop_ends_the_capsule_whatever_is_stalled(box, what):
    agent = started(box)
    with ExitStack() as stack:
        if what == "init":
            say(agent, "sleep 600")
            wait_until(lambda: "sleep" in map(name_of, descendants(agent.pid)), "the sleep")
            suspend(role(agent, what))
        else:
            stall(stack, box, agent, what)
        ok(box.portero("stop", run_id(box)))
        assert not {"sh", "sleep"} & set(map(name_of, descendants(agent.pid)))
    assert ending(agent)[0] == 137
    assert "was stopped by" in box.records()[-1]["error"]


@pytest.mark.parametrize("what", ["store", "recorder", "launcher"])
def test_revoke_does_not_wait_behind_a_stall_and_is_recorded_after_it(box, what):
    grant = {"extends": "default", "tools": [{"name": "terminal.run", "allowlist": [["true"]]}]}
    agent = started(box, grant=grant)
    with ExitStack() as stack:
        stall(stack, box, agent, what)
        ok(box.portero("revoke", run_id(box), "terminal.run"))
    assert agent.stdout.readline() + agent.stdout.readline() == "text\nstatus 0\n"
    assert "revoked" in step(agent, "portero call terminal.run true </dev/null")
    assert ending(agent)[0] == 0
    assert [record["tool"] for record in box.records("--kind", "revoke")] == ["terminal.run"]


def test_revoke_says_so_when_the_mounts_cannot_be_taken_back_yet(box):
    agent = started(box)
    with suspended(role(agent, "launcher")):
        result = box.portero("revoke", run_id(box), "fs.write")
        assert result.returncode == 1 and "not yet" in result.stderr
        assert "Permission denied" in step(agent, "(echo x > b)"), "the witness refuses meanwhile"
    assert ending(agent)[0] == 0 and not (box.project / "b").exists()


def test_signals_reach_the_command_while_the_store_is_locked(box):
    agent = started(box)
    with store_locked(box):
        with commit_waiting(agent):
            say(agent, "portero call fs.read a")
        agent.terminate()
        wait_until(lambda: "sh" not in map(name_of, descendants(agent.pid)), "the command's end")
    assert ending(agent)[0] == 143


def test_a_run_ends_when_its_recorder_dies(box):
    agent = started(box)
    os.kill(role(agent, "recorder"), signal.SIGKILL)
    assert agent.wait() == 125 and "portero-recorder ended" in agent.stderr.read()


def fail_commits(agent, on):
    """A limit on the size of files makes every write of the store fail, as a full disk would."""
    limit = "4096:" if on else "unlimited:"
    subprocess.run(["prlimit", f"--pid={role(agent, 'recorder')}", f"--fsize={limit}"], check=True)


def start_with_failing_commits(box):
    agent = started(box, preexec_fn=lambda: signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
                    restore_signals=False)
    fail_commits(agent, True)
    return agent


def test_a_revocation_is_recorded_once_commits_succeed_again(box):
    agent = start_with_failing_commits(box)
    step(agent, "cat a")
    ok(box.portero("revoke", run_id(box), "fs.write"))
    assert "could not be recorded" in step(agent, "portero call fs.read a")
    assert not box.records("--kind", "revoke")
    fail_commits(agent, False)
    wait_until(lambda: box.records("--kind", "revoke"), "the revocation's record")
    assert ending(agent)[0] == 0
    assert [record["count"] for record in box.records("--kind", "gap")] == [1], "the read by cat"


def test_a_run_whose_end_cannot_be_recorded_fails(box):
    status, _, errors = ending(start_with_failing_commits(box))
    assert status == 125 and "the end of the run could not be recorded" in errors


@pytest.mark.slow
def test_a_revocation_outlasts_the_patience_with_a_locked_store(box):
    agent = started(box)
    with store_locked(box):
        ok(box.portero("revoke", run_id(box), "fs.write"))
        assert "has been locked" in step(agent, "portero call fs.read a")
    assert ending(agent)[0] == 0
    assert len(box.records("--kind", "revoke")) == 1 and outcomes(box, "fs.read") == []
