"""The grant's `keep`, and what the record says of a body that left."""
import base64
import hashlib
import json
import random
import shutil
from datetime import datetime, timezone

import pytest

import shared_host
from harness import SOURCE, ok
from model_api import entries, files_holding, made_up
from model_wire import CLIENT, lines, post, said, turns
from servers import WebServer
from shared_host import refused

host, program = shared_host.host, shared_host.program
HOST = "example.com"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def sent(box):
    return [record for record in box.records("--run", "last") if "sent_bytes" in record]


def blobs(box):
    bundle = ok(box.portero("export", "--content", "all")).splitlines()
    return {line["sha256"]: base64.b64decode(line["blob"])
            for line in map(json.loads, bundle) if "blob" in line}


def test_what_left_has_its_size_and_hash_and_is_kept_on_request(box):
    name = made_up("customer ")
    small, large = name.encode(), random.Random(1).randbytes(3001) * 1000
    bodies = [small, small, large, large]
    steps = lines(*(post(f"http://{HOST}/up", body, chunked=number % 2)
                    for number, body in enumerate(bodies)), f"curl -s http://{HOST}/")
    with WebServer(default="thanks") as site:
        for flags in [], ["--keep", "requests"]:
            assert not files_holding(box.state, name)
            ok(box.run(*CLIENT, input=steps, grant=entries(HOST, None),
                       flags=[*flags, *site.flags(HOST)]))
            assert [(result["sent_bytes"], result["sent_sha256"]) for result in sent(box)] == [
                (len(body), sha256(body)) for body in bodies]
    kept = blobs(box)
    assert [kept[result["kept_sha256"]] for result in sent(box)] == [
        body[:2 << 20] for body in bodies]
    ok(box.portero("prune", "--content-only", "--older-than", "0s"))
    assert not blobs(box) and not files_holding(box.state, name)


def test_pruning_leaves_nothing_of_a_body_among_those_that_stay(box):
    old, new = made_up("old "), made_up("new ")
    with WebServer(default="thanks") as site:
        for name in old, new:
            began = datetime.now(timezone.utc).isoformat()
            steps = lines(*(post(f"http://{HOST}/up", f"{name} {n} ".encode() * 4)
                            for n in range(40)))
            ok(box.run(*CLIENT, input=steps, grant=entries(HOST, None),
                       flags=["--keep", "requests", *site.flags(HOST)]))
    assert files_holding(box.state, old)
    ok(box.portero("prune", "--content-only", "--before", began))
    assert not files_holding(box.state, old)
    assert sum(new.encode() in blob for blob in blobs(box).values()) == 40
    ok(box.portero("verify"))


def test_the_arguments_of_an_mcp_call_left_too_and_are_masked(box):
    token = made_up("ghp_", 36)
    arguments = json.dumps({"text": token})
    (box.root / "server").mkdir()
    script = shutil.copy(SOURCE / "tests/e2e/support/mcp_stand_in.py", box.root / "server")
    ok(box.run("portero", "call", "mcp.demo", "echo", input=arguments, flags=["--keep", "requests"],
               grant=[{"name": "mcp.demo", "command": ["/usr/bin/python3", str(script)],
                       "allowlist": ["echo"], "grant": {"runtime": [str(box.root / "server")]}}]))
    [result] = sent(box)
    assert result["sent_sha256"] == sha256(arguments.encode())
    assert blobs(box)[result["kept_sha256"]].decode() == arguments.replace(token[4:], "*" * 36)


def test_keep_adds_up_and_none_drops_it(box):
    def kept(*flags):
        shown = ok(box.portero("check", *flags)).splitlines()
        return [line.split(",")[0].split()[-1] for line in shown if line.startswith("Keep:")]

    for profile in "claude", "codex", "gemini", "opencode":
        assert kept("--profile", profile) == ["conversation"]
    assert kept("--profile", "default") == []
    assert kept("--profile", "claude", "--keep", "sources") == ["conversation", "sources"]
    assert kept("--profile", "claude", "--keep", "none", "--keep", "requests") == ["requests"]
    assert kept(box.grant_file({"within": {"keep": ["requests"]}})) == ["requests"]
    for wrong, message in [({"keep": ["request"]}, "requests"), ({"keep": True}, "keep"),
                           ({"keep": ["sources"], "within": {}}, "may only narrow")]:
        result = box.portero("check", box.grant_file(wrong))
        assert result.returncode and message in result.stderr


@pytest.mark.root_only
def test_a_system_profile_alone_says_what_is_kept(host):
    ana = host.start().ana
    with WebServer() as site:
        host.profile("work", entries(f"127.0.0.1:{site.port}", None), keep=["conversation"])
        ok(ana.run(*CLIENT, grant={"limits": {"seconds": 60}},
                   input=lines(post(f"http://127.0.0.1:{site.port}/responses", {"input": "Hi"}))))
    [turn] = turns(ana)
    assert said(turn["request"]) == [("user", "Hi")]
    assert "Hi" not in host.ben.portero("conversation", turn["run"]).stdout
    for keep in "none", "requests":
        refused(ana.run("true", grant={"keep": [keep]}), "may only narrow")
        refused(ana.run("true", flags=["--keep", keep]), "can only be narrowed")
