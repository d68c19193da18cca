"""The Node package: in a capsule, on the host, and installed by npm. NODE names another Node."""
import json
import os
import re
import shutil
import sqlite3
from pathlib import Path

import pytest

from client_helpers import DOCS, EXAMPLES, files, outbox
from harness import BUILD, SOURCE, ok, wait_until
from person import answer, ending, next_question, outcomes, say, waiting
from servers import StreamServer, WebServer

NODE = os.environ.get("NODE", "node")
SCRIPTS = Path(__file__).parent / "node"
INSIDE = [NODE, "-e", (SCRIPTS / "inside.js").read_text()]
OUTLIVE = """child_process.spawnSync(process.execPath, process.argv.slice(1), {stdio: "inherit"});
             process.stdin.once("data", () => process.exit())"""
TYPES = "capsule/client/node/index.d.ts"
LINTERS = SOURCE / "build/obj/lint/node_modules"


def inside(box, *check, **options):
    assert ok(box.run(*INSIDE, *check, **options)) == "done\n"


def test_files(box):
    box.write(b"in/\xff".decode(errors="surrogateescape"), "odd")
    box.write("in/sub/b.txt")
    box.write("private/p", "private")
    inside(box, "files", grant=files(box) + [
        {"name": "fs.read", "scope": ["private/"], "private": True}])
    assert (box.project / "drop/y").read_text() == "é"
    assert (box.project / "drop/z").read_bytes() == bytes(range(256)) * 8192


def test_large_files_stream(box):
    inside(box, "streams", grant=files(box))


def test_web_and_connections(box):
    def cut_short(exchange):
        exchange.begin()
        exchange.chunk("half")
        exchange.hang_up()

    other = "other.example.com"
    with WebServer(tls=True) as site, StreamServer() as echo:
        site.routes.update({"/old": (302, {"Location": "new"}, "moved"), "/new": '{"a": "é"}',
                            "/latin": (200, {"Content-Type": "text/plain;charset=latin1"}, b"\xe9"),
                            "/other": (302, {"Location": f"https://{other}/there"}, ""),
                            "/away": (302, {"Location": "https://refused.example.com/"}, ""),
                            "/cut": cut_short, "/notes": (201, {}, "")})
        target = f"127.0.0.1:{echo.port}"
        inside(box, "web", f"https://{DOCS}", target, flags=site.flags(DOCS, other), grant=[
            {"name": "web.get", "allowlist": [DOCS, other]},
            {"name": "web.request", "allowlist": [f"{DOCS}/notes"], "methods": ["POST"],
             "requiresHumanApproval": False},
            {"name": "net.connect", "allowlist": [target]}])
    assert [seen.body for seen in site.requests if seen.method != "GET"] == [
        "é".encode(), bytes(range(256)) * 3 * 4096]
    assert "/there" in [seen.path for seen in site.requests]
    assert [seen.path for seen in site.requests if seen.headers.get("X-Mine")] == [
        "/old", "/new", "/other"]


def test_commands_rows_and_servers(box):
    with sqlite3.connect(box.project / "crm.sqlite") as database:
        database.execute("CREATE TABLE people (id, name, photo)")
    databases = {"crm": "crm.sqlite"}
    server = (SOURCE / "tests/e2e/support/mcp_stand_in.py").read_text()
    inside(box, "tools", grant=[
        {"name": "terminal.run", "allowlist": [["sh", "-c", "*"]]},
        {"name": "db.query", "databases": databases}, {"name": "db.write", "databases": databases},
        {"name": "mcp.own", "allowlist": ["echo"], "grant": {"runtime": ["server.py"], "tools": []},
         "command": ["/usr/bin/python3", str(box.write("server.py", server))]}])


def test_sub_agents(box):
    inside(box, "delegation", grant={"agent": "lead", "env": ["WORD"],
                                     "tools": files(box) + [{"name": "agent.run"}]})
    assert box.attempts("--agent", "reader", "--arg", "in/a.txt")


def test_a_call_waits_for_a_person_and_can_be_withdrawn(box):
    grant = [{"name": "mail.send"}, {"name": "web.request", "allowlist": [DOCS]}]
    with WebServer(tls=True) as site:
        agent = box.start(NODE, "-e", OUTLIVE, "--", *INSIDE[1:], "approvals",
                          flags=site.flags(DOCS), grant=grant)

        def withdraws(subject):
            assert next_question(box, agent)["request"]["subject"] == subject
            say(agent)
            wait_until(lambda: not waiting(box), "the withdrawal")
            say(agent)

        withdraws("Aborted")
        ok(box.portero("reject", "--reason", "ask Eva", next_question(box, agent)["id"]))
        answer(box, agent)
        withdraws("Orphaned")
        assert ending(agent)[0] == 0 and not site.requests
    assert outcomes(box, "mail.send")[1::2] == ["expired", "approved", "expired"]
    assert len(outbox(box)) == 1


def test_runs_from_the_host(box):
    (box.root / "tmp").mkdir()
    env = {"NODE_PATH": str(BUILD / "lib/portero/node"), "TMPDIR": str(box.root / "tmp")}
    assert ok(box.host(NODE, SCRIPTS / "host.mjs", env=env)) == "done\n"
    assert len(outbox(box)) == 2


@pytest.mark.npm
@pytest.mark.root_only  # the ordinary user's copy of the build has no tsc
def test_it_installs_offline_and_the_example_compiles_and_runs(box):
    def npm(*words, cwd):
        return ok(box.host("npm", *words, "--offline", "--no-audit", "--no-update-notifier",
                           cwd=cwd))

    checkout, from_git = box.root / "checkout", box.root / "from-git"
    shutil.copytree(SOURCE / "capsule/client", checkout / "capsule/client")
    shutil.copy(SOURCE / "package.json", checkout)
    ok(box.host("sh", "-c", "git init -q && git add . && "
                "git -c user.name=Ana -c user.email=ana@example.com commit -qm all", cwd=checkout))
    box.write(from_git / "package.json", "{}")
    npm("install", f"git+file://{checkout}", cwd=from_git)
    box.write("package.json", "{}")
    npm("install", checkout / npm("pack", cwd=checkout).strip(), cwd=box.project)
    ok(box.host("diff", "-r", from_git / "node_modules/portero", "node_modules/portero"))
    version = json.loads((box.project / "node_modules/portero/package.json").read_text())["version"]
    assert ok(box.portero("--version")) == f"portero {version}\n"

    shutil.copy(EXAMPLES / "embed.mts", box.project)
    box.write("types.cts", """import portero = require('portero');
        export const text: Promise<string> = portero.readFile('a', 'utf8');
        // @ts-expect-error: without an encoding it gives bytes
        export const bytes: Promise<string> = portero.readFile('a');""")
    ok(box.host(NODE, LINTERS / "typescript/bin/tsc", "--strict", "--module", "node16", "--lib",
                "es2022", "--skipLibCheck", "--typeRoots", LINTERS / "@types", "--types", "node",
                "embed.mts", "types.cts"))
    declared = re.findall(r"^export (?:function|class) (\w+)",
                          (box.project / "node_modules/portero" / TYPES).read_text(), re.MULTILINE)
    box.write("names.mjs", f"import {{ {', '.join(set(declared))} }} from 'portero';")
    assert declared and ok(box.host(NODE, "names.mjs")) == ""
    env = {"PATH": f"{BUILD}/bin:{box.env['PATH']}"}
    box.write("tickets/1.txt", "ana@example.com\nIt does not work.\n")
    assert ok(box.host(NODE, "embed.mjs", env=env)) == "sent\n[ 'pending', 'approved' ]\n"
    box.write("tickets/1.txt", "eve@example.com\n")
    output = ok(box.host(NODE, "embed.mjs", env=env))
    assert "refused: mail.send rejected" in output and "it: write only to customers" in output
