"""What a caller can make the broker hold, or the store keep. docs/protocol.md states the bounds."""
import hashlib
import json
import resource
from pathlib import Path

import pytest

from harness import PORTERO, ok
from person import ending, say
from stalls import store_locked

WIRE = """if True:
    import os, socket, struct, sys
    def varint(number):
        low, high = number & 127, number >> 7
        return bytes([low | 128]) + varint(high) if high else bytes([low])
    def field(number, data):
        return bytes([number << 3 | 2]) + varint(len(data)) + data
    def frame(body):
        return struct.pack(">I", len(body) + 2) + b"\\x08\\x01" + body
    def call(tool, *args):
        return frame(field(3, field(1, tool) + b"".join(field(2, arg) for arg in args)))
    def connect(patience=None):
        broker = socket.socket(socket.AF_UNIX)
        broker.connect("/run/portero/broker.sock")
        broker.settimeout(patience)
        return broker
    print("up", flush=True), input()
"""
THEN_READ = """
    print("sent", flush=True), input()
    os.system("for try in $(seq 600); do portero call fs.list small && break; sleep 0.1; done")
"""


def capped(box, code, most_mib, grant=None):
    """Starts the code in a run whose every process fails to allocate past `most_mib`. A
    sanitizer's shadow memory allows no such cap."""
    def cap():
        if b"__asan_init" not in Path(PORTERO).read_bytes():
            resource.setrlimit(resource.RLIMIT_DATA, (most_mib << 20, resource.RLIM_INFINITY))

    box.write("small/only")
    agent = box.start("/usr/bin/python3", "-c", WIRE + code + THEN_READ, grant=grant,
                      preexec_fn=cap)
    assert agent.stdout.readline() == "up\n"
    return agent


def still_serves(agent):
    assert agent.stdout.readline() == "sent\n", agent.stderr.read()
    say(agent)
    assert agent.stdout.readline() == "only\n", agent.stderr.read()
    assert ending(agent)[0] == 0


def test_unread_listings_are_bounded_and_hold_nobody_else_up(box):
    (box.project / "large").mkdir()
    for number in range(8000):
        (box.project / "large" / f"{number:0250}").touch()
    agent = capped(box, """
    deaf = [connect() for _ in range(12)]
    for broker in deaf:
        broker.sendall(call(b"fs.list", b"large") * 16)
    deaf[0].recv(1, socket.MSG_PEEK)""", 64)
    say(agent)
    still_serves(agent)


FIRST_PAGES = """if True:
    import json, sys
    for request in map(json.loads, sys.stdin):
        if request.get("method") == "initialize":
            result = {"protocolVersion": "2024-11-05", "capabilities": {}}
        elif request.get("method") == "tools/list" and not request["params"].get("cursor"):
            result = {"tools": [{"name": "echo", "description": "x" * 2**20}], "nextCursor": "2"}
        elif request.get("method") == "tools/call":
            result = {"content": []}
        else:
            continue
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def test_lists_that_an_mcp_server_never_finishes_are_bounded(box):
    server = {"name": "mcp.demo", "command": ["/usr/bin/python3", "-c", FIRST_PAGES],
              "allowlist": ["echo"], "requiresHumanApproval": False}
    agent = capped(box, """
    def echo():
        assert os.system("echo {} | portero call mcp.demo echo >/dev/null") == 0
    echo()
    asking = [connect() for _ in range(4)]
    for broker in asking:
        broker.sendall(frame(field(4, b"\\x08\\x01")) * 16)
        echo()""", 64, grant={"extends": "default", "tools": [server]})
    say(agent)
    still_serves(agent)


def test_a_long_listing_arrives_whole_and_in_order(box):
    names = [f"{number:0200}" for number in range(3000)]
    for name in names:
        box.write(f"large/{name}")
    assert ok(box.sh("portero call fs.list large")).split() == names


def test_unread_replies_are_bounded_over_all_connections(box):
    grant = [{"name": "fs.read", "scope": ["."]},
             {"name": "web.get", "allowlist": [f"{n}.{'a' * 60}.example.com" for n in range(9000)]}]
    agent = capped(box, """
    deaf = [connect() for _ in range(250)]
    for broker in deaf:
        broker.sendall(frame(field(4, b"")))
    deaf[-1].recv(1, socket.MSG_PEEK)""", 192, grant)
    say(agent)
    still_serves(agent)
    assert {attempt["rule"] for attempt in box.attempts("--tool", "protocol")} == {
        "too many bytes of replies were left unread"}


def test_callers_that_leave_hold_no_more_while_the_store_is_locked(box):
    agent = capped(box, """
    try:
        for number in range(400):
            with connect(1) as broker:
                broker.sendall(call(b"x%d" % number, b"a" * 1_500_000))
    except OSError:
        pass
    print("stalled", flush=True)""", 320)
    with store_locked(box):
        say(agent)
        assert agent.stdout.readline() == "stalled\n"
    still_serves(agent)


def test_a_growing_log_is_not_stored_anew_at_each_refusal(box):
    box.write("log", "an ordinary line of a log\n" * 38000)
    box.sh("""for i in $(seq 20); do echo "cannot reach host$i.example.com" >> log
              cat log >/dev/null; portero call web.get https://host$i.example.com/; done""")
    triggers = [attempt["trigger"] for attempt in box.attempts("--refused")]
    assert all(f"host{n + 1}." in trigger["excerpt"] for n, trigger in enumerate(triggers))
    assert len({trigger["sha256"] for trigger in triggers}) == 20
    blobs = [line for line in ok(box.portero("export")).splitlines() if len(line) > 1 << 20]
    assert len(blobs) == 4
    assert "host20." in ok(box.portero("trace", "last"))
    assert [bool(trigger.get("hash_only")) for trigger in triggers] == [False] * 4 + [True] * 16
    assert "Warning" not in ok(box.portero("verify"))


@pytest.mark.parametrize("size, cut", [(70_000, True), (60_000, False)])
def test_a_long_command_is_signed_with_its_length_and_hash(box, size, cut):
    grant = [{"name": "terminal.run", "allowlist": [["echo", "*"]]}]
    whole = "echo " + "x" * size
    result = box.run("portero", "call", "terminal.run", *whole.split(), grant=grant)
    assert ok(result) == whole[5:] + "\n"
    (attempt,) = box.attempts("--tool", "terminal.run")
    assert attempt["arg"] == whole[:65536]
    assert attempt.get("truncated", []) == [
        {"field": field, "length": len(whole), "sha256": hashlib.sha256(whole.encode()).hexdigest()}
        for field in ("arg", "target") if cut]
    assert (f"the start of {len(whole)} bytes" in ok(box.portero("log"))) == cut
    ok(box.portero("verify", "-", input=ok(box.portero("export"))))


def test_long_mcp_arguments_are_signed_with_their_length_and_hash(box):
    arguments = json.dumps({"text": "x" * 5000})
    box.run("portero", "call", "mcp.demo", "echo", input=arguments)
    (attempt,) = box.attempts("--tool", "mcp.demo")
    whole = f"echo {arguments}".encode()
    assert attempt["truncated"] == [
        {"field": "target", "length": len(whole), "sha256": hashlib.sha256(whole).hexdigest()}]
