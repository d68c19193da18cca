"""A stand-in for the Anthropic and OpenAI APIs, made-up keys, and a capsule to call it from."""
import json
import random
import string
from types import SimpleNamespace

from harness import ok
from servers import WebServer

HOSTS = ("api.anthropic.com", "api.openai.com", "api.example.com", "other.example.com")
ANTHROPIC_USAGE = {"input_tokens": 10, "cache_read_input_tokens": 20,
                   "cache_creation_input_tokens": 8, "output_tokens": 1}
CHAT_USAGE = {"prompt_tokens": 30, "completion_tokens": 5, "total_tokens": 35,
              "prompt_tokens_details": {"cached_tokens": 20}}
RESPONSES_USAGE = {"input_tokens": 30, "output_tokens": 5, "total_tokens": 35,
                   "input_tokens_details": {"cached_tokens": 20},
                   "output_tokens_details": {"reasoning_tokens": 2}}


def made_up(prefix="key.", length=40):
    """A new key, so that none stands in the source."""
    return prefix + "".join(random.choices(string.ascii_uppercase + "234567", k=length))


def store(box, name, *options, value=None):
    """`portero secret set`. Returns the value."""
    value = value or made_up()
    ok(box.portero("secret", "set", name, *options, input=value + "\n"))
    return value


def spending(box, name):
    return json.loads(ok(box.portero("spend", "--json", name)))


def entries(host, secret):
    """Grant entries that let any request to the host through, with the secret if any."""
    entry = {"allowlist": [host], **({"secret": secret} if secret else {})}
    return [{"name": "web.get", **entry},
            {"name": "web.request", **entry, "requiresHumanApproval": False}]


def files_holding(folder, value):
    return [path for path in folder.rglob("*")
            if path.is_file() and value.encode() in path.read_bytes()]


_CALLER = """
import http.client, json, ssl, sys, urllib.error, urllib.request
context = ssl.create_default_context()
for url, body, headers in map(json.loads, sys.stdin):
    request = urllib.request.Request(url, body and body.encode(), headers)
    try:
        reply = urllib.request.urlopen(request, context=context)
    except urllib.error.HTTPError as error:
        reply = error
    try:
        text = reply.read().decode()
    except (OSError, http.client.IncompleteRead):
        text = "(broken off)"
    print(json.dumps([reply.status, dict(reply.headers), text]), flush=True)
"""


class Caller:
    """A live run that makes the web requests that it is told to."""

    def __init__(self, box, grant, flags):
        self.run = box.start("/usr/bin/python3", "-c", _CALLER, grant=grant, flags=flags)

    def send(self, url, body=None, headers=None):
        headers = {"Accept": "application/json", **(headers or {})}
        print(json.dumps([url, body, headers]), file=self.run.stdin, flush=True)

    def receive(self):
        """`status`, `headers`, `text`, and for a refusal the `message` that an SDK would show."""
        line = self.run.stdout.readline()
        assert line, self.run.communicate()[1]
        status, headers, text = json.loads(line)
        message = json.loads(text)["error"]["message"] if status == 403 else text
        return SimpleNamespace(status=status, headers=headers, text=text, message=message)

    def ask(self, url, **request):
        self.send(url, **request)
        return self.receive()

    def finish(self):
        """Ends the run, and returns its stderr."""
        errors = self.run.communicate()[1]
        assert self.run.returncode == 0, errors
        return errors


def _answer(exchange, request, whole, events):
    if not request.get("stream"):
        return 200, {"Content-Type": "application/json"}, json.dumps(whole)
    exchange.begin(200, {"Content-Type": "text/event-stream"})
    for event in events:
        name = f"event: {event['type']}\n" if "type" in event else ""
        exchange.chunk(f"{name}data: {json.dumps(event)}\n\n")
    if exchange.path.endswith("/completions"):
        exchange.chunk("data: [DONE]\n\n")
    exchange.end()
    return None


class ModelApi(WebServer):
    """`script(request)` gives each turn: a text, or a tool call as the API would write it."""

    def __init__(self, script=lambda request: "Hello there", hosts=HOSTS):
        super().__init__(tls=True, names=hosts)
        self.script = script
        self.routes["/v1/messages"] = self.messages
        self.routes["/v1/chat/completions"] = self.chat
        self.routes["/v1/responses"] = self.responses
        self.run_flags = self.flags(*hosts)

    def messages(self, exchange):
        request = json.loads(exchange.body)
        turn = self.script(request)
        if isinstance(turn, str):
            block, empty, stop = {"type": "text", "text": turn}, {"text": ""}, "end_turn"
            deltas = [{"type": "text_delta", "text": part} for part in (turn[:5], turn[5:])]
        else:
            block, empty, stop = turn, {"input": {}}, "tool_use"
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(turn["input"])}]
        message = {"id": f"msg_{len(self.requests)}", "type": "message", "role": "assistant",
                   "model": request["model"], "content": [], "usage": ANTHROPIC_USAGE}
        whole = {**message, "content": [block], "stop_reason": stop,
                 "usage": {**ANTHROPIC_USAGE, "output_tokens": 5}}
        return _answer(exchange, request, whole, [
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": {**block, **empty}},
            *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop},
             "usage": {"output_tokens": 5}},
            {"type": "message_stop"}])

    def chat(self, exchange):
        request = json.loads(exchange.body)
        text = self.script(request)
        events = [{"choices": [{"index": 0, "delta": {"content": part}}]}
                  for part in (text[:5], text[5:])]
        if request.get("stream_options", {}).get("include_usage"):
            events.append({"choices": [], "usage": CHAT_USAGE})
        whole = {"choices": [{"message": {"content": text}}], "usage": CHAT_USAGE}
        return _answer(exchange, request, whole, events)

    def responses(self, exchange):
        if exchange.method != "POST":
            return 426, {}, "no WebSockets here"
        request = json.loads(exchange.body)
        item, deltas = self.script(request), []
        if isinstance(item, str):
            deltas = [{"type": "response.output_text.delta", "item_id": "msg_1", "delta": part}
                      for part in (item[:5], item[5:])]
            item = {"type": "message", "id": "msg_1", "role": "assistant",
                    "content": [{"type": "output_text", "text": item}]}
        begun = {"id": f"resp_{len(self.requests)}", "object": "response", "output": [],
                 "status": "in_progress", "usage": None}
        whole = {**begun, "status": "completed", "output": [item], "usage": RESPONSES_USAGE}
        return _answer(exchange, request, whole, [
            {"type": "response.created", "response": begun},
            {"type": "response.output_item.added", "output_index": 0, "item": item},
            *deltas,
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": whole}])
