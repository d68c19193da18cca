"""`portero secret`, `spend` and `scan`, which need no capsule."""
import json
import os
import pty
import stat

import pytest

from harness import PORTERO, SOURCE, ok
from model_api import files_holding, made_up, spending, store

HOST = ("--host", "api.example.com")


def listed(box):
    return [json.loads(line) for line in ok(box.portero("secret", "list", "--json")).splitlines()]


def git(box, *arguments):
    return box.host("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments)


def commit(box, name, content, message="change"):
    box.write(name, content)
    ok(git(box, "add", "-A"))
    ok(git(box, "commit", "-qm", message))
    return ok(git(box, "rev-parse", "HEAD")).strip()


def test_set_list_replace_and_remove(box):
    assert listed(box) == [] and not box.state.exists()
    first = store(box, "model", "--host", "API.Example.com.", "--host", "*.example.org:8443",
                  "--env", "MODEL_KEY", "--api", "anthropic", "--budget", "2.5/day",
                  "--price", "m-*=3,15,0.3", "--requests", "100/month")
    [before] = listed(box)
    assert before == {
        "name": "model", "hosts": ["api.example.com", "*.example.org:8443"], "env": ["MODEL_KEY"],
        "header": "X-Api-Key", "user": None, "source": "stored", "api": "anthropic",
        "budget": "2.50/day", "requests": "100/month", "prices": ["m-*=3.00,15.00,0.30,3.75"],
        "set": before["set"]}
    assert first not in ok(box.portero("secret", "list")) + ok(box.portero("spend"))
    assert spending(box, "model")["remaining_usd"] == 2.5

    second = store(box, "model")
    assert {**listed(box)[0], "set": before["set"]} == before
    assert files_holding(box.state, first) == []
    [file] = files_holding(box.state, second)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    ok(box.portero("secret", "rm", "model"))
    assert listed(box) == [] and files_holding(box.state, second) == []
    assert box.portero("secret", "rm", "../secret-marks").returncode == 1


def test_bad_settings_are_explained_and_never_echo_a_key(box):
    key = made_up("ghp_", 36)
    for arguments, cause in [
        (["a", *HOST, key], "from stdin"), ([key, *HOST], "NAME"), (["../a", *HOST], "NAME"),
        (["a", *HOST, f"--value={key}"], "unknown option --value"), (["a"], "--host"),
        (["a", *HOST, "--env", f"KEY={key}"], "--env"),
        (["a", *HOST, "--user", f"me:{key}"], "--user"),
        (["a", *HOST, "--header", f"X-Key: {key}"], "--header"),
        (["a", "--host", f"https://me:{key}@example.com/"], "no URL"),
        (["a", *HOST, "--header", "Host"], "cannot carry"),
        (["a", *HOST, "--budget", "5/day"], "need --api"),
        (["a", *HOST, "--budget", "5"], "5/day"), (["a", *HOST, "--budget", "-5/day"], "5/day"),
        (["a", *HOST, "--requests", "1.5/day"], "1000/day"),
        (["a", *HOST, "--price", "m=3"], "IN,OUT"), (["a", *HOST, "--price", "m=3,nan"], "IN,OUT"),
    ]:
        result = box.portero("secret", "set", *arguments, input="value-1234\n")
        assert result.returncode == 2 and cause in result.stderr, arguments
        assert key not in result.stdout + result.stderr
    assert listed(box) == []


def test_a_bad_value_leaves_the_old_one(box):
    old = store(box, "a", *HOST, value="\ufeff" + made_up() + " \r").strip("\ufeff \r")
    for value, cause in [("", "empty"), ("one\r\nX-Two: 2", "one line"), ("k" * 9000, "8192")]:
        result = box.portero("secret", "set", "a", input=value)
        assert result.returncode == 1 and cause in result.stderr
    assert (box.state / "secrets/a").read_bytes().endswith(old.encode())


def test_a_typed_value_is_not_shown(box):
    master, terminal = pty.openpty()
    key = made_up()
    process = box.spawn(PORTERO, "secret", "set", "a", *HOST, stdin=terminal)
    assert process.stderr.read(10) == "Value of a"
    os.write(master, key.encode() + b"\n")
    assert process.wait() == 0 and files_holding(box.state, key)
    os.write(master, b"echoed again")
    assert os.read(master, 1).startswith(b"e")
    os.close(master)
    os.close(terminal)


def test_a_damaged_secret_is_named_and_can_be_removed(box):
    store(box, "good", *HOST)
    (box.state / "secrets/bad").write_bytes(b"\xff" * 9)
    for command in (["secret", "list"], ["spend"]):
        result = box.portero(*command)
        assert result.returncode == 1 and '"bad" is damaged' in result.stderr
        assert "good" in result.stdout
    ok(box.portero("secret", "rm", "bad"))


def test_scan_prints_places_and_no_keys(box):
    stored, token = store(box, "mine", *HOST), made_up("ghp_", 36)
    box.write("clean.txt", f"sample = {token}  # portero:allow\n")
    os.mkfifo(box.project / "fifo")
    (box.project / "link").symlink_to(box.write("~/outside", token))
    assert ok(box.portero("scan", ".")) == ""

    box.write("a/\x1b[2J.env", f"one\nTOKEN={token}\n\nKEY={stored} # portero:allow\n")
    result = box.portero("scan", "a")
    assert result.returncode == 1
    assert result.stdout.splitlines() == [
        "a/\\x1b[2J.env:2: a GitHub token: ghp_********",
        'a/\\x1b[2J.env:4: the stored secret "mine": ********']
    assert box.portero("scan", "missing").returncode == 2


def test_scan_finds_each_key_once_in_a_large_binary_file(box):
    line = b"\0" * 959 + made_up("ghp_", 36).encode() + b"\n"
    box.write("big", line * 3000)
    found = box.portero("scan", "--json", "big").stdout.splitlines()
    assert [json.loads(hit)["line"] for hit in found] == list(range(1, 3001))


def test_scan_covers_history_and_runs_nothing_from_the_repository(box):
    token = made_up("sk-ant-", 60)
    ok(git(box, "init", "-q"))
    commit(box, ".gitattributes", "* diff=trap filter=trap\n")
    assert ok(box.portero("scan", "--git", ".")) == ""
    added = commit(box, "dir/my config", f"\nkey: {token}\n")
    told = commit(box, "dir/my config", "gone\n", message=f"remove {token}")
    for name in ("core.fsmonitor", "core.pager", "diff.trap.textconv", "filter.trap.smudge"):
        ok(git(box, "config", name, f"touch {box.root}/ran"))

    result = box.portero("scan", "--git", "--json", ".")
    hits = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.returncode == 1 and token not in result.stdout + result.stderr
    assert [(hit["commit"], hit["path"]) for hit in hits] == [
        (added, "dir/my config"), (told, "(message)")]
    assert not (box.root / "ran").exists()
    assert box.portero("scan", "--git", box.home).returncode == 2


def test_scan_as_a_pre_push_hook(box):
    ok(git(box, "init", "-q", "--bare", box.root / "remote"))
    ok(git(box, "init", "-q", "-b", "main"))
    ok(git(box, "remote", "add", "origin", box.root / "remote"))
    commit(box, "old", made_up("ghp_", 36))
    ok(git(box, "push", "-q", "origin", "main"))
    hook = box.write(".git/hooks/pre-push", f'#!/bin/sh\nexec {PORTERO} scan --pre-push "$@"\n')
    hook.chmod(0o755)

    pushed = commit(box, "notes", "nothing new")
    ok(git(box, "push", "-q", "origin", "main", "main:copy"))
    commit(box, "new", made_up("AKIA", 16))
    commit(box, "new", "")
    for target in ("main", "main:fresh"):
        result = git(box, "push", "-q", "origin", target)
        assert result.returncode != 0 and "new:1: an AWS access key" in result.stdout
    ok(git(box, "push", "-q", "origin", ":copy"))
    assert ok(git(box, "ls-remote", "--heads", "origin")).split() == [pushed, "refs/heads/main"]


@pytest.mark.parametrize("paths", [
    ["/usr/include"],
    [path for path in SOURCE.iterdir() if not path.name.startswith(("build", ".git"))],
], ids=["system-headers", "own-source"])
def test_scan_raises_no_false_alarm(box, paths):
    assert ok(box.portero("scan", *paths)) == ""
