"""portero-keyring: when it runs, and what a run does while it is slow or gone."""
import os
import shutil
import signal
import threading
from pathlib import Path

import pytest

from harness import descendants, name_of, ok, wait_until
from model_api import Caller, ModelApi, entries, made_up, spending, store
from person import next_question
from shared_host import status_of
from stalls import suspend

MESSAGES = "https://api.anthropic.com/v1/messages"
BODY = '{"model": "m", "max_tokens": 5}'  # it reserves and costs fifty cents
GRANT = entries("api.anthropic.com", "claude")
OPTIONS = ["--host", "api.anthropic.com", "--api", "anthropic", "--price", "m=0,100000",
           "--budget", "1/month"]


@pytest.fixture
def api():
    with ModelApi() as server:
        yield server


def keyrings(run):
    """The keyring, and then its opener."""
    found = [pid for pid in descendants(run.pid) if name_of(pid) == "portero-keyring"]
    return sorted(found, key=lambda pid: int(status_of(pid)["PPid"][0]) in found)


def run_id(box):
    return box.attempts()[-1]["run"]


def after_one_request(box, api):
    store(box, "claude", *OPTIONS)
    caller = Caller(box, GRANT, api.run_flags)
    assert caller.ask(MESSAGES, body=BODY).status == 200
    wait_until(lambda: spending(box, "claude")["reserved_usd"] == 0, "the settlement")
    return caller


@pytest.mark.parametrize("secret, count", [(None, 0), ("claude", 2)])
def test_only_a_grant_that_names_a_secret_has_a_keyring(box, api, secret, count):
    store(box, "claude", *OPTIONS)
    caller = Caller(box, entries("api.anthropic.com", secret), api.run_flags)
    assert caller.ask(MESSAGES, body=BODY).status == 200
    found = keyrings(caller.run)
    caller.finish()
    assert len(found) == count and not any(Path(f"/proc/{pid}").exists() for pid in found)
    assert spending(box, "claude")["reserved_usd"] == 0


@pytest.mark.parametrize("which", [0, 1], ids=["keyring", "opener"])
def test_without_the_keyring_no_key_is_sent(box, api, which):
    caller = after_one_request(box, api)
    os.kill(keyrings(caller.run)[which], signal.SIGKILL)
    for _ in range(2):
        reply = caller.ask(MESSAGES, body=BODY)
        assert reply.status == 403 and "portero-keyring has ended" in reply.message
    caller.finish()
    assert len(api.requests) == 1 and spending(box, "claude")["spent_usd"] == 0.5


def test_a_stalled_keyring_refuses_and_stop_still_works(box, api):
    caller = after_one_request(box, api)
    keyring = keyrings(caller.run)[0]
    suspend(keyring)
    reply = caller.ask(MESSAGES, body=BODY)
    assert reply.status == 403 and "portero-keyring does not answer" in reply.message

    # It reserves for the refused request after all, and must give that back.
    os.kill(keyring, signal.SIGCONT)
    wait_until(lambda: caller.ask(MESSAGES, body=BODY).status == 200, "the keyring's return")
    assert "budget" in caller.ask(MESSAGES, body=BODY).message and len(api.requests) == 2

    suspend(keyring)
    ok(box.portero("stop", run_id(box)))
    caller.run.communicate()
    assert spending(box, "claude")["spent_usd"] == 1


def test_a_run_ends_only_after_its_last_settlement(box, api):
    arrived, stopped = threading.Event(), threading.Event()
    api.script = lambda request: (arrived.set(), stopped.wait(60), "Hello there")[-1]
    store(box, "claude", *OPTIONS)
    caller = Caller(box, GRANT, api.run_flags)
    caller.send(MESSAGES, body='{"model": "m", "max_tokens": 9}')
    assert arrived.wait(60)
    keyring = keyrings(caller.run)[0]
    suspend(keyring)
    stopped.set()
    assert caller.receive().status == 200
    caller.run.stdin.close()
    wait_until(lambda: not {"portero-init", "portero-proxy"} & {
        name_of(pid) for pid in descendants(caller.run.pid)}, "the capsule's end")
    ok(box.run("sleep", "1.5"))  # longer than a keyring with nothing to settle is waited for
    os.kill(keyring, signal.SIGCONT)
    assert caller.run.wait() == 0
    spent = spending(box, "claude")
    assert (spent["spent_usd"], spent["reserved_usd"]) == (0.5, 0)


def test_a_key_is_not_used_under_another_entry(box, api):
    """web.request would cover the request too, and names no secret."""
    box.write("~/vault", made_up())
    asked, go = box.root / "asked", box.root / "go"
    ok(box.portero("secret", "set", "demo", "--host", "api.example.com", "--command",
                   f"touch {asked}; until [ -e {go} ]; do sleep 0.05; done; cat vault"))
    api.routes["/"] = lambda exchange: (200, {}, exchange.headers.get("Authorization", "none"))
    grant = [entries("api.example.com", "demo")[0], entries("api.example.com", None)[1]]
    caller = Caller(box, grant, api.run_flags)
    assert caller.ask("https://other.example.com/").status == 403
    caller.send("https://api.example.com/")
    wait_until(asked.exists, "the command")
    ok(box.portero("revoke", run_id(box), "web.get"))
    go.touch()
    assert "revoked" in caller.receive().message and not api.requests
    assert caller.ask("https://api.example.com/", body="hello").text == "none"
    caller.finish()
    assert spending(box, "demo")["requests"] == 0


def test_a_revocation_stops_an_approved_request_that_waits_for_its_key(box, api):
    store(box, "claude", *OPTIONS)
    caller = Caller(box, [{**GRANT[1], "requiresHumanApproval": True}], api.run_flags)
    caller.send(MESSAGES, body=BODY)
    question, keyring = next_question(box, caller.run), keyrings(caller.run)[0]
    suspend(keyring)
    ok(box.portero("approve", question["id"]))
    wait_until(lambda: box.attempts("--outcome", "approved"), "the approval's record")
    ok(box.portero("revoke", run_id(box), "web.request"))
    os.kill(keyring, signal.SIGCONT)
    reply = caller.receive()
    assert reply.status == 403 and "revoked" in reply.message and not api.requests
    caller.finish()
    assert spending(box, "claude")["spent_usd"] == 0


def test_a_live_run_follows_folders_that_were_restored(box, api):
    caller = after_one_request(box, api)
    for name in ("secrets", "spend", "totals"):
        shutil.copytree((box.state / name).rename(box.root / name), box.state / name)
    assert [caller.ask(MESSAGES, body=BODY).status for _ in range(2)] == [200, 403]


def test_a_jail_gets_the_placeholders_of_the_secret_as_it_is_now(box):
    store(box, "demo", "--host", "api.example.com", "--env", "OLD")
    web = entries("api.example.com", "demo")[:1]
    grant = [*web, {"name": "terminal.run", "allowlist": [["env"]], "grant": {"tools": web}}]
    script = "while read _; do echo $(portero call terminal.run env 2>&1 </dev/null); done"
    run = box.start("sh", "-c", script, grant=grant)

    def environment():
        print(file=run.stdin, flush=True)
        return run.stdout.readline()

    assert "OLD=portero-placeholder-for-demo" in environment()
    store(box, "demo", "--host", "api.example.com", "--env", "NEW")
    wait_until(lambda: "NEW=portero-placeholder-for-demo" in environment(), "the new variable")
    ok(box.portero("secret", "rm", "demo"))
    wait_until(lambda: "which is not stored" in environment(), "the refusal")
    run.communicate()
