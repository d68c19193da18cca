"""The capsule's own terminal, driven through tmux; signals; and that nothing is left behind."""
import os
import random
import signal
import time
from pathlib import Path

import pytest

from harness import PORTERO, ok, wait_until


class Screen:
    def __init__(self, box):
        self.box = box
        self.server = box.spawn("tmux", "-S", box.root / "tmux", "-f", "/dev/null", "-D")
        wait_until((box.root / "tmux").exists)
        self.tmux("new-session", "-d", "-x", "150", "-y", "50", "env PS1='outer$ ' bash --norc")
        self.expect("outer$")

    def tmux(self, *arguments):
        return ok(self.box.host("tmux", "-S", self.box.root / "tmux", *arguments))

    def text(self):
        return self.tmux("capture-pane", "-p").rstrip()

    def type(self, line):
        self.tmux("send-keys", "-l", line, ";", "send-keys", "Enter")

    def press(self, key):
        self.tmux("send-keys", key)

    def expect(self, ending):
        try:
            wait_until(lambda: self.text().endswith(ending))
        except AssertionError:
            pytest.fail(f"the screen does not end in {ending!r}:\n{self.text()}")


@pytest.fixture
def screen(box):
    made = Screen(box)
    yield made
    made.tmux("kill-server")


WAITER = "sh -c 'echo wait\"\"ing; exec cat'"


def test_an_interactive_shell_has_job_control(screen):
    screen.type(f"{PORTERO} run -- env PS1='inner$ ' bash --norc")
    screen.expect("\ninner$")
    screen.type("tty >/dev/tty; stty size")
    screen.expect("/dev/pts/0\n50 150\ninner$")
    screen.type(WAITER)
    screen.expect("waiting")
    screen.press("C-z")
    screen.expect("exec cat'\ninner$")
    screen.type("fg")
    screen.expect("fg\n" + WAITER)
    screen.type("back")
    screen.expect("back\nback")
    screen.press("C-c")
    screen.expect("^C\ninner$")
    screen.tmux("resize-window", "-x", "100", "-y", "40")
    screen.type("until stty size | grep 40.100; do sleep .05; done")
    screen.expect("40 100\ninner$")
    screen.type("exit 7")
    screen.expect("outer$")
    screen.type("echo status $?")
    screen.expect("status 7\nouter$")


def test_ctrl_z_returns_the_outer_prompt_and_fg_resumes(screen):
    screen.type(f"before=$(stty -g); {PORTERO} run -- {WAITER}")
    screen.expect("waiting")
    screen.press("C-z")
    screen.expect("outer$")
    screen.type('bg >/dev/null; [ "$before" = "$(stty -g)" ] && echo sa""ne')
    screen.expect("sane\nouter$")
    screen.type("echo outer$((6 * 7))")  # the capsule, in the background, gets none of these keys
    screen.expect("outer42\nouter$")
    screen.type("fg >/dev/null")
    screen.expect("fg >/dev/null")
    screen.type("again")
    screen.expect("again\nagain")
    screen.press("C-d")
    screen.expect("again\nouter$")


def test_a_pipeline_keeps_the_keyboard_as_it_is(screen):
    screen.type(f"{PORTERO} run -- {WAITER} | sed -u s/^/got:/")
    screen.expect("got:waiting")
    screen.type("line")
    screen.expect("got:waiting\nline\ngot:line")
    screen.press("C-c")
    screen.expect("outer$")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1])
def test_a_signal_reaches_the_commands_trap(box, number):
    script = f"trap 'echo caught; exit 9' {int(number)}; echo up; while :; do sleep .05; done"
    run = box.start("sh", "-c", script, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    assert run.stdout.readline() == "up\n"
    run.send_signal(number)
    assert (run.communicate()[0], run.returncode) == ("caught\n", 9)


def test_a_command_that_stops_itself_does_not_stop_its_caller(box):
    assert ok(box.sh("(sleep .1; kill -CONT $$) & kill -STOP $$; echo on")) == "on\n"


def processes_of(box):
    """Live processes whose command line or working directory names this test's folder."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if str(box.root).encode() in (entry / "cmdline").read_bytes() or (
                os.readlink(entry / "cwd").startswith(str(box.root))
            ):
                found.append(entry.name)
        except OSError:
            pass
    return found


def test_nothing_outlives_the_command(box):
    ok(box.sh(f"setsid sh -c 'sleep 100; echo {box.root}' & nohup sleep 100 >/dev/null 2>&1 &"))
    assert processes_of(box) == []


def test_sigkill_at_any_moment_of_the_start_leaves_nothing(box):
    chance = random.Random(1)
    for _ in range(25):
        run = box.start("sh", "-c", f"sleep 100; echo {box.root}")
        time.sleep(chance.uniform(0, 0.03))
        run.kill()
        run.communicate()  # the broker and the launcher hold its stderr until they end
    wait_until(lambda: not processes_of(box))
    ok(box.run("true"))
    ok(box.portero("verify"))


FULL_SCREEN = r"""
import os, sys, tty
tty.setraw(0)
os.write(1, b"\033[?1049h\033[?25l\033[?1000h\033[H\033[2Jdrawn")
os.system("cat ~/f >/dev/null 2>&1")
os.write(1, b" again")
os.read(0, 1)
os.write(1, b"\033[?1049l\033[?25h\033[?1000l")
"""
MODES = "#{alternate_on}#{cursor_flag}#{mouse_any_flag}"


def start_full_screen(screen):
    screen.box.write("~/f")
    screen.box.write("draw.py", FULL_SCREEN)
    grant = screen.box.grant_file({"extends": "default", "ask": ["fs.read"]})
    screen.tmux("select-pane", "-T", "mine")
    screen.type(f"sh -c 'echo $$ >../pid; exec {PORTERO} run --grant {grant} -- python3 draw.py'")
    wait_until(lambda: "needs approval" in screen.tmux("display", "-p", "#{pane_title}"))
    assert (screen.text(), screen.tmux("display", "-p", MODES)) == ("drawn", "101\n")
    return screen.tmux("display", "-p", "#{pane_title}").split()[2]


def test_a_request_is_noticed_without_damaging_a_full_screen_program(screen):
    question = start_full_screen(screen)
    assert screen.tmux("display", "-p", "#{window_bell_flag}") == "1\n"
    ok(screen.box.portero("approve", question))
    screen.expect("drawn again")
    wait_until(lambda: screen.tmux("display", "-p", "#{pane_title}") == "mine\n")
    screen.press("q")
    screen.expect("outer$")
    assert f"request {question} needs approval: fs.read" in screen.text()


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_the_terminal_is_left_sane_when_a_full_screen_program_is_killed(screen, how):
    start_full_screen(screen)
    if how == "stop":
        ok(screen.box.portero("stop", "last"))
    else:
        os.kill(int((screen.box.root / "pid").read_text()), signal.SIGKILL)
    wait_until(lambda: screen.tmux("display", "-p", MODES) == "010\n")
    screen.type("stty -a | grep -o ' icanon'")
    screen.expect("\n icanon\nouter$")


def test_exec_gets_a_terminal_of_the_capsule(screen):
    agent = screen.box.start("sh", "-c", "echo up; cat")
    assert agent.stdout.readline() == "up\n"
    screen.type(f"{PORTERO} exec -- env PS1='inner$ ' bash --norc")
    screen.expect("\ninner$")
    screen.type("tty >/dev/tty; stty size")
    screen.expect("/dev/pts/0\n50 150\ninner$")
    screen.type(WAITER)
    screen.expect("waiting")
    screen.press("C-c")
    screen.expect("^C\ninner$")
    screen.type("exit 7")
    screen.expect("outer$")
    screen.type("echo status $?")
    screen.expect("status 7\nouter$")
