"""The smallest agent with a model: it runs each command that the model asks for.

Usage, in a capsule: python3 model_agent.py HOST PROMPT
"""
import json
import subprocess
import sys
import urllib.request
from typing import Any

SHELL = {"name": "shell", "description": "Runs a command.",
         "input_schema": {"type": "object", "properties": {"command": {"type": "string"}}}}


def ask(host: str, messages: list[Any]) -> Any:
    request = {"model": "stand-in", "max_tokens": 1000, "tools": [SHELL], "messages": messages}
    with urllib.request.urlopen(f"https://{host}/v1/messages", json.dumps(request).encode()) as got:
        return json.load(got)["content"]


def run(call: Any) -> dict[str, str]:
    print("$", call["input"]["command"], flush=True)
    done = subprocess.run(call["input"]["command"], shell=True, text=True, check=False,
                          stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT)
    return {"type": "tool_result", "tool_use_id": call["id"], "content": done.stdout}


def main(host: str, prompt: str) -> None:
    messages: list[Any] = [{"role": "user", "content": prompt}]
    while True:
        reply = ask(host, messages)
        results = [run(block) for block in reply if block["type"] == "tool_use"]
        if not results:
            print(*(block["text"] for block in reply))
            return
        messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": results}]


if __name__ == "__main__":
    main(*sys.argv[1:])
