"""Approvers' own tokens, and a reason that goes with an answer."""
import json

from console import Console
from harness import ok
from person import ending

SEND = "portero call mail.send ana@example.com Hello </dev/null"


def bearer(box, *words):
    return {"Authorization": "Bearer " + ok(box.portero("token", "add", *words)).strip()}


def test_an_approvers_token_answers_in_their_name_and_reads_nothing_else(box):
    assert ok(box.portero("token", "list")) == ""
    console = Console(box)
    eva, luis = bearer(box, "eva@example.com"), bearer(box, "Luis Peña", "--auditor")
    assert console.call("/api/status", **eva).body.keys() == {"reads", "no_changes"}
    for path in ("runs", "records", "records/1/trace", "runs/last/acta", "spend", "verify",
                 "runs/last/conversation", "runs/last/report", "spend/days", "refusals"):
        assert console.call(f"/api/{path}", **eva).status == 403
    assert console.call("/api/run", {}, **eva).status == 403
    assert console.call("/api/records", **luis).status == 200

    agent = box.start("sh", "-c", SEND, grant=[{"name": "mail.send"}])
    question = console.question()
    assert console.call("/api/approvals", **eva).body["approvals"] == [question]
    path = f"/api/approvals/{question['id']}/reject"
    for body in {"reason": 1}, {"reason": "a\0b"}, {"reason": "x" * 481}, {"raeson": "x"}:
        assert console.call(path, body, **eva).status == 400
    assert console.call(path, {"sha256": "0" * 64}, **eva).status == 409
    assert console.call(path, {"reason": "too curt"}, **eva).status == 200
    assert "rejected it: too curt" in ending(agent)[2]
    [rejected] = box.attempts("--outcome", "rejected")
    assert rejected["approver"].endswith(" via console for eva@example.com")
    assert rejected["reason"] == "too curt"

    token = eva["Authorization"].split()[1]
    assert box.host("grep", "-r", token, box.state).returncode == 1
    for file in (box.state / "tokens").iterdir():
        assert console.call("/api/approvals", Authorization=f"Bearer {file.name}").status == 401
    ok(box.portero("token", "rm", "eva@example.com"))
    assert [console.call("/api/approvals", **each).status for each in (eva, luis)] == [401, 200]
    assert json.loads(ok(box.portero("token", "list", "--json")))["name"] == "Luis Peña"
    assert [(each["op"], each["arg"]) for each in box.records("--kind", "token")] == [
        ("add", "eva@example.com"), ("add", "Luis Peña"), ("remove", "eva@example.com")]


def test_mistakes_make_no_token(box):
    bearer(box, "eva")
    for words, said in [(["add", "eva"], "has a token"), (["add", "a\nb"], "visible text"),
                        (["add", ""], "visible text"), (["rm", "luis"], "has no token"),
                        (["add", "luis", "--account", "no such"], "no account"),
                        (["add"], "Usage")]:
        result = box.portero("token", *words)
        assert result.returncode and said in result.stderr and not result.stdout
    assert len(box.records()) == len(list((box.state / "tokens").iterdir())) == 1
