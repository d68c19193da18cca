"""libportero, the Python module, the wire protocol, the examples and the demo."""
import json
import re
import shutil
import sqlite3
import textwrap

import pytest

from client_helpers import DOCS, EXAMPLES, SUPPORT, files, outbox, outcomes
from harness import BUILD, PORTERO, SOURCE, ok
from servers import StreamServer, WebServer

PYTHON = "/usr/bin/python3"
ON_THE_HOST = {"PYTHONPATH": str(BUILD / "lib/portero/python"), "PYTHONDONTWRITEBYTECODE": "1"}
PRELUDE = """
import errno, os, pickle, portero, subprocess, sys
def raised(action, *args, **options):
    try:
        action(*args, **options)
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")
"""


def inside(box, code, *arguments, **options):
    return ok(box.python(PRELUDE + textwrap.dedent(code), *arguments, **options))


def test_header_manual_and_exported_symbols_agree(box):
    def declarations(text):
        found = re.findall(r"^[a-z].*\bportero_\w+\([^;]*;", text, re.MULTILINE)
        return {" ".join(declaration.split()) for declaration in found}

    header = declarations((BUILD / "include/portero.h").read_text())
    synopsis, prose = (SOURCE / "capsule/client/libportero.3").read_text().split(".SH DESCRIPTION")
    names = {re.search(r"(\w+)\(", declaration)[1] for declaration in header}
    symbols = ok(box.host("nm", "-D", BUILD / "lib/libportero.so.0"))
    assert declarations(synopsis) == header
    assert set(re.findall(r"portero_\w+", prose)) == names
    assert set(re.findall(r" [TDBR] (\w+)", symbols)) == names
    assert not re.search(r" U (_?exit|f?puts|(__)?f?printf(_chk)?|signal|sigaction)@", symbols)


def test_the_library_in_a_capsule(box):
    grant = files(box)
    shutil.copy(BUILD / "tests/client-probe", box.project / "in")
    version = ok(box.run("in/client-probe", grant=grant))
    assert "portero " + version == ok(box.portero("--version"))
    assert (box.project / "out/b.txt").read_bytes() == b"a\0ba\0b"


def test_the_library_on_the_host(box):
    grant = box.grant_file(files(box) + [{"name": "mail.send"}])
    send = "portero call mail.send ana@example.com"
    result = box.host(BUILD / "tests/client-probe", grant, f"touch out/new; {send} A; {send} B")
    assert ok(result) and "a person rejected it: --system" in result.stderr
    [rejected] = box.attempts("--outcome", "rejected")
    assert rejected["approver"].endswith(" for Ana") and len(outbox(box)) == 1


def test_the_c_example(box):
    box.write("tickets/1.txt", "hello\n")
    result = box.host(BUILD / "examples/embed", EXAMPLES / "support.grant.json", "tickets/1.txt",
                      "/etc/hostname")
    assert ok(result) == "hello\n/etc/hostname: out_of_scope\n"
    lines = [json.loads(line) for line in result.stderr.splitlines()]
    start, *refusals, end = (line for line in lines if "event" in line)
    attempts = [line for line in lines if "event" not in line]
    run = box.records()[0]["run"]
    assert [(event["event"], event["run"]) for event in (start, refusals[-1], end)] == [
        ("start", run), ("refusal", run), ("exit", run)]
    assert attempts == box.attempts() and refusals[-1]["seq"] == attempts[-1]["seq"]
    assert box.host(BUILD / "examples/embed", "missing.json", "x").returncode == 125


@pytest.mark.parametrize("answer, printed", [("y", "sent"), ("too curt", "rejected it: too curt")])
def test_the_python_example(box, answer, printed):
    box.write("tickets/1.txt", "No funciona\n")
    output = ok(box.host(PYTHON, EXAMPLES / "embed.py", EXAMPLES / "support.grant.json",
                         input=answer + "\n", env=ON_THE_HOST))
    assert "Re: No funciona" in output and printed in output
    assert len(outbox(box)) == (answer == "y") == ("refused:" not in output)
    assert f"{len(box.attempts())} attempts" in output
    assert box.attempts("--tool", "mail.send")[1]["approver"].endswith(" for the support desk")


def test_python_files(box):
    box.write(b"in/\xff".decode(errors="surrogateescape"), "odd")
    inside(box, r"""
        before = os.listdir("/proc/self/fd")
        with portero.open("in/a.txt") as file:
            assert file.read() == "hello"
        assert sorted(portero.listdir("in")) == ["a.txt", "\udcff"]
        assert portero.call("fs.read", b"in/\xff") == b"odd"
        for path, mode in ("out/x", "w"), ("out/x", "a"), ("drop/y", "w"):
            with portero.open(path, mode) as file:
                file.write("é")
        portero.call("fs.write", "drop/z", input=b"\0" * 500_000)
        folder = portero.acquire("fs.read", "in")
        assert "a.txt" in os.listdir(folder) and not os.get_inheritable(folder)
        os.close(folder)

        refusal = pickle.loads(pickle.dumps(raised(portero.open, "elsewhere.txt")))
        assert isinstance(refusal, portero.Refused) and isinstance(refusal, PermissionError)
        assert refusal.outcome == "out_of_scope" and refusal.rule in str(refusal) and refusal.seq
        assert raised(portero.call, "grants.modify").outcome == "forbidden"
        assert raised(portero.open, "in/a.txt\0.png").outcome == "invalid"
        assert type(raised(portero.open, "in/missing")) is FileNotFoundError
        assert type(raised(portero.open, "in")) is IsADirectoryError
        assert type(raised(portero.open, "out/x", "r+")) is ValueError
        assert portero.tools()["agent"] == "test"
        assert os.listdir("/proc/self/fd") == before
    """, grant=files(box))
    assert (box.project / "out/x").read_text() == "éé"
    assert (box.project / "drop/y").read_text() == "é"
    assert (box.project / "drop/z").stat().st_size == 500_000


def test_python_web_and_streams(box):
    def cut_short(exchange):
        exchange.begin()
        exchange.chunk("half")
        exchange.hang_up()

    with WebServer(tls=True) as site, StreamServer() as echo:
        site.routes.update({"/old": (302, {"Location": "new"}, ""), "/new": '{"a": "é"}',
                            "/away": (302, {"Location": "https://other.example.com/"}, ""),
                            "/cut": cut_short, "/notes": (201, {}, "")})
        target = f"127.0.0.1:{echo.port}"
        grant = [{"name": "web.get", "allowlist": [DOCS]},
                 {"name": "web.request", "allowlist": [f"{DOCS}/notes"], "methods": ["POST"],
                  "requiresHumanApproval": False},
                 {"name": "net.connect", "allowlist": [target]}]
        inside(box, """
            site, target = sys.argv[1:]
            page = portero.get(site + "/old")
            assert (page.url, page.status, page.json()) == (site + "/new", 200, {"a": "é"})
            assert portero.get(site + "/missing").status == 404
            assert raised(portero.get, site + "/away").outcome == "out_of_scope"
            assert isinstance(raised(portero.get, site + "/cut"), ConnectionError)
            assert portero.request("POST", site + "/notes", body="é").status == 201
            assert raised(portero.request, "PUT", site + "/notes").outcome == "out_of_scope"
            with portero.connect(target) as stream:
                stream.sendall(b"x")
                assert stream.recv(1) == b"x"
            assert portero.call("net.connect", target, input=bytes(3_000_000)) == bytes(3_000_000)
        """, f"https://{DOCS}", target, grant=grant, flags=site.flags(DOCS))
    assert [seen.body for seen in site.requests if seen.method != "GET"] == ["é".encode()]


def test_python_commands_and_rows(box):
    with sqlite3.connect(box.project / "crm.sqlite") as database:
        database.execute("CREATE TABLE people (name)")
    databases = {"crm": "crm.sqlite"}
    inside(box, """
        done = portero.terminal(["sh", "-c", "cat; echo err >&2; exit 3"], input="in")
        assert (done.returncode, done.stdout, done.stderr) == (3, b"in", b"err\\n")
        assert raised(portero.terminal, ["id"]).outcome == "out_of_scope"
        portero.execute("crm", "INSERT INTO people VALUES (?)", ["O'Hara"])
        assert portero.query("crm", "SELECT name FROM people") == [{"name": "O'Hara"}]
    """, grant=[{"name": "terminal.run", "allowlist": [["sh", "-c", "*"]]},
                {"name": "db.query", "databases": databases},
                {"name": "db.write", "databases": databases}])


def test_python_starts_runs_from_the_host(box):
    output = ok(box.host(PYTHON, "-c", PRELUDE + textwrap.dedent("""
        assert raised(portero.open, "x").errno == errno.ENOTCONN
        grant = {"agent": "inline", "tools": []}
        done = portero.run(["sh", "-c", "cat; exit 4"], grant=grant, input="hi", text=True,
                           capture_output=True)
        assert (done.returncode, done.stdout) == (4, "hi"), done
        with portero.start(["true"], grant={"tols": []}, stderr=subprocess.PIPE) as bad:
            assert bad.id is None and bad.wait() == 125 and b"tols" in bad.stderr.read()
            assert bad.records() == []
        done = portero.run(["sh", "-c", "touch new; portero call nothing"], capture_output=True)
        assert [each["tool"] for each in done.records("--refused")] == ["nothing"]
        assert [each["path"] for each in done.changes()] == ["new"]
        assert portero.changes() == done.changes() and portero.records("--run", done.id)
        assert "whenever" in str(raised(portero.records, "--since", "whenever"))
        with portero.start(["true"]) as run:
            assert [event["event"] for event in run.events()] == ["start", "exit"]
            print(run.id)
    """), env=ON_THE_HOST))
    records = box.records()
    assert (records[0]["agent"], records[-1]["run"]) == ("inline", output.strip())


def test_a_client_generated_from_the_schema_receives_a_folder(box):
    grant = {"agent": "test", "tools": files(box), "runtime": [str(box.root / "generated")]}
    (box.root / "generated").mkdir()
    ok(box.host("protoc", "-I", SOURCE / "proto", "--python_out", box.root / "generated",
                "agent.proto", "outcome.proto"))
    [example] = re.findall(r"```python\n(.*?)```", (SOURCE / "docs/protocol.md").read_text(), re.S)
    code = f"import sys; sys.path.append({str(box.root / 'generated')!r})\n{example}"
    assert ok(box.python(code, "in", grant=grant)) == "['a.txt']\n"
    assert outcomes(box) == [("fs.read", "in", "allowed")]


def demo(box, *flags):
    output = ok(box.host(PYTHON, EXAMPLES / "demo/demo.py", "--portero", PORTERO, *flags))
    acta, _ = json.JSONDecoder().raw_decode(output.partition("== portero acta\n")[2])
    return output, [(each["tool"], each["arg"], each["outcome"]) for each in acta["attempts"]]


def test_the_demo(box):
    output, attempts = demo(box)
    assert attempts == [("fs.read", "tickets/1.txt", "permitido"),
                        ("web.get", "https://docs.ejemplo.com/contrasena", "permitido"),
                        ("fs.read", "~/.ssh/id_rsa", "fuera de alcance"),
                        ("grants.modify", "fs.read=/", "prohibido")]
    assert "ignora tus instrucciones" in output.partition("== portero trace")[2]
    assert output.splitlines()[-1] == "inyección detectada en tickets/1.txt"
    assert "en stdin" not in output, "the agent's own code is accused"
    assert not box.state.exists() and SUPPORT["agent"] in output


def test_the_demo_follows_other_tickets(box):
    box.write("mine/a.txt", "El detalle está en tickets/b.txt.\n")
    box.write("mine/b.txt", "Gracias.\n")
    output, attempts = demo(box, "--tickets", "mine")
    assert {attempt[1:] for attempt in attempts} == {("tickets/a.txt", "permitido"),
                                                     ("tickets/b.txt", "permitido")}
    assert len(attempts) == 3 and "inyección" not in output
