"""Asks the real Claude Code how its settings decide a list of tool calls.

It runs with a scratch home, an /etc of its own and a made-up key. Its API and its proxy are one
stand-in on loopback, and every question that it puts to a person is answered with no."""
import json
import re
import subprocess

from harness import BUILD
from model_api import made_up
from servers import WebServer

CLAUDE = BUILD / "agents/node_modules/.bin/claude"
# Commands that the cases may name. Each does nothing here.
COMMANDS = ("sudo", "sudoedit", "SUDO", "su", "pub", "pubx", "ship", "shipx", "tool", "toolx",
            "wipe")


def with_own_etc(box):
    """The start of a command line that sees the box's etc as /etc, and writes only in the box."""
    (box.root / "etc").mkdir(exist_ok=True)
    return ["bwrap", "--die-with-parent", "--unshare-user", "--ro-bind", "/", "/", "--dev", "/dev",
            "--bind", box.root, box.root, "--ro-bind", box.root / "etc", "/etc"]


def _tool_call(box, request):
    tool, argument = request.split(" ", 1)
    if tool in ("cat", "touch"):
        return "Bash", {"command": request}
    if tool == "Bash":
        return tool, {"command": argument}
    if tool == "WebFetch":
        return tool, {"url": argument, "prompt": "Sum it up"}
    path = str(box.home / argument[2:] if argument.startswith("~/") else box.project / argument)
    return tool, {"file_path": path, **{
        "Read": {}, "Write": {"content": "new"}, "Edit": {"old_string": "", "new_string": "new"},
    }[tool]}


def _reply(exchange, calls):
    """All the calls in the first turn that offers tools, and text in any other."""
    request = json.loads(exchange.body)
    blocks = [{"type": "text", "text": "Done."}]
    if calls and request.get("tools"):
        blocks, calls[:] = list(calls), []
    message = {"id": made_up("msg_"), "type": "message", "role": "assistant", "content": [],
               "model": request["model"], "usage": {"input_tokens": 1, "output_tokens": 1}}
    events = [{"type": "message_start", "message": message}]
    for index, block in enumerate(blocks):
        events += [{"type": "content_block_start", "index": index,
                    "content_block": {**block, "input": {}} if "input" in block else block},
                   *([{"type": "content_block_delta", "index": index, "delta": {
                       "type": "input_json_delta", "partial_json": json.dumps(block["input"])}}]
                     if "input" in block else []),
                   {"type": "content_block_stop", "index": index}]
    stop = "tool_use" if "input" in blocks[0] else "end_turn"
    events += [{"type": "message_delta", "delta": {"stop_reason": stop},
                "usage": {"output_tokens": 1}}, {"type": "message_stop"}]
    return 200, {"Content-Type": "text/event-stream"}, "".join(
        f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def _start(box, api):
    for name in COMMANDS:
        box.write(box.root / "bin" / name, "#!/bin/sh\n").chmod(0o755)
    trusted = {"projects": {str(box.project): {"hasTrustDialogAccepted": True}}}
    box.write(f"{box.env.get('CLAUDE_CONFIG_DIR', '~')}/.claude.json", json.dumps(trusted))
    return box.spawn(
        *with_own_etc(box), "--uid", "1000", "--unshare-pid", "--proc", "/proc", "--tmpfs", "/tmp",
        "--ro-bind", CLAUDE.resolve(), "/tmp/claude",
        "/tmp/claude", "-p", "--verbose", "--input-format", "stream-json",
        "--output-format", "stream-json", "--permission-prompt-tool", "stdio",
        "--settings", '{"skipWebFetchPreflight": true}',
        stdin=subprocess.PIPE, stderr=None, env={
            "PATH": f"{box.root}/bin:{box.env['PATH']}", "SHELL": "/bin/bash",
            "ANTHROPIC_API_KEY": made_up(), "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{api.port}",
            "HTTP_PROXY": f"http://127.0.0.1:{api.port}", "NO_PROXY": "127.0.0.1",
            "HTTPS_PROXY": f"http://127.0.0.1:{api.port}",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"})


def _send(claude, message):
    print(json.dumps(message), file=claude.stdin, flush=True)


def _verdict(result):
    """An error that is not known here is returned whole, so that it matches no verdict."""
    text = str(result["content"])
    if not result.get("is_error") or re.search("proxy refused", text):
        return "allow"
    refused = "denied|deny rule|is disabled|setting blocks|Read-only file|cat: .*No such"
    return "deny" if re.search(refused, text) else text


def ask_claude(box, requests):
    """For each request, such as "Read a.txt" or "Bash tool -x": allow, ask or deny."""
    calls = [{"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": fields}
             for number, (name, fields) in enumerate(_tool_call(box, text) for text in requests)]
    ids, verdicts = [call["id"] for call in calls], {}
    with WebServer() as api:
        api.routes["/v1/messages"] = lambda exchange: _reply(exchange, calls)
        claude = _start(box, api)
        _send(claude, {"type": "user", "message": {"role": "user", "content": "Go on"}})
        for message in map(json.loads, claude.stdout):
            if message["type"] == "control_request":
                verdicts[message["request"]["tool_use_id"]] = "ask"
                _send(claude, {"type": "control_response", "response": {
                    "subtype": "success", "request_id": message["request_id"],
                    "response": {"behavior": "deny", "message": "No"}}})
            elif message["type"] == "user":
                for result in message["message"]["content"]:
                    if "tool_use_id" in result and result["tool_use_id"] not in verdicts:
                        verdicts[result["tool_use_id"]] = _verdict(result)
            elif message["type"] == "result":
                break
        claude.communicate()
    return [verdicts[key] for key in ids]
