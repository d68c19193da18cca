"""`portero import claude`: the grant decides as the settings did, and every rule is reported."""
import json

from harness import MASK, ok


class Imported:
    def __init__(self, box, **files):
        names = {"project": ".claude/settings.json", "user": "~/.claude/settings.json",
                 "runtime": "~/.srt-settings.json", "managed": "../managed-settings.json"}
        paths = [box.write(names[kind], json.dumps(text)) for kind, text in files.items()]
        result = box.portero("import", "claude", *paths)
        self.box, self.text, self.report = box, ok(result), result.stderr
        self.file = box.grant_file(json.loads(self.text))

    def fate(self, rule):
        (line,) = [line for line in self.report.splitlines() if f"{rule}: " in line]
        return line.split()[0]

    def expect(self, **outcomes):
        for outcome, requests in outcomes.items():
            for request in requests:
                result = self.box.portero("check", "--json", self.file, *request.split(" ", 1))
                assert json.loads(result.stdout)["outcome"] == outcome, (request, self.text)


def test_deny_wins_over_ask_and_ask_over_allow_across_files(box):
    box.write("deploy/run.sh")
    made = Imported(box, project={"permissions": {"allow": [
        "Bash(git:*)", "Bash(npm run 'a b')", "Bash(ls * -l)", "WebFetch(domain:*.example.com)",
        "Edit(./**)",
    ]}}, user={"permissions": {
        "ask": ["Bash(git commit *)", "WebFetch(domain:ask.example.com)", "Edit(deploy/**)"],
        "deny": ["Bash(git push:*)", "WebFetch(domain:bad.example.com)"],
    }})
    made.expect(
        allowed=["terminal.run git status", "terminal.run ls a -l", "fs.write src/a.c",
                 "web.get https://docs.example.com/"],
        pending=["terminal.run git commit -m x", "web.get https://ask.example.com/",
                 "fs.write deploy/run.sh"],
        forbidden=["terminal.run git push", "web.get https://bad.example.com/"],
        out_of_scope=["terminal.run npm run a b", "terminal.run gitk"],
        not_granted=["web.request POST https://docs.example.com/"])
    assert made.fate("Bash(git push:*)") == "changed"
    assert made.fate("WebFetch(domain:*.example.com)") == "kept"


def test_the_four_forms_of_a_path(box):
    box.project = box.project / "app[1]"
    box.write("~/docs/a")
    (box.root / "data").mkdir()
    made = Imported(box, project={"permissions": {
        "allow": ["Read(~/docs/**)", f"Edit(/{box.root}/data/**)"],
        "deny": ["Read(/own/**)", "Read(./here)", "Read(*.log)", "Read(~/docs/tax)",
                 f"Edit(/{box.root}/data/*.db)", "Read(../above)"],
    }}, user={"permissions": {"deny": ["Read(/mine)"]}})
    made.expect(
        allowed=["fs.read ~/docs/a", f"fs.write {box.root}/data/a",
                 f"fs.read {box.root}/data/a.db",
                 "fs.read a/own/x", "fs.read mine"],
        forbidden=["fs.read own/x", "fs.read a/here", "fs.read a/b.log", "fs.read ~/docs/tax",
                   f"fs.write {box.root}/data/a.db"],
        out_of_scope=["fs.write ~/docs/a"])
    assert {"~/.claude/mine", f"/{box.root}/project/above"} <= set(json.loads(made.text)["deny"])


def test_what_would_widen_is_left_out_and_reported(box):
    box.write("~/notes/a.txt")
    rules = ["Read(~/notes/*.md)", "Edit(.git/hooks/**)", "Read(~/.ssh/**)", "WebFetch",
             "WebSearch", "Bash(make && rm x)", "mcp__files__read", "Read(//**)", "Bash(ls"]
    made = Imported(box, project={
        "permissions": {"allow": rules, "newKey": 1}, "env": {"KEY": "made-up-value"},
        "sandbox": {"excludedCommands": ["docker"], "allowUnsandboxedCommands": True,
                    "network": {"httpProxyPort": 1}},
    })
    for rule in (*rules, "newKey", " env", "docker", "allowUnsandboxedCommands", "httpProxyPort"):
        assert made.fate(rule) == "unsupported", rule
    assert json.loads(made.text) == {"agent": "claude", "extends": "default"}
    assert "made-up-value" not in made.report


def test_a_rule_that_would_break_the_tools_is_not_kept(box):
    needed = ["Read(./node_modules/**)", "Read(./.git/**)", "Read(**/.venv/**)", "Read(yarn.lock)"]
    used = ["Read(./dist/**)", "Edit(./.git/**)"]
    others = ["Read(./secrets/**)", "Read(node_modules/own/key.txt)"]
    made = Imported(box, project={"permissions": {"deny": needed + used + others}})
    assert [made.fate(rule) for rule in needed + used + others] == [
        *["unsupported"] * 4, *["changed"] * 2, *["kept"] * 2]
    made.expect(allowed=["fs.read node_modules/a/index.js", "fs.read .git/HEAD"],
                forbidden=["fs.read dist/a", "fs.read node_modules/own/key.txt"])


def test_rules_without_a_specifier(box):
    made = Imported(box, project={"permissions": {
        "deny": ["Edit"], "ask": ["Bash", "WebFetch"],
        "allow": ["Bash(ls)", "Edit(a)", "WebFetch(domain:example.com)"],
    }})
    made.expect(forbidden=["fs.write a"], pending=["terminal.run ls", "web.get http://example.com"])


def test_the_sandbox_runtimes_own_file(box):
    box.write("src/a")
    made = Imported(box, runtime={
        "network": {"allowedDomains": ["*.example.com", "example.org:22"],
                    "deniedDomains": ["bad.example.com", "*:22"]},
        "filesystem": {"denyRead": [str(box.root), "src/hidden"],
                       "allowRead": [".", "src/hidden/a"],
                       "allowWrite": ["src/", "/tmp", "~/absent"], "denyWrite": ["src/*.lock"]},
        "credentials": {"files": [{"path": "token", "mode": "mask"}],
                        "envVars": [{"name": "GH_TOKEN", "mode": "deny"}]},
    })
    made.expect(
        allowed=["fs.read a", "fs.write src/a", "web.request POST https://a.example.com/"],
        forbidden=["fs.read src/hidden/a", "fs.write src/a.lock", "fs.read token",
                   "web.request POST https://bad.example.com/"],
        out_of_scope=["fs.write a", "fs.read /tmp/a", "fs.read ~/a"],
        not_granted=["net.connect example.org:22"])
    assert made.fate("src/hidden/a") == "unsupported"
    assert [made.fate(rule) for rule in ("/tmp", "files[0]", "envVars[0]")] == \
        ["changed", "changed", "kept"]


def test_managed_settings_lock_the_sandboxs_lists(box):
    def sandbox(name, locked):
        box.write(f"~/{name}/a")
        return {"sandbox": {
            "enabled": True,
            "network": {"allowedDomains": [f"{name}.example.com"],
                        "allowManagedDomainsOnly": locked},
            "filesystem": {"allowRead": [f"~/{name}"], "allowManagedReadPathsOnly": locked}}}

    ours = ["web.get https://ours.example.com/", "fs.read ~/ours/a"]
    theirs = ["web.get https://theirs.example.com/", "fs.read ~/theirs/a"]
    Imported(box, managed=sandbox("ours", True), project=sandbox("theirs", False)).expect(
        allowed=ours, out_of_scope=theirs)
    Imported(box, managed=sandbox("ours", False), project=sandbox("theirs", True)).expect(
        allowed=ours + theirs)


def test_a_sandbox_that_is_off_keeps_no_allowance(box):
    for enabled, fate in ((True, "kept"), (False, "changed")):
        sandbox = {"enabled": enabled, "filesystem": {"allowWrite": ["~/out"]}}
        assert Imported(box, project={"sandbox": sandbox}).fate("~/out") == fate


def test_a_run_hides_what_an_imported_rule_denies(box):
    for name in ("x/Secrets/a", "x/CONTRASEÑA", "x/public/a"):
        box.write(name, f"text of {name}\n")
    rules = ["Read(secrets/**)", "Read(contraseña)"]
    made = Imported(box, project={"permissions": {"deny": rules}})
    result = box.sh("cat x/Secrets/a x/CONTRASEÑA x/public/a", flags=["--grant", made.file])
    assert result.stdout == MASK + "text of x/public/a\n"


def test_an_excepted_line_binds_a_narrower_grant_and_is_checked(box):
    def entry(*allowed, **more):
        return {"name": "terminal.run", "allowlist": [list(allowed)], **more}

    def check(inner, outer, *request):
        grant = {"tools": [inner], "within": {"tools": [outer]}}
        return box.portero("check", box.grant_file(grant), *request)

    line = {"except": [{"line": "git push --force*"}]}
    inner, outer = entry("git", "...", **line), entry("...", **line)
    shown = check(inner, outer)
    assert 'matches "git push --force*"' in ok(shown) and not shown.stderr
    ok(check(inner, outer, "terminal.run", "git", "push"))
    assert check(inner, outer, "terminal.run", "git", "push", "--force-with-lease").returncode == 77
    assert check(entry("git", "..."), outer).returncode == 125

    listed = entry("...", **{"except": [["git", "push"]]})
    ok(check(entry("ls", "..."), listed))
    assert check(entry("/usr/bin/git", "..."), listed).returncode == 125
    for item, words in (({}, "a string"), ({"lines": "a"}, "line"), ({"line": ""}, "empty"),
                        ({"line": " git*"}, "a space")):
        result = box.portero("check", box.grant_file([entry("...", **{"except": [item]})]))
        assert result.returncode == 125 and words in result.stderr


def test_a_grant_or_report_that_cannot_be_written_fails(box):
    settings = box.write("s.json", '{"permissions": {"deny": ["WebSearch"]}}')
    ok(box.portero("import", "claude", settings))
    with open("/dev/full", "w") as full:
        for stream in ("stdout", "stderr"):
            assert box.portero("import", "claude", settings, **{stream: full}).returncode == 125


def test_bad_settings_print_no_grant(box):
    for text, words in (('{"permissions": {"deny": "Bash"}}', "deny: this must be a list"),
                        ('{"sandbox": []}', "sandbox: this must be an object"),
                        ('{\n"permissions": }', "s.json:2:")):
        result = box.portero("import", "claude", box.write("s.json", text))
        assert (result.returncode, result.stdout) == (125, "")
        assert words in result.stderr
