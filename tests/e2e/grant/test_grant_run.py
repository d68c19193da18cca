"""Grants in real capsules: what the kernel enforces, and what `portero suggest` makes of it."""
import json
import os
import random

import pytest

from harness import ok

# Prints, for each path, whether a program can read its content and write to it.
PROBE = """
import json, os, sys
def works(path, flags):
    try:
        fd = os.open(path, flags)
        return os.write(fd, b"+") == 1 if flags else os.read(fd, 4) == b"text"
    except OSError:
        return False
print(json.dumps([[works(p, os.O_RDONLY), works(p, os.O_WRONLY | os.O_APPEND)]
                  for p in sys.argv[1:]]))
"""
READ_WRITE, READ_ONLY, NOTHING = [True, True], [True, False], [False, False]


def probe(box, paths, grant, **options):
    files = [box.write(path, "text") for path in paths]
    found = json.loads(ok(box.python(PROBE, *files, grant=grant, **options)))
    assert [file.read_text() == "text+" for file in files] == [writes for _, writes in found]
    return found


def test_a_bad_grant_runs_nothing(box):
    grants = {box.root / "absent.json": "absent.json", box.write("empty.json"): "is empty",
              box.write("cut.json", '{"tools": ['): "cut.json:1:",
              box.write("key.json", '{"tols": []}'): 'did you mean "tools"',
              box.grant_file([{"name": "fs.read", "scope": ["gone"]}]): "does not exist"}
    for grant, words in grants.items():
        result = box.run("echo", "ran", flags=["--grant", grant])
        assert (result.returncode, result.stdout) == (125, "")
        assert words in result.stderr


@pytest.mark.parametrize("key, effect", [("deny", NOTHING), ("protect", READ_ONLY)])
def test_each_form_of_pattern(box, key, effect):
    grant = {"extends": "default", "witness": "off", key: ["name", "d/**", "e/*/f", "**/g"]}
    matched, others = ["a/name", "d/a/b", "e/a/f", "a/b/g"], ["names", "a/d/b", "e/a/b/f", "a/gg"]
    assert probe(box, matched + others, grant) == [effect] * 4 + [READ_WRITE] * 4


@pytest.mark.parametrize("step", [1, -1])
def test_a_writable_folder_inside_a_read_only_one(box, step):
    tools = [{"name": "fs.read", "scope": ["."]}, {"name": "fs.write", "scope": ["a/out"]}]
    assert probe(box, ["a/out/f", "a/f"], tools[::step]) == [READ_WRITE, READ_ONLY]


@pytest.mark.parametrize("name", ["app[1]", "a b", "x*y", "-rf", "项目", "not-utf8-\udcff"])
def test_a_projects_name_changes_nothing(box, name):
    box.project = box.root / name
    grant = {"extends": "default", "deny": ["d/*"], "protect": ["./p"]}
    other = box.root / "flag\udcfe"
    found = probe(box, ["a", "d/a", ".env", "p", other / "a"], grant, flags=["--read", other])
    assert found == [READ_WRITE, NOTHING, NOTHING, READ_ONLY, READ_ONLY]


def random_case(chance):
    names = ["a", "b", "c", ".ssh", ".git"]
    leaves = ["f", "g.pem", ".env", "config", ".mcp.json"]
    files = sorted({"/".join(chance.choices(names, [4, 4, 2, 1, 1], k=chance.randrange(4))
                             + [chance.choice(leaves)]) for _ in range(10)})
    places = sorted({"/".join(file.split("/")[:n]) or "." for file in files for n in range(5)})
    tools = [{"name": name, "scope": ["."]} for name in ("fs.read", "fs.write")
             if chance.random() < 0.7]
    for _ in range(chance.randrange(1, 6)):
        tool = {"name": chance.choice(["fs.read", "fs.write"]), "scope": [chance.choice(places)]}
        if chance.random() < 0.3:
            strict = ["requiresHumanApproval"] + ["private"] * (tool["name"] == "fs.read")
            tool[chance.choice(strict)] = True
        tools.append(tool)
    chance.shuffle(tools)
    patterns = ["f", "*.pem", "a/**", "b/*/f", "**/c", "./b", "c/", "!a/f", "!g.pem", "a/**/config"]
    return files, {"tools": tools, "witness": "off",
                   "deny": chance.sample(patterns, chance.randrange(3)),
                   "protect": chance.sample(patterns, chance.randrange(3))}


def agree(box, seed):
    """The witness is off, so that only mounts answer."""
    box.project = box.root / f"project-{seed}"
    files, grant = random_case(random.Random(seed))
    saved = box.grant_file(grant)

    def allows(tool, path):
        return json.loads(box.portero("check", "--json", saved, tool, path).stdout)["direct"]

    found = dict(zip(files, probe(box, files, grant)))
    said = {path: [allows(tool, path) == "allowed" for tool in ("fs.read", "fs.write")]
            for path in files}
    assert found == said, (seed, grant)


@pytest.mark.parametrize("seed", range(6))
def test_check_agrees_with_the_kernel(box, seed):
    agree(box, seed)


@pytest.mark.slow
def test_check_agrees_with_the_kernel_at_length(box):
    first = int(os.environ.get("PORTERO_SEED", "100"))
    for seed in range(first, first + int(os.environ.get("PORTERO_ROUNDS", "1000"))):
        agree(box, seed)


def test_suggest_drafts_a_grant_under_which_the_run_works(box):
    box.write("~/data/a.txt", "found\n")
    box.write("~/data/b.txt", "not asked for\n")
    box.write("../out/keep")
    script = f"cat {box.home}/data/a.txt && echo made > {box.root}/out/new"
    box.sh(script.replace("&&", ";") + "; portero call web.get https://docs.example.com:8443/a")
    result = box.portero("suggest")
    draft = json.loads(ok(result))
    assert {"name": "web.get", "allowlist": ["docs.example.com:8443"]} in draft["tools"]
    assert "added" in result.stderr

    assert ok(box.sh(script, grant=draft)) == "found\n"
    assert (box.root / "out/new").read_text() == "made\n"
    assert box.run("cat", box.home / "data/b.txt", grant=draft).stdout == ""


def test_suggest_never_proposes_a_secret(box):
    secrets = [box.write(path, "made up").resolve() for path in
               ("~/.ssh/id_rsa", "~/.aws/credentials", "~/tls/server.key", "../other/.env", ".env")]
    (box.home / "innocent").symlink_to(".ssh/id_rsa")
    paths = [*secrets, box.home / "innocent", box.home, box.state, "/"]
    box.run("sh", "-c", 'for p; do cat "$p"; portero call fs.read "$p"; done; '
            f"portero call fs.write {box.home}/new; portero call grants.modify", "sh", *paths)
    result = box.portero("suggest")
    assert [tool["scope"] for tool in json.loads(ok(result))["tools"]] == [["."], ["."]]
    assert all(f"left out  fs.read {path}: " in result.stderr for path in secrets)
