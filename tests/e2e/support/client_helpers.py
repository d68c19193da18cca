"""What the tests of calls, embedding and MCP share."""
import json

from harness import SOURCE, ok, wait_until

EXAMPLES = SOURCE / "tools/examples"
SUPPORT = json.loads((EXAMPLES / "support.grant.json").read_text())
DOCS = "docs.example.com"


def files(box):
    """Makes in/ to read, out/ to read and write, and drop/ to write alone; returns their grant."""
    box.write("in/a.txt", "hello")
    box.write("elsewhere.txt", "not granted")
    box.write("out/.keep")
    box.write("drop/.keep")
    return [{"name": "fs.read", "scope": ["in/", "out/"]},
            {"name": "fs.write", "scope": ["out/", "drop/"]}]


def questions(box):
    return [json.loads(line) for line in ok(box.portero("approvals", "--json")).splitlines()]


def question(box):
    """Waits for the one request that needs a person."""
    [only] = wait_until(lambda: questions(box), "a question")
    return only


def outbox(box):
    return [path.read_text() for path in box.state.glob("outbox/new/*")]


def outcomes(box, via=("broker", "proxy")):
    return [(r["tool"], r["arg"], r["outcome"]) for r in box.attempts() if r["via"] in via]
