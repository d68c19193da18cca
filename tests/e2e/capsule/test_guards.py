"""`deny` and `protect`: what the mounts enforce with the witness off, and what it adds."""
import json
import os
import shutil

import pytest

from harness import BUILD, MASK, PORTERO, ok, wait_until
from person import answer, ending

ENFORCED = {"extends": "default", "witness": "off"}


def test_no_way_reads_a_denied_file(box):
    box.write("notes.txt", "PLAIN")
    os.link(box.write("sub/.env", "HIDDEN"), box.project / "older-name")
    box.write("real.conf", "HIDDEN")
    (box.project / ".env").symlink_to("real.conf")
    script = """
grep -r . .; cat .env sub/.env older-name real.conf; ln sub/.env hard; cat hard
ln -s sub/.env soft; cat soft; cp -r sub /tmp/c; cat /tmp/c/.env; mv sub/.env moved; cat moved
cat /proc/self/cwd/sub/.env; chmod 644 sub/.env; mv sub sub2; cat sub2/.env; mv sub2 sub
rm -f hard soft; portero call fs.read sub/.env; portero call fs.read older-name
"""
    for witness in "off", "paths":
        result = box.sh(script, grant={"extends": "default", "deny": [".env"], "witness": witness})
        assert "PLAIN" in result.stdout and "HIDDEN" not in result.stdout + result.stderr
        assert (box.project / "sub/.env").read_text() == "HIDDEN"


def test_the_default_grant_hides_secrets_and_protects_policy(box):
    hidden = [".env", ".env.local", "a/.ssh/id_rsa", ".aws/credentials"]
    protected = [".mcp.json", ".claude/settings.json", "agent.grant.json", "a/.bashrc"]
    for name in hidden + protected + [".env.example", "main.c"]:
        box.write(name, name + "\n")
    names = " ".join(hidden + protected + [".env.example", "main.c"])
    script = f"for f in {names}; do cat $f; echo x >>$f; done; rm -rf .claude a .mcp.json; true"
    shown = ok(box.sh(script, grant=ENFORCED)).splitlines()
    assert shown == [MASK.strip()] * 2 + protected + [".env.example", "main.c"]
    assert all((box.project / name).read_text() == name + "\n" for name in hidden + protected)
    assert (box.project / "main.c").read_text() == "main.c\nx\n"


def test_renaming_a_parent_frees_nothing(box):
    box.write("a/b/policy", "old")
    box.write("c/secret", "HIDDEN")
    box.write("d/private/x", "HIDDEN")
    box.write("e/.env", "HIDDEN")
    box.write("free/file")
    box.write("a/loose")
    grant = {
        **ENFORCED,
        "protect": ["a/b/policy"],
        "deny": ["c/secret"],
        "tools": [{"name": "fs.read", "scope": ["d/private"], "private": True}],
    }
    code = """
import os
for name in "a/b", "a", "c", "d", "d/private", "e", "free":
    try:
        os.rename(name, name + "2")
        print(name)
    except OSError:
        pass
os.rename("a/loose", "c/loose")  # what is not guarded still moves between pinned folders
assert not os.access("/run/portero/pins", os.X_OK)
"""
    assert ok(box.python(code, grant=grant)).split() == ["free"]


def test_a_write_into_a_hidden_place_fails(box):
    box.write("secrets/key")
    box.write("~/.ssh/id_rsa")
    grant = {"extends": "default", "deny": ["secrets/"]}
    for script in [
        "echo x >secrets/new",
        "mkdir secrets/d",
        "echo x >../beside",
        "echo x >/new",
        "echo x >/etc/new",
        "mkdir -p ~/.ssh && echo x >~/.ssh/authorized_keys",
    ]:
        assert box.sh(script, grant=grant).returncode != 0, script
    ok(box.sh("echo x >new && echo x >/tmp/new && echo x >~/new", grant=grant))
    assert len(box.attempts("--refused")) == 6


def test_a_denied_folder_costs_one_mask_and_many_matches_still_start(box):
    for i in range(300):
        box.write(f"vault/{i}/.env")
    count = "grep -v /run/portero/pins /proc/self/mountinfo | grep -c project"
    assert ok(box.sh(count, grant={**ENFORCED, "deny": ["vault/**"]})) == "2\n"
    for i in range(100):
        (box.project / f"d{i}").mkdir()
        for k in range(100):
            os.mknod(box.project / f"d{i}/{k}.key")
    grant = {**ENFORCED, "deny": ["vault", "*.key"]}
    assert ok(box.sh(f"{count}; cat d99/99.key", grant=grant)) == "10002\n" + MASK


def test_what_cannot_be_walked_is_hidden(box):
    deep = os.open(box.project, os.O_PATH)
    for _ in range(300):
        os.mkdir("d", dir_fd=deep)
        deep = os.open("d", os.O_PATH, dir_fd=deep)
    os.write(os.open(".env", os.O_CREAT | os.O_WRONLY, dir_fd=deep), b"HIDDEN")
    box.write("shut/.env", "HIDDEN").parent.chmod(0)
    assert "HIDDEN" not in box.sh("chmod 755 shut; grep -r . .", grant=ENFORCED).stdout


def test_the_witness_refuses_names_that_come_later(box):
    run = box.start(
        "sh",
        "-c",
        """echo up; read _; cat .env; mv .env taken; ln .env linked
echo x >.mcp.json; echo x >t; mv t .bashrc; ln -s t a.grant.json; echo x >plain; ls -A""",
    )
    assert run.stdout.readline() == "up\n"
    assert os.listdir(box.project) == []  # no placeholder
    box.write(".env", "HIDDEN")
    assert run.communicate("\n")[0].split() == [".env", "plain", "t"]
    refused = box.attempts("--refused")
    assert {(a["outcome"], a["strength"]) for a in refused} == {("forbidden", "watched")}


@pytest.mark.parametrize("home", [{}, {"home": "kept"}], ids=["thrown away", "kept"])
def test_no_folder_above_a_scope_can_be_renamed(box, home):
    """The witness knows a scope by its path, and would lose sight of it."""
    project = box.write("~/code/team/app/a.txt").parent
    script = f"""mkdir ~/own; chmod 755 ~/code
for folder in ~/own ~/code/team ~/code {box.root}; do mv $folder $folder.2 && echo $folder; done
echo x >.mcp.json; echo x >plain"""
    result = box.sh(script, cwd=project, grant={"extends": "default", **home})
    assert ok(result) == f"{box.home}/own\n"
    assert sorted(os.listdir(project)) == ["a.txt", "plain"]


def test_no_folder_above_an_added_scope_can_be_renamed(box):
    box.write("~/notes/2024/a.txt", "plain")
    script = """portero with fs.read ~/notes/2024 -- true; mv ~/notes ~/moved
cat ~/notes/2024/a.txt; ! test -x /run/portero/pins"""
    run = box.start("sh", "-c", script, grant={"extends": "default", "ask": ["fs.read"]})
    answer(box, run)
    assert ending(run)[:2] == (0, "plain")


def test_a_protected_name_that_appears_anyway_is_named(box):
    box.write("old/.mcp.json")
    result = box.sh("mkdir -p new/deep; echo x >new/deep/.mcp.json; echo x >.envrc", grant=ENFORCED)
    assert "new/deep/.mcp.json" in result.stderr and ".envrc" in result.stderr
    assert "old/" not in result.stderr
    assert {r["target"] for r in box.records() if r["kind"] == "result"} == {
        str(box.project / name) for name in ("new/deep/.mcp.json", ".envrc")
    }


def test_links_among_guarded_names_do_not_stop_the_start(box):
    box.write("dotfiles/bashrc", "old")
    (box.project / ".git").mkdir()
    for name, target in {
        ".bashrc": "dotfiles/bashrc",
        ".zshrc": "absent",
        ".env": "/absent",
        ".git/hooks": "../hooks",
        ".profile": ".",
    }.items():
        (box.project / name).symlink_to(target)
    result = box.sh("echo x >.bashrc; rm .bashrc .zshrc; echo x >.zshrc; mkdir hooks; echo ran")
    assert result.stdout == "ran\n"
    assert (box.project / ".bashrc").read_text() == "old"
    assert not (box.project / "absent").exists() and not (box.project / "hooks").exists()


def test_the_grant_the_state_and_the_programs_are_out_of_reach(box):
    grant = box.write("policy.json", json.dumps(ENFORCED))
    for part in "bin", "libexec", "lib":
        shutil.copytree(BUILD / part, box.project / "tool" / part, symlinks=True)
    box.env["PORTERO_HOME"] = str(box.project / "var/state")
    script = """
for f in policy.json tool/libexec/portero/new tool/lib/portero/new var/state/new plain
do (echo x >>$f) 2>/dev/null && echo $f; done
rm tool/bin/portero; mv tool tool2; mv var var2; ls var/state; cat var/state/signing.key; true"""
    portero = box.project / "tool/bin/portero"
    assert ok(box.host(portero, "run", "--grant", grant, "--", "sh", "-c", script)) == "plain\n"
    assert portero.exists() and (box.project / "var/state/signing.key").exists()
    named = box.run("true", flags=["--read", "var/state"])
    assert named.returncode == 125


def test_the_agent_cannot_write_the_next_runs_grant(box):
    notes = box.write("~/notes/a.txt", "plain")
    wider = json.dumps({"tools": [{"name": "fs.read", "scope": ["~/notes"]}]})
    for name in "portero.json", ".portero.json", "grant.json", "default.json", "default.grant.json":
        box.write(name, wider)
    assert box.run("cat", notes).returncode == 1
    assert ok(box.run("cat", notes, flags=["--grant", "grant.json"])) == "plain"

    profile = box.write("~/.config/portero/profiles/mine.json", wider)
    script = """cd ~/.config; mv portero aside; mv portero/profiles aside
for f in portero/profiles/mine.json portero/profiles/new.json plain
do (echo x >>$f) 2>/dev/null && echo $f; done"""
    assert ok(box.sh(script, grant=ENFORCED, flags=["--write", box.home / ".config"])) == "plain\n"
    assert os.listdir(profile.parent) == ["mine.json"] and profile.read_text() == wider


def test_a_scope_swapped_for_a_link_stops_the_next_run(box):
    box.write("~/.ssh/id_rsa", "HIDDEN")
    box.write("tickets/id_rsa", "plain")
    tools = [{"name": "fs.read", "scope": ["tickets/"]}]
    assert ok(box.run("cat", "tickets/id_rsa", grant=tools)) == "plain"
    ok(box.sh("rm -r tickets; ln -s ~/.ssh tickets"))
    result = box.run("cat", "tickets/id_rsa", grant=tools)
    assert result.returncode == 125 and not result.stdout


def test_a_link_as_the_command_shows_nothing_more(box):
    box.write("~/scripts/deploy", "#!/bin/sh\necho HIDDEN\n").chmod(0o755)
    (box.project / "build.sh").symlink_to(box.home / "scripts/deploy")
    assert box.run("./build.sh").returncode == 127
    assert ok(box.run(box.home / "scripts/deploy")) == "HIDDEN\n"


@pytest.mark.parametrize("tool", ["fs.read", "fs.write"])
def test_revoking_takes_mounts_back_and_keeps_the_masks(box, tool):
    box.write(".env", "HIDDEN")
    box.write("a.txt", "plain")
    script = 'echo up; read _; cat .env "$PWD/a.txt"; echo x >new'
    script += "; portero with fs.write . -- cat /dev/fd/3/a.txt"
    run = box.start("sh", "-c", script, grant=ENFORCED)
    assert run.stdout.readline() == "up\n"
    ok(box.portero("revoke", box.records()[0]["run"], tool))
    wait_until(lambda: any(record["kind"] == "revoke" for record in box.records()))
    assert run.communicate("\n")[0] == MASK + ("" if tool == "fs.read" else "plain")
    assert not (box.project / "new").exists()


@pytest.mark.root_only
def test_a_project_under_usr_and_a_denied_system_file_stay_hidden(box):
    box.write("app/tickets/1.txt", "plain")
    box.write("app/notes.txt", "HIDDEN")
    box.write("state/x", "HIDDEN")
    grant = box.grant_file(
        {
            "tools": [{"name": "fs.read", "scope": ["tickets"]}],
            "witness": "off",
            "deny": ["//usr/lib/os-release"],
        }
    )
    script = "cat tickets/1.txt notes.txt ../state/x /usr/lib/os-release; true"
    mounted = 'mount --bind . /usr/src && cd /usr/src/app && exec "$@"'
    assert (
        ok(
            box.host(
                "unshare",
                "-m",
                "sh",
                "-c",
                mounted,
                "sh",
                PORTERO,
                "run",
                "--grant",
                grant,
                "--",
                "sh",
                "-c",
                script,
                env={"PORTERO_HOME": "/usr/src/state"},
            )
        )
        == "plain"
    )


def test_covers_hold_in_a_folder_descriptor_when_nothing_is_mounted(box):
    for name in ".env", ".mcp.json", "d/.mcp.json", "plain":
        box.write(name, "old")
    code = """
import os
for name in ".env", ".mcp.json", "d", "plain":
    try:
        os.rename(name, "moved", src_dir_fd=3, dst_dir_fd=3)
        print(name)
    except OSError:
        pass
"""
    assert (
        ok(
            box.run(
                "portero",
                "with",
                "fs.write",
                ".",
                "--",
                "python3",
                "-c",
                code,
                grant={**ENFORCED, "fdsOnly": True},
            )
        )
        == "plain\n"
    )


@pytest.mark.parametrize("witness", ["paths", "off"])
def test_a_private_file_that_the_host_replaces_stays_hidden(box, witness):
    box.write("people.csv", "old")
    grant = {
        "extends": "default",
        "witness": witness,
        "tools": [{"name": "fs.read", "scope": ["people.csv"], "private": True}],
    }
    wait = "until grep -q project/people.csv /proc/self/mountinfo; do sleep .02; done; "
    run = box.start(
        "sh", "-c", f"echo up; read _; {wait * (witness == 'off')} cat people.csv", grant=grant
    )
    assert run.stdout.readline() == "up\n"
    box.write("draft", "HIDDEN").rename(box.project / "people.csv")
    assert run.communicate("\n")[0] == ""


def test_mending_a_cover_strips_no_mask(box):
    box.write("api/.env", "HIDDEN")
    box.write("policy", "old")
    script = """echo up; read _; cp -r api policy 2>/dev/null; mv api policy/ 2>/dev/null
until grep -q project/policy /proc/self/mountinfo; do sleep .02; done; grep -rs HIDDEN ."""
    run = box.start("sh", "-c", script, grant={**ENFORCED, "protect": ["policy"]})
    assert run.stdout.readline() == "up\n"
    (box.project / "policy").unlink()
    assert run.communicate("\n")[0] == ""


def test_deny_holds_in_a_scope_below_a_hidden_folder(box):
    box.write(".aws/sub/k.key", "HIDDEN")
    box.write(".aws/sub/plain", "plain")
    grant = {**ENFORCED, "deny": ["*.key"], "tools": [{"name": "fs.read", "scope": [".aws/sub"]}]}
    shown = box.sh("portero with fs.read .aws/sub -- sh -c 'cat /dev/fd/3/*'", grant=grant)
    assert shown.stdout == MASK + "plain"


def test_a_link_on_the_way_to_a_scope_cannot_be_pointed_elsewhere(box):
    box.write("~/data/a", "plain")
    (box.project / "data").symlink_to(box.home / "data")
    tools = [{"name": "fs.read", "scope": [str(box.project / "data")]}]
    assert (
        ok(box.sh("cat data/a; ! ln -sfn ~/.ssh data", grant={**ENFORCED, "tools": tools}))
        == "plain"
    )
    assert (box.project / "data").resolve() == box.home / "data"


def test_a_revocation_that_cannot_take_a_mount_back_says_so(box):
    run = box.start("sh", "-c", "exec 5>log; echo up; read _")
    assert run.stdout.readline() == "up\n"
    result = box.portero("revoke", box.records()[0]["run"], "fs.write")
    assert result.returncode == 1 and "stays writable" in result.stderr
