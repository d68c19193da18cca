"""Nothing that `portero` writes is lost in silence, and `portero run` never outstays a signal."""
import fcntl
import json
import os
import re
import shlex
import signal
import socket
import struct
import subprocess
import termios
from contextlib import contextmanager

import pytest

import shared_host
from client_helpers import files, question
from harness import PORTERO, TIMEOUT, descendants, name_of, ok, wait_until
from servers import StreamServer
from store_kit import fill, support_run

host, program = shared_host.host, shared_host.program
MAIL = "</dev/null portero call mail.send a@example.com"
PING = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"})

# For each command, the ways to make it print. They run in this order, beside one live run.
ON_HOST = {
    "log": ["", "--json", "--csv", "--count-by tool", "--follow"],
    "runs": ["", "--json"],
    "acta": [""],
    "trace": ["4", "--json 4"],
    "key": [""],
    "checkpoint": [""],
    "verify": [""],
    "export": ["", "--format ocsf", "--format ocsf --follow"],
    "report": [""],
    "suggest": ["aaaa"],
    "changes": ["staged", "--json staged"],
    "diff": ["staged"],
    "apply": ["staged"],
    "undo": ["staged"],
    "discard": ["staged"],
    "prune": ["--older-than 1d --dry-run"],
    "backup": ["$(mktemp -d -p ..)"],
    "restore": ["--dry-run $(ls -d ../tmp.*)"],
    "health": ["", "--json"],
    "check": ["{grant}", "{grant} fs.read in/a.txt", "{grant} fs.read /etc/shadow"],
    "import": ["claude settings.json"],
    "metrics": [""],
    "doctor": [""],
    "secret": ["list --json"],
    "spend": ["--json"],
    "token": ["add ana", "list", "rm ana"],
    "scan": ["leak.txt"],
    "approvals": ["", "--json"],
    "reject": ["{question}"],
    "approve": ["{question}"],
    "allow": ["{run} --web example.com"],
    "exec": ["{run} -- yes"],
    "revoke": ["{run} fs.read"],
    "stop": ["{run}"],
    "run": ["-q -- yes"],
    "serve": [],  # see test_a_service_that_cannot_say_where_it_listens_does_not_start
    "daemon": [],
    "alerts": [],  # it writes to standard error alone
}
IN_CAPSULE = {
    "call": ["fs.read in/a.txt", "fs.list in", "fs.list -0 in", "terminal.run echo hi"],
    "with": ["fs.read in/a.txt -- cat /dev/fd/3"],
    "tools": [""],
    "mcp": ["<in/ping"],
}
# A redirection of standard output, and what a failed write to it says. Descriptor 9 is a pipe
# whose reader has left, which ends a Unix tool by SIGPIPE and in silence.
SINKS = {">/dev/full": "No space left", ">&-": "Bad file descriptor", ">&9": None}
UNREAD_PIPE = "mkfifo {0}; exec 8<>{0} 9>{0} 8<&-; rm {0}"


def assert_lost(sink, what, status, errors):
    if SINKS[sink]:
        assert status not in (0, 141) and SINKS[sink] in errors, (what, status, errors)
    else:
        assert status == 141 and "cannot write" not in errors, (what, status, errors)


def test_the_table_has_every_command(box):
    listed = re.findall(r"^  (\w+)  ", ok(box.portero("--help")), re.MULTILINE)
    assert sorted(listed) == sorted([*ON_HOST, *IN_CAPSULE])


@pytest.mark.parametrize("sink", SINKS)
def test_every_command_on_the_host_reports_output_that_is_lost(box, sink):
    box.env["PORTERO_SYSTEM_SOCKET"] = str(box.root / "no-daemon.sock")
    support_run(box)
    box.write("settings.json", '{"permissions": {"allow": ["Read(./in/**)"]}}')
    box.write("leak.txt", "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0hJ3kL6")
    grant = [*files(box), {"name": "mail.send"}]
    ok(box.portero("secret", "set", "demo", "--host", "example.com", "--requests", "1/day",
                   input="a-made-up-key-0123456789"))
    ok(box.sh("echo 1 >new", flags=["--stage=staged"]))
    live = box.start("sh", "-c", f"echo $PORTERO_RUN; {MAIL} a; {MAIL} b; cat", grant=grant)
    names = {"run": live.stdout.readline().strip(), "grant": box.grant_file(grant)}

    for command, uses in [("--help", [""]), ("--version", [""]), *ON_HOST.items()]:
        for use in uses + ["--help"] * (command in ON_HOST):
            if command in ("approvals", "approve", "reject") and use != "--help":
                names["question"] = question(box)["id"]
            line = f"{PORTERO} {command} {use.format(**names)} {sink}"
            result = box.host("sh", "-c", f"{UNREAD_PIPE.format('pipe')}; {line}; exit $?")
            assert_lost(sink, line, result.returncode, result.stderr)


@pytest.mark.parametrize("sink", SINKS)
def test_every_command_in_a_capsule_reports_output_that_is_lost(box, sink):
    box.write("in/ping", PING + "\n")
    lines = [f"portero {command} {use}" for command, uses in IN_CAPSULE.items()
             for use in [*uses, "--help"]]
    script = UNREAD_PIPE.format("/tmp/pipe") + "".join(
        f'\n{line} 2>&1 {sink}; echo "status $?"' for line in lines)
    grant = [*files(box), {"name": "terminal.run", "allowlist": [["echo", "*"]]}]
    results = re.findall(r"(.*?)status (\d+)\n", ok(box.sh(script, grant=grant)), re.DOTALL)
    assert len(results) == len(lines)
    for line, (errors, status) in zip(lines, results):
        assert_lost(sink, line, int(status), errors)


def test_a_service_that_cannot_say_where_it_listens_does_not_start(box):
    with open("/dev/full", "w") as full:
        result = box.portero("serve", "--listen", "0", stdout=full)
    assert result.returncode == 125 and "No space left" in result.stderr


@pytest.mark.root_only
def test_the_daemon_reports_lost_output_and_awaits_no_inherited_child(host):
    with open("/dev/full", "w") as full:
        result = host.box.host(*host.configure(), stdout=full)
    assert result.returncode == 125 and "No space left" in result.stderr
    with inherited_child() as (wrapper, options):
        daemon = host.box.spawn(*wrapper, *host.configure(), **options)
        assert daemon.stdout.readline().startswith("Listening")
        daemon.terminate()
        assert daemon.wait(TIMEOUT) == 0


@pytest.mark.parametrize("script, redirection, status, said", [
    ("echo hi", ">/dev/full", 125, "cannot write standard output: No space left"),
    ("echo hi; exit 3", ">/dev/full", 3, "cannot write standard output: No space left"),
    ("echo hi", ">&-", 125, "cannot write standard output: Bad file descriptor"),
    ("echo hi >&2", "2>/dev/full", 125, ""),
    ("echo hi >&2", "2>&-", 125, ""),
    ("echo hi", ">/dev/full 2>&1", 125, ""),
    ("portero call mail.send a b 2>/dev/null; true", "2>/dev/full", 125, ""),  # its summary
    ("portero call mail.send a b 2>/dev/null; true", "2>&-", 0, ""),
    ("cat", "<.", 125, "cannot read standard input: Is a directory"),
    ("cat", "0>/dev/null", 0, ""),  # as nohup leaves it
    ("true", ">/dev/full 2>&-", 0, ""),
    ("echo hi >&2", ">&- 2>/dev/null", 0, ""),
])
def test_a_run_fails_if_a_stream_lost_anything(box, script, redirection, status, said):
    result = box.host("sh", "-c", f"{PORTERO} run --status-fd 3 -- sh -c {shlex.quote(script)} "
                                  f"3>events {redirection}")
    assert result.returncode == status and said in result.stderr
    last = json.loads((box.project / "events").read_text().splitlines()[-1])
    assert last["status"] == status and said in last.get("error", "")


def test_a_run_fails_if_its_events_were_lost_unless_their_reader_left(box):
    run = f"{UNREAD_PIPE.format('pipe')}; {PORTERO} run --status-fd 3 -- echo hi"
    result = box.host("sh", "-c", run + " 3>/dev/full")
    assert (result.returncode, result.stdout) == (125, "hi\n")
    assert result.stderr.count("--status-fd 3: No space left") == 1
    assert ok(box.host("sh", "-c", run + " 3>&9")) == "hi\n"


def test_a_limit_on_the_size_of_a_file_is_reported(box):
    ok(box.run("true"))
    result = box.host("sh", "-c", f"truncate -s 1G out; ulimit -f 1000000; "
                                  f"{PORTERO} run -- echo hi >>out")
    assert result.returncode == 125 and "File too large" in result.stderr


@pytest.mark.parametrize("line, call", [
    ("key >out", "close"),
    ("run -- echo hi >out", "close"),
    ("run --status-fd 3 -- true 3>out", "close"),
    ("export --output out", "close"),
    ("export --output out", "fdatasync"),
    ("export --format ocsf --output out", "close"),
    ("export --format ocsf --cursor cursor --output out", "fdatasync"),
    ("export --format ocsf --cursor cursor >out", "fdatasync"),
])
def test_a_failure_that_the_file_system_defers_is_reported(box, line, call):
    support_run(box)
    out = box.write("out")
    result = box.host("sh", "-c", f"strace -f -b execve -o trace -P {out} "
                                  f"-e inject={call}:error=EIO {PORTERO} {line}")
    assert result.returncode != 0 and "Input/output error" in result.stderr
    assert not (box.project / "cursor").exists()


@pytest.mark.parametrize("form", ["bundle", "ocsf"])
def test_an_output_file_that_cannot_be_written_is_named(box, form):
    fill(box, 100)
    for path, why in ("/dev/full", "No space left"), ("missing/out", "No such file"):
        result = box.portero("export", "--format", form, "--output", path)
        assert result.returncode == 1 and f"{path}: {why}" in result.stderr


def test_output_waits_for_a_pipe_that_does_not_block(box):
    fill(box, 2000)
    ours, theirs = os.pipe()
    os.set_blocking(theirs, False)
    log = box.spawn(PORTERO, "log", "--json", stdout=theirs)
    os.close(theirs)
    wait_until(lambda: is_full(ours) or log.poll() is not None)
    with open(ours) as lines:
        assert (len(lines.readlines()), log.wait()) == (2000, 0)


@pytest.mark.parametrize("client", [
    "portero call net.connect $0 <in/data",
    "python3 -c 'import portero, sys; portero.call(\"net.connect\", sys.argv[1], "
    "input=open(\"in/data\").read())' $0"])
@pytest.mark.parametrize("reads", [True, False])
def test_input_for_a_connection_arrives_or_the_call_fails(box, client, reads):
    received = []

    def serve(connection):
        connection.shutdown(socket.SHUT_WR)
        while reads and (chunk := connection.recv(1 << 20)):
            received.append(len(chunk))

    box.write("in/data", "x" * 20_000_000)
    with StreamServer(serve) as server:
        target = f"127.0.0.1:{server.port}"
        run = box.start("sh", "-c", client + "; echo $?; cat", target,
                        grant=[*files(box), {"name": "net.connect", "allowlist": [target]}])
        assert run.stdout.readline() == ("0\n" if reads else "1\n")
        wait_until(lambda: sum(received) == 20_000_000 * reads, "all of the input")


@contextmanager
def inherited_child():
    """What to start a program with, so that it has a child that lives to the end of the block."""
    theirs, ours = os.pipe()
    try:
        yield (["bash", "-c", f'cat <&{theirs} >/dev/null 2>&1 & exec "$@"', "bash"],
               {"pass_fds": [theirs]})
    finally:
        os.close(ours)
        os.close(theirs)


def test_a_run_awaits_no_inherited_child(box):
    with inherited_child() as (wrapper, options):
        assert ok(box.host(*wrapper, PORTERO, "run", "--", "echo", "hi", **options)) == "hi\n"


def is_full(pipe):
    waiting = struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))[0]
    return waiting > fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ) - 4096


@contextmanager
def stalled_pipe():
    """The writing end of a pipe that is full."""
    ours, theirs = os.pipe()
    os.write(theirs, bytes(fcntl.fcntl(theirs, fcntl.F_GETPIPE_SZ)))
    try:
        yield theirs
    finally:
        os.close(ours)
        os.close(theirs)


def default_signals():
    for number in signal.SIGINT, signal.SIGHUP:
        signal.signal(number, signal.SIG_DFL)


@pytest.mark.parametrize("stream, script, number", [
    ("stdout", "echo hi", signal.SIGTERM),
    ("stdout", "echo hi", signal.SIGINT),
    ("stdout", "echo hi; touch out/up; cat", signal.SIGHUP),
    ("stdout", "trap exit TERM; echo hi; touch out/up; sleep 999 & wait", signal.SIGTERM),
    ("stderr", "portero call mail.send a b </dev/null 2>/dev/null", signal.SIGTERM),
    ("events", "touch out/up; cat", signal.SIGTERM),
])
def test_a_signal_ends_a_run_whose_reader_has_stalled(box, stream, script, number):
    with stalled_pipe() as pipe:
        options = ({"flags": ["--status-fd", str(pipe)], "pass_fds": [pipe]} if stream == "events"
                   else {stream: pipe})
        run = box.start("sh", "-c", script, grant=files(box), preexec_fn=default_signals, **options)
        wait_until((box.project / "out/up").exists if "out/up" in script
                   else lambda: box.records("--kind", "end"))
        run.send_signal(number)
        assert run.wait(TIMEOUT) == 128 + number
    assert len(box.records("--kind", "end")) == 1


def test_a_signal_that_the_command_survived_cuts_no_output(box):
    script = "trap 'echo caught >&2' INT; echo up >&2; read x; read x; head -c 100000 /dev/zero"
    run = box.start("sh", "-c", script, preexec_fn=default_signals)
    assert run.stderr.readline() == "up\n"
    run.send_signal(signal.SIGINT)
    assert run.stderr.readline() == "caught\n"
    run.stdin.close()
    wait_until(lambda: box.records("--kind", "end"))
    with pytest.raises(subprocess.TimeoutExpired):
        run.wait(1.5)
    assert (len(run.stdout.read()), run.wait()) == (100000, 0)


def test_a_signal_ends_a_run_whose_broker_does_not_start_it(box):
    ok(box.run("true"))
    with open(box.state / "store" / "turns", "r+b") as turns:
        fcntl.lockf(turns, fcntl.LOCK_EX)
        run = box.start("touch", "out/ran", grant=files(box))
        wait_until(lambda: "portero-broker" in map(name_of, descendants(run.pid))
                   and len(os.listdir(f"/proc/{run.pid}/task")) > 1)
        run.terminate()
        assert run.wait(20) == 128 + signal.SIGTERM
    assert not (box.project / "out/ran").exists()
