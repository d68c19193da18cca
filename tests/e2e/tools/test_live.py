"""A person and a live run: `portero allow`, `portero exec`, and `ask` for ordinary programs."""
import json
import os
import signal
import socket
import struct

import pytest

import shared_host
from harness import PORTERO, TIMEOUT, ok, wait_until
from person import answer, ending, next_question, waiting
from servers import StreamServer, WebServer, echo, free_port
from stalls import commit_waiting, store_locked

host, program = shared_host.host, shared_host.program
ASKS = {"extends": "default", "ask": ["fs.read", "fs.write", "net.connect"]}
DIAL = ("python3 -c 'import socket; s = socket.create_connection((\"%s\", %d)); "
        "s.send(b\"hi\"); print(s.recv(9).decode())'")


class Shell:
    """A live run whose agent is a shell that the test types into."""

    def __init__(self, box, **options):
        self.agent = box.start("sh", **options)
        self.run = self("echo $PORTERO_RUN")[1]

    def begin(self, line):
        self.agent.stdin.write(f"({line}) 2>&1 </dev/null; echo \"@$?\"\n")
        self.agent.stdin.flush()

    def result(self):
        text = ""
        while "@" not in text:
            text += (line := self.agent.stdout.readline())
            assert line, self.agent.communicate()
        output, status = text.rsplit("@", 1)
        return int(status), output.strip()

    def __call__(self, line):
        self.begin(line)
        return self.result()


def of_kind(box, kind):
    return box.records("--kind", kind)


def test_allow_mounts_a_path_and_the_record_says_who_did(box):
    box.write("~/lib/f", "text")
    box.write("~/lib/.env", "hidden")
    box.write("~/out/old")
    shell = Shell(box)
    assert shell("cat ~/lib/f")[0] and shell("echo new > ~/out/g")[0]
    ok(box.portero("allow", shell.run, "--read", "~/lib", "--write", box.home / "out"))
    assert shell("cat ~/lib/f") == shell("portero call fs.read ~/lib/f") == (0, "text")
    assert shell("echo new > ~/out/g")[0] == 0 and (box.home / "out/g").read_text() == "new\n"
    assert shell("echo more | portero call fs.write ~/out/h")[0] == 0
    assert (box.home / "out/h").read_text() == "more\n"
    assert shell("echo x > ~/lib/f")[0] and "hidden" not in shell("cat ~/lib/.env")[1].split()[:1]
    assert "already" in ok(box.portero("allow", "--read", "~/lib/f"))
    ok(box.portero("allow", "--write", "~/lib"))
    assert shell("echo x > ~/lib/f")[0] == 0
    ending(shell.agent)

    added = of_kind(box, "allow")
    assert [(r["tool"], os.path.basename(r["target"])) for r in added] == [
        ("fs.read", "lib"), ("fs.read", "out"), ("fs.write", "out"), ("fs.write", "lib")]
    assert all(f"uid {os.getuid()}" in record["approver"] for record in added)
    after = [a for a in box.attempts("--refused") if a["time"] > added[0]["time"]]
    assert [os.path.basename(attempt["target"]) for attempt in after] == ["f", ".env"]
    assert not list(box.state.glob("allow-*"))
    ok(box.portero("verify"))


def test_allow_gives_a_host_its_name_and_listener(box):
    with StreamServer(echo) as local, StreamServer(echo) as far, \
            WebServer(tls=True, default=(200, {}, "page")) as web:
        flags = [*web.flags("example.com"),
                 "--connect-to", f"db.example.com:5432:127.0.0.1:{far.port}"]
        shell = Shell(box, flags=flags)
        lines = {DIAL % ("localhost", local.port): "hi", DIAL % ("db.example.com", 5432): "hi",
                 "curl -sf https://example.com/": "page",
                 "curl -sf --noproxy '*' https://example.com/": "page"}
        assert all(shell(line)[0] for line in lines)
        ok(box.portero("allow", "--web", "example.com", "--connect", f"localhost:{local.port}",
                       "--connect", "db.example.com:5432"))
        assert [shell(line) for line in lines] == [(0, text) for text in lines.values()]
        assert shell("curl -sf -d x https://example.com/")[0]
        assert shell(DIAL % ("db.example.com", 5433))[0]
        ok(box.portero("revoke", shell.run, "net.connect"))
        assert shell(DIAL % ("localhost", local.port))[1] != "hi"


def test_allow_lifts_nothing_and_a_refusal_changes_nothing(box):
    for name in ("~/lib/f", "~/.ssh/id", "~/denied/f", "~/mail/f", ".git/hooks/x", ".git/config"):
        box.write(name, "text")
    (box.project / "link").symlink_to(box.home / "lib")
    shell = Shell(box, grant={
        "extends": "default", "never": ["net.connect"], "deny": ["~/denied"],
        "tools": [{"name": "fs.read", "scope": ["~/mail"], "private": True},
                  {"name": "web.get", "allowlist": ["*.example.com"],
                   "except": ["admin.example.com"]}]})
    for flag, value, why in [
            ("--read", "~/.ssh", "built-in"), ("--read", "~/denied/f", "deny"),
            ("--write", ".git/hooks", "built-in"), ("--read", box.state, "state folder"),
            ("--connect", "example.com:22", "never"), ("--web", "admin.example.com", "except"),
            ("--read", "~/mail", "private"), ("--write", "~/mail", "private"),
            ("--read", "link", "through a link"), ("--read", "~/absent", "No such file"),
            ("--read", "/sys", "cannot be granted"), ("--web", "*.example.org", "one host"),
            ("--connect", "example.com", "port")]:
        refused = box.portero("allow", "--read", "~/lib", flag, value)
        assert refused.returncode == 1 and why in refused.stderr, (value, refused.stderr)
    assert "capsule" in shell("portero allow last --read /usr")[1]
    assert "capsule" in shell("portero exec last -- true")[1]
    assert shell("cat ~/lib/f")[0] and not of_kind(box, "allow")
    ok(box.portero("revoke", shell.run, "fs.write"))
    assert "revoked" in box.portero("allow", "--write", "~/lib").stderr
    ok(box.portero("allow", "--read", "~"))
    assert shell("cat ~/lib/f") == (0, "text")
    assert "text" not in shell("cat ~/mail/f ~/denied/f ~/.ssh/id")[1]


def test_the_launcher_does_not_widen_on_the_word_of_the_broker(box):
    path = bytes(box.write("~/f", "text"))
    shell = Shell(box)
    allow = b"\x0a\x07fs.read\x12" + bytes([len(path)]) + path
    request = b"\x08\x01\x42" + bytes([len(allow)]) + allow
    live = os.open(box.state / "live", os.O_RDONLY)
    with socket.socket(socket.AF_UNIX) as operator:
        operator.connect(f"/proc/self/fd/{live}/{shell.run}.sock")
        socket.send_fds(operator, [struct.pack(">I", len(request)) + request], [live])
        assert b"did not ask" in operator.recv(4096)
    os.close(live)
    assert shell("cat ~/f")[0]
    ok(box.portero("allow", "--read", "~/f"))
    assert shell("cat ~/f") == (0, "text")


def test_exec_has_the_rights_of_the_capsule_and_no_more(box):
    box.write("~/private", "text")
    shell = Shell(box, grant={"extends": "default", "limits": {"processes": 64}})
    facts = ("grep -E '^(Uid|Cap|NoNewPrivs|Seccomp|Umask)' /proc/self/status; pwd; ulimit -a; "
             "readlink /proc/self/ns/*; cat /proc/self/cgroup; env | sort; ls /proc/self/fd")
    with open(box.home / "private", encoding="utf-8") as held:
        inside = box.portero("exec", shell.run, "--", "sh", "-c", facts, pass_fds=[held.fileno()],
                             env={"TOKEN": "made-up"})
    assert ok(inside).strip() == shell(facts)[1]
    with open(box.home / "private", encoding="utf-8") as held:
        assert ok(box.portero("exec", "--", "readlink", "/dev/fd/0", stdin=held)).startswith("pipe")
    done = box.portero("exec", "--", "sh", "-c", "cat >/tmp/f; cat ~/private; exit 7", input="in")
    assert done.returncode == 7 and "No such file" in done.stderr
    assert shell("cat /tmp/f") == (0, "in")
    assert box.portero("exec", "--", "absent").returncode == 127
    assert ok(box.portero("exec", "--", "sh", "-c", "sleep 1000 & echo left")) == "left\n"
    ending(shell.agent)
    assert of_kind(box, "exec")[-2]["arg"] == "absent"
    assert f"uid {os.getuid()}" in of_kind(box, "exec")[0]["approver"]
    assert str(box.home / "private") in [attempt["target"] for attempt in box.attempts("--refused")]
    assert box.portero("exec", "--", "true").returncode == 125


def test_exec_takes_signals_and_ends_with_its_caller_or_the_run(box):
    shell = Shell(box)

    def started():
        made = box.spawn(PORTERO, "exec", "--", "sh", "-c", "echo $$; exec sleep 1000")
        return made, int(made.stdout.readline())
    first, _ = started()
    first.terminate()
    assert first.wait(TIMEOUT) == 128 + signal.SIGTERM
    second, pid = started()
    second.kill()
    wait_until(lambda: shell(f"kill -0 {pid}")[0])
    third, _ = started()
    assert ending(shell.agent)[0] == 0 and third.wait(TIMEOUT) == 128 + signal.SIGKILL


def test_ordinary_programs_wait_for_the_person(box):
    for name in ("~/lib/f", "~/lib/g", "~/out/old", "~/list/name"):
        box.write(name, "text")
    with StreamServer(echo) as local, StreamServer(echo) as other:
        shell = Shell(box, grant=ASKS,
                      flags=["--connect-to", f"db.example.com:5432:127.0.0.1:{other.port}"])
        for line, adds, output in [
                ("cat ~/lib/f", f"fs.read {box.home}/lib/f", "text"),
                ("ls ~/list", f"fs.read {box.home}/list and all in it", "name"),
                ("echo x > ~/out/new", f"fs.read and fs.write {box.home}/out and all in it", ""),
                ("echo x >> ~/lib/f", f"fs.write {box.home}/lib/f", ""),
                (DIAL % ("localhost", local.port), f"net.connect localhost:{local.port}", "hi"),
                (DIAL % ("db.example.com", 5432), "net.connect db.example.com:5432", "hi")]:
            shell.begin(line)
            assert answer(box, shell.agent)["request"]["adds"] == adds
            assert shell.result() == shell(line) == (0, output)
        for line in ("cat ~/lib/g", DIAL % ("localhost", other.port)):
            shell.begin(line)
            answer(box, shell.agent, "reject")
            assert shell.result()[0] and shell(line)[0]
    ending(shell.agent)
    assert (box.home / "out/new").read_text() == "x\n"
    answered = [(a["outcome"], a["via"]) for a in box.attempts() if "approver" in a]
    assert answered == [("approved", "witness")] * 6 + [("rejected", "witness")] * 2
    assert {a["outcome"] for a in box.attempts("--refused") if "probe" not in a} == {"rejected"}


def test_nothing_is_mounted_before_its_approval_is_on_disk(box):
    box.write("~/lib/f", "text")
    shell = Shell(box, grant=ASKS)
    shell("cat ~/lib/f >/tmp/out 2>&1 &")
    question = next_question(box, shell.agent)
    with store_locked(box):
        approved = box.portero("approve", question["id"])
        assert ok(approved) and "still waiting for the store" in approved.stderr
        assert shell("test -e ~/lib/f || test -s /tmp/out")[0]
    wait_until(lambda: shell("cat /tmp/out") == (0, "text"))


def test_a_revocation_beats_an_addition_that_is_being_recorded(box):
    box.write("~/lib/f", "text")
    shell = Shell(box, flags=["--read", "~/lib"])
    assert box.records()
    with store_locked(box):
        with commit_waiting(shell.agent):
            allow = box.spawn(PORTERO, "allow", shell.run, "--write", "~/lib")
        assert "still waiting for the store" in box.portero("revoke", shell.run, "fs.write").stderr
    assert "revoked meanwhile" in ending(allow)[2] and shell("echo x > ~/lib/f")[0]
    ending(shell.agent)
    assert box.records("--kind", "result")[0]["ref"] == of_kind(box, "allow")[0]["seq"]


def test_psql_waits_for_the_person(box):
    def refuse(connection):
        connection.recv(4096)
        fields = b"SFATAL\0Mreached the host\0\0"
        connection.sendall(b"E" + struct.pack(">I", len(fields) + 4) + fields)
    with StreamServer(refuse) as server:
        agent = box.start("psql", "-h", "localhost", "-p", str(server.port), "sslmode=disable",
                          grant=ASKS)
        assert answer(box, agent)["arg"] == f"localhost:{server.port}"
        assert "reached the host" in ending(agent)[2]


def test_an_added_folder_is_undone_and_does_not_get_around_a_stage(box):
    old = box.write("~/out/f", "old")
    shell = Shell(box)
    ok(box.portero("allow", "--write", "~/out"))
    assert shell("echo new > ~/out/f")[0] == 0 and ending(shell.agent)[0] == 0
    ok(box.portero("undo"))
    shell = Shell(box, flags=["--stage"])
    assert box.portero("allow", "--write", "~/out").returncode == 1
    assert shell("cat ~/out/f")[0] and shell("echo new > ~/out/f")[0]
    ok(box.portero("allow", "--read", "~/out"))
    assert shell("cat ~/out/f") == (0, "old") and old.read_text() == "old"


def test_routine_probes_ask_nothing_and_a_killed_program_withdraws(box):
    for name in ("~/.gitconfig", "~/.bashrc", "~/.config/git/ignore", "~/.ssh/id", "~/f"):
        box.write(name)
    shell = Shell(box, grant=ASKS)
    own = ("python3 -c 'import socket; s = socket.create_server((\"127.0.0.1\", 0)); "
           "socket.create_connection(s.getsockname())'")
    assert shell(f"git init -q && git status && bash -ic true && {own}")[0] == 0
    assert shell("cat ~/absent ~/.ssh/id; " + DIAL % ("localhost", free_port()))[0]
    assert not box.attempts("--outcome", "pending")
    shell("cat ~/f >/dev/null 2>&1 & echo $! > /tmp/pid")
    next_question(box, shell.agent)
    shell("kill $(cat /tmp/pid)")
    wait_until(lambda: not waiting(box))
    shell("cat ~/f >/dev/null 2>&1 &")
    next_question(box, shell.agent)
    assert ending(shell.agent)[0] == 0
    assert len(box.attempts("--outcome", "expired")) == 2


@pytest.mark.parametrize("text", [
    None, '\ufeff// "tools": [\n{"agent": "tools", /* { */ "extends": "default"}',
    '{"extends": "default", "tools": [ // mine\n {"name": "web.get", "allowlist": ["a.test"]}]}'])
def test_what_was_allowed_can_be_saved_to_a_grant(box, text):
    box.write("~/lib/f", "text")
    box.write("~/out/old")
    saved = box.root / "saved.json"
    if text:
        saved.write_text(text)
    shell = Shell(box, grant=ASKS)
    shell.begin("echo x > ~/out/new")
    question = next_question(box, shell.agent)["id"]
    assert box.portero("approve", "--save", box.home / "lib/f", question).returncode == 1
    ok(box.portero("approve", "--save", saved, question))
    for _ in range(2):
        ok(box.portero("allow", "--read", "~/lib", "--web", "example.com", "--save", saved))
    assert saved.read_text().count("~/lib") == saved.read_text().count("example.com") == 1
    assert not text or ("/* { */" in saved.read_text() or "// mine" in saved.read_text())
    assert ok(box.sh("cat ~/lib/f && rm ~/out/new", flags=["--grant", saved])) == "text"


@pytest.mark.root_only
def test_under_the_system_broker_the_profile_is_the_limit(host):
    ana = host.ana
    for name in ("lib/f", "other/f", "third/f"):
        ana.write(f"~/{name}", "text")
    wide = [*shared_host.FILES, {"name": "fs.read", "scope": [str(ana.home / "lib")]}]
    host.profile("work", wide, ask=["fs.read"])
    host.start()
    shell = Shell(ana, grant={"agent": "work", "tools": shared_host.FILES, "ask": ["fs.read"]})
    assert "beyond the system profile" in ana.portero("allow", "--read", ana.home / "other").stderr
    assert "beyond the system profile" in ana.portero("allow", "--web", "example.com").stderr
    assert "beyond the system profile" in ana.portero("allow", "--write", ana.home / "lib").stderr
    for other in (host.ben, host.approver):
        assert other.portero("exec", shell.run, "--", "true").returncode == 125
        assert other.portero("allow", shell.run, "--web", "example.com").returncode == 1
    ok(ana.portero("allow", "--read", ana.home / "lib"))
    inside = ana.portero("exec", "--", "sh", "-c", f"id -u; cat {ana.home}/lib/f")
    assert ok(inside) == "62001\ntext"

    shell.begin(f"cat {ana.home}/other/f")
    answer(host.approver, shell.agent)
    assert shell.result() == (0, "text")
    assert [record["approver"] for record in of_kind(ana, "allow") + of_kind(ana, "exec")] == [
        "uid 62001"] * 2
    assert json.loads(ok(ana.portero("log", "--json", "--kind", "allow")))["tool"] == "fs.read"
