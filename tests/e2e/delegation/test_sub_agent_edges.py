"""What a sub-agent could learn or keep by a side way, and paths that are made to be slow."""
import pytest

from delegation import FILES, RUN, lead, outcomes, read, sub, tried, write
from harness import ok, wait_until
from person import ending, say


@pytest.mark.parametrize("tools", [[write("box")], [write("box"), read("box", private=True)]])
def test_its_patterns_tell_no_name_in_a_scope_that_is_not_mounted(box, tools):
    box.write("box/layoffs.txt", "text")
    look = "cat /proc/self/mountinfo /etc/git*/* /etc/git* 2>/dev/null; true"
    script = sub([RUN, *tools], f"{look}; {sub(tools, look, agent='helper')}", deny=["box/l*"])
    seen = ok(box.sh(script, grant=lead(*tools, witness="off")))
    assert seen.count(" /proc ") == 2 and "layoffs" not in seen


def test_its_patterns_hold_in_a_scope_that_is_not_mounted(box):
    box.write("box/layoffs.txt", "text")
    box.write("box/menu.txt", "text")
    tools = [read("box", private=True)]
    script = tried(menu="portero call fs.read box/menu.txt",
                   denied="portero call fs.read box/layoffs.txt",
                   listed="portero call fs.list box | grep layoffs",
                   folder="portero with fs.read box -- grep text /dev/fd/3/layoffs.txt")
    said = [ok(box.sh(command, grant=lead(*tools, witness="off"))).split() for command in (
        sub(tools, script), sub(tools, script, deny=["box/l*"]),
        sub([RUN, *tools], sub(tools, script, agent="helper"), deny=["box/l*"]))]
    assert said == [["menu", "denied", "listed", "folder"], ["menu"], ["menu"]]


@pytest.mark.parametrize("who", ["lead", "reader"])
def test_revoking_writes_reaches_a_scope_in_a_runtime_folder(box, who):
    box.write("kit/data/a")
    check = tried(wrote="echo x >kit/data/a", read="cat kit/data/a")
    script = f"{check}echo up; read _; {check}"
    grant = lead(read("kit/data"), write("kit/data"), runtime=["kit"], witness="off")
    if who == "reader":
        script = sub([read("kit"), write("kit")], script)
        grant = lead(*FILES, runtime=["kit"], witness="off")
    agent = box.start("sh", "-c", script, grant=grant)
    assert [agent.stdout.readline() for _ in range(3)] == ["wrote\n", "read\n", "up\n"]
    ok(box.portero("revoke", "last", "fs.write"))
    say(agent)
    assert ending(agent)[1] == "read\n"


def test_a_replaced_file_is_masked_again_among_the_programs(box):
    """The sub-agent has the toolchain, and not the scope in it."""
    box.write("~/.pyenv/versions/3/bin/python3").chmod(0o755)
    key = box.write("~/.pyenv/versions/3/conf/key", "old\n")
    plain = box.write("~/.pyenv/versions/3/conf/plain", "plain\n")
    script = sub([], f"cat {plain}; while cat {key} 2>/dev/null || echo hidden; read _; do :; done")
    agent = box.start("sh", "-c", script, env={"PATH": f"{box.env['PATH']}:{key.parents[1]}/bin"},
                      grant=lead(read(str(key.parent)), deny=["key"], witness="off"))
    assert [agent.stdout.readline() for _ in range(2)] == ["plain\n", "hidden\n"]
    box.write("~/new", "new\n").rename(key)
    wait_until(lambda: say(agent) or agent.stdout.readline() == "hidden\n", "the mask")


def test_long_paths_and_chains_of_links_are_decided(box):
    """With work that grows as the cube of their depth, these take longer than a test may."""
    deep = "/".join(["d"] * 250)
    box.write(f"{deep}/a", "text")
    for number in range(39):
        (box.project / f"link{number}").symlink_to(f"link{number + 1}" + "/." * 2000)
    (box.project / "link39").symlink_to(deep)
    paths = [".env/" * 780 + ".env", ".idea/" * 650 + "a", "vendor/a/" + ".idea/" * 640 + "a",
             "@v1." * 900 + "/.env", "link0/a", "link39/a"]
    script = "".join(f"portero call fs.read {path} 2>/dev/null;" for path in paths)
    script += sub([read(*["link0"] * 200, optional=True)], "true") + " 2>/dev/null; true"
    assert ok(box.sh(script, grant=lead(*FILES))) == "text"
    assert outcomes(box, "fs.read")[0] == "forbidden" and len(outcomes(box, "agent.run")) == 1
