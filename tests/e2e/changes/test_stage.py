"""Staged runs: nothing reaches the host, by any way, and everything in the run sees one tree."""
import json
import os
import shutil
import sqlite3

import pytest

import shared_host
import staging
from harness import MASK, PORTERO, SOURCE, ok
from person import answer, ending
from shared_host import refused
from staging import FILES, GIT, STAGE, changes, go_on, kind_of_stage, marked, paused, tree

staged, host, program = staging.staged, shared_host.host, shared_host.program
NAMED = ["--stage=work"]


def test_no_way_of_writing_reaches_the_host(staged):
    for name in "work/old", "work/gone", "single", "other":
        staged.write(name, "host\n")
    (staged.project / "drop").mkdir()
    grant = [{"name": "fs.read", "scope": ["work", "single", "other"]},
             {"name": "fs.write", "scope": ["work", "single", "drop"]},
             {"name": "terminal.run", "allowlist": [["sh", "..."]]}]
    before = tree(staged.project)
    done = staged.sh("""set -e
        echo mount >>work/old; rm work/gone; echo mount >>single
        echo call | portero call fs.write work/by-call
        echo call | portero call fs.write drop/note
        portero with fs.write work -- sh -c 'echo folder >/dev/fd/3/by-folder'
        portero with fs.write work/by-file -- sh -c 'echo file >&3'
        portero call terminal.run sh -c 'cat work/by-call; echo jail >work/by-jail'
        portero call fs.read single; portero with fs.read work -- cat /dev/fd/3/old
        cat work/by-*; portero call fs.read work/by-jail; ! echo x >other""",
                     grant=grant, flags=STAGE)
    assert ok(done).split() == "call host mount host mount call file folder jail jail".split()
    assert tree(staged.project) == before
    assert changes(staged) == {
        "work/old": "modified", "single": "modified", "work/gone": "deleted", "drop/note": "added",
        **{f"work/by-{way}": "added" for way in ("call", "file", "folder", "jail")}}


def test_descriptors_alone_are_staged_too(staged):
    grant = {"tools": FILES, "fdsOnly": True, "stage": True}
    done = staged.sh("echo new | portero call fs.write a; portero call fs.read a", grant=grant)
    assert (ok(done), tree(staged.project), changes(staged)) == ("new\n", {}, {"a": "added"})


def server(box, tools):
    """An MCP server that notes in `log` what `work/a` holds, before it serves."""
    folder = box.root / "server"
    folder.mkdir()
    script = shutil.copy(SOURCE / "tests/e2e/support/mcp_stand_in.py", folder)
    start = f"cat work/a >theirs/log; exec /usr/bin/python3 {script}"
    return {"name": "mcp.demo", "command": ["/bin/sh", "-c", start], "allowlist": ["read"],
            "grant": {"runtime": [str(folder)], "tools": tools}}


def test_a_server_with_its_own_scopes_is_in_the_same_stage(staged):
    for name in "work/a", "work/.mcp.json", "theirs/log":
        staged.write(name, "host")
    grant = [{"name": "fs.read", "scope": ["work"]}, {"name": "fs.write", "scope": ["work"]},
             server(staged, [{"name": "fs.read", "scope": ["."]},
                             {"name": "fs.write", "scope": ["theirs"]}])]
    before = tree(staged.project)
    done = staged.sh("""printf staged >work/a; ! echo x >work/.mcp.json &&
        portero call mcp.demo read '{"path": "theirs/log"}'""", grant=grant, flags=STAGE)
    assert "staged" in ok(done)
    assert tree(staged.project) == before
    assert changes(staged) == {"work/a": "modified", "theirs/log": "modified"}


def test_a_jail_masks_what_only_the_stage_has(staged):
    staged.write("keys/a.key", "host")
    jail = {"tools": FILES, "deny": ["*.key"]}
    terminal = {"name": "terminal.run", "allowlist": [["sh", "..."]], "grant": jail}
    grant = {"witness": "off", "tools": [*FILES, terminal]}
    done = staged.sh("mv keys moved; echo made >b.key; echo plain >c;"
                     "portero call terminal.run sh -c 'cat moved/a.key b.key c; true'",
                     grant=grant, flags=STAGE)
    assert ok(done) == "plain\n" and done.stderr.count("Permission denied") == 2


def test_a_linked_worktrees_repository_is_staged(staged):
    staged.write("a", "1")
    ok(staged.host("sh", "-c", f"git init -q && git add a && {GIT} commit -qm one &&"
                               "git worktree add -q ../linked"))
    before = tree(staged.project)
    done = staged.sh(f"echo 2 >a && {GIT} commit -qam two && git log --format=%s", flags=STAGE,
                     cwd=staged.root / "linked")
    assert ok(done) == "two\none\n"
    assert (tree(staged.project), (staged.root / "linked/a").read_text()) == (before, "1")
    assert changes(staged)[f"{staged.project}/.git/refs/heads/linked"] == "modified"


def test_a_database_can_be_read_and_not_written(box):
    with sqlite3.connect(box.project / "crm.db") as database:
        database.executescript("create table t (n); insert into t values (7)")
    query, write = ({"name": f"db.{verb}", "databases": {"crm": "crm.db"}}
                    for verb in ("query", "write"))
    refused(box.run("true", grant=[query, write], flags=STAGE), "a stage cannot hold back", 125)
    refused(box.portero("check", "--grant", box.grant_file({"tools": [write], "stage": True})),
            "a stage cannot hold back")
    assert "7" in ok(box.run("portero", "call", "db.query", "crm", "select n from t",
                             grant=[*FILES, query], flags=STAGE))


def test_a_path_added_under_ask_can_be_read_and_not_written(box):
    outside = box.write("~/notes/a", "host")
    box.write("work/b", "host")
    grant = {"stage": True, "ask": ["fs.read", "fs.write"],
             "tools": [{"name": tool, "scope": ["work"]} for tool in ("fs.read", "fs.write")]}
    agent = box.start("sh", "-c", f"""printf staged >work/b
        portero with fs.read . -- cat /dev/fd/3/work/b
        echo x | portero call fs.write {outside}""", grant=grant)
    answer(box, agent)
    answer(box, agent)
    status, out, errors = ending(agent)
    assert status != 0 and out == "staged" and "a stage holds only the scopes" in errors
    assert outside.read_text() == "host"


def test_a_folder_that_holds_the_state_folder_can_be_staged(staged):
    staged.write("a", "host\n")
    staged.env["PORTERO_HOME"] = str(staged.project / "state")
    assert ok(staged.sh("echo more >>a; ! ls state", flags=STAGE)) == ""
    assert changes(staged) == {"a": "modified"}


def test_a_kept_home_is_not_staged(box):
    grant = {"tools": FILES, "home": "kept"}
    ok(box.sh("echo login >~/token", grant=grant, flags=NAMED))
    assert changes(box) == {}
    assert ok(box.sh("cat ~/token", grant=grant)) == "login\n"


def test_hidden_files_stay_hidden_while_the_host_replaces_them(staged):
    staged.write("app/.env", "SECRET=1")
    staged.write("app/plain", "plain\n")
    agent = paused(staged, "exec 4<app", "cat app/.env /dev/fd/4/.env; rm app/.env; mv app b;"
                   "portero with fs.read . -- cat /dev/fd/3/app/.env; echo x >.env; cat app/plain",
                   grant={"tools": FILES, "witness": "off"})
    staged.write("draft", "SECRET=2").rename(staged.project / "app/.env")
    assert staged.host("grep", "-rs", "SECRET=", staged.state / "changes").stdout == ""
    assert go_on(agent) == MASK * 3 + "plain\n"
    assert changes(staged) == {}


def test_a_hidden_file_that_the_host_makes_is_neither_read_nor_deleted(staged):
    staged.write("app/a")
    staged.write("lib/a")
    agent = paused(staged, "rm -r app", "cat lib/.env; mv lib/a lib/b")
    staged.write("app/.env", "SECRET=1")
    staged.write("lib/.env", "SECRET=2")
    assert go_on(agent) == ""
    assert changes(staged) == {"app/a": "deleted", "lib/a": "deleted", "lib/b": "added"}


def test_a_folder_that_has_gained_a_hidden_file_is_not_moved_in_part(box):
    for name in "abcdef":
        box.write(f"lib/{name}/x")
    agent = paused(box, "", """! python3 -c 'import os; os.rename("lib", "moved")' &&
        ls -A && find lib -name x | wc -l""")
    box.write("lib/c/.env", "SECRET=1")
    assert (go_on(agent), changes(box)) == ("lib\n6\n", {})


def test_a_hidden_file_that_the_host_makes_gets_a_mask(box):
    box.write("lib/a")
    agent = paused(box, "", """for f in lib/.env new/deep/.env; do
            until [ "$(stat -c %a $f)" = 0 ]; do sleep 0.05; done
            cat $f; portero with fs.read . -- cat /dev/fd/3/$f
        done; cat new/deep/plain""", grant={"tools": FILES, "witness": "off",
                                            "limits": {"seconds": 60}})
    for name in "new/deep/plain", "new/deep/.env", "lib/.env":
        box.write(f"../made/{name}", name)
    (box.root / "made/new").rename(box.project / "new")
    (box.root / "made/lib/.env").rename(box.project / "lib/.env")
    assert go_on(agent) == "new/deep/plain"


def test_protected_paths_change_in_the_stage_and_are_marked(staged):
    ok(staged.host("git", "init", "-q"))
    staged.write(".vscode/tasks.json", "{}")
    staged.write("deploy.sh", "old")
    before = tree(staged.project)
    done = staged.sh("set -e; git config user.name Ana; echo x >.git/hooks/pre-commit; echo . >a;"
                     "echo {} | portero call fs.write .mcp.json; rm -r .vscode;"
                     "echo new >deploy.sh; echo /tmp >.git/commondir",
                     grant={"tools": FILES, "protect": ["deploy.sh"]}, flags=STAGE)
    assert ok(done) == "" and "refused" not in done.stderr
    assert tree(staged.project) == before
    guarded = marked(staged, "guarded")
    assert "a" not in guarded and guarded >= {
        ".git/config", ".git/hooks/pre-commit", ".git/commondir", ".mcp.json", "deploy.sh",
        ".vscode/tasks.json"}


def test_stages_work_side_by_side_and_a_named_one_resumes(staged):
    staged.write("src/a", "host\n")
    first = paused(staged, "echo one >>src/a; echo 'echo built' >tool; chmod +x tool", flags=NAMED)
    assert ok(staged.sh("echo two >>src/a; cat src/a", flags=["--stage=b"])) == "host\ntwo\n"
    refused(staged.run("true", flags=NAMED), "is in use", 125)
    go_on(first)

    (staged.root / "more").mkdir()
    refused(staged.run("true", flags=[*NAMED, "--write", staged.root / "more"]),
            "other writable scopes", 125)
    refused(staged.run("true", flags=NAMED, grant={"tools": FILES, "deny": ["src"]}), "deny", 125)
    assert ok(staged.sh("echo three >>src/a; mv src lib; cat lib/a; ./tool", flags=NAMED)) == (
        "host\none\nthree\nbuilt\n")
    assert changes(staged) == {"src/a": "deleted", "lib/a": "added", "tool": "added"}
    assert ok(staged.run("./tool", flags=NAMED)) == "built\n"
    assert (staged.project / "src/a").read_text() == "host\n"


@pytest.mark.parametrize("name", ["", "../up", "a/b", "a b", "x" * 65])
def test_a_bad_name_is_refused(box, name):
    refused(box.run("true", flags=[f"--stage={name}"]), "a stage's name is", 125)


def test_the_key_and_the_flag_are_in_check_and_in_the_record(box):
    grant = box.grant_file({"tools": FILES, "stage": True})
    assert "until `portero apply`" in ok(box.portero("check", "--grant", grant))
    refused(box.run("true", grant={"tools": FILES, "stage": "work"}), "true or false", 125)
    assert json.loads(ok(box.run("portero", "tools", "--json", flags=STAGE)))["stage"] is True
    assert '"stage":true' in ok(box.portero("log", "--json")).replace("\\", "").replace(" ", "")


def with_mounts(box, mounts, script):
    """A staged run, with these mounts made first in a namespace of the test's own."""
    me = f"unshare --map-user={os.getuid()} --map-group={os.getgid()}" if os.getuid() else ""
    return box.host("unshare", "--mount", *(["--map-root-user"] if me else []), "sh", "-ec",
                    f'{mounts}; {me} "$0" run --stage -- sh -ec "$1"; {me} "$0" changes --json',
                    PORTERO, script)


@pytest.mark.parametrize("mounts", [
    "mount --bind ../elsewhere sub",
    "mount -t tmpfs none $PORTERO_HOME",
    "cd ..; mkdir l u w; mount -t overlay -o userxattr,lowerdir=l,upperdir=u,workdir=w none state;"
    "cd project",
], ids=["below the scope", "state on tmpfs", "state on overlayfs"])
def test_a_stage_works_whatever_is_mounted(box, mounts):
    for name in "sub/a", "../elsewhere/a", "dir/b":
        box.write(name, "host\n")
    box.state.mkdir()
    before = tree(box.project), tree(box.root / "elsewhere")
    done = with_mounts(box, mounts + "; chmod 700 $PORTERO_HOME; echo mounted >>sub/a",
                       "grep -q mounted sub/a; rm sub/a; rm -r dir; mkdir dir")
    assert {row["path"]: row["change"] for row in map(json.loads, ok(done).splitlines())} == {
        "sub/a": "deleted", "dir/b": "deleted"}
    assert (tree(box.project).keys(), tree(box.root / "elsewhere").keys()) == tuple(
        each.keys() for each in before)


def test_an_overlay_is_chosen_where_it_serves(box):
    box.write("a")
    ok(box.run("touch", "b", flags=STAGE))
    assert kind_of_stage(box) == "overlay"


@pytest.mark.root_only
def test_root_stages_a_users_project_and_reads_no_more_than_directly(staged):
    for name in "theirs", "roots":
        staged.write(name, f"{name}\n").chmod(0o600)
    for path in staged.project, staged.project / "theirs":
        os.chown(path, 61234, 61235)
    assert ok(staged.sh("echo more >>theirs; cat theirs roots; true", flags=STAGE)) == (
        "theirs\nmore\n")
    assert (kind_of_stage(staged), changes(staged)) == (staged.kind, {"theirs": "modified"})


@pytest.mark.root_only
def test_a_system_profile_can_demand_a_stage(host):
    host.profile("held", FILES, stage=True)
    ana = host.start().ana
    shared = ana.write("src/shared", "host\n")
    script = "echo more >>src/shared && mv src lib && portero call fs.read lib/shared"
    for options in ({"flags": STAGE}, {"flags": ["--profile", "held"]},
                    {"flags": ["--profile", "held"], "grant": {"tools": FILES, "stage": False}}):
        assert ok(ana.sh(script, **options)) == "host\nmore\n"
        assert shared.read_text() == "host\n"
        assert changes(ana)["lib/shared"] == "added"
    assert {path.lstat().st_uid for path in ana.state.rglob("*")} == {ana.uid}

    os.chown(shared, ana.uid, shared_host.STAFF)  # which an overlay could not copy up
    assert ok(ana.portero("run", "--profile", "held", "--", "sh", "-c", script)) == "host\nmore\n"
    assert shared.read_text() == "host\n"
