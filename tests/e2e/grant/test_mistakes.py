"""Everyday slips: each is named with its fix, and the fix works."""
import json
import re
import shlex
import time
from datetime import datetime

import pytest

from harness import ok
from person import ending, next_question
from store_kit import SECOND, append, attempt, start, support_run, trigger

READ_ONLY = [{"name": "fs.read", "scope": ["."]}]


def check(box, grant, *words):
    return box.portero("check", box.grant_file(grant), *words)


def test_the_advice_for_a_new_path_works_when_followed(box):
    box.write("d/old")
    script = "echo a > d/report.txt && mkdir -p d/out"
    advice = box.sh("echo a > d/report.txt; mkdir d/out", grant=READ_ONLY).stderr
    assert "--write d/report.txt (if it is new, create it first, or name its folder: d)" in advice
    assert "--write d/out (if it is new, mkdir it first, or name its folder: d)" in advice
    early = box.sh(script, grant=READ_ONLY, flags=["--write", "d/report.txt"])
    assert early.returncode == 125 and 'fs.write "d/report.txt"' in early.stderr
    assert "create it first, or name the folder" in early.stderr
    ok(box.sh(script, grant=READ_ONLY, flags=["--write", "d"]))

    entries = json.loads(f"[{re.search('add ({.*}) to the grant', advice)[1]}]")
    ok(box.sh("echo b > d/report.txt", grant=entries))
    assert (box.project / "d/report.txt").read_text() == "b\n"


def test_no_advice_offers_the_home_folder_or_lifts_a_guard_by_its_folder(box):
    for path in ("~/new.txt", ".mcp.json"):
        advice = box.portero("check", "--profile", "default", "fs.write", path).stdout
        assert f"--write {path} (if it is new, create it first)" in advice


def test_the_advice_for_a_command_is_one_that_loads(box):
    grant = [{"name": "terminal.run", "allowlist": [["true"]]}]
    refused = box.run("portero", "call", "terminal.run", "ls tickets", grant=grant)
    assert "each argument by itself" in refused.stderr and '"ls tickets"' not in refused.stderr
    words = ["terminal.run", "echo", "...", "x"]
    ok(check(box, [json.loads(re.search("{.*}", check(box, grant, *words).stdout)[0])], *words))


def test_a_pattern_that_would_match_nothing_is_refused(box):
    for fix, patterns in {
        "write ~/": ["$HOME/other", "${HOME}/other", "/home/$USER/x", "a/$BUILD_DIR", "old-$USER",
                     "$(pwd)/x", "!$HOME/x"],
        "a string of its own": ["*.pem, *.key", "*.pem,*.key", "*.pem *.key", "a.txt, b.txt",
                                "secrets/, keys/", "a\nb"],
        "portero import": ["Read(./secrets/**)", "Edit(x)"],
    }.items():
        for i, pattern in enumerate(patterns):
            result = check(box, {("deny", "protect")[i % 2]: [pattern]})
            assert result.returncode == 125 and fix in result.stderr, pattern


def test_real_names_with_dollars_and_commas_are_patterns(box):
    names = {name: name for name in ("$RECYCLE.BIN", "$id.tsx", "$id/x", "A$B.class",
                                     "Smith, John.pdf", "copy(1)")}
    names.update({"\\$HOME": "$HOME", "a.txt\\, b.txt": "a.txt, b.txt", "*,v": "a,v",
                  "**/Copy of *.doc": "Copy of a.doc"})
    for pattern, name in names.items():
        result = check(box, {"tools": READ_ONLY, "deny": [pattern]}, "fs.read", name)
        assert result.stdout.startswith("forbidden"), (pattern, result.stderr)
        assert ("warning" in result.stderr) == pattern.startswith("Smith")


def test_a_wildcard_within_an_argument_is_not_taken_silently(box):
    entry = {"name": "terminal.run", "allowlist": [["echo", "..."]]}
    refused = check(box, [{**entry, "except": [["echo", "--force*"]]}])
    assert refused.returncode == 125 and "list each spelling" in refused.stderr
    warned = check(box, [{**entry, "allowlist": [["find", "*", "*.c"]]}])
    assert ok(warned) and warned.stderr.count("warning") == 1 and '"*.c"' in warned.stderr


def test_a_servers_command_may_start_at_the_home_folder(box):
    entry = {"name": "mcp.m", "command": ["python3", "~/srv/m.py"], "allowlist": ["t"]}
    assert f"python3 {box.home}/srv/m.py" in ok(check(box, [entry]))


def test_import_keeps_no_path_with_a_variable(box):
    box.project = box.project / "$APP"
    box.write(".claude/settings.json", json.dumps({
        "permissions": {"deny": ["Read($HOME/other/**)", "Read(/own)"], "ask": ["Edit(${HOME}/a)"],
                        "allow": ["Read($HOME/b/**)"], "additionalDirectories": ["$HOME/c"]},
        "sandbox": {"filesystem": {"denyRead": ["$HOME/d"], "allowWrite": ["$HOME/e"]}}}))
    result = box.portero("import", "claude")
    assert "HOME" not in ok(result) and "./own" in result.stdout
    fates = [line.split()[0] for line in result.stderr.splitlines() if "HOME" in line]
    assert fates == ["unsupported"] * 6


def test_import_reads_the_usual_files_that_exist(box):
    assert "no settings to import" in box.portero("import", "claude").stderr
    box.write(".claude/settings.local.json", '{"permissions": {"deny": ["Read(a)"]}}')
    result = box.portero("import", "claude")
    assert json.loads(ok(result))["deny"] == ["[aA]", "a"]
    assert re.search("absent +~/.claude/settings.json", result.stderr)
    assert box.portero("import", "claude", ".claude/setings.json").returncode == 125


def test_check_warns_of_a_secret_that_would_never_be_sent(box):
    def warns(host):
        result = check(box, [{"name": "web.get", "allowlist": [host], "secret": "demo"}])
        return ok(result) and 'never send the secret "demo"' in result.stderr

    assert not warns("other.test")
    ok(box.portero("secret", "set", "demo", "--host", "api.a.test", "--host", "*.b.test:8443",
                   "--env", "DEMO_KEY", input="made-up-0123456789abcdef"))
    for host in ("api.a.test/v1", "api.a.test:443", "*.a.test", "x.b.test:8443", "*.x.b.test:8443"):
        assert not warns(host), host
    for host in ("a.test", "api.a.test:8443", "*.api.a.test", "b.test:8443", "x.b.test"):
        assert warns(host), host


def test_checks_options_may_follow_the_request(box):
    grant = [*READ_ONLY, {"name": "terminal.run", "allowlist": [["npm", "..."]]}]
    for words, arg in [(["fs.read", "x", "--json"], "x"), (["fs.read", "--json", "-rf"], "-rf"),
                       (["--json", "fs.read", "--", "--json"], "--json"),
                       (["terminal.run", "npm ls", "--json"], "npm ls"),
                       (["--json", "terminal.run", "npm", "--help"], "npm --help")]:
        assert json.loads(ok(check(box, grant, *words)))["arg"] == arg
    result = check(box, grant, "terminal.run", "npm", "ls", "--json")
    assert "npm ls --json" in ok(result) and "part of the command" in result.stderr
    for option, said in [("--system", "name the profile's file"), ("--colour", "cannot use")]:
        result = check(box, grant, option)
        assert result.returncode == 2 and said in result.stderr


def test_until_takes_in_all_that_it_names(box):
    times = ["2023-10-29T09:30:15.500+01:00", "2023-10-29T23:59:59+01:00",
             "2023-10-30T00:00:00+01:00"]  # the 29th has 25 hours
    append(box, [attempt("t", "a", at=int(datetime.fromisoformat(at).timestamp() * SECOND))
                 for at in times] + [attempt("t", "now", at=time.time_ns())])
    for until, count in [("2023-10-28", 0), ("2023-10-29", 2), ("2023-10-29 09:30", 1),
                         ("2023-10-29 09:30:15", 1), ("2023-10-29 09:30:15.4", 0), ("today", 4),
                         ("9999-12-31", 4)]:
        result = box.portero("log", "--json", "--until", until,
                             env={"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"})
        assert len(ok(result).splitlines()) == count, until


def test_a_filter_that_misses_says_why(box):
    append(box, [start(),
                 attempt("fs.read", "~/.ssh/id_rsa", "forbidden", cause=trigger("d/x.txt")),
                 attempt("fs.read", f"{box.home}/a", "forbidden", cause=trigger("~/e/x.txt"))])
    for words, better in [(["--source", "./d/x.txt"], "--source d/x.txt"),
                          (["--source", box.project / "d/x.txt"], "--source d/x.txt"),
                          (["--source", box.home / "e/x.txt"], "--source '~/e/x.txt'"),
                          (["--arg", box.home / ".ssh/id_rsa"], "--arg .ssh/id_rsa"),
                          (["--tool", "fs.reed"], "--tool fs.read")]:
        result = box.portero("log", "--json", *words)
        assert ok(result) == "" and better in result.stderr
        assert box.records(*shlex.split(better))
    for words, said in [(["--tool", "web.*"], "exact name"), (["--agent", "x"], "portero runs"),
                        (["--tool", "fs.*", "--count-by", "arg"], "exact name"),
                        (["--source", "y"], "--count-by source"),
                        (["--arg", "*.pem"], "plain text"),
                        (["--since", "1h", "--until", "2h"], "later than"),
                        (["--arg", box.home / "a"], "as the agent wrote it")]:
        result = box.portero("log", *words)
        assert ok(result) and said in result.stderr
    for words in (["--tool", "web.get"], ["--source", "x.txt", "--via", "proxy"], ["--arg", "id"]):
        assert box.portero("log", *words).stderr == ""


@pytest.mark.parametrize("witness", ["paths", "all"])
def test_trace_claims_no_more_than_portero_saw(box, witness):
    append(box, [start(json.dumps({"witness": witness})), attempt("fs.read", "a", "forbidden")])
    shown = ok(box.portero("trace", "last"))
    assert "Nothing that Portero saw" in shown
    assert ('"witness": "all"' in shown) == (witness != "all")


def test_slips_with_the_store(box):
    support_run(box, at=SECOND)
    box.write("run.jsonl", "{}\n")
    box.write("data.mdb")
    for words, said in [
        (["log", "--store", box.state / "store/data.mdb"], f"use --store {box.state}\n"),
        (["runs", "--store", box.state / "store"], f"use --store {box.state}\n"),
        (["log", "--store", "data.mdb"], "DIR/store/data.mdb"),
        (["acta", "--store", "run.jsonl"], "this is not a bundle"),
        (["log", "--json", "--csv"], "--json or --csv, not both"),
        (["prune", "--max-size", "500"], "500M"),
        (["prune", "--older-than", "6m"], "6min"),
        (["prune", "--before", "6M"], "minutes or months"),
    ]:
        result = box.portero(*words)
        assert result.returncode and not result.stdout and said in result.stderr, words
    assert "Erased 6 records" in ok(box.portero("prune", "--older-than", "6min"))
    assert "was pruned" in box.portero("acta").stderr


def test_the_record_is_not_shown_as_empty_in_a_capsule(box):
    result = box.sh("for word in log runs acta key; do portero $word; echo $?; done")
    assert ok(result) == "1\n" * 4 and result.stderr.count("in a capsule") == 4


def test_slips_with_a_live_run(box):
    agent = box.start("portero", "call", "mail.send", "a@example.com", "Hi",
                      grant=[{"name": "mail.send"}])
    agent.stdin.close()
    agent.stdin = None
    question = next_question(box, agent)
    for verb in ("approve", "reject", "approvals"):
        result = box.portero(verb, question["id"][:6])
        assert result.returncode == 1 and "whole id" in result.stderr
        assert question["id"] in result.stderr

    ok(box.run("true"))
    for verb in ("stop", "revoke"):
        result = box.portero(verb, "last")
        assert result.returncode == 1 and f"is live: {question['run']}" in result.stderr
    ok(box.portero("approve", question["id"]))
    assert ending(agent)[0] == 0


def test_a_forgotten_system_flag_is_named(box):
    stand_in = box.write("daemon.sock")  # a plain file: nothing connects to it
    for words in (["approve", "0" * 14], ["approvals"], ["stop", "ffff"]):
        for path, hinted in [(stand_in, True), (box.root / "absent", False)]:
            result = box.portero(*words, env={"PORTERO_SYSTEM_SOCKET": str(path)})
            assert ("--system" in result.stderr) == hinted, words


@pytest.mark.parametrize("wrong, hint, right", [
    (["A=1", "true"], "put `env` before it", ["env", "A=1", "true"]),
    (["echo a | cat"], "use sh -c", ["sh", "-c", "echo a | cat"]),
])
def test_a_command_written_for_a_shell_gets_a_hint(box, wrong, hint, right):
    result = box.run(*wrong)
    assert result.returncode == 127 and hint in result.stderr
    ok(box.run(*right))
