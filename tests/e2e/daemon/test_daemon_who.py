"""Who did it, under the system broker: requesters, profiles, refused runs and approvers' tokens."""
import json

import pytest

import shared_host
from console import Console
from harness import ok
from person import ending, next_question
from shared_host import refused

pytestmark = pytest.mark.root_only
host, program = shared_host.host, shared_host.program
SEND = "portero call mail.send ana@example.com Hello </dev/null"


def events(user):
    lines = ok(user.portero("export", "--format", "ocsf")).splitlines()
    return [event for event in map(json.loads, lines) if event["activity_name"] != "checkpoint"]


def test_refused_profiles_and_attempts_to_widen_one_are_on_record(host):
    ana = host.start().ana
    host.profile("hers", [], groups=[], users=[str(ana.uid)])
    refused(host.ben.run("true", flags=["--profile", "hers"]), "may not use", 125)
    refused(ana.run("true", flags=["--read", "/etc", "--env", "KEY=made-up"]), "would add", 125)
    refused(ana.run("true", grant={"tools": [{"name": "mail.send"}]}), "wider", 125)
    refused(ana.run("true", grant={"tols": []}), "tols", 125)
    agent, run = ana.started()
    refused(ana.portero("allow", run, "--web", "example.com"), "profile")
    ending(agent)

    found = [record for record in host.auditor.attempts("--refused") if not record["run"]]
    assert [(each["uid"], each["profile"], each["tool"], each["outcome"]) for each in found] == [
        (host.ben.uid, "hers", "profile.use", "not_granted"),
        *[(ana.uid, "work", "profile.widen", "out_of_scope")] * 2,
        (ana.uid, "work", "profile.use", "invalid"),
        (ana.uid, "work", "profile.widen", "out_of_scope")]
    assert found[1]["target"] == "--read /etc --env KEY" and "mail.send" in found[2]["rule"]
    assert run in found[4]["target"] and "example.com" in found[4]["target"]
    assert host.ben.records() == host.auditor.records("--uid", str(host.ben.uid)) == found[:1]
    assert [listed["run"] for listed in host.auditor.runs()] == [run]
    assert [(each["actor"]["user"]["uid"], each["unmapped"]["profile"])
            for each in events(host.auditor)] == [(str(host.ben.uid), "hers")] + [
                (str(ana.uid), "work")] * len(ana.records())
    ok(host.auditor.portero("verify"))
    ok(host.auditor.portero("trace", str(found[0]["seq"])))


def test_a_token_answers_as_its_holder_and_never_for_their_own_run(host):
    host.profile("work", [{"name": "mail.send"}])
    ana = host.start().ana
    own, other = ({"Authorization": "Bearer " + ok(host.admin.portero(
        "token", "add", name, "--account", str(user.uid))).strip()}
        for name, user in [("Ana", ana), ("Ben", host.ben)])
    roots = {"Authorization": "Bearer " + ok(host.admin.portero("token", "add", "root")).strip()}
    named = {"Authorization": "Bearer " + ok(host.admin.portero(
        "token", "add", "Eva", "--account", "nobody")).strip()}
    refused(host.approver.portero("token", "add", "me"), "only root")
    console = Console(host.admin, "--system", program=host.program, state=host.state)

    agent = ana.start("sh", "-c", f"{SEND}; {SEND}; {SEND}")
    question = next_question(host.approver, agent)
    assert (question["requester"], question["profile"]) == (str(ana.uid), "work")
    path, body = f"/api/approvals/{question['id']}/approve", {"sha256": question["sha256"]}
    assert "their own run" in console.call(path, body, **own).body["error"]
    assert console.call(path, body, **other).status == 200
    path = f"/api/approvals/{next_question(host.approver, agent)['id']}/approve"
    assert console.call(path, body, **named).status == 200
    path = f"/api/approvals/{next_question(host.approver, agent)['id']}/reject"
    assert console.call(path, {}, **roots).status == 200 and ending(agent)[0] == 77
    assert [each["approver"] for each in ana.attempts() if "approver" in each] == [
        f"uid {host.ben.uid} via console for Ben", "nobody (uid 65534) via console for Eva",
        "root (uid 0) via console"]
    added = host.auditor.records("--kind", "token")
    assert [(each["requester"], each["arg"]) for each in added] == [
        ("root", "Ana"), ("root", "Ben"), ("root", "root"), ("root", "Eva")]
    assert ana.records("--kind", "token") == []
