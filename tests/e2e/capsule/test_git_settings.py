"""Git's settings, which an agent may have written, are parsed only by a confined worker."""
import os
import signal
from pathlib import Path

import pytest

from harness import descendants, name_of, ok, wait_until
from stalls import suspend

ENFORCED = {"extends": "default", "witness": "off"}
WRITE_HOOK = "echo x >plain && ! (echo x >t/h/pre-commit) 2>/dev/null"


def workers(run):
    return [pid for pid in descendants(run.pid) if name_of(pid) == "portero-gitconf"]


def start_with_worker(box, script):
    """Returns the run, which has made a repository and waits for a line, and its worker."""
    run = box.start("sh", "-c", f"git init -q new; echo up; read _; {script}")
    assert run.stdout.readline() == "up\n"
    (worker,) = workers(run)
    return run, worker


def repository_with(box, settings):
    ok(box.host("git", "init", "-q"))
    box.write("t/h/keep")
    with open(box.project / ".git/config", "a") as config:
        config.write(settings)


def test_the_worker_is_locked_down(box):
    run, _ = start_with_worker(box, "true")
    for pid in workers(run):
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        status = {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}
        assert int(status["CapPrm"], 16) == 0 and "0" not in status["Uid"].split()
        assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")


@pytest.mark.root_only  # nobody else may look into the worker
def test_the_launchers_worker_holds_only_its_socket_and_no_variable(box):
    ok(box.host("git", "init", "-q"))
    run = box.start("sh", "-c", "echo up; read _", env={"TOKEN": "made-up-token"})
    assert run.stdout.readline() == "up\n"
    (worker,) = workers(run)
    assert [os.readlink(fd)[:7] for fd in Path(f"/proc/{worker}/fd").iterdir()] == ["socket:"]
    with open(f"/proc/{worker}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{worker}/maps").read_text().splitlines():
            if line.endswith(("[heap]", "[stack]")):
                start, end = (int(address, 16) for address in line.split()[0].split("-"))
                memory.seek(start)
                assert b"made-up-token" not in memory.read(end - start)


def test_a_stalled_worker_holds_up_git_and_a_dead_one_refuses(box):
    script = """cd new; (git config user.name First 2>/dev/null; echo first $?) &
until test -e .git/config.lock; do sleep .02; done
cat ../note; wait; git config user.name Second; echo second $?"""
    box.write("note", "served\n")
    run, worker = start_with_worker(box, script)
    suspend(worker)
    print(file=run.stdin, flush=True)
    assert run.stdout.readline() == "served\n"
    (git,) = [pid for pid in descendants(run.pid) if name_of(pid) == "git"]
    draft = box.project / "new/.git/config.lock"
    wait_until(lambda: "First" in draft.read_text())
    wait_until(lambda: "seccomp" in Path(f"/proc/{git}/wchan").read_text())
    os.kill(worker, signal.SIGKILL)
    assert run.communicate()[0] == "first 4\nsecond 4\n"
    assert "name" not in (box.project / "new/.git/config").read_text()


@pytest.mark.parametrize(
    "before", ["# \0\n", "[include]\npath = config\n", "[include]\npath = /dev/zero\n"],
    ids=["a NUL", "a loop", "a device"],
)
def test_odd_settings_hide_no_hooks(box, before):
    repository_with(box, before + "[core]\nhooksPath = t/h\n")
    ok(box.sh(WRITE_HOOK, grant=ENFORCED))


@pytest.mark.parametrize(
    "padding", ["#" * 5_000_000 + "\n", "[include]\npath = ../t/more\n" * 70],
    ids=["too long", "too many includes"],
)
def test_settings_that_cannot_be_read_whole_stop_the_start(box, padding):
    box.write("t/more", "# nothing\n")
    repository_with(box, padding + "[core]\nhooksPath = t/h\n")
    result = box.sh(WRITE_HOOK, grant=ENFORCED)
    assert result.returncode == 125 and not (box.project / "plain").exists()
    assert "not known what to protect" in result.stderr and f"{box.project}/.git/" in result.stderr


def test_a_name_with_quotes_and_line_ends_adds_no_setting(box):
    name = 'A "B" \\ #;\n[alias]\nx = y'
    ok(box.host("git", "config", "--global", "user.name", name))
    assert ok(box.sh("git config user.name && ! git config alias.x")) == name + "\n"
