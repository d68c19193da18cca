"""Budgets and request caps, against a stand-in for the model APIs."""
import json
import os
import signal
import threading

import pytest

from harness import BUILD, ok, wait_until
from model_api import (RESPONSES_USAGE, Caller, ModelApi, entries, files_holding, made_up, spending,
                       store)
from servers import WebServer
from stalls import role, suspend

MESSAGES = "https://api.anthropic.com/v1/messages"
CHAT = "https://api.openai.com/v1/chat/completions"
RESPONSES = "https://api.openai.com/v1/responses"
GRANT = entries("api.anthropic.com", "claude") + entries("api.openai.com", "gpt")


@pytest.fixture
def api():
    with ModelApi() as server:
        yield server


def store_both(box, *options):
    return (store(box, "claude", "--host", "api.anthropic.com", "--env", "ANTHROPIC_API_KEY",
                  "--api", "anthropic", *options),
            store(box, "gpt", "--host", "api.openai.com", "--env", "OPENAI_API_KEY",
                  "--api", "openai", *options))


def message(**fields):
    return json.dumps({"model": "m", "max_tokens": 10, "messages": [], **fields})


SDKS = """
const { Anthropic } = require("@anthropic-ai/sdk"), { OpenAI } = require("openai");
let fetches = 0;
const options = { fetch: (...call) => (fetches++, fetch(...call)) };
const claude = new Anthropic(options), gpt = new OpenAI(options);
const ask = { model: "m", messages: [{ role: "user", content: "Hi" }], max_tokens: 10 };
const input = { model: "m", input: "Hi", max_output_tokens: 16 };
async function join(stream, part) {
  const parts = [];
  for await (const event of await stream) parts.push(part(event));
  return parts.filter(Boolean).join("|");
}
(async () => {
  const replies = [
    await join(claude.messages.stream(ask), (event) => event.delta?.text),
    (await claude.messages.create(ask)).content[0].text,
    await join(gpt.chat.completions.create({ ...ask, stream: true }),
               (chunk) => chunk.choices[0].delta.content),
    (await gpt.chat.completions.create(ask)).choices[0].message.content,
    await join(gpt.responses.create({ ...input, stream: true }), (event) => event.delta),
    (await gpt.responses.create(input)).output_text,
  ];
  const errors = [
    await claude.messages.create({ ...ask, max_tokens: 4000 }).catch((error) => error.message),
    await gpt.responses.create({ model: "m", input: "Hi" }).catch((error) => error.message),
  ];
  console.log(JSON.stringify({ replies, errors, fetches }));
})();
"""


@pytest.mark.npm
def test_the_official_sdks_stream_are_metered_and_show_a_refusal(box, api):
    claude, gpt = store_both(box, "--budget", "5/day", "--price", "m=1000,2000,100")
    modules = str(BUILD / "node_modules")
    output = json.loads(ok(box.run(
        "node", "-e", SDKS, flags=api.run_flags, env={"NODE_PATH": modules},
        grant={"agent": "sdks", "tools": GRANT, "runtime": [modules], "env": ["NODE_PATH"]})))

    assert output["replies"] == ["Hello| there", "Hello there"] * 3
    assert all("budget of $5.00 a day" in error for error in output["errors"])
    assert output["fetches"] == 8
    assert [request.headers["X-Api-Key"] for request in api.requests] == [claude] * 2 + [None] * 4
    assert {request.headers["Authorization"] for request in api.requests[2:]} == {f"Bearer {gpt}"}
    assert len(box.attempts("--outcome", "over_limit")) == 2
    # 10 fresh, 20 cached and 5 output tokens each; Anthropic's also write 8 to the cache.
    totals = [spending(box, name) for name in ("claude", "gpt")]
    assert [(each["spent_usd"], each["reserved_usd"], each["input_tokens"], each["requests"])
            for each in totals] == [(0.064, 0, 76, 2), (0.088, 0, 120, 4)]


def test_a_budget_refuses_what_it_cannot_price(box, api):
    store_both(box, "--budget", "5/month", "--price", "m=1,1")
    api.routes["/v1/messages/count_tokens"] = api.routes["/v1/messages/batches"] = "{}"
    caller = Caller(box, GRANT, api.run_flags)
    cases = [
        (MESSAGES, message(model="other"), "other has no price"),
        (MESSAGES, message(speed="fast"), "fast:m has no price"),
        (MESSAGES, message(tools=[{"type": "web_search_20250305"}]), "web_search_20250305"),
        (MESSAGES, "{", "JSON"),
        (MESSAGES + "/batches", message(), "not metered"),
        ("https://api.openai.com/v1/messages", message(), "not metered"),
    ]
    for url, body, cause in cases:
        reply = caller.ask(url, body=body)
        assert reply.status == 403 and cause in reply.message
    assert api.requests == [] and spending(box, "claude")["requests"] == 0
    assert caller.ask(MESSAGES + "/count_tokens", body=message()).status == 200
    assert caller.ask(MESSAGES + "?beta=true", body=message()).status == 200

    store_both(box, "--price", "m=1,1")
    assert caller.ask(MESSAGES, body=message(model="other")).status == 200
    assert caller.ask(MESSAGES + "/batches", body=message()).status == 200


def test_a_made_up_mode_does_not_borrow_a_cheaper_price(box, api):
    """A gateway ignores fields that it does not know, and charges for the model."""
    store_both(box, "--budget", "5/day", "--price", "mini*=1,1", "--price", "fast:m=2,2")
    caller = Caller(box, GRANT, api.run_flags)
    assert caller.ask(MESSAGES, body=message(speed="mini")).status == 403
    assert api.requests == []
    assert caller.ask(MESSAGES, body=message(speed="fast")).status == 200


def test_the_reservation_is_kept_without_a_usage(box, api):
    store_both(box, "--budget", "5/day", "--price", "m=0,100000")

    def broken_off(exchange):
        exchange.begin(200, {"Content-Type": "text/event-stream"})
        exchange.chunk('data: {"type":"message_start","message":{"usage":{"input_tokens":1}}}\n\n')
        exchange.hang_up()

    caller = Caller(box, GRANT, api.run_flags)
    for route in ("{}", (504, {}, "<html>"), broken_off, (429, {}, "{}")):
        api.routes["/v1/messages"] = route
        caller.ask(MESSAGES, body=message())
    caller.finish()
    totals = spending(box, "claude")
    assert (totals["spent_usd"], totals["reserved_usd"], totals["requests"]) == (3, 3, 4)


def test_an_outage_costs_nothing(box, api):
    store_both(box, "--budget", "1.50/day", "--price", "m=0,100000")
    error = json.dumps({"type": "error", "error": {"type": "api_error"}})
    stream = (200, {"Content-Type": "text/event-stream"}, f"event: error\ndata: {error}\n\n")
    caller = Caller(box, GRANT, api.run_flags)
    for route in [(status, {}, error) for status in (500, 502, 503, 529)] + [stream]:
        api.routes["/v1/messages"] = route
        assert caller.ask(MESSAGES, body=message()).status == route[0]
    caller.finish()

    with WebServer(tls=True, names=["other.example.com"]) as misnamed:
        caller = Caller(box, GRANT, misnamed.flags("api.anthropic.com"))
        assert caller.ask(MESSAGES, body=message()).status == 502 and not misnamed.requests
        caller.finish()
    assert spending(box, "claude")["spent_usd"] == 0


def test_the_owner_releases_what_is_unsettled_and_nothing_in_flight(box, api):
    store_both(box, "--budget", "2.10/day", "--price", "m=0,100000")

    def broken_off(exchange):
        exchange.begin(200, {"Content-Type": "text/event-stream"})
        exchange.chunk('data: {"type":"message_delta","usage":{"output_tokens":2}}\n\n')
        exchange.hang_up()

    def amounts():
        totals = spending(box, "claude")
        return totals["spent_usd"], totals["reserved_usd"], totals["unsettled_usd"]

    api.routes["/broken/v1/messages"] = broken_off
    finish = threading.Event()
    api.script = lambda request: str("user" not in request or finish.wait())
    waiting, caller = Caller(box, GRANT, api.run_flags), Caller(box, GRANT, api.run_flags)
    try:
        caller.ask("https://api.anthropic.com/broken/v1/messages", body=message())
        waiting.send(MESSAGES, body=message(user="slow"))
        wait_until(lambda: len(api.requests) == 2 and amounts() == (2, 1.8, 0.8))
        assert caller.ask(MESSAGES, body=message(max_tokens=9)).status == 403
        assert "`portero spend --release claude`" in ok(box.portero("spend"))
        assert "$0.80" in ok(box.portero("spend", "--release", "claude"))
        assert amounts() == (1.2, 1, 0)
        assert "Nothing" in ok(box.portero("spend", "--release", "claude"))
        assert caller.ask(MESSAGES, body=message(max_tokens=9)).status == 200
    finally:
        finish.set()
    assert waiting.receive().status == 200
    waiting.finish()
    caller.finish()
    assert amounts() == (1.2, 0, 0)
    assert box.portero("spend", "--release").returncode == 2
    assert box.portero("spend", "--release", "absent").returncode == 1


def test_a_budget_passes_only_known_fields_and_headers(box, api):
    options = ["--budget", "5/day", "--price", "*=1,1"]
    store_both(box, *options)
    caller = Caller(box, GRANT, api.run_flags)
    gateway = {"X-Portkey-Config": "fallbacks"}
    for url, body, headers, cause in [
            (RESPONSES, '{"model":"m","multi_agent":{"enabled":true}}', {}, '"multi_agent"'),
            (CHAT, message(models=["dear"]), {}, '"models"'),
            (CHAT, message(plugins=[{"id": "web"}]), {}, '"plugins"'),
            (CHAT, message(model="m:online"), {}, '"m:online"'),
            (MESSAGES, message(speed="fast"), {}, "--price fast:m="),
            (MESSAGES, message(novelty=1), {}, "--allow novelty"),
            (MESSAGES, message(), gateway, "--allow x-portkey-config")]:
        reply = caller.ask(url, body=body, headers=headers)
        assert reply.status == 403 and cause in reply.message
    assert api.requests == []

    store_both(box, *options, "--allow", "novelty", "--allow", "X-Portkey-Config",
               "--allow", "models")
    assert caller.ask(MESSAGES, body=message(novelty=1), headers=gateway).status == 200
    assert caller.ask(CHAT, body=message(models=["dear"])).status == 403


def test_a_budget_passes_harmless_requests(box, api):
    store_both(box, "--budget", "5/day", "--price", "m=1,1", "--price", "ultrafast:m=2,2")
    api.default = "{}"
    api.routes["/v1/responses/compact"] = json.dumps({"usage": RESPONSES_USAGE})
    caller = Caller(box, GRANT, api.run_flags)
    for url, body in [("https://api.anthropic.com/api/web/domain_info?domain=example.com", None),
                      ("https://api.anthropic.com/api/directory/server-urls", None),
                      ("https://api.anthropic.com/v1/models/m", None),
                      (MESSAGES, message(max_tokens=0)),
                      (RESPONSES + "/resp_1", None),
                      (RESPONSES + "/compact", '{"model":"m"}'),
                      (RESPONSES, '{"model":"m","service_tier":"ultrafast"}')]:
        reply = caller.ask(url, body=body, headers={"Anthropic-Workspace-Id": "theirs"})
        assert reply.status == 200, reply.message
    caller.finish()
    assert not any("Anthropic-Workspace-Id" in request.headers for request in api.requests)
    totals = spending(box, "gpt")
    assert (totals["spent_usd"], totals["reserved_usd"]) == (0.000105, 0)


HALF_DAY = {"input_tokens": 4, "output_tokens": 0, "input_tokens_details": {
    "cache_write_tokens": 4, "cache_write_tokens_details": {"ttl_12h_tokens": 4}}}


@pytest.mark.parametrize("asked, reply, spent, unsettled", [
    (None, {"service_tier": "priority"}, 0.3, 0),
    ("priority", {"service_tier": "default"}, 0.1, 0),
    ("priority", {}, 0.3, 0),
    (None, {"service_tier": "scale"}, 1.6, 1.5),
    (None, {"usage": HALF_DAY}, 0.000008, 0),
])
def test_the_reply_chooses_the_price(box, api, asked, reply, spent, unsettled):
    cache = "0,1" if "usage" in reply else "0,0"
    store(box, "gpt", "--host", "api.openai.com", "--api", "openai", "--budget", "9/day",
          "--price", f"*=0,100000,{cache}", "--price", "priority:*=0,300000")
    api.routes["/v1/responses"] = json.dumps(
        {"usage": {"input_tokens": 1, "output_tokens": 1}, **reply})
    caller = Caller(box, entries("api.openai.com", "gpt"), api.run_flags)
    body = json.dumps({"model": "m", "max_output_tokens": 16, "service_tier": asked})
    assert caller.ask(RESPONSES, body=body).status == 200
    assert ("--price scale:m=" in caller.finish()) == bool(unsettled)
    totals = spending(box, "gpt")
    assert (totals["spent_usd"], totals["unsettled_usd"]) == (spent, unsettled)


def test_a_stopped_conversation_names_the_file(box, api):
    store_both(box)
    lines = ["-----BEGIN OPENSSH " + "PRIVATE KEY-----", made_up("", 70), made_up("", 70)]

    def conversation(count):
        listing = "".join(f"{number}\t{line}\n" for number, line in enumerate(lines[:count], 1))
        return message(messages=[
            {"content": [{"type": "tool_use", "id": "a", "input": {"file_path": "deploy/id"}}]},
            {"content": [{"type": "tool_result", "tool_use_id": "a", "content": listing}]}])

    caller = Caller(box, GRANT, api.run_flags)
    reply = caller.ask(MESSAGES, body=conversation(3))
    assert reply.status == 403 and "from the file deploy/id" in reply.message
    assert api.requests == []
    assert caller.ask(MESSAGES, body=conversation(1)).status == 200
    assert "from the file deploy/id" in caller.finish()
    assert files_holding(box.state, lines[1]) == []


def test_a_cap_outlasts_a_crash_and_a_new_value(box, api):
    store_both(box, "--budget", "1.40/day", "--price", "m=0,100000")
    release = threading.Event()
    api.script = lambda request: str(release.wait())
    crashing = Caller(box, GRANT, api.run_flags)
    crashing.send(MESSAGES, body=message())
    wait_until(lambda: api.requests)
    os.kill(role(crashing.run, "broker"), signal.SIGKILL)
    release.set()

    store(box, "claude")
    caller = Caller(box, GRANT, api.run_flags)
    assert "$1.00 is spent" in caller.ask(MESSAGES, body=message()).message
    assert caller.ask(MESSAGES, body=message(max_tokens=4)).status == 200


def test_a_suspended_run_holds_its_reservation_and_nothing_else(box, api):
    store_both(box, "--budget", "2.10/day", "--price", "m=0,100000")
    release = threading.Event()
    api.script = lambda request: str("user" not in request or release.wait())
    suspended, other = Caller(box, GRANT, api.run_flags), Caller(box, GRANT, api.run_flags)
    suspended.send(MESSAGES, body=message(user="slow"))
    wait_until(lambda: api.requests)
    broker = role(suspended.run, "broker")
    suspend(broker)
    try:
        assert [other.ask(MESSAGES, body=message()).status for _ in range(2)] == [200, 403]
    finally:
        os.kill(broker, signal.SIGCONT)
        release.set()
    assert suspended.receive().status == 200
    suspended.finish()
    assert other.ask(MESSAGES, body=message()).status == 200


CALLERS = f"""
import concurrent.futures, ssl, urllib.error, urllib.request
context = ssl.create_default_context()
body = {message(max_tokens=5).encode()!r}
def call(_):
    try:
        urllib.request.urlopen({MESSAGES!r}, body, context=context).read()
        return 1
    except urllib.error.HTTPError as error:
        assert error.code == 403
        return 0
print(flush=True)
input()
print(sum(concurrent.futures.ThreadPoolExecutor(8).map(call, range(24))))
"""


def test_32_parallel_callers_never_spend_past_a_cap(box, api):
    store_both(box, "--budget", "10.40/day", "--price", "m=0,100000")  # $0.50 a request
    runs = [box.start("/usr/bin/python3", "-c", CALLERS, grant=GRANT, flags=api.run_flags)
            for _ in range(4)]
    for run in runs:
        run.stdout.readline()
    for run in runs:
        print(file=run.stdin, flush=True)
    assert sum(int(run.communicate()[0]) for run in runs) == len(api.requests) == 20
    assert spending(box, "claude")["spent_usd"] == 10


def test_any_secret_can_have_a_cap_on_requests(box, api):
    store(box, "demo", "--host", "api.example.com", "--requests", "3/month")
    api.default = "fine"
    statuses = []
    for _ in range(2):
        caller = Caller(box, entries("api.example.com", "demo"), api.run_flags)
        statuses += [caller.ask("https://api.example.com/").status for _ in range(2)]
        caller.finish()
    assert statuses == [200, 200, 200, 403] and len(api.requests) == 3
    assert "3 of 3" in ok(box.portero("spend"))
