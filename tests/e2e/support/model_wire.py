"""One short conversation as each model API writes it, and a client that sends what it is told to.

The model thinks, says TEXT and calls the tool "shell" with INPUT, which gives RESULT.
"""
import base64
import json
import zlib

from harness import ok

SYSTEM, PROMPT, THOUGHT = "Be brief.", "¿Qué hay aquí?", "A listing will do."
TEXT, INPUT, RESULT = "Let me look.", {"command": 'ls "ñ"', "all": True}, "one\ntwo\n"
ARGUMENTS = json.dumps(INPUT)

_CLIENT = """
import base64, http.client, json, subprocess, sys, urllib.error, urllib.request, zlib
opener = urllib.request.build_opener()
for step in map(json.loads, sys.stdin):
    if isinstance(step, str):
        subprocess.run(step, shell=True, stdout=subprocess.DEVNULL, stdin=subprocess.DEVNULL)
        continue
    url, body, headers, chunked = step
    body = zlib.decompress(base64.b64decode(body))
    pieces = (body[at:at + 70000] for at in range(0, len(body), 70000))
    try:
        reply = opener.open(urllib.request.Request(url, pieces if chunked else body, headers))
        reply.read()
        print(reply.status, flush=True)
    except urllib.error.HTTPError as error:
        error.read()
        print(error.status, flush=True)
    except (OSError, http.client.HTTPException):
        print("broken", flush=True)
"""
CLIENT = ("/usr/bin/python3", "-c", _CLIENT)


def post(url, body, headers=None, chunked=False):
    """A step for the client. The other kind of step is a shell command."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    # Compressed, as the client's stdin is a source: it is searched, and passages of it are stored.
    return [url, base64.b64encode(zlib.compress(body)).decode(), headers or {}, chunked]


def lines(*steps):
    return "".join(json.dumps(step) + "\n" for step in steps)


def turns(box, *arguments):
    text = ok(box.portero("conversation", "--json", *arguments))
    return [json.loads(line) for line in text.split("\n") if line]


def said(parts):
    return [(part["role"], part["text"]) for part in parts if part["role"] != "settings"]


def sse(events, end="\n"):
    return "".join(f"event: x{end}data: {json.dumps(event)}{end}{end}" for event in events)


def _halves(text):
    return text[:5], text[5:]


def _anthropic():
    blocks = [{"type": "thinking", "thinking": THOUGHT, "signature": "c2ln"},
              {"type": "text", "text": TEXT},
              {"type": "tool_use", "id": "call_1", "name": "shell", "input": INPUT}]
    events = [{"type": "message_start", "message": {"role": "assistant", "content": []}}]
    for index, (member, empty, delta, text) in enumerate([
            ("thinking", "", "thinking", THOUGHT), ("text", "", "text", TEXT),
            ("input", {}, "partial_json", ARGUMENTS)]):
        events += [{"type": "content_block_start", "index": index,
                    "content_block": {**blocks[index], member: empty}},
                   *({"type": "content_block_delta", "index": index, "delta": {delta: half}}
                     for half in _halves(text)),
                   {"type": "content_block_stop", "index": index}, {"type": "ping"}]
    result = {"type": "tool_result", "tool_use_id": "call_1",
              "content": [{"type": "text", "text": RESULT}]}
    return dict(path="/v1/messages?beta=true", key="messages", events=events,
                first={"model": "m-1", "system": [{"type": "text", "text": SYSTEM}],
                       "messages": [{"role": "user", "content": PROMPT}]},
                whole={"type": "message", "role": "assistant", "content": blocks},
                more=[{"role": "assistant", "content": blocks},
                      {"role": "user", "content": [result]}])


def _chat():
    call = {"id": "call_1", "type": "function",
            "function": {"name": "shell", "arguments": ARGUMENTS}}
    message = {"role": "assistant", "reasoning_content": THOUGHT, "content": TEXT,
               "tool_calls": [call]}
    deltas = [*({"reasoning_content": half, "content": None} for half in _halves(THOUGHT)),
              *({"content": half} for half in _halves(TEXT)),
              {"tool_calls": [{**call, "index": 0, "function": {"name": "shell"}}]},
              *({"tool_calls": [{"index": 0, "function": {"arguments": half}}]}
                for half in _halves(ARGUMENTS))]
    return dict(path="/openai/v1/chat/completions", key="messages",
                events=[*({"choices": [{"index": 0, "delta": delta}]} for delta in deltas),
                        {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]}],
                first={"model": "m-1", "messages": [{"role": "system", "content": SYSTEM},
                                                    {"role": "user", "content": PROMPT}]},
                whole={"choices": [{"message": message}]},
                more=[message, {"role": "tool", "tool_call_id": "call_1", "content": RESULT}])


def _responses():
    items = [{"type": "reasoning", "summary": [{"type": "summary_text", "text": THOUGHT}]},
             {"type": "message", "role": "assistant",
              "content": [{"type": "output_text", "text": TEXT}]},
             {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "shell",
              "arguments": ARGUMENTS}]
    whole = {"object": "response", "error": None, "output": items}
    events = [{"type": f"response.output_item.{step}", "output_index": index, "item": item}
              for index, item in enumerate(items) for step in ("added", "done")]
    return dict(path="/v1/responses", key="input", whole=whole,
                events=[*events, {"type": "response.completed", "response": whole}],
                first={"model": "m-1", "instructions": SYSTEM, "input": [
                    {"role": "user", "content": [{"type": "input_text", "text": PROMPT}]}]},
                more=[*items,
                      {"type": "function_call_output", "call_id": "call_1", "output": RESULT}])


def _gemini():
    def chunk(*parts):
        return {"candidates": [{"content": {"role": "model", "parts": parts}}]}

    thought = {"text": THOUGHT, "thought": True}
    call = {"functionCall": {"name": "shell", "args": INPUT}}
    result = {"functionResponse": {"id": "own", "name": "shell", "response": {"output": RESULT}}}
    return dict(path="/v1beta/models/m-1:streamGenerateContent?alt=sse", key="contents",
                events=[chunk(thought), *(chunk({"text": half}) for half in _halves(TEXT)),
                        chunk(call)],
                first={"systemInstruction": {"parts": [{"text": SYSTEM}]},
                       "contents": [{"role": "user", "parts": [{"text": PROMPT}]}]},
                whole=chunk(thought, {"text": TEXT}, call),
                more=[{"role": "model", "parts": [
                    thought, {"text": TEXT},
                    {"functionCall": {**call["functionCall"], "id": "own"}}]},
                    {"role": "user", "parts": [result]}])


# `first` is a request; `whole` or `events` its reply; `more` what the next adds under `key`.
APIS = {"anthropic": _anthropic(), "chat": _chat(), "responses": _responses(), "gemini": _gemini()}
