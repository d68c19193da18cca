"""What a run sends to a model and gets from it, as `portero conversation` shows it."""
import base64
import gzip
import hashlib
import json
import os
import signal
import threading
import time

import pytest

from harness import VERIFIER, descendants, name_of, ok, wait_until
from model_api import entries, files_holding, made_up, store
from model_wire import (APIS, CLIENT, INPUT, PROMPT, RESULT, SYSTEM, TEXT, THOUGHT, lines, post,
                        said, sse, turns)
from servers import WebServer
from stalls import suspend

HOST = "api.example.com"
URL = f"https://{HOST}/v1/messages"
CALL = json.dumps(INPUT, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
REPLY = [("thinking", THOUGHT), ("model", TEXT), ("tool_call", CALL)]
KEEP = ["--keep", "conversation"]


@pytest.fixture
def api():
    """Answers with `replies`, in order, and then with a short text."""
    with WebServer(tls=True) as server:
        server.replies = []
        server.default = lambda _: server.replies.pop(0) if server.replies else saying("Fine.")
        yield server


def saying(text):
    return json.dumps({"type": "message", "content": [{"type": "text", "text": text}]})


def asking(*texts):
    """A history in which the user and the model take turns."""
    return {"model": "m", "messages": [{"role": ("user", "assistant")[number % 2], "content": text}
                                       for number, text in enumerate(texts)]}


def converse(box, api, *steps, flags=KEEP, grant=None):
    result = box.run(*CLIENT, input=lines(*steps), grant=grant or entries(HOST, None),
                     flags=[*flags, *api.flags(HOST)])
    return ok(result).split()


def start(box, api):
    return box.start(*CLIENT, grant=entries(HOST, None), flags=[*KEEP, *api.flags(HOST)])


def step(run, what):
    print(json.dumps(what), file=run.stdin, flush=True)


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def in_crumbs(body, headers):
    def answer(exchange):
        exchange.begin(200, headers)
        for at in range(0, len(body), 23):
            exchange.chunk(body[at:at + 23])
        exchange.end()
    return answer


def as_zstd(body):
    """A frame of one uncompressed block (RFC 8878)."""
    return b"\x28\xb5\x2f\xfd\x00\x38" + (len(body) << 3 | 1).to_bytes(3, "little") + body


@pytest.mark.parametrize("name, form", [
    *((name, form) for name in APIS for form in ("whole", "streamed with a key")),
    ("anthropic", "gzip"), ("chat", "gzip with a key"), ("responses", "zstd"),
    ("gemini", "list"), ("gemini", "wrapped")])
def test_each_api_reads_the_same(box, api, name, form):
    wire, url = APIS[name], f"https://{HOST}{APIS[name]['path']}"
    requests = [wire["first"],
                {**wire["first"], wire["key"]: wire["first"][wire["key"]] + wire["more"]}]
    events, headers, secret = wire["events"], {}, None
    if form == "wrapped":
        url = f"https://{HOST}/v1internal:streamGenerateContent"
        requests = [{"model": "m-1", "request": request} for request in requests]
        events = [{"response": event} for event in events]
    reply = {"whole": json.dumps(wire["whole"], indent=1), "list": json.dumps(events)}.get(
        form, sse(events, "\r\n" if name == "gemini" else "\n") + "data: [DONE]\n\n").encode()
    bodies = [json.dumps(request).encode() for request in requests]
    if form.startswith(("gzip", "zstd")):
        pack = as_zstd if form == "zstd" else gzip.compress
        headers, reply, bodies = {"Content-Encoding": form[:4]}, pack(reply), map(pack, bodies)
    if form.endswith("key"):
        secret = "model"
        store(box, secret, "--host", HOST)
    api.default = lambda exchange: in_crumbs(reply, headers)(exchange)
    converse(box, api, *(post(url, body, headers, chunked=form != "whole") for body in bodies),
             grant=entries(HOST, secret))

    first, second = turns(box)
    assert (first["api"], first["model"], first.get("problem")) == (name, "m-1", None)
    assert said(first["request"]) == [("system", SYSTEM), ("user", PROMPT)]
    assert said(first["reply"]) == said(second["reply"]) == REPLY
    [result], call = second["request"], first["reply"][-1]
    assert (result["role"], result["text"], result["tool_name"]) == ("tool_result", RESULT, "shell")
    assert result["tool_call"] == call["tool_call"] and call["tool_name"] == "shell"
    assert call["tool_call"] == "call_1" or name == "gemini"
    assert result["sha256"] == sha256(RESULT)
    assert [first["seq"], second["seq"]] == [
        attempt["seq"] for attempt in box.attempts("--tool", "web.request")]


def test_a_message_is_listed_once_however_it_is_repeated(box, api):
    def marked(text):
        return [{"cache_control": {"type": "ephemeral"}, "text": text, "type": "text"}]

    tool = {"name": "shell", "description": "Runs a command. " * 100}
    tools = {"tools": [tool]}
    moved = {"tools": [{**tool, "cache_control": {"type": "ephemeral"}}]}
    again = asking("Año 1", "Fine.\n", marked("yes"))
    converse(box, api, post(URL, {**asking(marked("Año 1")), **moved}),
             post(URL, {**again, **tools}),
             post(URL, json.dumps(again, indent=2, sort_keys=True, ensure_ascii=False).encode()),
             post(URL, asking("Año 1", "Fine.", "yes", "Fine.", "yes")),
             post(URL, asking("yes", "Fine.", "half an emoji: \ud83d")))
    assert [[text for _, text in said(turn["request"])] for turn in turns(box)] == [
        ["Año 1"], ["yes"], [], ["yes"], ["half an emoji: \ufffd"]]
    assert ok(box.portero("conversation", "--full")).count("Runs a command.") == 100


def test_content_is_stored_only_under_keep_and_can_be_erased(box, api):
    short, long = made_up("short "), made_up("long ") * 50_000
    steps = [post(f"https://{HOST}/v1/models/m:generateContent", asking(short, "So?", long),
                  chunked=True)]  # too large to be gathered first
    converse(box, api, *steps, flags=[])
    [turn] = turns(box)
    assert [(part["text"], part["sha256"]) for part in turn["request"][1::2]] == [
        (None, sha256(short)), (None, sha256(long))]
    assert not files_holding(box.state, short)
    assert "--keep conversation" in ok(box.portero("conversation"))

    converse(box, api, *steps, flags=["--profile", "claude"])
    [turn] = turns(box)
    assert said(turn["request"]) == [("user", short), ("model", "So?"), ("user", long)]
    bundle = box.root / "bundle.jsonl"
    ok(box.portero("export", turn["run"], "--content", "all", "--output", bundle))
    blobs = {line["sha256"]: base64.b64decode(line["blob"])
             for line in map(json.loads, bundle.read_text().splitlines()) if "blob" in line}
    assert blobs[sha256(short)] == short.encode()
    assert gzip.decompress(blobs[turn["request"][-1]["gzip_sha256"]]) == long.encode()
    ok(box.portero("verify", bundle))
    ok(box.host(VERIFIER, ok(box.portero("key")).strip(),
                input=bundle.read_text()))

    converse(box, api, *steps, flags=[])  # which must not show what another run has kept
    assert {part["text"] for part in turns(box)[0]["request"]} == {None}

    ok(box.portero("prune", "--content-only", "--older-than", "0s"))
    [turn] = turns(box, turn["run"])
    assert {part["text"] for part in turn["request"] + turn["reply"]} == {None}
    assert not files_holding(box.state, short)
    ok(box.portero("verify"))


def test_keys_are_masked_even_across_events_and_under_compression(box, api):
    stored, token = store(box, "other", "--host", "other.example.com"), made_up("ghp_", 36)
    text = f"use {stored} or {token}"
    api.replies = [sse({"choices": [{"delta": {"content": letter}}]} for letter in text)]
    converse(box, api, post(URL, gzip.compress(json.dumps(asking("A " + text)).encode()),
                            {"Content-Encoding": "gzip"}))
    [turn] = turns(box)
    masked = f"use {'*' * len(stored)} or ghp_{'*' * 36}"
    assert said(turn["request"] + turn["reply"]) == [("user", "A " + masked), ("model", masked)]
    assert files_holding(box.state, stored) == [box.state / "secrets" / "other"]
    assert not files_holding(box.state, token)


def test_nothing_is_kept_once_private_data_was_read(box, api):
    diagnosis = made_up("diagnosis ")
    box.write("patients/ana", diagnosis)
    api.replies = [saying("Read it."), saying(f"So: {diagnosis}")]
    converse(box, api, post(URL, asking("How is Ana?")), "portero call fs.read patients/ana",
             post(URL, asking("How is Ana?", "Read it.", diagnosis)),
             post(f"https://{HOST}/notes", diagnosis.encode()), flags=[*KEEP, "--keep", "requests"],
             grant=[{"name": "fs.read", "scope": ["patients"], "private": True},
                    {**entries(HOST, None)[1], "trusted": True}])
    before, after = turns(box)
    assert said(before["request"] + before["reply"]) == [
        ("user", "How is Ana?"), ("model", "Read it.")]
    assert after["private"]
    assert said(after["request"] + after["reply"]) == [("user", None), ("model", None)]
    assert len(api.requests) == 3 and not files_holding(box.state, diagnosis)


def test_what_cannot_be_read_passes_and_is_named(box, api):
    def break_off(exchange):
        exchange.begin()
        exchange.chunk(sse(APIS["anthropic"]["events"][:8]))
        exchange.hang_up()

    answers = iter([lambda _: (429, {}, '{"error": {"message": "Slow down"}}'), break_off])
    api.default = lambda exchange: next(answers, lambda _: saying("Fine."))(exchange)
    statuses = converse(
        box, api, post(URL, asking("a")), post(URL, asking("b")), post(URL, b"\x1b[2J\xff"),
        post(URL, b"?", {"Content-Encoding": "br"}), post(URL, b"??", {"Content-Encoding": "gzip"}),
        post(URL, gzip.compress(b" " * (65 << 20), 1), {"Content-Encoding": "gzip"}),
        post(URL, asking(*map(str, range(5000)))), post(f"{URL}/count_tokens", asking("c")))
    assert statuses == ["429", "broken", *["200"] * 6]
    found = turns(box)
    assert [turn["problem"] for turn in found] == [
        "the API answered with status 429", "the server broke off its reply",
        "the request is no JSON object", "a body is compressed in an unknown way",
        "a body's compression is corrupt", "a body is larger than 64 MiB",
        "it has more than 4,096 new parts"]
    assert "Slow down" in found[0]["reply"][0]["text"]
    assert said(found[1]["reply"]) == [("thinking", THOUGHT), ("model", TEXT[:5])]
    shown = ok(box.portero("conversation"))
    assert "    | \\x1b[2J\\xff\n" in shown and "\x1b" not in shown


@pytest.mark.slow
def test_a_reply_that_is_larger_than_a_commit_does_not_end_the_run(box, api):
    text = base64.b85encode(os.urandom(7 << 20)).decode()
    event = sse([{"type": "message", "content": [{"type": "text", "text": text}]}]).encode()

    def flood(exchange):
        exchange.begin()
        for _ in range(20):
            exchange.chunk(event)
            time.sleep(1)  # for the worker to keep up, so that no record comes between the parts
        exchange.end()

    api.default = flood
    assert converse(box, api, post(URL, asking("a"))) == ["200"]
    [turn] = box.records("--kind", "turn")
    assert "too much to keep" in json.dumps(turn) and box.records("--kind", "end")


def test_a_tool_that_runs_while_the_reply_still_streams_is_tied_to_its_call(box, api):
    def pause_after_the_call(exchange):
        exchange.begin()
        exchange.chunk(sse([*APIS["anthropic"]["events"], {"type": "go on"}]))
        wait_until(lambda: box.attempts("--refused"), "the tool's attempt")
        exchange.end()

    api.default = pause_after_the_call
    box.sh(f"curl -sNd {{}} {URL} | {{ grep -q 'go on'; portero call fs.read ñ; cat; }}",
           grant=entries(HOST, None), flags=api.flags(HOST))
    [turn] = turns(box)
    assert "problem" not in turn
    assert ("fs.read", "ñ") in [(attempt["tool"], attempt["arg"])
                                for attempt in turn["reply"][-1]["attempts"]]


def workers(run):
    return [pid for pid in descendants(run.pid) if name_of(pid) == "portero-convers"]


def test_the_worker_starts_late_holds_up_nothing_and_is_replaced(box, api):
    run = start(box, api)
    step(run, post(f"https://{HOST}/upload", b"no model"))
    assert run.stdout.readline() == "200\n" and not workers(run)
    step(run, post(URL, asking("first")))
    assert run.stdout.readline() == "200\n"
    wait_until(lambda: turns(box), "the first turn")
    [worker] = workers(run)
    suspend(worker)
    step(run, post(URL, asking("more than a socket holds " * 100_000)))
    assert run.stdout.readline() == "200\n"
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: len(turns(box)) == 2, "the lost turn")
    step(run, post(URL, asking("third")))
    assert run.communicate()[0] == "200\n"
    first, lost, third = turns(box)
    assert "did not get to read" in lost["problem"]
    assert said(third["request"]) == [("user", "third")]


def test_a_turn_that_the_run_does_not_outlast_is_recorded(box, api):
    sent, done = threading.Event(), threading.Event()

    def stall(exchange):
        exchange.begin()
        sent.set()
        done.wait(60)

    api.default = stall
    run = start(box, api)
    step(run, post(URL, asking("Are you there?")))
    assert sent.wait(60)
    ok(box.portero("stop", "last"))
    run.wait()
    done.set()
    [turn] = turns(box)
    assert said(turn["request"]) == [("user", "Are you there?")] and turn["problem"]
