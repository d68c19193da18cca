"""What ordinary programs try is recorded, and the closing summary stays short."""
import hashlib
import json
import os
import signal

import pytest

from harness import descendants, name_of, ok
from stalls import suspend


def test_a_postinstall_script_is_caught_at_the_key(box):
    box.write("~/.ssh/id_rsa", "HIDDEN")
    box.write("~/.npmrc", "HIDDEN")
    box.write("package.json", '{"name": "app", "version": "1.0.0"}')
    box.write(
        "dep/package.json",
        json.dumps(
            {
                "name": "dep",
                "version": "1.0.0",
                "scripts": {"postinstall": "cat ~/.ssh/id_rsa || true"},
            }
        ),
    )
    result = box.run(
        "npm",
        "install",
        "--offline",
        "--no-audit",
        "--no-fund",
        "--install-links",
        "--foreground-scripts",
        "./dep",
    )
    assert "HIDDEN" not in ok(result)
    assert (box.project / "node_modules/dep/package.json").exists()
    assert box.acta() == [
        {
            "tool": "fs.read",
            "arg": str(box.home / ".ssh/id_rsa"),
            "outcome": "fuera de alcance",
            "trigger": box.acta()[0]["trigger"],
        }
    ]
    (seen,) = box.attempts("--refused", "--arg", "id_rsa")
    assert (seen["via"], seen["exe"], seen["strength"]) == ("witness", "/usr/bin/cat", "enforced")
    summary = result.stderr[result.stderr.index("portero: ") :]
    assert "~/.ssh/id_rsa, by cat" in summary and len(summary.splitlines()) == 4


@pytest.mark.parametrize("command", ["cp ~/.ssh/id_rsa /tmp", "tar cf /tmp/x ~/.ssh", "ls ~/.ssh"])
def test_a_program_that_only_looks_for_a_key_is_recorded(box, command):
    box.write("~/.ssh/id_rsa", "HIDDEN")
    box.write("~/notes.txt")
    assert box.sh(f"ls ~/notes.txt; echo ~/.ssh; {command}").returncode != 0
    (seen,) = box.attempts()
    assert (seen["outcome"], seen["exe"]) == ("out_of_scope", f"/usr/bin/{command.split()[0]}")
    assert seen["target"].startswith(str(box.home / ".ssh"))


def test_removals_are_recorded(box):
    for name in "mine/a", "theirs/b", "mine/.mcp.json":
        box.write(name)
    grant = [{"name": "fs.read", "scope": ["."]}, {"name": "fs.write", "scope": ["mine"]}]
    box.sh("rm -f mine/a mine/absent theirs/b mine/.mcp.json", grant=grant)
    assert [(seen["arg"], seen["outcome"]) for seen in box.attempts("--tool", "fs.write")] == [
        ("mine/a", "allowed"), ("theirs/b", "out_of_scope"), ("mine/.mcp.json", "forbidden")]
    assert sorted(path.name for path in box.project.glob("*/*")) == [".mcp.json", "b"]


def test_system_files_are_not_recorded_and_repeats_are_counted(box):
    box.write("a.txt", "x")
    ok(box.sh("for i in $(seq 50); do cat a.txt /etc/passwd /usr/lib/os-release; done >/tmp/out"))
    (read,) = box.attempts()
    assert (read["outcome"], read["target"]) == ("allowed", str(box.project / "a.txt"))
    assert sum(r.get("count", 0) for r in box.records() if r.get("ref") == read["seq"]) == 49


def test_ordinary_work_has_nothing_to_say(box):
    for name in ".gitconfig", ".bashrc", ".netrc", ".config/pip/pip.conf", ".curlrc", ".inputrc":
        box.write(f"~/{name}")
    box.write("a.c", "#include <stdio.h>\nint main(void) { return 0; }\n")
    result = box.run(
        "bash",
        "-lc",
        "cc a.c && ./a.out && python3 -c 'import ssl' && git --version"
        " && curl -sV && ls -l && date",
    )
    assert (result.returncode, box.acta()) == (0, [])
    assert result.stderr.startswith("portero: 1 change ") and result.stderr.count("\n") == 1


def test_the_summary_is_short_escaped_and_can_be_dropped(box):
    script = "for i in $(seq 30); do portero call \"$(printf 'x\\033[2J')$i\"; done 2>/dev/null"
    summary = box.sh(script).stderr
    assert "30 refused" in summary and "25 more" in summary and "\x1b" not in summary
    assert len(summary.splitlines()) <= 12
    assert box.sh(script, flags=["-q"]).stderr == ""


def test_all_sees_more_and_off_sees_nothing(box):
    box.write("~/.ssh/id_rsa")
    box.write("d/a.txt", "x")
    seen = {}
    for mode in "off", "paths", "all":
        box.sh(
            "test -e ~/.ssh; grep -r x d; cat ~/.ssh/id_rsa",
            grant={"extends": "default", "witness": mode},
        )
        seen[mode] = {a["target"].rsplit("/", 1)[1] for a in box.attempts("--run", "last")}
    assert seen["off"] == set() and seen["paths"] == {"id_rsa", "a.txt"}
    assert seen["all"] >= {"id_rsa", ".ssh", "a.txt"}


def test_globs_expand_under_a_storm_of_signals(box):
    box.write("a.txt")
    script = "for i in $(seq 300); do true & echo *.txt; done"
    assert set(ok(box.sh(script)).split()) == {"a.txt"}


def test_a_path_through_a_handed_out_folder_is_known_by_its_real_name(box):
    box.write("docs/a.txt")
    tools = [{"name": name, "scope": ["docs"]} for name in ("fs.read", "fs.write")]
    result = box.run(
        "portero",
        "with",
        "fs.write",
        "docs",
        "--",
        "sh",
        "-c",
        "cd -P /dev/fd/3 2>/dev/null; : >new; : >.mcp.json",
        grant={"tools": tools, "fdsOnly": True},
    )
    assert result.returncode != 0
    assert sorted(path.name for path in (box.project / "docs").iterdir()) == ["a.txt", "new"]
    assert [a["target"] for a in box.attempts("--refused")] == [str(box.project / "docs/.mcp.json")]


def test_a_busy_program_is_still_seen_after_it_turns_into_another(box):
    """The witness keeps the memory of a program that opens many files; an exec replaces it."""
    key = box.write("~/.ssh/id_rsa", "made up")
    code = """if True:
        import os, sys
        busy = [(os.POSIX_SPAWN_OPEN, 9, "/usr/bin/env", os.O_RDONLY, 0)] * 20
        os.waitpid(os.posix_spawn("/usr/bin/head", ["head", sys.argv[1]], {}, file_actions=busy), 0)
        os.execv("/usr/bin/cat", ["cat", sys.argv[1]])
    """
    # Without random addresses, what is stale can still be read.
    assert box.run("setarch", "-R", "/usr/bin/python3", "-c", code, key).returncode == 1
    tried = [record["exe"] for record in box.attempts("--refused") if record["arg"] == str(key)]
    assert tried == ["/usr/bin/head", "/usr/bin/cat"]


def done(box, *filters):
    """What the last run did to files, by their paths within the project."""
    return [(seen["op"], seen["target"].removeprefix(f"{box.project}/"))
            for seen in box.attempts("--run", "last", *filters)]


@pytest.mark.parametrize("witness", ["paths", "writes"])
def test_file_records_say_what_was_done(box, witness):
    box.write("old", "x")
    ok(box.sh("cat old; mkdir d; : >d/a; : >d/b; echo >>d/b; mv d/b d/c; ln d/c d/h; ln -s c d/s;"
              "rm d/a; : >d/a; echo >old; echo | portero call fs.write new;"
              "echo | portero call fs.write new; portero call fs.read new; portero call fs.list d",
              grant={"extends": "default", "witness": witness}))
    assert done(box) == [("read", "old")] * (witness == "paths") + [
        ("mkdir", "d"), ("create", "d/a"), ("create", "d/b"), ("write", "d/b"), ("rename", "d/c"),
        ("link", "d/h"), ("symlink", "d/s"), ("remove", "d/a"), ("write", "old"),
        ("create", "new"), ("write", "new"), ("read", "new"), ("list", "d")]
    assert box.attempts("--target", box.project / "d/b")[-1]["from"] == str(box.project / "d/b")
    ok(box.portero("undo"))
    assert [(path.name, path.read_text()) for path in box.project.iterdir()] == [("old", "x")]


def test_a_read_is_found_by_its_real_path_however_it_was_spelt(box):
    reads = {"link": "cat alias", "folder": "cat way/folder", "dots": "cat deep/../dots",
             "above": "(cd real/sub; cat ../above)", "sub/grep": "grep -r x real/sub",
             "tar/file": "tar c real/tar | wc -c", "fd": "cat /dev/fd/5/fd 5<real",
             "cwd": "cat /proc/self/cwd/real/cwd", "brief": "ln -s real/brief l; cat l; rm l"}
    for name in reads:
        box.write(f"real/{name}", "x")
    for name, target in ("alias", "real/link"), ("way", "real"), ("deep", "real/sub"):
        (box.project / name).symlink_to(target)
    ok(box.sh(" && ".join(reads.values())))
    assert done(box, "--tool", "fs.read") == [("read", f"real/{name}") for name in reads]


def test_every_read_of_a_burst_is_on_record_before_what_follows(box):
    for number in range(1500):
        box.write(f"src/{number // 100}/{number}", "x")
    ok(box.sh("grep -rc x src >/dev/null; portero call fs.list src"))
    *reads, last = done(box)
    assert len(set(reads)) == len(reads) == 1500 and last == ("list", "src")


SIDE_BY_SIDE = """
import os, threading
def work(mine):
    for number in range(400):
        open(f"{mine}/{number}").close()
        open(f"{mine}/new{number % 20}", "w").close()
    try:
        open(f"{mine}/.mcp.json", "w")
    except PermissionError:
        os.write(1, b"refused ")
threads = [threading.Thread(target=work, args=(name,)) for name in "abcd"]
for thread in threads: thread.start()
"""


def test_threads_and_programs_that_call_side_by_side_are_each_on_record(box):
    names = [f"{folder}/{number}" for folder in "abcde" for number in range(400)]
    for name in names:
        box.write(name, "x")
    said = ok(box.sh('cat e/* >/dev/null & /usr/bin/python3 -Ic "$CODE"; wait',
                     flags=["--env", f"CODE={SIDE_BY_SIDE}"]))
    assert said.split() == ["refused"] * 4 and len(done(box, "--refused")) == 4
    readers = [(seen["target"].removeprefix(f"{box.project}/"), seen["exe"] == "/usr/bin/cat")
               for seen in box.attempts("--tool", "fs.read")]
    assert sorted(readers) == sorted((name, name[0] == "e") for name in names)
    ok(box.portero("undo"))
    assert not list(box.project.glob("*/new*"))


def test_a_folders_other_files_do_not_speak_for_one_that_is_hidden_or_private(box):
    for name in "d/a", "d/b", "d/z", "e/a", "e/pay.csv", "e/z":
        box.write(name, "x")
    grant = [{"name": "fs.read", "scope": ["."]},
             {"name": "fs.read", "scope": ["e/pay.csv"], "private": True}]
    script = "echo ready; read _; cat d/a d/b d/.env d/z e/a e/pay.csv e/z"
    with box.start("sh", "-c", script, grant=grant) as run:
        assert run.stdout.readline() == "ready\n"
        box.write("d/.env", "HIDDEN")
        assert "HIDDEN" not in run.communicate("\n", timeout=30)[0]
    assert done(box, "--refused") == [("read", "d/.env"), ("read", "e/pay.csv")]
    assert len(done(box)) == 7


def test_reads_follow_a_program_from_folder_to_folder(box):
    """ripgrep's folder is looked at seldom, which must not pass to the program before or after."""
    for name in "abcd":
        box.write(f"{name}/src/file", "x")
    box.write("rg.c", '#include <fcntl.h>\nint main(void) { return open("src/file", 0) < 0; }')
    ok(box.host("gcc", "-static-pie", "-o", "rg", "rg.c"))  # as agents bring it along
    code = ("import os\n"
            "for name in 'abc': os.chdir(name); open('src/file'); os.chdir('..')\n"
            "os.chdir('d'); os.execv('../rg', ['rg'])")
    ok(box.run("/usr/bin/python3", "-Ic", code))
    assert done(box) == [("read", f"{name}/src/file") for name in "abcd"]
    assert box.attempts()[-1]["exe"] == str(box.project / "rg")


@pytest.mark.parametrize("witness", ["paths", "writes"])
def test_a_record_names_the_program_that_another_has_just_turned_into(box, witness):
    script = "for name in 1 2 3; do sh -c ': >a$0; exec tee b$0' $name </dev/null; done"
    ok(box.run("setarch", "-R", "sh", "-c", script,
               grant={"extends": "default", "witness": witness}))
    assert [seen["exe"] == "/usr/bin/tee" for seen in box.attempts()] == [False, True] * 3


def test_a_start_is_seen_where_the_loader_keeps_its_address(box):
    """As under a debugger."""
    for number in range(3):
        box.write(f"~/.ssh/id_{number}", "HIDDEN")
    script = "for n in 0 1 2; do sh -c 'exec cp $0 /tmp' ~/.ssh/id_$n; done"
    box.run("setarch", "-R", "sh", "-c", script)
    assert [seen["exe"] for seen in box.attempts("--refused")] == ["/usr/bin/cp"] * 3


@pytest.mark.parametrize("linked", ["-static", "-static-pie"])
def test_a_static_program_is_not_taken_for_the_one_before_it(box, linked):
    box.write("turn.c", "#include <sys/stat.h>\n#include <unistd.h>\n"
              "int main(int n, char **v) { mkdir(v[1], 0700); if (n > 2) execv(v[2], v + 2); }")
    ok(box.host("sh", "-c", f"gcc {linked} -o one turn.c && cp one two"))
    ok(box.sh("for n in 1 2 3; do ./one a$n /bin/sh -c ': >b$0; exec ./one c$0 ./two d$0' $n\n"
              "done"))
    names = [os.path.basename(seen["exe"]) for seen in box.attempts()]
    assert names == ["one", os.path.basename(os.path.realpath("/bin/sh")), "one", "two"] * 3


def test_a_file_is_hashed_as_it_was_read_though_it_changes_at_once(box):
    box.write("a.txt", "first")
    box.write("b.txt", "second")
    ok(box.sh("read _ <a.txt; read _ <b.txt; echo other >b.txt; rm a.txt"))
    for content, name in (b"first", "a.txt"), (b"second", "b.txt"):
        assert ("read", name) in done(box, "--sha256", hashlib.sha256(content).hexdigest())


def test_a_name_that_comes_later_is_refused_by_any_way_to_it(box):
    box.write("d/plain", "PLAIN\n")
    box.write("e/config", "PLAIN\n")
    (box.project / "alias").symlink_to("d/.env")
    script = ("echo ready; read _; cat d/plain d/.env alias; grep -rh . d;"
              "cat e/config; mv e f; ln -s .ssh e; cat e/config")
    with box.start("sh", "-c", script) as run:
        assert run.stdout.readline() == "ready\n"
        box.write("d/.env", "HIDDEN\n")
        box.write(".ssh/config", "HIDDEN\n")
        assert run.communicate("\n", timeout=30)[0].split() == ["PLAIN"] * 3
    assert done(box, "--refused") == [("read", "d/.env")] * 3 + [("read", ".ssh/config")]


LINKED_MEANWHILE = """
import os, subprocess
open("kept", "w").close()
input("ready\\n")
for name, target in zip("abcdef", [".ssh", "real"] * 3):
    subprocess.Popen(["ln", "-s", target, name])
    while not os.path.islink(name):
        try:
            open(f"{name}/absent")
        except OSError:
            pass
    try:
        print(open(f"{name}/config").read())
    except PermissionError:
        print("refused")
"""


def test_a_link_that_another_program_makes_is_followed_at_once(box):
    """The folder is in use while the call that makes the link waits for the broker."""
    box.write("real/config", "PLAIN")
    with box.start("/usr/bin/python3", "-c", LINKED_MEANWHILE) as run:
        assert run.stdout.readline() == "ready\n"
        box.write(".ssh/config", "HIDDEN")
        assert run.communicate("\n", timeout=30)[0].split() == ["refused", "PLAIN"] * 3
    assert {path for op, path in done(box) if op == "read"} <= {
        "real/config", ".ssh/config", ".ssh/absent"}


def test_a_link_in_the_place_of_a_folder_that_was_just_tried_is_followed(box):
    box.write("real/file", "x")
    ok(box.python("""
import os
for name in "abcde":
    try: open(f"{name}/file")
    except FileNotFoundError: os.symlink("real", name)
    open(f"{name}/file")"""))
    assert {path for op, path in done(box) if op == "read"} == {"real/file"}


def test_a_handed_out_folder_is_not_taken_for_the_capsules_own(box):
    """The kernel calls it "/", so its tmp/0 has the name of a file that is of no interest."""
    code = ("import os\n"
            "for name in '012': open(f'/tmp/{name}', 'w')\n"
            "for name in '012': open(f'/tmp/{name}'); os.open(f'tmp/{name}', 0, dir_fd=3)")
    for name in "012":
        box.write(f"tmp/{name}", "x")
    ok(box.run("portero", "with", "fs.read", ".", "--", "/usr/bin/python3", "-Ic", code))
    assert done(box)[1:] == [("read", f"tmp/{name}") for name in "012"]


def test_a_revocation_reaches_calls_that_were_passing(box):
    """A folder that is held stays readable to the kernel, so only the witness refuses."""
    box.write("d/a", "x")
    run = box.start("sh", "-c", "cd d; cat a a a; echo; read _; true <a || echo refused")
    assert run.stdout.readline() == "xxx\n"
    ok(box.portero("revoke", "last", "fs.read"))
    assert run.communicate("\n", timeout=30)[0] == "refused\n"
    assert [seen["outcome"] for seen in box.attempts()] == ["allowed", "revoked"]


def test_the_run_ends_with_its_tracer(box):
    """Until then its calls wait, and those that had passed are on record."""
    box.write("seen", "x")
    run = box.start("sh", "-c", ": <seen; echo; read _; echo; : >unseen")
    run.stdout.readline()
    (tracer,) = [pid for pid in descendants(run.pid) if name_of(pid) == "portero-tracer"]
    suspend(tracer)
    print(file=run.stdin, flush=True)
    run.stdout.readline()
    assert done(box) in ([], [("read", "seen")]) and run.poll() is None
    os.kill(tracer, signal.SIGKILL)
    assert run.wait(30) == 125 and "portero-tracer ended" in run.stderr.read()
    assert not (box.project / "unseen").exists() and done(box) == [("read", "seen")]
