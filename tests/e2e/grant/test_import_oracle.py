"""The cases of claude_cases.txt, against `portero import` and, in `make test-agents`, against the
real Claude Code."""
import json
import re
import shlex
from collections import namedtuple
from pathlib import Path

import pytest

from claude_oracle import ask_claude, with_own_etc
from harness import PORTERO, ok

Setting = namedtuple("Setting", "file key value fate")
Row = namedtuple("Row", "setting claude grant request")
TOOLS = {"Read": "fs.read", "Write": "fs.write", "Edit": "fs.write", "WebFetch": "web.get",
         "Bash": "terminal.run", "cat": "fs.read", "touch": "fs.write"}
LISTS = ("deny", "ask", "allow", "additionalDirectories", "denyRead", "denyWrite", "allowRead",
         "allowWrite")
CASES = dict(text.split("\n", 1) for text in
             Path(__file__).with_name("claude_cases.txt").read_text().split("\n== ")[1:])
each_case = pytest.mark.parametrize("name", CASES)


def parse(text):
    """The settings, the rows, and the lines that prepare them."""
    settings, rows, steps = [], [], []
    for line in filter(None, text.splitlines()):
        if line.startswith(" "):
            claude, grant, requests = line.split(None, 2)
            rows += [Row(settings[-1], claude, grant, each) for each in requests.split(" | ")]
        elif " -> " in line:
            setting, fate = line.split(" -> ")
            settings.append(Setting(*setting.split(" ", 2), fate))
        else:
            steps.append(line.split(" ", 1))
    return settings, rows, steps


def settings_path(box, file):
    managed = box.root / "etc/claude-code"
    return {
        "user": Path(box.env.get("CLAUDE_CONFIG_DIR", box.home / ".claude")) / "settings.json",
        "project": box.project / ".claude/settings.json",
        "local": box.project / ".claude/settings.local.json",
        "managed": managed / "managed-settings.json",
    }.get(file, managed / "managed-settings.d" / f"{Path(file).name}.json")


def full_key(setting):
    return setting.key[1:] if setting.key.startswith(".") else f"permissions.{setting.key}"


def prepare(box, name):
    settings, rows, steps = parse(CASES[name].replace("ROOT", str(box.root)))
    box.env.update(rest.split("=") for verb, rest in steps if verb == "export")
    ok(box.host("sh", "-ec", "\n".join(rest for verb, rest in steps if verb == "$")))
    settings = [setting._replace(file=settings_path(box, setting.file)) for setting in settings]
    documents = {}
    for setting in settings:
        holder = documents.setdefault(setting.file, {})
        *sections, key = full_key(setting).split(".")
        for section in sections:
            holder = holder.setdefault(section, {})
        if key in LISTS:
            holder.setdefault(key, []).append(setting.value)
        else:
            holder[key] = json.loads(setting.value)
    for file, document in documents.items():
        box.write(file, json.dumps(document))
    for folder in (rest for verb, rest in steps if verb == "cd"):
        box.project = (box.project / folder).resolve()
    for tool, argument in (row.request.split(" ", 1) for row in rows):
        if tool in ("Read", "cat", "touch"):
            box.write(argument, "text")
    return settings, rows


def reported_fates(box, report, setting):
    key = full_key(setting)
    rule = rf"\[\d+\] {re.escape(setting.value)}" if key.split(".")[-1] in LISTS else ""
    return {fate for fate, file in re.findall(rf"^(\w+) +(\S+): {key}{rule}: ", report, re.M)
            if setting.file in (box.project / file, Path(f"{box.root}{file}"))}


def decided(box, grant, request):
    tool, argument = request.split(" ", 1)
    arguments = shlex.split(argument) if tool == "Bash" else [argument]
    result = box.portero("check", "--json", grant, TOOLS[tool], *arguments)
    assert result.stdout, result.stderr
    outcome = json.loads(result.stdout)["outcome"]
    return "closed" if outcome in ("out_of_scope", "not_granted") else outcome


@each_case
def test_the_imported_grant_decides_as_the_table_says(box, name):
    settings, rows = prepare(box, name)
    result = box.host(*with_own_etc(box), PORTERO, "import", "claude")
    grant = box.grant_file(json.loads(ok(result)))
    assert [(row.request, decided(box, grant, row.request)) for row in rows] == \
        [(row.request, row.grant) for row in rows]
    assert [(setting, reported_fates(box, result.stderr, setting)) for setting in settings] == \
        [(setting, {setting.fate}) for setting in settings]


def test_in_the_table_a_kept_rule_means_the_same():
    kept = [row for text in CASES.values() for row in parse(text)[1] if row.setting.fate == "kept"]
    same = {("deny", "forbidden"), ("allow", "allowed"), ("ask", "pending"), ("ask", "closed")}
    assert kept
    for row in kept:
        narrower = (row.setting.key, row.claude, row.grant) == ("allow", "allow", "closed")
        assert (row.claude, row.grant) in same or narrower, row


@pytest.mark.slow
@each_case
def test_claude_code_decides_as_the_table_says(box, name):
    _, rows = prepare(box, name)
    requests = [row.request for row in rows]
    assert list(zip(requests, ask_claude(box, requests))) == \
        [(row.request, row.claude) for row in rows]
