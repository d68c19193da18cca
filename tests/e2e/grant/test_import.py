"""`portero import claude`: the grant decides as the settings did, and every rule is reported."""
import json

from harness import ok


class Imported:
    def __init__(self, box, **files):
        names = {"project": ".claude/settings.json", "user": "~/.claude/settings.json",
                 "runtime": "~/.srt-settings.json"}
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
                 "fs.read a/own/x", "fs.read a/here", "fs.read mine"],
        forbidden=["fs.read own/x", "fs.read here", "fs.read a/b.log", "fs.read ~/docs/tax",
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


def test_bad_settings_print_no_grant(box):
    for text, words in (('{"permissions": {"deny": "Bash"}}', "deny: this must be a list"),
                        ('{"sandbox": []}', "sandbox: this must be an object"),
                        ('{\n"permissions": }', "s.json:2:")):
        result = box.portero("import", "claude", box.write("s.json", text))
        assert (result.returncode, result.stdout) == (125, "")
        assert words in result.stderr
