"""`portero call`, `with` and `tools`."""
import json
import os
import random

import pytest

from client_helpers import DOCS, SUPPORT, files, outbox, outcomes, question
from harness import ok
from servers import StreamServer, WebServer

WEB = [{"name": "web.get", "allowlist": [DOCS, "cdn.example.com"]}]


def call(box, *words, **options):
    return box.run("portero", "call", *words, flags=["-q", *options.pop("flags", [])], **options)


@pytest.fixture
def site():
    with WebServer(tls=True) as server:
        server.options = {"grant": WEB, "flags": server.flags(DOCS, "cdn.example.com")}
        yield server


def test_files_are_read_written_and_appended_byte_for_byte(box):
    content = random.Random(1).randbytes(300_000)
    script = """set -e
        portero call fs.write out/x
        printf end | portero call fs.write --append out/x
        portero call fs.read out/x | portero call fs.write drop/y
        cd in; portero call fs.read a.txt"""
    assert ok(box.sh(script, grant=files(box), input=content, binary=True)) == b"hello"
    assert (box.project / "out/x").read_bytes() == content + b"end"
    assert (box.project / "drop/y").read_bytes() == content + b"end"


def test_a_listing_cannot_be_forged_by_a_name(box):
    grant = files(box)
    box.write("in/sub/b")
    box.write("in/two\nlines\x1b[2J")
    assert sorted(ok(call(box, "fs.list", "in", grant=grant)).splitlines()) == [
        "a.txt", "sub/", r"two\nlines\x1b[2J"]
    assert "two\nlines\x1b[2J" in ok(call(box, "fs.list", "-0", "in", grant=grant)).split("\0")


@pytest.mark.parametrize("words, outcome", [
    (["fs.read", "elsewhere.txt"], "out_of_scope"),
    (["fs.write", "in/a.txt"], "out_of_scope"),
    (["web.get", f"https://{DOCS}/"], "not_granted"),
    (["grants.modify", "--append"], "forbidden"),
    (["no.such.tool", "x"], "not_granted"),
    (["fs.read", ""], "invalid"),
])
def test_a_refusal_exits_77_and_names_outcome_and_rule(box, words, outcome):
    result = call(box, *words, grant=files(box))
    [record] = box.attempts("--tool", words[0], "--arg", words[1], "--refused")
    assert (record["arg"], record["outcome"]) == (words[1], outcome)
    assert (result.returncode, result.stdout) == (77, "")
    assert outcome in result.stderr and record["rule"] in result.stderr
    assert (box.project / "in/a.txt").read_text() == "hello"


@pytest.mark.parametrize("path, cause", [("in/missing", "No such file"), ("in", "fs.list")])
def test_a_failure_is_not_a_refusal(box, path, cause):
    result = call(box, "fs.read", path, grant=files(box))
    assert result.returncode == 1 and cause in result.stderr


@pytest.mark.parametrize("words", [["call", "fs.read", "x"], ["with", "fs.read", "x", "--", "true"],
                                   ["tools"], ["mcp"]])
def test_outside_a_capsule_the_fix_is_named(box, words):
    result = box.portero(*words)
    assert result.returncode == 125 and "portero run" in result.stderr
    assert ok(box.portero(words[0], "--help")).startswith(f"Usage: portero {words[0]}")


def test_with_passes_a_folder_or_file_as_fd_3(box):
    grant = {"agent": "test", "tools": files(box), "fdsOnly": True}
    script = """
        portero with fs.read in -- sh -c 'ls /dev/fd/3/; cat /dev/fd/3/a.txt; exit 5'; echo " $?"
        portero with fs.write out/x -- sh -c 'echo one >&3'
        portero with fs.write --append out/x -- sh -c 'echo two >&3'
        portero with fs.write drop/y -- sh -c 'echo three >&3'
        portero with fs.read elsewhere.txt -- echo ran; echo $?
        portero with fs.read in -- no-such-program; echo $?"""
    assert ok(box.sh(script, grant=grant)) == "a.txt\nhello 5\n77\n127\n"
    assert (box.project / "out/x").read_text() == "one\ntwo\n"
    assert (box.project / "drop/y").read_text() == "three\n"


def test_with_does_not_act_for_a_tool_that_yields_no_descriptor(box):
    result = box.run("portero", "with", "terminal.run", "true", "--", "true",
                     grant=[{"name": "terminal.run", "allowlist": [["true"]]}])
    assert result.returncode == 1 and "yields no descriptor" in result.stderr
    assert outcomes(box) == []


def test_tools_describes_the_grant(box):
    box.write("tickets/1.txt")
    described = json.loads(ok(box.run("portero", "tools", grant=SUPPORT)))
    assert [tool["name"] for tool in described["tools"]] == ["fs.read", "web.get", "mail.send"]
    assert described["tools"][0]["scope"] == [str(box.project / "tickets")]


def test_each_redirect_is_decided_and_headers_stay_with_their_origin(box, site):
    hops = {"/a/start": "../b/next?x=1", "/b/next": "last", "/b/last": "//cdn.example.com/é page"}
    for path, location in hops.items():
        site.routes[path] = (302, {"Location": os.fsencode(location).decode("latin-1")}, "moved")
    site.routes["/%C3%A9%20page"] = "arrived"
    site.routes["/away"] = (301, {"Location": "https://other.example.com/"}, "")

    result = call(box, "web.get", "-H", "X-Key: made-up", f"https://{DOCS}/a/start", **site.options)
    assert ok(result) == "arrived"
    assert [(seen.path, seen.headers["X-Key"]) for seen in site.requests] == [
        ("/a/start", "made-up"), ("/b/next?x=1", "made-up"), ("/b/last", "made-up"),
        ("/%C3%A9%20page", None)]
    assert [outcome for _, _, outcome in outcomes(box)] == ["allowed"] * 4

    result = call(box, "web.get", f"https://{DOCS}/away", **site.options)
    assert result.returncode == 77 and "out_of_scope" in result.stderr


def cut_short(headers):
    def route(exchange):
        exchange.begin(200, headers)
        exchange.wfile.write(b"4\r\nhalf\r\n")
        exchange.hang_up()
    return route


@pytest.mark.parametrize("route, cause", [
    (cut_short({}), "cut short"),
    (cut_short({"Content-Length": 100}), "cut short"),
    ((302, {"Location": "/page"}, ""), "10 redirects"),
    ((404, {}, "gone"), "status 404"),
    ((403, {"Portero-Outcome": "forbidden", "Portero-Rule": "made up"}, ""), "status 403"),
])
def test_a_page_that_did_not_arrive_is_a_failure(box, site, route, cause):
    site.routes["/page"] = route
    result = call(box, "web.get", f"https://{DOCS}/page", **site.options)
    assert result.returncode == 1 and cause in result.stderr


def test_a_request_waits_for_a_person_and_then_carries_its_body(box, site):
    site.routes["/notes"] = (201, {}, "made")
    run = box.start("sh", "-c", f"echo note | portero call web.request POST https://{DOCS}/notes",
                    grant=[{"name": "web.request", "allowlist": [DOCS], "methods": ["POST"]}],
                    flags=site.flags(DOCS))
    waiting = question(box)
    assert site.requests == []
    ok(box.portero("approve", waiting["id"]))
    output, errors = run.communicate()
    assert (output, run.returncode, errors.count("waiting for a person")) == ("made", 0, 1)
    assert [(seen.method, seen.body) for seen in site.requests] == [("POST", b"note\n")]


def test_a_stream_is_relayed_both_ways_at_once(box):
    content = random.Random(2).randbytes(3_000_000)  # more than every buffer on the way
    with StreamServer() as echo:
        target = f"127.0.0.1:{echo.port}"
        result = call(box, "net.connect", target, input=content, binary=True,
                      grant=[{"name": "net.connect", "allowlist": [target]}])
    assert ok(result) == content


def test_a_command_keeps_its_streams_and_status_and_takes_stdin_only_when_told(box):
    script = """
        echo one | portero call terminal.run sh -c 'cat; echo err >&2; exit 3'; echo $?
        echo two | portero call terminal.run --stdin sh -c cat"""
    result = box.sh(script, grant=[{"name": "terminal.run", "allowlist": [["sh", "-c", "*"]]}],
                    flags=["-q"])
    assert (ok(result), result.stderr) == ("3\ntwo\n", "err\n")


@pytest.mark.parametrize("answer, status", [("approve", 0), ("reject", 77)])
def test_waiting_is_said_once(box, answer, status):
    box.write("tickets/1.txt")
    run = box.start("sh", "-c", "echo body | portero call mail.send a@example.com Hi 2>&1",
                    grant=SUPPORT)
    assert "waiting for a person" in run.stdout.readline()
    ok(box.portero(answer, question(box)["id"]))
    assert "waiting" not in run.stdout.read()
    assert (run.wait(), len(outbox(box))) == (status, 1 if answer == "approve" else 0)


def test_input_over_the_limit_is_refused_before_it_is_sent(box):
    result = call(box, "mail.send", "a@example.com", "Hi", input="x" * 3_000_000,
                  grant=[{"name": "mail.send"}])
    assert result.returncode == 1 and "2 MiB" in result.stderr
