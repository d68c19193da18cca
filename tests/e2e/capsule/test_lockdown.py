"""How each program in libexec/portero is confined, as the kernel reports it while it runs."""
import contextlib
import os
import socket
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest

import shared_host
from console import Console
from harness import BUILD, descendants, name_of, ok, wait_until
from person import answer, ending
from servers import StreamServer, free_port
from shared_host import status_of

host, program = shared_host.host, shared_host.program

SYSTEM = {"usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "dev", "proc"}
NETWORK_SETTINGS = {"hosts", "resolv.conf", "nsswitch.conf", "gai.conf", "ssl", "pki"}
CAPABILITIES = {"DAC_READ_SEARCH": 2, "KILL": 5, "SETGID": 6, "SETUID": 7}


@dataclass
class Role:
    scene: str  # the test below that looks at it
    unfiltered: str = ""  # why it has no system call filter
    privileged: str = ""  # why its capabilities are not checked
    keeps: tuple = ()  # the capabilities that it may hold
    sees: set = None  # in a worker's sandbox: what its root holds beside SYSTEM
    network: bool = False
    memory_mib: int = 0


ROLES = {
    "broker": Role("run"),
    "recorder": Role("run"),
    "tracer": Role("run"),
    "init": Role("run"),
    "proxy": Role("run", sees={"etc"}, network=True, memory_mib=1024),
    "mail": Role("run", sees={"etc"}, network=True, memory_mib=128),
    "db": Role("run", sees={"db"}, memory_mib=640),
    "pg": Role("run", sees={"etc"}, network=True, memory_mib=640),
    "sources": Role("run", memory_mib=512),
    "content": Role("run", sees=set(), memory_mib=1024),
    "extract": Role("run", sees=set(), memory_mib=512),
    "conversation": Role("model", sees=set(), memory_mib=1024),
    "backup": Role("git", sees=set(), memory_mib=1024),
    "launcher": Role(
        "run", unfiltered="every capsule descends from it, and would inherit its filter",
        privileged="it mounts and changes ids, in namespaces of its own"),
    "settings": Role("settings"),
    "sender": Role("sender", memory_mib=128),
    "vault": Role(
        "vault", unfiltered="it runs the user's password manager, which may need any call",
        privileged="that program runs with the user's own rights, and may be setuid"),
    "keyring": Role("vault"),
    "changes": Role("changes", unfiltered="it starts portero-patch, which installs its own",
                    privileged="it writes the caller's files, and gives root's their owners"),
    "patch": Role("changes"),
    "console": Role("console"),
    "inspect": Role("console", memory_mib=1024),
    "serve": Role("console", keeps=("DAC_READ_SEARCH",),
                  unfiltered="it starts the console's programs, which each install their own"),
    "query": Role("daemon"),
    "loader": Role("loader", memory_mib=1024),
    "daemon": Role("daemon", keeps=("SETGID", "SETUID", "KILL"),  # KILL in its sessions
                   unfiltered="every capsule descends from it, and would inherit its filter"),
}


def processes(roots, name):
    return [pid for root in roots for pid in [root, *descendants(root)]
            if name_of(pid) == f"portero-{name}"[:15] and status_of(pid)["State"][0] != "Z"]


def mounts_of(pid):
    """Maps each mount point to its options. Unlike /proc/PID/root, anyone may read this."""
    rows = [line.split() for line in Path(f"/proc/{pid}/mountinfo").read_text().splitlines()]
    return {row[4]: row[5].split(",") for row in rows}


def check_sandbox(pid, role):
    mounts = mounts_of(pid)
    assert {path.split("/")[1] for path in mounts if path != "/"} - SYSTEM == role.sees
    assert {path.split("/")[2] for path in mounts if path.startswith("/etc")} <= NETWORK_SETTINGS
    assert [path for path, options in mounts.items()
            if "rw" in options and not path.startswith(("/dev", "/proc"))] == []
    assert "0" not in status_of(pid)["Uid"] and len(status_of(pid)["NSpid"]) > 1
    networks = {os.stat(f"/proc/{whose}/net/tcp").st_ino for whose in (pid, "self")}
    assert (len(networks) == 1) == role.network


def check_memory(pid, most_mib):
    limits = [line[26:].split()[1] for line in Path(f"/proc/{pid}/limits").read_text().splitlines()
              if line.startswith(("Max data size", "Max address space"))]
    sanitized = int(status_of(pid)["VmSize"][0]) > 1 << 30  # by its shadow memory
    assert sanitized or str(most_mib << 20) in limits


def check(pid, role):
    """A program may still be starting, so it is given time to install its filter."""
    if not role.unfiltered:
        inherited = int(status_of(os.getpid())["Seccomp_filters"][0])
        wait_until(lambda: int(status_of(pid)["Seccomp_filters"][0]) > inherited, "its filter")
    status = status_of(pid)
    for task in [] if role.unfiltered else Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has ended
            thread = status_of(task.name)
            assert all(thread[field] == status[field]
                       for field in ("Seccomp_filters", "CapPrm", "NoNewPrivs"))
    assert "Max core file size 0 0" in " ".join(Path(f"/proc/{pid}/limits").read_text().split())
    if not role.privileged:
        allowed = sum(1 << CAPABILITIES[name] for name in role.keeps)
        assert int(status["CapPrm"][0], 16) & ~allowed == 0 and status["NoNewPrivs"] == ["1"]
    # The launcher also forks a reader of git's settings, whose filter lets it open nothing.
    is_fork = b"portero-launcher" in Path(f"/proc/{pid}/cmdline").read_bytes()
    if role.sees is not None and not is_fork:
        check_sandbox(pid, role)
    if role.memory_mib:
        check_memory(pid, role.memory_mib)


def check_scene(scene, *roots):
    for name, role in ROLES.items():
        if role.scene == scene:
            for pid in wait_until(lambda: processes(roots, name), f"portero-{name}"):
                print("checking", name)
                check(pid, role)


def start_alone(box, name, connection):
    """For a program that lives for one request: starts it with its socket, as its parent does."""
    path = BUILD / "libexec" / "portero" / f"portero-{name}"
    return box.spawn("sh", "-c", 'exec "$0" 3<&0', path, stdin=connection).pid


def test_every_program_has_a_row():
    programs = {path.name for path in (BUILD / "libexec" / "portero").iterdir()}
    assert programs == {f"portero-{name}" for name in ROLES}
    assert all(f"test_the_programs_of_{role.scene}" in globals() for role in ROLES.values())


def test_the_programs_of_run(box):
    box.write("note", "%PDF-1.4 is something to extract and to attribute")
    box.write("data/crm.sqlite")
    done = threading.Event()
    with StreamServer(lambda connection: done.wait(60)) as silent:
        agent = box.start("sh", "-c", """
            cat note; portero call x; curl -s http://example.com
            portero call db.query crm 'SELECT 1'; portero call db.query down 'SELECT 1'
            portero call mail.send ana@example.com Hi </dev/null
        """, grant=[{"name": "fs.read", "scope": ["note"]},
                    {"name": "db.query", "databases": {
                        "crm": "data/crm.sqlite",
                        "down": f"postgresql://app@localhost:{free_port()}/crm"}},
                    {"name": "mail.send", "smtp": f"smtp://localhost:{silent.port}"}])
        answer(box, agent)
        wait_until(lambda: silent.connections, "the mail worker")
        check_scene("run", agent.pid)
        done.set()
        ending(agent)


def test_the_programs_of_model(box):
    agent = box.start("sh", "-c", "curl -sd {} http://example.com/v1/messages; read _",
                      grant=[{"name": "web.request", "allowlist": ["example.com"],
                              "requiresHumanApproval": False}],
                      flags=["--connect-to", f"::127.0.0.1:{free_port()}"])
    check_scene("model", agent.pid)
    ending(agent)


def test_the_programs_of_settings(box):
    path = BUILD / "libexec" / "portero" / "portero-settings"
    check_scene("settings", box.spawn(path, "servers", stdin=subprocess.PIPE).pid)


def test_the_programs_of_sender(box):
    ok(box.run("true"))
    with StreamServer(lambda connection: connection.makefile("rb").read()) as silent:
        feed = box.spawn(BUILD / "bin" / "portero", "export", "--format", "ocsf",
                         "--to", f"http://127.0.0.1:{silent.port}")
        check_scene("sender", feed.pid)


def test_the_programs_of_git(box):
    ok(box.host("git", "init", "-q"))
    agent = box.start("sh", "-c", "git config user.name Ana; echo set; read _")
    assert agent.stdout.readline() == "set\n"
    check_scene("git", agent.pid)
    ending(agent)


def test_the_programs_of_vault(box):
    ok(box.portero("secret", "set", "api", "--host", "example.com", "--env", "KEY",
                   "--command", f"touch {box.root}/asked; exec sleep 60"))
    agent = box.start("curl", "-s", "https://example.com/",
                      grant=[{"name": "web.get", "allowlist": ["example.com"], "secret": "api"}],
                      flags=["--connect-to", f"::127.0.0.1:{free_port()}"])
    wait_until((box.root / "asked").exists, "the command")
    check_scene("vault", agent.pid)
    agent.terminate()
    agent.wait()


def test_the_programs_of_changes(box):
    """Nobody reads the patch, so both wait."""
    ok(box.sh("seq 100000 >long"))
    diff = box.spawn(BUILD / "bin" / "portero", "diff")
    assert diff.stdout.readline().startswith("diff")
    check_scene("changes", diff.pid)


def test_the_programs_of_console(box):
    ok(box.run("true"))
    console = Console(box)
    console.ok("/api/runs")
    ours, theirs = socket.socketpair()
    with ours, theirs:
        check_scene("console", console.process.pid, start_alone(box, "inspect", theirs))


@pytest.mark.root_only
def test_the_programs_of_loader(host):
    """At the point where it waits for the caller's own grant."""
    def field(number, value):
        return bytes([number << 3 | 2, len(value)]) + value

    terms = field(5, b"%d" % shared_host.STAFF) + field(9, bytes(host.profiles))
    terms += b"\x50\xb5\xe4\x03"  # spare_uid 62005
    load = b"".join(map(field, range(1, 6), [terms, b"work", b"/work", b"/home/ana", b"/state"]))
    load += b"\x30\x01"  # narrowed
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(len(load).to_bytes(4, "big") + load)
        loader = start_alone(host.box, "loader", theirs)
        check_scene("loader", loader)
        assert set(status_of(loader)["Uid"]) == {"62005"}


@pytest.mark.root_only
def test_the_programs_of_daemon(host):
    auditor = host.start().auditor
    auditor.spawn(host.program, "log", "--system", "--follow")
    check_scene("daemon", host.daemon.pid)
