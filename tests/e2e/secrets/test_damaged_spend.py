"""A damaged ledger or secret never lifts a cap, and the fix that its error names works."""
import json
import random
import shutil

import pytest

from harness import ok
from model_api import Caller, ModelApi, entries, spending, store

MESSAGES = "https://api.anthropic.com/v1/messages"
GRANT = entries("api.anthropic.com", "claude")
OPTIONS = ["--host", "api.anthropic.com", "--api", "anthropic", "--price", "m=0,100000",
           "--budget", "1.20/day"]
REPAIR = "`portero secret repair`"


def replace(path, content):
    path.unlink()
    path.write_bytes(content)


def make_folder(path):
    path.unlink()
    path.mkdir()


DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "noise": lambda path: path.write_bytes(random.Random(1).randbytes(path.stat().st_size)),
    "removed": lambda path: path.unlink(),
    "older": lambda path: replace(path, path.read_bytes()[:96]),
    "a folder": make_folder,
    "no folder": lambda path: shutil.rmtree(path.parent),
}


@pytest.fixture
def api():
    with ModelApi() as server:
        yield server


def ask(caller, most=5):
    """It reserves ten cents for each token, and costs fifty."""
    return caller.ask(MESSAGES, body=json.dumps({"model": "m", "max_tokens": most}))


def spend_a_dollar(box, api):
    """Returns the run, still live, and its ledger."""
    store(box, "claude", *OPTIONS)
    caller = Caller(box, GRANT, api.run_flags)
    assert [ask(caller).status for _ in range(3)] == [200, 200, 403]
    [ledger] = (box.state / "spend").iterdir()
    return caller, ledger


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_ledger_is_refused_until_it_is_repaired(box, api, damage):
    caller, ledger = spend_a_dollar(box, api)
    before = spending(box, "claude")
    DAMAGE[damage](ledger)

    for result in (box.run("true", grant=GRANT), box.portero("spend")):
        assert result.returncode != 0 and REPAIR in result.stderr
    reply = ask(caller, 1)
    assert reply.status == 403 and REPAIR in reply.message

    assert "Rebuilt" in ok(box.portero("secret", "repair"))
    assert spending(box, "claude") == before
    assert [ask(caller).status, ask(caller, 1).status] == [403, 200]
    ok(box.run("true", grant=GRANT))


def test_a_live_run_remembers_what_both_files_lost(box, api):
    caller, _ = spend_a_dollar(box, api)
    shutil.rmtree(box.state / "spend")
    shutil.rmtree(box.state / "totals")
    assert REPAIR in ask(caller, 1).message
    ok(box.portero("secret", "repair"))
    assert spending(box, "claude")["spent_usd"] == 1


def test_even_a_refused_request_renews_the_totals(box, api):
    caller, ledger = spend_a_dollar(box, api)
    shutil.rmtree(box.state / "totals")
    assert "budget" in ask(caller).message
    caller.finish()
    ledger.unlink()
    assert REPAIR in box.run("true", grant=GRANT).stderr


def test_a_ledger_without_totals_opens_whole_and_shows_its_damage(box, api):
    caller, ledger = spend_a_dollar(box, api)
    caller.finish()
    shutil.rmtree(box.state / "totals")
    assert spending(box, "claude")["spent_usd"] == 1

    damaged = ledger.read_bytes()[:96] + bytes(96)
    ledger.write_bytes(damaged)
    assert REPAIR in box.run("true", grant=GRANT).stderr
    assert "is lost" in ok(box.portero("secret", "repair"))
    assert spending(box, "claude")["spent_usd"] == 0.5
    assert ledger.with_name(ledger.name + ".damaged").read_bytes() == damaged


@pytest.mark.parametrize("damage", ["emptied", "cut", "noise", "a larger budget"])
def test_a_damaged_secret_is_never_used(box, api, damage):
    store(box, "claude", *OPTIONS)
    caller = Caller(box, entries("api.example.com", None) + GRANT, api.run_flags)
    assert ask(caller).status == 200
    path = box.state / "secrets/claude"
    if damage in DAMAGE:
        DAMAGE[damage](path)
    else:
        budget = bytes.fromhex("80989abc04")
        assert budget in path.read_bytes()
        path.write_bytes(path.read_bytes().replace(budget, budget[:-1] + b"\x44"))

    fix = "`portero secret set claude --host"
    assert fix in ask(caller).message and fix in caller.ask("https://api.example.com/").message
    assert fix in box.run("true", grant=GRANT).stderr
    assert fix in box.portero("secret", "set", "claude", input="made-up value").stderr
    store(box, "claude", *OPTIONS)
    assert [ask(caller).status for _ in range(2)] == [200, 403]


@pytest.mark.parametrize("damage", ["emptied", "zeroed", "cut", "noise", "removed"])
def test_no_run_starts_while_leak_checks_would_miss_a_stored_key(box, damage):
    value = store(box, "claude", *OPTIONS)
    DAMAGE[damage](box.state / "secret-marks")
    result = box.run("true")
    assert result.returncode == 125 and REPAIR in result.stderr
    result = box.portero("scan", "-", input=value)
    assert result.returncode == 2 and REPAIR in result.stderr
    ok(box.portero("secret", "repair"))
    ok(box.run("true"))
    assert "claude" in box.portero("scan", "-", input=value).stdout
