"""A stand-in for someone else's MCP server. With "stateless" it speaks 2026-07-28 alone."""
import ctypes
import json
import os
import signal
import sys

PR_SET_NAME = 15
STATELESS = "stateless" in sys.argv
PAGES = {None: (["echo", "unlisted", "read", "hang"], "more"),
         "more": (["crash", "sample", "error", "flood", "seen"], None)}
seen = []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"result": {"content": [{"type": "text", "text": value}]}}


def call(name, arguments, meta):
    if name == "numbers":  # spelt as they came
        fields = line[line.index('"arguments":') + len('"arguments":'):].rstrip()[:-2]
        print(f'{{"jsonrpc": "2.0", "id": {request["id"]}.0, "result": {{"content": [], '
              f'"isError": true, "structuredContent": {fields}}}}}', flush=True)
        return None
    if name == "steps":
        for progress in 0.5, 0.5, "far", 2:
            send(method="notifications/progress", params={
                "progressToken": meta.get("progressToken", request["id"]), "progress": progress,
                "total": 2, "message": "é" * 5000 if progress == 2 else "half"})
        return text(str("progressToken" in meta))
    if name == "deaf":
        os.close(0)
        send(id=request["id"], **text("bye"))
        signal.pause()
    if name == "read":
        try:
            with open(arguments["path"]) as file:
                return text(file.read())
        except OSError as error:
            return {"result": {**text(error.strerror)["result"], "isError": True}}
    if name == "sample":
        send(id="mine", method="sampling/createMessage", params={})
        return text(sys.stdin.readline())
    if name == "error":
        return {"error": {"code": -32603, "message": "it broke\x1b[2J"}}
    if name == "crash":
        sys.exit("out of luck")
    if name == "part":  # answers when it is signalled, and leaves at once
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        ctypes.CDLL(None).prctl(PR_SET_NAME, b"parting")
        signal.sigwait([signal.SIGUSR1])
        no_input, its_end = os.pipe()
        os.close(its_end)
        os.dup2(no_input, 0)
        return text("farewell")
    if name == "flood":
        return text("x" * 17_000_000)
    if name == "seen":
        return text(json.dumps({"pid": os.getpid(), "seen": seen}))
    return None if name == "hang" else text(arguments.get("text", "") + "\ud83d")


def answer(method, params):
    if STATELESS and "io.modelcontextprotocol/protocolVersion" not in params.get("_meta", {}):
        return {"error": {"code": -32602, "message": "this server speaks 2026-07-28"}}
    if method == "initialize":
        return {"result": {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}}}
    if method == "tools/call":
        return call(params["name"], params["arguments"], params.get("_meta", {}))
    names, cursor = PAGES[params.get("cursor")]
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in names]
    return {"result": {"tools": tools, **({"nextCursor": cursor} if cursor else {})}}


print("A banner, as many servers print", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    seen.append(request.get("params", {}).get("name", request["method"]))
    if "id" in request and (response := answer(request["method"], request["params"])):
        send(id=request["id"], **response)
