"""What the console asks of the API: fates, pages of runs, conversations, reports and totals."""
import json
import random
import time
from collections import Counter

import store_kit as kit
from console import Console
from console_scene import copied, last_run, run_demo, start_agent, tamper
from harness import PORTERO, ok
from mail_server import Server
from model_api import Caller, ModelApi, entries, store
from person import ending


def test_an_approved_request_shows_its_result_and_its_text(box):
    console = Console(box)
    eva = {"Authorization": "Bearer " + ok(box.portero("token", "add", "eva")).strip()}
    with Server() as server:
        for to, failed in ("nobody@example.com", True), ("ana@example.com", False):
            agent = server.start(box, to=to, body="Dear \x1b[2Jreader\n")
            asked = console.question()
            seq, path = asked["seq"], f"/api/records/{asked['seq']}/fate?sha256="
            assert console.call(path + asked["sha256"], **eva).body["outcome"] == "pending"
            console.ok(f"/api/approvals/{asked['id']}/approve", {"sha256": asked["sha256"]})
            ending(agent)

            fate = console.call(path + asked["sha256"], **eva).body
            assert fate["outcome"] == "approved"
            assert ("550" in fate["result"].get("error", "")) == failed
            assert console.call(path + "0" * 64, **eva).status == 404
            assert console.call(path + asked["sha256"][:8], **eva).status == 400
            trace = console.ok(f"/api/records/{seq}/trace")
            assert trace["fates"][str(seq)] == fate
            assert json.loads(trace["request_text"]) == asked["request"]

            told = ok(box.portero("trace", str(seq)))
            assert "approved (" in told and "pending" not in told
            assert ("failed" in told and "550" in told) == failed
            assert "Dear \\x1b[2Jreader" in told
            as_json = json.loads(ok(box.portero("trace", "--json", str(seq))))
            assert as_json["request_text"] == trace["request_text"]


def test_an_answered_request_is_pending_nowhere(box):
    console, agent = Console(box), start_agent(box)
    asked = console.question()
    console.ok(f"/api/approvals/{asked['id']}/reject", {"reason": "no"})
    agent.wait()
    [other] = box.attempts("--tool", "grants.modify")
    fates = console.ok(f"/api/records/{other['seq']}/trace")["fates"]
    assert fates[str(asked["seq"])]["outcome"] == "rejected"
    told = ok(box.portero("trace", str(other["seq"])))
    assert "rejected" in told and "pending" not in told


def test_fates_are_found_across_blocks_and_an_edit_is_marked(box):
    others = [kit.attempt("fs.read", f"file-{n}") for n in range(300)]
    kit.append(box, [
        kit.start(), kit.attempt("mail.send", "ana", "pending"), *others,
        kit.attempt("mail.send", "ana", "approved", ref=2), *others,
        kit.record("result", ref=303, result=kit.message((3, "it bounced"))),
        kit.record("repeat", ref=3, count=4),
        kit.record("result", run=kit.RUN_B, ref=4, result=kit.message((3, "of another run")))])
    path = "/api/records?fates&limit=4"
    fates = Console(box).ok(path)["fates"]
    assert (fates["2"]["outcome"], fates["2"]["result"]["error"]) == ("approved", "it bounced")
    assert fates["3"]["times"] == 5 and "result" not in fates["4"]
    assert not any("edited" in fate for fate in fates.values())

    with copied(box) as copy:
        tamper(copy, b"it bounced", b"it arrived")
        console = Console(box, "--store", copy)
        fates = console.ok(path)["fates"]
        assert [fate.get("edited") for fate in fates.values()] == [None, 604, None, None]
        rows = console.ok("/api/records?folded&limit=1000")["records"]
        assert len(rows) == 602 and not any("ref" in row for row in rows)


def test_every_run_can_be_reached_and_a_live_one_at_once(box):
    console, _ = Console(box), start_agent(box)
    live = console.question()["run"]
    ids = [f"{n:016x}" for n in range(1, 102)]
    kit.append(box, [make(run=run) for run in ids for make in (kit.start, kit.end)])
    assert [run["run"] for run in console.ok("/api/runs?live")["runs"]] == [live]
    assert console.ok("/api/status")["live"] == [live]

    seen, page = [], {"more": True}
    while page.get("more"):
        page = console.ok("/api/runs?limit=17" + (f"&older_than={seen[0]}" if seen else ""))
        seen[:0] = [run["run"] for run in page["runs"]]
    assert seen == [live, *ids]
    assert console.ok("/api/runs?older_than=absent") == {"runs": []}


def test_refusals_are_counted_as_a_search_finds_them(box):
    chance, first = random.Random(7), 1700000000
    times = [first + n - (chance.randrange(2000) if n % 701 == 0 else 0) for n in range(5000)]
    kit.append(box, [kit.attempt("fs.read", "a", chance.choice(kit.OUTCOMES[1:]),
                                 at=at * kit.SECOND) for at in times])
    console = Console(box)

    def check():
        refused = [times[record["seq"] - 1] for record in box.records("--refused")]
        for since, step, steps in (first - 3000, 86400, 2), (first + 9, 1300, 3), (first, 7, 366):
            counts = Counter((at - since) // step for at in refused)
            answer = console.ok(f"/api/refusals?since=@{since}&step={step}&steps={steps}")
            assert answer["counts"] == [counts[at] for at in range(steps)]
        return len(refused)

    before = check()
    assert check() == before  # now from what the server remembers
    ok(box.portero("prune", "--before", f"@{first + 600}"))
    assert 0 < check() < before
    for query in "steps=367", "step=99999999999", "since=2262-04-01", "days=1":
        assert console.call(f"/api/refusals?{query}").status == 400


def test_spending_by_day_also_in_a_copy(box):
    host = "api.anthropic.com"
    store(box, "model", "--host", host, "--api", "anthropic", "--price", "m=0,6,0,0")
    store(box, "plain", "--host", "api.example.com")
    with ModelApi() as api:
        caller = Caller(box, entries(host, "model"), api.run_flags)
        caller.ask(f"https://{host}/v1/messages", body='{"model": "m", "max_tokens": 9}')
        caller.finish()
    with copied(box) as copy:
        for console in Console(box), Console(box, "--store", copy):
            secrets = console.ok("/api/spend")["secrets"]
            assert [(each["secret"], each["metered"]) for each in secrets] == [
                ("model", True), ("plain", False)]
            model, plain = console.ok("/api/spend/days")["secrets"]
            assert sum(model["spent_usd"][-2:]) == 0.00003 and plain["spent_usd"] == [0] * 30
        later = console.ok(f"/api/spend/days?days=60&until=@{int(time.time()) + 40 * 86400}")
        assert sum(later["secrets"][0]["spent_usd"][18:20]) == 0.00003


def test_the_demo_leads_to_its_conversation_and_its_report(box):
    program, *words = run_demo(box).splitlines()[-1].split()
    assert [program, *words] == [PORTERO, "serve", "--store", str(box.state)]
    console = Console(box, *words[1:])
    runs = {run["agent"]: run["run"] for run in console.ok("/api/runs")["runs"]}
    assert list(runs) == ["helpdesk", "asistente-soporte"]

    path = f"/api/runs/{runs['helpdesk']}/conversation"
    turns = list(map(json.loads, ok(box.portero("conversation", "--json",
                                                runs["helpdesk"])).splitlines()))
    page = console.ok(f"{path}?limit=2")
    rest = console.ok(f"{path}?after={page['after']}")
    assert page["turns"] + rest["turns"] == turns and "after" not in rest
    [upload] = [each for each in turns[1]["reply"][0]["attempts"] if each["tool"] == "web.request"]
    assert "in/7741 first" in page["fates"][str(upload["seq"])]["trigger"]["excerpt"]
    assert console.ok("/api/runs/last/conversation")["turns"] == []

    report = console.call("/api/runs/last/report")
    assert report.headers["Content-Disposition"].startswith("attachment")
    assert report.body.decode() == ok(box.portero("report", last_run(box), "--output", "-"))
