"""A sub-agent has nothing that its parent lacks. Most runs here have no witness, so that only what
is enforced stands in the way."""
import json
import shutil
import sqlite3

import pytest

import staging
from delegation import FILES, RUN, lead, outcomes, read, sub, tried, write
from harness import MASK, SOURCE, ok, wait_until
from model_api import HOSTS, store
from person import answer, ending, outbox, say
from servers import StreamServer, WebServer

staged = staging.staged
API = "api.example.com"


def web(*hosts, **more):
    return {"name": "web.get", "allowlist": list(hosts), **more}


def delegate_each(box, grant, grants):
    """The outcome and the message of starting a sub-agent under each of these."""
    return json.loads(ok(box.python("""if True:
        import json, portero, sys
        def outcome(grant):
            try:
                return "allowed", portero.delegate(["true"], grant).returncode
            except portero.Refused as refused:
                return refused.outcome, refused.strerror
        print(json.dumps([outcome(grant) for grant in json.load(sys.stdin)]))
        """, grant=grant, input=json.dumps(grants), env={"HOST_ONLY": "x"})))


def test_a_wider_grant_is_refused_recorded_and_explained(box):
    for name in ("in/a", "in/.env", "in/hidden/a", "out/.git/config", "private/a", "other/a",
                 "~/notes", "crm.db", "other.db"):
        box.write(name)
    box.write("~/.config/portero/profiles/mine.json", json.dumps({"tools": [read("~")]}))
    (box.project / "out/away").symlink_to(box.home)
    (box.project / "out/inside").symlink_to("../in")
    store(box, "demo", "--host", API)
    tools = [read("in", "out"), write("out"), read("private", private=True), web(API + "/v1"),
             {"name": "web.request", "allowlist": [API], "methods": ["POST"]},
             {"name": "net.connect", "allowlist": ["unix:in/socket"]},
             {"name": "net.listen", "ports": [3000]},
             {"name": "mail.send", "to": ["*@example.com"]},
             {"name": "db.query", "databases": {"crm": "crm.db"}},
             {"name": "terminal.run", "allowlist": [["ls", "*"]], "grant": {"tools": [read("in")]}},
             {"name": "mcp.demo", "command": ["true"], "allowlist": ["echo"]}]
    wider = [
        ([read(".")], 'fs.read "."'), ([read("other")], '"other"'), ([write("in")], "fs.write"),
        ([read("out/away")], '"out/away"'), ([read("out/away/notes")], "not granted"),
        ([read("out/away/absent")], "not granted"), ([read("in/../other")], "not granted"),
        ([read("/no/such", optional=True)], "not granted"), ([write("out/inside")], "fs.write"),
        ([read("in/.env")], 'deny ".env"'), ([read("in/hidden/a")], 'deny "hidden"'),
        ([read("in/hidden/absent")], 'deny "hidden"'), ([write("out/.git/config")], "protect"),
        ([read("private")], '"private" there'), ([web(API)], API), ([web("*.example.com")], "*."),
        ([web(API + "/v1", secret="demo")], "no such secret"),
        ([web(API + "/v1", trusted=True)], "trusted"),
        ([{**tools[4], "requiresHumanApproval": False}], "requiresHumanApproval"),
        ([{**tools[4], "methods": ["PUT"]}], "web.request"),
        ([{"name": "net.connect", "allowlist": ["unix:in/another"]}], "unix:in/another"),
        ([{"name": "net.connect", "allowlist": ["localhost:22"]}], "localhost:22"),
        ([tools[6]], "net.listen"), ([{"name": "mail.send"}], "mail.send"),
        ([{**tools[7], "smtp": "smtp://mail.example.com"}], "mail.send"),
        ([{"name": "db.query", "databases": {"crm": "other.db"}}], '"crm"'),
        ([{"name": "db.query", "databases": {"other": "crm.db"}}], '"other"'),
        ([{**tools[8], "name": "db.write"}], "db.write"),
        ([{"name": "terminal.run", "allowlist": [["sh"]]}], '"sh"'),
        ([read("out"), {"name": "terminal.run", "allowlist": [["ls", "a"]]}], "the jail"),
        ([{**tools[10], "command": ["sh"]}], "mcp.demo"),
        ([{**tools[10], "allowlist": ["more"]}], '"more"'),
        ([{**tools[10], "grant": {"tools": [read("other")]}}], "the run's server"),
        ({"runtime": ["~"]}, "runtime"), ({"runtime": ["private"]}, "runtime"),
        ({"env": ["HOST_ONLY"]}, "HOST_ONLY"), ({"home": "other"}, '"other"'),
        ({"ask": ["fs.read"]}, '"ask"'), ({"witness": "off"}, '"witness"'),
        ({"stage": True}, '"stage"'), ({"limits": {"seconds": 601}}, "limits.seconds"),
    ]
    unusable = [
        ({"extends": "mine"}, "invalid"), ({"extends": "npm"}, "invalid"), ("{", "invalid"),
        ({"setup": []}, "invalid"), ([read("in/absent")], "invalid"), ("", "invalid"),
        (" " * 70000 + "{}", "over_limit"), ([read(*["in"] * 300)], "over_limit"),
        ({"deny": [f"a{number}" for number in range(65)]}, "over_limit"),
    ]
    fit = [[RUN, *tools[:6], *tools[7:]], [read("out/inside/a")], [read("in/no", optional=True)],
           [read("private/absent", private=True)], [{"name": "mcp.demo", "allowlist": ["echo"]}],
           {"runtime": ["in"], "limits": {"seconds": 600}, "home": "own"}]
    grants = [{"tools": grant} if isinstance(grant, list) else grant
              for grant in [*(row[0] for row in wider + unusable), *fit]]
    results = delegate_each(box, lead(*tools, deny=["hidden"], home="own",
                                      limits={"seconds": 600}), grants)

    for (grant, words), (outcome, message) in zip(wider, results):
        assert outcome in ("out_of_scope", "forbidden") and words in message, (grant, message)
    assert [row[0] for row in results[len(wider):-len(fit)]] == [row[1] for row in unusable]
    assert results[-len(fit):] == [["allowed", 0]] * len(fit)
    assert outcomes(box, "agent.run") == [row[0] for row in results]


def test_the_parents_masks_pins_and_unmounted_scopes_hold(box):
    for name in ("a.txt", "keys/k", "private/salaries", "papers/p", "slow/s", ".git/hooks/h",
                 "mine.log", "lifted/.env"):
        box.write(name, "text")
    (box.project / "alias").hardlink_to(box.write(".env", "text"))
    probes = tried(
        plain="grep text a.txt && echo more >>a.txt", env="grep text .env", alias="grep text alias",
        lifted="grep text lifted/.env", keys="grep text keys/k", private="ls private/salaries",
        papers="grep text papers/p", slow="echo x >slow/s", hook="echo x >.git/hooks/h",
        moved="mv .git git || mv private p || mv slow s || rm .env", own="grep text mine.log",
        asked="portero call fs.read mine.log || portero call fs.read keys/k",
        listed="portero call fs.list . | grep -e keys -e mine",
        folder="portero with fs.read . -- grep -rs text /dev/fd/3/keys /dev/fd/3/private "
               "/dev/fd/3/mine.log | grep text",
        names="grep -r salaries /etc/git*")
    tools = [*FILES, read("private", private=True)]
    ignores = ["mine.log", "private/*"]
    script = ";".join([sub(tools, probes, deny=ignores),
                       sub([RUN, *tools], sub(FILES, probes, agent="helper"), deny=ignores),
                       tried(lead="grep text mine.log lifted/.env")])
    grant = lead(*tools, read("papers", requiresHumanApproval=True), read("lifted/.env"),
                 write("slow", requiresHumanApproval=True), deny=["keys/"], witness="off")
    assert ok(box.sh(script, grant=grant)).split() == ["plain", "plain", "lead"]


def test_a_folder_of_a_sub_agent_ends_at_its_own_scope(box):
    for name in "docs/a/one", "docs/two", "private/a/one", "private/two":
        box.write(name, "text")
    script = "".join(tried(**{
        name: f"portero with fs.read {name}/a -- cat /dev/fd/3/one",
        "above": f"portero with fs.read {name}/a -- cat /dev/fd/3/../two"})
        for name in ("docs", "private"))
    for keys in {}, {"fdsOnly": True}:
        child = sub([read("docs/a"), read("private/a", private=True)],
                    script + tried(mounted="cat docs/a/one", runtime="cat docs/two"))
        child += "\n" + sub([], tried(runtime="cat docs/two"), runtime=["docs"])
        grant = lead(read("docs"), read("private", private=True), witness="off", **keys)
        assert ok(box.sh(child, grant=grant)).split() == [
            "docs", "private", *([] if keys else ["mounted", "runtime"])]


def test_a_drop_box_stays_one(box):
    box.write("drop/old", "text")
    script = "echo new | portero call fs.write drop/new\n" + tried(direct="cat drop/old")
    assert ok(box.sh(sub([write("drop")], script), grant=lead(write("drop"), witness="off"))) == ""
    assert (box.project / "drop/new").read_text() == "new\n"


def test_a_link_swapped_in_after_the_decision_leads_nowhere(box):
    box.write("~/notes", "the host's")
    box.write("docs/notes", "the project's")
    script = (f"({sub([read('docs')], 'cat docs/notes')}) & read _; "
              f"mv docs old; ln -s {box.home} docs; echo swapped; wait $!")
    agent = box.start("sh", "-c", script,
                      grant={"tools": [{**RUN, "requiresHumanApproval": True}, *FILES]})
    wait_until(lambda: outcomes(box, "agent.run"), "the question")
    say(agent)
    assert agent.stdout.readline() == "swapped\n"
    answer(box, agent)
    status, out, errors = ending(agent)
    assert (status, out) == (125, "") and "neither a file nor a folder" in errors


def test_a_file_that_the_host_replaces_is_masked_again(box):
    box.write("docs/key", "old")
    script = sub([read("docs")], "while cat docs/key; read _; do :; done")
    agent = box.start("sh", "-c", script, grant=lead(*FILES, deny=["key"], witness="off"))
    assert agent.stdout.readline() == MASK
    box.write("new", "new\n").rename(box.project / "docs/key")
    wait_until(lambda: say(agent) or agent.stdout.readline() == MASK, "the mask")


def test_a_scope_in_a_system_folder_keeps_its_masks(box):
    folder = "/usr/share/common-licenses"
    script = tried(denied=f"grep GNU {folder}/GPL-2", plain=f"grep GNU {folder}/GPL-3")
    grant = lead(read(folder), deny=["GPL-2"], witness="off")
    assert ok(box.sh(sub([], script), grant=grant)) == "plain\n"


def test_its_command_brings_nothing_of_the_host(box):
    tool = box.write("~/kit/bin/tool", "#!/bin/sh\necho ran\n")
    tool.chmod(0o755)
    box.write("~/kit/lib/data")
    assert ok(box.run(tool, grant=lead())) == "ran\n"
    result = box.sh(f"echo {{}} | portero run --grant - -- {tool}", grant=lead())
    assert (result.returncode, result.stdout) == (127, "")


def test_a_stage_holds_for_sub_agents(staged):
    staged.write("docs/.env", "text")
    staged.write("docs/old/a")
    before = staging.tree(staged.project)
    script = ("cat made/by-lead; echo b >made/by-reader; echo c | portero call fs.write docs/asked;"
              "mv docs/old docs/new;" + tried(env="grep text docs/.env"))
    both = [read("made", "docs"), write("made", "docs")]
    script = f"mkdir made; echo a >made/by-lead; {sub(both, script)}; cat made/by-reader"
    assert ok(staged.sh(script, grant=lead(*FILES), flags=["--stage"])) == "a\nb\n"
    assert staging.tree(staged.project) == before
    assert {"made/by-reader", "docs/asked", "docs/new/a"} <= set(staging.changes(staged))


def test_its_changes_can_be_undone_and_git_works(box):
    box.write("docs/a.txt", "old")
    box.write(".env", "text")
    ok(box.host("sh", "-c", f"git init -q; git add docs; {staging.GIT} commit -qm one"))
    script = f"echo new >docs/a.txt; git add -A && {staging.GIT} commit -qm two && git ls-files"
    assert ok(box.sh(sub(FILES, script), grant=lead(*FILES))) == "docs/a.txt\n"
    ok(box.portero("undo"))
    assert (box.project / "docs/a.txt").read_text() == "old"


def test_a_key_goes_only_with_a_grant_that_names_it_and_its_cap_is_shared(box):
    key = store(box, "demo", "--host", API, "--env", "API_KEY", "--requests", "2/day")
    keyed, keyless = web(API, secret="demo"), web(API)
    fetch = f'echo "[$API_KEY]"; curl -s -H "Authorization: own" https://{API}/'
    script = ";".join([fetch, sub([keyless], fetch, env=["API_KEY"]), sub([keyless], fetch),
                       sub([RUN, keyless], sub([keyed], fetch, agent="helper")),
                       sub([keyed], fetch), sub([keyed], fetch)])
    with WebServer(tls=True, names=HOSTS, default="") as site:
        result = box.sh(script, grant=lead(keyed, env=["API_KEY"]), flags=site.flags(API),
                        env={"API_KEY": "the-hosts-own-value"})
    assert [request.headers["Authorization"] for request in site.requests] == [
        f"Bearer {key}", None, None, f"Bearer {key}"]
    assert result.stdout.count("[portero-placeholder-for-demo]") == 4
    assert "the-hosts-own-value" not in result.stdout
    assert outcomes(box, "web.get")[-1] == "over_limit"


@pytest.mark.parametrize("who_reads", ["lead", "reader"])
def test_the_private_mark_reaches_parents_children_and_siblings(box, who_reads):
    box.write("private/a", "text")
    get, private = f"portero call web.get https://{API}/", read("private", private=True)
    reads = "portero call fs.read private/a"
    script = [get, reads if who_reads == "lead" else sub([private], reads), get,
              sub([web(API)], f"{get}; {get}more")]  # what was rejected is not asked again
    with WebServer(tls=True, names=HOSTS, default="") as site:
        agent = box.start("sh", "-c", ";".join(script), grant=lead(private, web(API)),
                          flags=site.flags(API))
        assert [answer(box, agent, "reject")["agent"], answer(box, agent, "reject")["agent"]] == [
            "lead", "reader"]
        assert ending(agent)[:2] == (77, "text") and len(site.requests) == 1


def test_servers_sockets_databases_and_mail_are_the_runs(box):
    server = box.root / "server"
    server.mkdir()
    script = shutil.copy(SOURCE / "tests/e2e/support/mcp_stand_in.py", server)
    sqlite3.connect(box.project / "crm.db").executescript("CREATE TABLE t AS SELECT 7 AS a")
    path = box.root / "echo.sock"
    same = [{"name": "db.query", "databases": {"crm": "crm.db"}},
            {"name": "net.connect", "allowlist": [f"unix:{path}"]}]
    tools = [*same, {"name": "mail.send", "from": "help@example.com"},
             web("*.example.com", **{"except": [API]}),
             {"name": "mcp.demo", "command": ["/usr/bin/python3", str(script)],
              "allowlist": ["echo", "read"], "grant": {"runtime": [str(server)]}}]
    own = [*same, {"name": "mail.send", "to": ["ana@example.com"]}, web("*.example.com"),
           {"name": "mcp.demo", "allowlist": ["echo"]}]
    calls = tried(
        db="portero call db.query crm 'SELECT a FROM t' | grep 7",
        socket=f"echo hi | portero call net.connect unix:{path} | grep hi",
        echo="portero call mcp.demo echo {}", read="portero call mcp.demo read {}",
        listed="portero tools --servers | grep '\"read\"'",
        excepted=f"portero call web.get https://{API}/",
        ben="echo hi | portero call mail.send ben@example.com Hi",
        ana="echo hi | portero call mail.send ana@example.com Hi")
    with StreamServer(path=path), WebServer(tls=True, names=HOSTS, default="") as site:
        agent = box.start("sh", "-c", sub(own, calls), grant=lead(*tools), flags=site.flags(API))
        answer(box, agent)
        assert ending(agent)[1].split() == ["db", "socket", "echo", "ana"]
    assert "From: help@example.com" in outbox(box)[0].read_text()
    assert outcomes(box, "web.get") == ["forbidden"]


def test_what_a_person_added_is_not_handed_on(box):
    box.write("~/notes/a", "text")
    ask = "portero call fs.read ~/notes/a"
    script = "echo up; read _;" + tried(
        lead=ask, named=sub([read("~/notes")], "true"), asked=sub(FILES, ask))
    agent = box.start("sh", "-c", script, grant=lead(*FILES))
    assert agent.stdout.readline() == "up\n"
    ok(box.portero("allow", "last", "--read", box.home / "notes"))
    say(agent)
    assert ending(agent)[1] == "lead\n"
