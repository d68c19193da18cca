"""`portero metrics` and the console's /metrics."""
import json
import re
import shutil
import time
from collections import Counter

import pytest

import shared_host
from console import Console
from harness import BUILD, ok
from person import ending, next_question
from shared_host import refused
from store_kit import append, attempt, fill, record, support_run

host, program = shared_host.host, shared_host.program


def samples(text):
    """Each sample must follow the declaration of its metric, and none may come twice."""
    found, declared = {}, []
    for line in text.splitlines():
        if line.startswith("# TYPE"):
            declared.append(line.split()[2])
        elif not line.startswith("# HELP"):
            name, labels, value = re.fullmatch(
                r'(\w+)((?:\{(?:\w+="[\w.-]+",?)+\})?) ([\d.]+)', line).groups()
            assert name == declared[-1] and name + labels not in found
            found[name + labels] = float(value)
    assert len(set(declared)) == len(declared) and text.endswith("\n")
    return {name.removeprefix("portero_"): value for name, value in found.items()}


def attempts(box):
    return {tuple(re.findall('"(.*?)"', name)): value
            for name, value in samples(ok(box.portero("metrics"))).items()
            if name.startswith("attempts") and value}


def store_key(box):
    ok(box.portero("secret", "set", "model", "--host", "example.com", "--api", "anthropic",
                   "--price", "*=1,1", "--budget", "2.5/day", input="made-up-key-1234"))


def test_attempts_are_counted_as_the_records_have_them_also_after_pruning(box):
    assert attempts(box) == {} and not box.state.exists()
    odd = ['a"}\nportero_x 1', "mcp.files", "mcp.NAME"]
    mixed = [*(attempt(tool, "x", "not_granted", at=1) for tool in odd),
             attempt("web.get", "x", "pending", at=1), attempt("mail.send", "x", at=1),
             record("repeat", tool="fs.read", outcome="forbidden", count=7, at=1),
             record("result", tool="fs.read", at=1)] * 50
    append(box, mixed)
    append(box, [attempt("fs.write", "x")])
    append(box, mixed * 2)
    for _ in range(2):
        wanted = Counter()
        for each in box.records():
            if each["kind"] in ("attempt", "repeat"):
                tool = "other" if each["tool"] in odd else each["tool"]
                wanted[tool, each["outcome"]] += each.get("count", 1)
        assert attempts(box) == wanted and len(wanted) == 5
        ok(box.portero("prune", "--older-than", "1d"))
    assert samples(ok(box.portero("metrics")))["records_pruned_total"] == 350


@pytest.mark.slow
def test_a_large_store_is_counted_whole(box):
    fill(box, 300_000)
    by_outcome = Counter()
    for (_, outcome), count in attempts(box).items():
        by_outcome[outcome] += count
    rows = map(json.loads, ok(box.portero("log", "--json", "--count-by", "outcome")).splitlines())
    assert by_outcome == {row["outcome"]: row["count"] for row in rows}


def test_the_command_and_the_console_show_a_waiting_run_and_spending(box):
    store_key(box)
    agent = box.start("sh", "-c", "portero call mail.send ana@example.com Hi </dev/null",
                      grant=[{"name": "mail.send"}])
    question = next_question(box, agent)
    waiting = samples(ok(box.portero("metrics")))
    assert (waiting["runs_live"], waiting["approvals_waiting"]) == (1, 1)
    assert waiting['budget_dollars{secret="model",period="day"}'] == 2.5
    assert waiting['spend_dollars{secret="model",period="day"}'] == 0
    assert abs(waiting["checkpoint_timestamp_seconds"] - time.time()) < 600
    assert waiting["store_bytes"] > 0 and "daemon_up" not in waiting
    console = Console(box)
    assert samples(console.ok("/metrics").decode())["approvals_waiting"] == 1
    ok(box.portero("reject", question["id"]))
    ending(agent)

    ok(box.portero("metrics", "--output", "portero.prom", umask=0o77))
    saved, served = box.project / "portero.prom", console.call("/metrics")
    assert served.body == saved.read_bytes() and saved.stat().st_mode & 0o777 == 0o644
    assert served.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    after = samples(saved.read_text())
    assert (after["runs_live"], after["approvals_waiting"]) == (0, 0)
    assert after['attempts{tool="mail.send",outcome="rejected"}'] == 1
    assert after["records_total"] == len(box.records())
    for token in None, "Bearer wrong":
        answer = console.call("/metrics", Authorization=token)
        assert answer.status == 401 and "error" in answer.body
    for name, flags, status in ("ana", [], 403), ("scraper", ["--auditor"], 200):
        token = ok(box.portero("token", "add", name, *flags)).strip()
        assert console.call("/metrics", Authorization=f"Bearer {token}").status == status


def test_damage_and_a_bad_output_are_reported(box):
    store_key(box)
    assert samples(ok(box.portero("metrics")))["spend_complete"] == 1
    (box.state / "secrets" / "model").write_text("noise")
    assert samples(ok(box.portero("metrics")))["spend_complete"] == 0
    refused(box.portero("metrics", "--output", "missing/x"), "cannot write missing/x", 1)
    refused(box.portero("metrics", "--output", "."), "regular file", 1)


def test_a_console_of_a_copy_shows_its_store_alone(box):
    support_run(box)
    shutil.copytree(box.state, box.root / "copy")
    shown = samples(Console(box, "--store", box.root / "copy").ok("/metrics").decode())
    assert shown["records_total"] == 6 and "runs_live" not in shown


@pytest.mark.root_only
def test_the_system_brokers_metrics_say_whether_it_is_up(host):
    agent, _ = host.start().ana.started()
    saved = host.admin.project / "portero.prom"
    ok(host.admin.portero("metrics", "--output", saved))
    shown = samples(saved.read_text())
    assert (shown["daemon_up"], shown["runs_live"]) == (1, 1)
    refused(host.auditor.portero("metrics"), "only root", 1)
    console = Console(host.admin, "--system", program=host.program, state=host.state)
    assert samples(console.ok("/metrics").decode())["daemon_up"] == 1
    ending(agent)
    assert host.stop() == ""
    assert samples(ok(host.admin.portero("metrics"))) == {"daemon_up": 0}
    assert samples(console.ok("/metrics").decode())["daemon_up"] == 0


@pytest.mark.slow
def test_promtool_finds_nothing_wrong(box):
    support_run(box)
    store_key(box)
    text = ok(box.portero("metrics", env={
        "PORTERO_SYSTEM_STORE": "1", "PORTERO_SYSTEM_SOCKET": str(box.root / "none")}))
    check = [BUILD / "obj/promtool/promtool", "check", "metrics"]
    result = box.host(*check, input=text)
    assert "portero_daemon_up 0" in text and ok(result) + result.stderr == ""
    assert box.host(*check, input=text.replace("gauge", "counter")).returncode != 0
