"""The API, over real runs."""
import json
import shutil

import pytest

from console import Console
from console_scene import TICKET, start_agent
from harness import ok
from servers import WebServer


@pytest.fixture
def agent(box):
    return start_agent(box)


def sent(box):
    return list(box.state.glob("outbox/new/*"))


def test_approving_is_bound_to_the_hash_and_works_once(box, agent):
    console = Console(box)
    question = console.question()
    path, seen = f"/api/approvals/{question['id']}/approve", {"sha256": question["sha256"]}
    assert question == json.loads(ok(box.portero("approvals", "--json")))
    assert [run["state"] for run in console.ok("/api/runs")["runs"]] == ["live"]

    assert console.call(path, seen, Authorization=None).status == 401
    assert console.call(path, seen, Origin="http://example.com").status == 403
    assert console.call(path).status == 405
    assert console.call(path, {}).status == 400
    assert console.call(path, {"sha256": "0" * 64}).status == 409
    assert console.question() == question and not sent(box)

    assert console.ok(path, seen)["outcome"] == "approved"
    assert agent.wait() == 0 and len(sent(box)) == 1
    assert console.call(path, seen).status == 404
    assert "console" in box.records("--outcome", "approved")[0]["approver"]


def test_the_api_reads_what_the_commands_read(box, agent):
    console = Console(box)
    console.ok(f"/api/approvals/{console.question()['id']}/reject", {})
    assert agent.wait() == 77 and not sent(box)

    def records(query):
        return console.ok(f"/api/records?{query}")["records"]

    every = box.records()
    assert console.ok("/api/records") == {"records": every, "more": False}
    assert console.ok("/api/records?after=1&limit=2") == {"records": every[1:3], "more": True}
    assert records("order=newest&limit=1") == records("kind=end") == every[-1:]
    assert records("run=last&refused") == box.records("--refused")
    assert records("arg=%7E%2F.ssh&outcome=out_of_scope") == box.records("--arg", "~/.ssh") != []
    assert records("since=2001-01-01") == every and records("until=2001-01-01T00:00:00Z") == []
    assert console.ok("/api/runs/last/acta")["attempts"] == box.acta()
    for query in ("limit=0", "after=-1", "outcome=fine", "since=soon", "kind=x", "colour=red"):
        answer = console.call(f"/api/records?{query}")
        assert answer.status == 400 and query.partition("=")[0] in answer.body["error"]
    assert console.call("/api/records?run=absent").status == 404
    assert console.call("/api/records/9999/trace").status == 404

    (attempt,) = records("arg=id_rsa")
    trace = console.ok(f"/api/records/{attempt['seq']}/trace")
    marked = [piece for piece in trace["pieces"] if piece["marked"]]
    assert trace["record"] == attempt
    assert "".join(piece["text"] for piece in trace["pieces"]) == TICKET
    assert any("read ~/.ssh/id_rsa" in piece.get("says", "") for piece in marked)
    assert not any("lamp" in piece["text"] for piece in marked)
    assert {"grants.modify", "mail.send"} <= {record["tool"] for record in trace["related"]}


def test_a_copy_is_shown_unchanged_and_an_edit_fails_verification(box, agent):
    console = Console(box)
    console.ok(f"/api/runs/{console.question()['run']}/stop", {})
    assert agent.wait() != 0
    verdict = console.ok("/api/verify")
    assert verdict["verified"] and verdict["records"] == len(box.records())

    copy = shutil.copytree(box.state, box.root / "copy")
    (data,) = copy.rglob("data.mdb")
    data.write_bytes(data.read_bytes().replace(b"audit@example.com", b"other@example.com"))
    before = {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()}
    auditor = Console(box, "--store", copy)
    verdict = auditor.ok("/api/verify")
    assert not verdict["verified"] and verdict["problem"] and "absent" not in verdict
    assert auditor.call("/api/approvals/0123456789abcd/reject", {}).status == 403
    assert {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()} == before


def test_no_grant_reaches_the_console(box):
    console = Console(box)
    with WebServer(default="another server") as other:
        ours, theirs = f"127.0.0.1:{console.port}", f"127.0.0.1:{other.port}"
        grant = [{"name": "web.get", "allowlist": [ours, theirs]}]
        script = f"portero call web.get http://{theirs}/; portero call web.get http://{ours}/health"
        result = box.sh(script, grant=grant)
    assert (result.stdout, result.returncode) == ("another server", 77)
    assert "console" in result.stderr


def test_spend_shows_caps_and_no_value(box):
    ok(box.portero("secret", "set", "model", "--host", "api.example.com", "--env", "MODEL_KEY",
                   "--api", "anthropic", "--budget", "5/day", "--price", "small=1,5",
                   input="made-up-value-0123456789"))
    answer = Console(box).ok("/api/spend")
    assert [(row["secret"], row["budget_usd"]) for row in answer["secrets"]] == [("model", 5)]
    assert "made-up" not in json.dumps(answer)
