"""Every tool at every moment under `revoke`, and the moments that only the private mark has.
tests/unit/test_attempt.c holds the whole table against the core alone."""
import shutil
import socket
import sqlite3
import threading
from contextlib import ExitStack

import pytest

from harness import SOURCE, TIMEOUT, ok, wait_until
from model_api import store
from person import answer, ending, next_question, outbox, outcomes, say
from servers import StreamServer, WebServer, echo, free_port
from stalls import commit_waiting, run_id, store_locked

DOCS = "docs.example.com"
FREELY = {"requiresHumanApproval": False}


class Scene:
    """For each tool: its entry, a command that uses it, and whether that had its effect."""

    def __init__(self, box, stack):
        self.site = stack.enter_context(WebServer(tls=True, default="the page\n"))
        self.echo = stack.enter_context(StreamServer(lambda peer: peer.sendall(b"the stream\n")))
        self.port = free_port()
        target = f"127.0.0.1:{self.echo.port}"
        box.write("in/the-name", "the file\n")
        (box.project / "out").mkdir()
        self.rows = sqlite3.connect(box.write("db/crm"))
        self.rows.executescript("CREATE TABLE t (a); INSERT INTO t VALUES ('the row')")
        server = shutil.copy(SOURCE / "tests/e2e/support/mcp_stand_in.py", box.root)
        database = {"databases": {"crm": "db/crm"}}
        self.tools = {
            "fs.read": ({"scope": ["in"]}, "in/the-name", lambda out: "the file" in out),
            "fs.list": ({"scope": ["in"]}, "in", lambda out: out.startswith("the-name")),
            "fs.write": ({"scope": ["out"]}, "out/f", lambda _: (box.project / "out/f").exists()),
            "web.get": ({"allowlist": [DOCS]}, f"https://{DOCS}/", lambda _: self.site.requests),
            "web.request": ({"allowlist": [DOCS]}, f"POST https://{DOCS}/",
                            lambda _: self.site.requests),
            "net.connect": ({"allowlist": [target]}, target, lambda out: "the stream" in out),
            "mail.send": ({}, "ana@example.com Hello", lambda _: outbox(box)),
            "terminal.run": ({"allowlist": [["echo", "*"]]}, "echo ran",
                             lambda out: out == "ran\n"),
            "db.query": (database, "crm 'SELECT a FROM t'", lambda out: "the row" in out),
            "db.write": (database, "crm 'DELETE FROM t'",
                         lambda _: not self.rows.execute("SELECT a FROM t").fetchall()),
            "mcp.demo": ({"command": ["/usr/bin/python3", server], "allowlist": ["seen"],
                          "grant": {"runtime": [server]}}, "seen", lambda out: "pid" in out),
        }

    def start(self, box, tool, **keys):
        entry, arguments, self.had_effect = self.tools[tool]
        tools = [{"name": tool, **entry, **keys}, {"name": "net.listen", "ports": [self.port]}]
        script = f"echo up; read _; portero call {tool} {arguments} </dev/null"
        agent = box.start("sh", "-c", script, grant={"tools": tools, "witness": "off"},
                          flags=self.site.flags(DOCS))
        assert agent.stdout.readline() == "up\n"
        return agent


@pytest.fixture
def scene(box):
    with ExitStack() as stack:
        yield Scene(box, stack)


TOOLS = ("fs.read fs.list fs.write web.get web.request net.connect mail.send terminal.run db.query "
         "db.write mcp.demo").split()


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("revoked", [True, False], ids=["revoked", "another is revoked"])
def test_a_call_that_is_being_recorded(box, scene, tool, revoked):
    is_mail = tool == "mail.send"  # which always needs a person, whose answer is then recorded
    agent = scene.start(box, tool, requiresHumanApproval=is_mail)
    if is_mail:
        say(agent)
        next_question(box, agent)
    with store_locked(box):
        with commit_waiting(agent):
            answer(box, agent) if is_mail else say(agent)
        ok(box.portero("revoke", run_id(box), tool if revoked else "net.listen"))
    status, out, errors = ending(agent)
    assert bool(scene.had_effect(out)) != revoked, (out, errors)
    assert (status, "revoked" in errors) == ((77, True) if revoked else (0, False)), errors


@pytest.mark.parametrize("tool", TOOLS)
def test_a_call_that_waits_for_a_person(box, scene, tool):
    agent = scene.start(box, tool, requiresHumanApproval=True)
    say(agent)
    question = next_question(box, agent)
    ok(box.portero("revoke", run_id(box), tool))
    assert box.portero("approve", question["id"]).returncode == 1
    status, out, _ = ending(agent)
    assert (status, outcomes(box, tool)) == (77, ["pending", "revoked"])
    assert not scene.had_effect(out)


@pytest.mark.parametrize("entry, tool, cut", [
    ("web.request", "web.request", True), ("web.request", "web.get", True),
    ("web.get", "web.get", True), ("web.get", "mail.send", False)])
def test_a_stream_ends_with_its_tool_or_with_the_entry_that_allowed_it(box, entry, tool, cut):
    go_on = threading.Event()

    def stream(exchange):
        exchange.begin()
        exchange.chunk("first\n")
        go_on.wait(TIMEOUT)
        exchange.chunk("second\n")
        exchange.end()

    methods = {"methods": ["GET"]} if entry == "web.request" else {}
    with WebServer(tls=True, default=stream) as site:
        agent = box.start("curl", "-sN", f"https://{DOCS}/", flags=site.flags(DOCS), grant=[
            {"name": entry, "allowlist": [DOCS], **methods, **FREELY}, {"name": "mail.send"}])
        assert agent.stdout.readline() == "first\n"
        ok(box.portero("revoke", run_id(box), tool))
        go_on.set()
        assert agent.stdout.read() == ("" if cut else "second\n")


def test_an_open_drop_box_and_a_published_port_are_cut(box):
    port = free_port()
    code = f"""if True:
        import socket, subprocess, sys
        drop = subprocess.Popen("portero call fs.write out/f".split(), stdin=subprocess.PIPE)
        drop.stdin.write(b"before"), drop.stdin.flush()
        listener = socket.create_server(("127.0.0.1", {port}))
        print("up", flush=True)
        peer = listener.accept()[0]
        peer.sendall(b"hello"), input()
        drop.communicate(b"after")
        sys.exit(drop.returncode)"""
    (box.project / "out").mkdir()
    agent = box.start("/usr/bin/python3", "-c", code, grant=[
        {"name": "fs.write", "scope": ["out"]}, {"name": "net.listen", "ports": [port]}])
    assert agent.stdout.readline() == "up\n"
    with socket.create_connection(("127.0.0.1", port), TIMEOUT) as peer:
        assert peer.recv(5) == b"hello"
        written = box.project / "out/f"
        wait_until(lambda: written.exists() and written.read_text() == "before", "the first bytes")
        ok(box.portero("revoke", run_id(box)))
        with pytest.raises((ConnectionResetError, IndexError)):
            peer.recv(1)[0]
    say(agent)
    assert ending(agent)[0] != 0 and written.read_text() == "before"


@pytest.mark.parametrize("revoked", [True, False])
def test_a_key_is_never_sent_under_another_entry(box, revoked):
    key = store(box, "api", "--host", DOCS, "--env", "KEY")
    grant = [{"name": "web.get", "allowlist": [DOCS]},
             {"name": "web.request", "allowlist": [DOCS], "methods": ["GET"], "secret": "api"}]
    with WebServer(tls=True, default="fine\n") as site:
        agent = box.start("sh", "-c", f"curl -s https://{DOCS}/1; curl -s https://{DOCS}/2",
                          grant=grant, flags=site.flags(DOCS))
        if revoked:
            next_question(box, agent)
            ok(box.portero("revoke", run_id(box), "web.request"))
        else:
            answer(box, agent)
        answer(box, agent)
        ending(agent)
    sent = [(seen.path, key in str(seen.headers)) for seen in site.requests]
    assert sent == ([("/2", False)] if revoked else [("/1", True), ("/2", True)])


@pytest.mark.parametrize("trusted", [False, True])
def test_a_tunnel_that_is_being_recorded_meets_the_private_mark(box, trusted):
    code = """if True:
        import socket, struct, sys
        def field(number, data):
            return bytes([number << 3 | 2, len(data)]) + data
        def request(tool, *args):
            body = b"\\x08\\x01" + field(3, field(1, tool) + b"".join(field(2, a) for a in args))
            return struct.pack(">I", len(body)) + body
        broker = socket.socket(socket.AF_UNIX)
        broker.connect("/run/portero/broker.sock")
        broker.sendall(request(b"net.connect", sys.argv[1].encode()) +
                       request(b"db.query", b"db", b"SELECT 1"))
        replies = broker.makefile("rb")
        for _ in range(2):
            replies.read(struct.unpack(">I", replies.read(4))[0])"""
    box.write("patients/db")
    with StreamServer(echo) as server:
        target = f"127.0.0.1:{server.port}"
        ok(box.python(code, target, grant=[
            {"name": "fs.read", "scope": ["patients"], "private": True},
            {"name": "db.query", "databases": {"db": "patients/db"}},
            {"name": "net.connect", "allowlist": [target], "trusted": trusted}]))
    errors = [record.get("error", "") for record in box.records("--kind", "result")]
    assert ("private data was read before it was done" in errors) != trusted


def test_a_port_that_never_lists_is_not_published(box):
    port = free_port()
    with socket.create_server(("127.0.0.1", port)):
        grant = {"tools": [{"name": "net.listen", "ports": [port]}], "never": ["net.listen"]}
        result = box.run("true", grant=grant)
    assert (result.returncode, result.stderr) == (0, "")
