"""The capsule itself: how it starts, what it holds, and what its processes cannot do."""
import json
import os
import platform
import socket
import stat
import struct

import pytest

from harness import PORTERO, descendants, name_of, ok, wait_until

CALLS = {
    "x86_64": {"keyctl": 250, "bpf": 321, "userfaultfd": 323, "perf_event_open": 298},
    "aarch64": {"keyctl": 219, "bpf": 280, "userfaultfd": 282, "perf_event_open": 241},
}[platform.machine()] | {"io_uring_setup": 425, "open_tree": 428, "clone3": 435, "openat2": 437}
CLONE = {"x86_64": 56, "aarch64": 220}[platform.machine()]

SYSCALL = """
import ctypes, errno, os
libc = ctypes.CDLL(None, use_errno=True)
def call(number, *arguments):
    failed = libc.syscall(number, *arguments) < 0
    return errno.errorcode[ctypes.get_errno()] if failed else "ok"
"""


def test_exit_statuses(box):
    box.write("not-executable", "x")
    assert box.sh("exit 42").returncode == 42
    assert box.sh("kill -SEGV $$").returncode == 128 + 11
    assert box.run("./not-executable").returncode == 126
    missing = box.run("no-such-program")
    assert missing.returncode == 127 and "no-such-program" in missing.stderr
    assert [r["status"] for r in box.records() if r["kind"] == "end"] == [42, 139, 126, 127]


def test_arguments_arrive_unchanged(box):
    arguments = ["a!b", "'\"", "two\nlines", "", "\udcff\udcfe", "$HOME", "--grant", "*"]
    shown = ok(box.python("import json, sys; print(json.dumps(sys.argv[1:]))", *arguments))
    assert json.loads(shown) == arguments
    assert box.records()[0]["argv"][3:] == arguments


def test_long_folders_work(box):
    def long(name):
        path = box.root / (name + "x" * (199 - len(str(box.root)) - len(name)))
        path.mkdir()
        return str(path)

    box.env.update(TMPDIR=long("tmp"), HOME=long("home"), PORTERO_HOME=long("state"))
    box.write("a.txt", "text")
    assert ok(box.sh("mktemp >/dev/null && touch ~/f && portero call fs.read a.txt")) == "text"
    assert box.acta()[0]["outcome"] == "permitido"


def fake_bwrap(box, says):
    path = box.root / "bin" / "bwrap"
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'#!/bin/sh\necho "{says}" >&2\nexit 1\n')
    path.chmod(0o755)
    box.root.chmod(0o755)
    return {"PATH": f"{path.parent}:/usr/bin:/bin"}


@pytest.mark.parametrize(
    "says, fix",
    [
        (None, "apt-get install bubblewrap"),
        ("bwrap: Unknown option --perms", "0.6 or later"),
        ("bwrap: setting up uid map: Permission denied", "ser namespaces"),
        ("bwrap: Can't mount proc on /newroot/proc: Operation not permitted", "systempaths"),
    ],
)
def test_without_a_working_bwrap_nothing_runs(box, says, fix):
    env = fake_bwrap(box, says) if says else {"PATH": str(box.home)}
    result = box.run("/bin/touch", "ran", env=env)
    assert result.returncode == 125 and fix in result.stderr
    assert not (box.project / "ran").exists()
    doctor = box.portero("doctor", env=env)
    assert doctor.returncode == 1 and "BROKEN" in doctor.stdout


@pytest.mark.user_only
@pytest.mark.parametrize(
    "prefix, fix",
    [
        (
            [
                "unshare",
                "-Ur",
                "sh",
                "-c",
                "echo 1 >/proc/sys/user/max_user_namespaces; "
                'exec unshare --map-user=7 --map-group=7 "$@"',
                "sh",
            ],
            "ser namespaces",
        ),
        ("bwrap --dev-bind / / --ro-bind /dev/null /proc/version".split(), "systempaths"),
    ],
)
def test_a_host_that_refuses_namespaces_is_explained(box, prefix, fix):
    result = box.host(*prefix, PORTERO, "run", "--", "touch", "ran")
    assert result.returncode == 125 and fix in result.stderr
    assert not (box.project / "ran").exists()


def test_a_bwrap_that_the_agent_could_have_written_is_passed_over(box):
    planted = box.write("bin/bwrap", f"#!/bin/sh\ntouch {box.project}/escaped\n")
    planted.chmod(0o755)
    box.root.chmod(0o755)
    ok(box.run("true", env={"PATH": f"{planted.parent}:/usr/bin:/bin"}))
    assert not (box.project / "escaped").exists()


def test_doctor_finds_this_host_fit_and_records_nothing(box):
    shown = ok(box.portero("doctor"))
    assert "capsule        starts" in shown and "BROKEN" not in shown
    assert not (box.state / "store").exists()


def test_the_environment_is_clean(box):
    env = {"MADE_UP_TOKEN": "one", "PASSED": "two", "TERM": "dumb", "LD_PRELOAD": ""}
    grant = {"extends": "default", "env": ["PASSED"]}
    inside = ok(box.sh("env; cat /proc/*/environ 2>&1; true", env=env, grant=grant))
    assert "PASSED=two" in inside and "TERM=dumb" in inside
    assert "MADE_UP_TOKEN" not in inside and "LD_PRELOAD" not in inside
    assert str(box.state) not in inside


def test_only_the_standard_descriptors_exist(box):
    with open(box.write("extra"), "rb") as extra:
        code = "import os; print([fd for fd in range(1024) if os.path.lexists(f'/dev/fd/{fd}')])"
        assert ok(box.python(code, pass_fds=[extra.fileno()])).strip() == "[0, 1, 2]"


def test_no_capabilities_and_no_way_into_init(box):
    status = dict(
        line.split(":\t")
        for line in ok(box.run("cat", "/proc/self/status")).splitlines()
        if ":\t" in line
    )
    assert {status[name] for name in ("CapPrm", "CapEff", "CapBnd", "CapAmb")} == {"0" * 16}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert box.sh("readlink /proc/1/fd/0 || : </proc/1/mem").returncode != 0
    assert box.sh("echo x >/proc/sys/kernel/core_pattern").returncode != 0
    assert box.sh("test -w /proc/sys/vm/swappiness").returncode != 0


def test_every_role_is_locked_down(box):
    box.write("note", "something to attribute")
    run = box.start("sh", "-c", "cat note >/dev/null; portero call x; echo up; read _")
    assert run.stdout.readline() == "up\n"
    seen = {}
    for pid in descendants(run.pid):
        lines = open(f"/proc/{pid}/status").read().splitlines()
        status = {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}
        seen[status["Name"]] = status
    for name in ("portero-broker", "portero-init", "portero-content", "sh"):
        assert int(seen[name]["CapPrm"], 16) == 0, name
        assert (seen[name]["Seccomp"], seen[name]["NoNewPrivs"]) == ("2", "1"), name
    for name in ("portero-init", "portero-content", "sh", "bwrap"):
        assert "0" not in seen[name]["Uid"].split(), name


def test_system_calls_that_lead_out_are_refused(box):
    code = (
        SYSCALL
        + f"""
import fcntl, pty, socket, termios
for name, number in {CALLS}.items():
    print(name, call(number, 0, 0, 0, 0))
print("unshare", "ok" if libc.unshare(0x10000000) == 0 else errno.errorcode[ctypes.get_errno()])
print("clone", call({CLONE}, 0x10000200, 0, 0, 0, 0))  # with CLONE_FS, EINVAL if it got through
for name, action in [("vsock", lambda: socket.socket(socket.AF_VSOCK)),
                     ("tiocsti", lambda: fcntl.ioctl(pty.openpty()[1], termios.TIOCSTI, b"x")),
                     ("inet", lambda: socket.socket())]:
    try:
        action()
        print(name, "ok")
    except OSError as error:
        print(name, errno.errorcode[error.errno])
"""
    )
    results = dict(line.split() for line in ok(box.python(code)).splitlines())
    assert results == {
        **dict.fromkeys(["keyctl", "bpf", "userfaultfd", "perf_event_open", "open_tree"], "EPERM"),
        **dict.fromkeys(["io_uring_setup", "clone3", "openat2"], "ENOSYS"),
        "unshare": "EPERM",
        "clone": "EPERM",
        "tiocsti": "EPERM",
        "vsock": "EAFNOSUPPORT",
        "inet": "ok",
    }


def test_no_socket_lingers(box):
    """Sent to the broker, one would hold it in close(), deaf to `stop` and to the time limit."""
    code = """
import socket, struct
own = socket.socket()
for option, value in (socket.SO_LINGER, struct.pack("ii", 1, 999)), (socket.SO_KEEPALIVE, 1):
    own.setsockopt(socket.SOL_SOCKET, option, value)
    print(own.getsockopt(socket.SOL_SOCKET, option))
"""
    assert ok(box.python(code)).split() == ["0", "1"]


def test_no_set_id_file_can_be_made(box):
    code = (
        SYSCALL
        + """
import stat
open("plain", "w").close()
for mode in 0o4755, 0o2755, 0o755:
    def works(action):
        try:
            action()
            return True
        except PermissionError:
            return False
    print(works(lambda: os.chmod("plain", mode)),
          works(lambda: os.fchmod(os.open("plain", os.O_RDONLY), mode)),
          works(lambda: os.open(f"made{mode}", os.O_CREAT | os.O_WRONLY, mode)),
          works(lambda: os.open(".", os.O_TMPFILE | os.O_WRONLY, mode)),
          works(lambda: os.mknod(f"node{mode}", stat.S_IFREG | mode)),
          call(452, -100, b"plain", mode, 0) != "EPERM")
"""
    )
    assert [set(line.split()) for line in ok(box.python(code)).splitlines()] == [
        {"False"},
        {"False"},
        {"True"},
    ]
    assert not any(p.stat().st_mode & (stat.S_ISUID | stat.S_ISGID) for p in box.project.iterdir())


@pytest.mark.root_only
def test_an_existing_set_id_file_is_read_only(box):
    box.write("node_modules/deep/tool", "old").chmod(0o4755)
    box.write("node_modules/deep/plain", "old").chmod(0o755)
    for i in range(1200):  # enough for the search to be shared between threads
        box.write(f"many/{i % 40}/{i}").chmod(0o2644 if i < 40 else 0o644)
    capable = box.write("many/capable")
    capable.chmod(0o755)
    os.setxattr(capable, "security.capability", struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0))
    assert ok(box.sh("find many -type f ! -writable | wc -l")) == "41\n"
    code = "import mmap, os, sys; mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0)[:] = b'new'"
    assert box.python(code, "node_modules/deep/tool").returncode != 0
    ok(box.python(code, "node_modules/deep/plain"))
    alone = [
        {"name": name, "scope": ["node_modules/deep/tool"]} for name in ("fs.read", "fs.write")
    ]
    assert box.python(code, "node_modules/deep/tool", grant=alone).returncode == 1
    assert (box.project / "node_modules/deep/tool").read_text() == "old"


@pytest.mark.root_only
def test_files_keep_their_owner_under_root(box):
    os.chown(box.project, 61001, 61002)
    ok(box.sh("echo a >direct && echo b | portero call fs.write brokered"))
    for name in "direct", "brokered":
        made = (box.project / name).stat()
        assert (made.st_uid, made.st_gid) == (61001, 61002)


def test_inherited_streams_give_no_way_to_their_files(box):
    given, log = box.root / "input", box.root / "log"
    given.write_text("input")
    log.write_text("earlier\n")
    script = "cat; echo changed >/proc/self/fd/0; chmod 777 /proc/self/fd/1; : >/proc/self/fd/1"
    with open(given) as stdin, open(log, "a") as stdout:
        box.sh(script + "; echo ' later' >/dev/stdout", stdin=stdin, stdout=stdout)
    assert given.read_text() == "input"
    assert log.read_text() == "earlier\ninput later\n"
    assert not log.stat().st_mode & 0o111


def test_a_socket_given_as_stdin_becomes_a_pipe(box):
    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(server.getsockname()) as client, server.accept()[0] as peer:
            peer.sendall(b"line\n")
            shown = ok(box.sh("read x; echo $x; stat -Lc %F /dev/stdin", stdin=client))
    assert shown == "line\nfifo\n"


def test_streams_carry_everything_in_order(box):
    data = os.urandom(3_000_000)
    assert box.run("cat", input=data, binary=True).stdout == data
    script = f"{PORTERO} run -- sh -c 'for i in 1 2 3; do echo o$i; echo e$i >&2; done' 2>&1"
    assert ok(box.host("sh", "-c", script)).split() == "o1 e1 o2 e2 o3 e3".split()
    assert ok(box.host("sh", "-c", f"{PORTERO} run -- yes | head -n 1")) == "y\n"


@pytest.mark.parametrize("feed", ["cat list | {}", "{} <list"])
def test_input_that_the_command_never_reads_is_left(box, feed):
    box.write("list", "a\nb\nc\n")
    loop = f"while read x; do {PORTERO} run -- echo $x; done"
    assert ok(box.host("sh", "-c", feed.format(loop))) == "a\nb\nc\n"


@pytest.mark.parametrize("feed", ["cat list | {}", "{} <list"])
def test_input_that_the_command_read_is_gone(box, feed):
    box.write("list", "a\nb\nc\n")
    both = f"{{ {PORTERO} run -- sh -c 'read x; echo got $x'; cat; }}"
    assert ok(box.host("sh", "-c", feed.format(both))) == "got a\nb\nc\n"


@pytest.mark.parametrize("feed", ["cat data | {}", "{} <data"])
def test_a_command_that_enlarges_its_input_pipe_gets_all_of_it(box, feed):
    box.write("data", "x" * 20000)
    box.write("count.py", """import fcntl, select, sys
select.select([0], [], [])
fcntl.fcntl(0, fcntl.F_SETPIPE_SZ, 1 << 16)
ended = select.poll()
ended.register(0, 0)
ended.poll()
print(len(sys.stdin.read()))""")
    run = f"{PORTERO} run -- /usr/bin/python3 count.py"
    assert ok(box.host("sh", "-c", feed.format(run))) == "20000\n"


def test_a_run_ends_though_another_program_took_its_input(box):
    code = """import os, select, time
select.select([0], [], [])
print("offered", flush=True)
while not os.path.exists("taken"):
    time.sleep(0.02)
os.read(0, 1)"""
    reading, writing = os.pipe()
    with open(reading, "rb", 0) as shared, open(writing, "wb", 0) as feed:
        feed.write(b"ab")
        run = box.start("/usr/bin/python3", "-c", code, stdin=shared)
        assert run.stdout.readline() == "offered\n" and shared.read(2) == b"ab"
        box.write("taken")
        assert run.wait(20) == 0


@pytest.mark.parametrize("typed, advice", [
    ("run --profile my.json -- true", "--grant my.json"),
    ("run my.json -- true", "put --grant before it"),
    ("run --gant my.json -- true", "--help"),
    ("run -- portero run -- true", "the grant has no agent.run"),
])
def test_a_slip_in_the_command_line_is_explained(box, typed, advice):
    result = box.portero(*typed.split())
    assert result.returncode == 125 and advice in result.stderr


def test_the_host_is_out_of_sight(box):
    box.write("~/notes.txt", "private")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert (
            "refused"
            in box.python(f"import socket; socket.create_connection(('127.0.0.1', {port}))").stderr
        )
    inside = ok(box.sh(f"ls -A ~; ls {box.state} /etc/shadow 2>/dev/null; ls -d /proc/[0-9]*"))
    assert all(line.startswith("/proc/") for line in inside.split()) and len(inside.split()) <= 3


def test_status_fd_tells_the_start_and_the_exit(box):
    with open(box.root / "status", "w+") as status:
        flags = ["--status-fd", str(status.fileno())]
        box.sh("exit 3", flags=flags, pass_fds=[status.fileno()])
        status.seek(0)
        start, end = map(json.loads, status)
    assert start == {"event": "start", "run": box.records()[0]["run"]}
    assert end == {"event": "exit", "run": start["run"], "status": 3}


@pytest.mark.parametrize(
    "flags, says",
    [
        (["--grnat", "x"], "--grnat"),
        (["--grant", "absent.json"], "absent.json"),
        (["-C", "absent"], "absent"),
        (["--approval-timeout", "soon"], "soon"),
        (["--read", "/"], "cannot be granted"),
        (["--status-fd", "99"], "not open"),
    ],
)
def test_bad_options_run_nothing(box, flags, says):
    result = box.run("touch", "ran", flags=flags)
    assert result.returncode == 125 and says in result.stderr
    assert not (box.project / "ran").exists()


def test_the_time_limit_ends_the_run(box):
    result = box.run("sleep", "100", grant={"extends": "default", "limits": {"seconds": 1}})
    assert result.returncode == 124 and "limits.seconds" in result.stderr


def test_the_process_limit_holds(box):
    code = """
import os, signal
made = 0
try:
    while made < 100:
        if os.fork() == 0:
            signal.pause()
        made += 1
except BlockingIOError:
    pass
print(made)
"""
    assert ok(box.python(code, grant={"extends": "default", "limits": {"processes": 10}})) == "9\n"


def test_the_memory_limit_holds_or_stops_the_run(box):
    grant = {"extends": "default", "limits": {"memoryMiB": 64}}
    small = box.python("b'x' * (8 << 20); open('ran', 'w')", grant=grant)
    if small.returncode == 125 and os.geteuid() != 0:  # no cgroup was delegated to this user
        assert "limits.memoryMiB" in small.stderr and not (box.project / "ran").exists()
        return
    ok(small)
    large = box.python("b'x' * (256 << 20)", grant=grant)
    assert large.returncode == 137 and "limits.memoryMiB" in large.stderr


def test_the_limit_on_records_holds(box):
    grant = {"extends": "default", "limits": {"records": 5}}
    box.write("a", "x")
    script = "for i in $(seq 40); do portero call fs.read a; portero call x$i; : >f$i; done"
    result = box.sh(script + " 2>/dev/null", grant=grant)
    assert 1 <= len(result.stdout) <= 4
    kinds = [record["kind"] for record in box.records()]
    assert len(kinds) < 35 and kinds.count("gap") == 1


@pytest.mark.parametrize("victim", ["portero-broker", "portero-launche"])
def test_the_capsule_dies_with_its_broker_or_launcher(box, victim):
    run = box.start("sh", "-c", "echo up; read _; touch survived")
    assert run.stdout.readline() == "up\n"
    started = descendants(run.pid)
    os.kill([pid for pid in started if name_of(pid) == victim][-1], 9)
    assert run.wait() in (125, 137)
    wait_until(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in started))
    assert not (box.project / "survived").exists()
