"""The site policy. Each test has an /etc of its own, in a mount namespace. Only root can make a
file of root's, so the runs of an ordinary user are started from here too."""
import hashlib
import json
import os

import pytest

from harness import ok, wait_until
from servers import WebServer
from shared_host import FILES, host, program, refused  # noqa: F401

pytestmark = pytest.mark.root_only

SITE = "/etc/portero/site.json"


class Site:
    def __init__(self, shared, user):
        self.host, self.user, self.program = shared, user, shared.program
        etc, work = shared.root / "etc", shared.root / "etc-work"
        self.file = etc / "portero/site.json"
        self.file.parent.mkdir(parents=True)
        work.mkdir()
        (etc / "passwd").write_text(f"ana:x:{user.uid}:{user.uid}::{user.home}:/bin/sh\n")
        self.holder = shared.box.spawn("unshare", "--mount", "sh", "-c", f"""
            mount -t overlay -o lowerdir=/etc,upperdir={etc},workdir={work} none /etc &&
            mount --bind {self.file.parent} /etc/portero && echo up && exec sleep 1000""")
        assert self.holder.stdout.readline() == "up\n", self.holder.communicate()
        self.enter = ["nsenter", f"--mount=/proc/{self.holder.pid}/ns/mnt"]

    def write(self, **policy):
        self.file.write_text(json.dumps(policy))

    def portero(self, *arguments, background=False, **options):
        self.user.own()
        argv = [*self.enter, f"--wdns={self.user.project}", f"--setuid={self.user.uid}",
                f"--setgid={self.user.uid}", self.program, *arguments]
        start = self.user.spawn if background else self.user.host
        return start(*argv, user=0, group=0, **options)

    def sh(self, script, *flags, grant=None, **options):
        chosen = ["--grant", self.user.grant_file(grant)] if grant else []
        return self.portero("run", "-q", *chosen, *flags, "--", "sh", "-c", script, **options)

    def start_record(self):
        return json.loads(ok(self.portero("log", "--json", "--kind", "start")).splitlines()[-1])


@pytest.fixture
def site(host, request):  # noqa: F811
    return Site(host, host.admin if getattr(request, "param", "") == "root" else host.ana)


def tool(name, **keys):
    return {"name": name, **keys}


def web(*hosts, name="web.get", **keys):
    return tool(name, allowlist=list(hosts), **keys)


def server(*tools):
    return tool("mcp.a", command=["/bin/cat"], allowlist=["t"], grant={"tools": list(tools)})


HOSTS = {"tools": [web("*.example.com", **{"except": ["hr.example.com"]}),
                   web("api.example.org", name="web.request")]}
MAIL = {"tools": [tool("mail.send", to=["*@example.com"])]}
# A policy; a grant or flags beyond it, and their place; the policy's place; a twin within it.
CASES = [
    (HOSTS, [web("example.net")], "tools[0]: web.get", "tools[0], tools[1]",
     [web("a.example.com")]),
    (HOSTS, "--web example.net", "--web: web.get", "tools[0]", "--web api.example.org"),
    (HOSTS, "--profile npm", "npm.json: tools[0]", "tools[0]", "--profile default"),
    (HOSTS, "--connect a.example.com:443", "--connect: net.connect", "tools: nothing", ""),
    (HOSTS, [web("*.example.com")], "tools[0]", 'tools[0]: this has an "except"', HOSTS["tools"]),
    (HOSTS, [web("a.example.com", name="web.request")], "tools[0]", "tools[0]",
     [web("api.example.org", name="web.request", methods=["GET", "POST"], trusted=True,
          requiresHumanApproval=False)]),
    (HOSTS, [server(web("example.net"))], "tools[0].grant.tools[0]", "tools[0]",
     [server(web("a.example.com"))]),
    (HOSTS, [tool("mail.send", smtp="example.net")], "mail.send", "tools", [tool("mail.send")]),
    (HOSTS, [tool("db.query", databases={"d": "postgresql://u@example.net/d"})], "db.query",
     "tools", ""),
    (HOSTS, "--connect-to a.example.com:443:127.0.0.1:1", "--connect-to", "connectTo", ""),
    ({"cacert": False}, "--cacert /etc/ssl/certs/ca-certificates.crt", "--cacert", "cacert",
     "--connect-to a.example.com:443:127.0.0.1:1"),
    ({"tools": [web("example.com", requiresHumanApproval=True)]}, "--web example.com", "--web",
     "tools[0]: this is", [web("example.com", requiresHumanApproval=True)]),
    (MAIL, [tool("mail.send")], "mail.send", "tools[0]", [tool("mail.send", to=["a@example.com"])]),
    (MAIL, "--ask mail.send", '--ask: ask "mail.send"', "tools", "--ask web.get"),
    ({"tools": [tool("mcp.b", command=["/bin/cat"], allowlist=["t"])]}, [server()], "mcp.a",
     "tools", [{**server(), "name": "mcp.b"}]),
    ({"never": ["net.*"]}, "--port 3000", "--port: net.listen", "never", "--web example.com"),
    ({"deny": ["/usr/share"]}, "--read /usr/share/doc", "--read", "deny", "--read /usr/include"),
    ({"deny": ["//run/payroll"]}, "--connect unix:/run/payroll/s", "--connect: net.connect", "deny",
     "--connect unix:/run/other/s"),
    ({"protect": ["~/"]}, "--write ~", "--write: fs.write", "protect", "--read ~"),
    ({"env": ["A"]}, "--env B", '--env: env "B"', "env", "--env A"),
    ({"ask": []}, "--ask web.get", "--ask", "ask", ""),
    ({"keep": []}, "--keep requests", "--keep", "keep", "--keep none"),
    ({"keep": ["sources"]}, "--keep none", "--keep", "keep", "--keep sources"),
    ({"limits": {"seconds": 60}}, {"limits": {"seconds": 61}}, ".json: limits.seconds: 61",
     "limits.seconds: it says 60", {"limits": {"seconds": 59}}),
    ({"limits": {"seconds": 60.0}}, {"limits": {"seconds": 61.0}}, "limits.seconds", "limits",
     {"limits": {"seconds": 59}}),
    ({"witness": "writes"}, {"witness": "off"}, ".json: witness", "witness", {"witness": "all"}),
    ({"stage": True}, {"stage": False}, ".json: stage", "stage", {"stage": True}),
]


def test_a_run_that_exceeds_it_does_not_start(site):
    def arguments(way):
        return way.split() if isinstance(way, str) else ["--grant", site.user.grant_file(way)]

    for policy, beyond, place, site_place, within in CASES:
        site.write(**policy)
        flags = arguments(beyond)
        result = site.sh("echo ran", *flags)
        assert (result.returncode, result.stdout) == (125, ""), (beyond, result.stderr)
        assert place in result.stderr and f"{SITE}: {site_place}" in result.stderr, result.stderr
        if not str(beyond).startswith(("--connect-to", "--cacert")):
            assert site.portero("check", *flags).stderr == result.stderr
        assert ok(site.sh("echo ran", *arguments(within))) == "ran\n"


@pytest.mark.parametrize("site", ["root", "user"], indirect=True)
def test_a_run_inherits_its_settings_and_records_it(site):
    ok(site.sh("true"))
    assert "site_sha256" not in site.start_record()
    site.write(stage=True, witness="all", keep=["sources"], limits={"scratchMiB": 2})
    assert ok(site.sh("touch new; df -m --output=size /tmp")).split()[-1] == "2"
    assert not (site.user.project / "new").exists()
    start, digest = site.start_record(), hashlib.sha256(site.file.read_bytes()).hexdigest()
    assert start["site_sha256"] == digest
    assert json.loads(site.file.read_text()).items() <= start["grant"].items()
    for command in (["check", "--profile", "default"], ["doctor"], ["check", "--site", SITE]):
        shown = ok(site.portero(*command))
        assert SITE in shown and digest in shown and '{"scratchMiB": 2}' in shown


def test_what_it_hides_stays_hidden(site):
    secret = site.user.write("~/notes/a.txt", "private")
    home = site.user.home
    site.user.write("child.json", json.dumps({"tools": [tool("fs.read", scope=[str(home)])]}))
    tools = [tool("fs.read", scope=[".", str(home)]), tool("agent.run"),
             tool("terminal.run", allowlist=[["cat", "*"]])]
    lifted = {"deny": ["~/notes", "!~/notes"], "tools": tools}
    script = (f"cat {secret}; portero call terminal.run cat {secret}; "
              f"portero run --grant child.json -- cat {secret}; true")
    site.write()
    assert ok(site.sh(script, grant=lifted)) == "private" * 3
    site.write(deny=["~/notes"])
    assert ok(site.sh(script, grant=lifted)) == ""
    assert ok(site.sh(script, grant={"tools": tools, "within": lifted})) == ""
    assert ok(site.sh(script, grant=tools, env={"HOME": str(site.user.root / "other")})) == ""
    site.write(deny=[str(home / "notes")])
    refused(site.sh("cat a.txt", "-C", secret.parent), "no grant lifts this", 125)


def test_a_users_rules_for_programs_do_not_pass_it(site):
    key = site.user.write(site.user.root / "keys/a.txt", "private")
    site.user.write("~/.config/portero/programs/own.conf", f"show {key.parent}\nkeep OWN\n")
    for policy, seen in [({"never": ["mail.send"]}, "private own"), ({"deny": ["*.txt"]}, ""),
                         ({"env": []}, "")]:
        site.write(**policy)
        assert ok(site.sh(f"echo $(cat {key}) $OWN", env={"OWN": "own"})).strip() == seen


def test_no_link_or_variable_moves_a_scope(site):
    user = site.user
    outside = user.root / "outside"
    user.write(outside / "bin/tool", "#!/bin/sh\necho ran\n").chmod(0o755)
    user.write(outside / "d.sqlite")
    user.write("~/work/a")
    (user.home / "work/link").symlink_to(outside)
    (user.home / "play").symlink_to(outside)
    path, databases = {"PATH": f"{outside}/bin:/usr/bin"}, {"d": f"{outside}/d.sqlite"}
    assert ok(site.sh("tool", env=path)) == "ran\n"
    site.write(tools=[tool("fs.read", scope=["~/work", "~/play"]),
                      tool("fs.write", scope=[str(user.project)])])
    ok(site.sh("cat ~/work/a; touch b", "--read", "~/work"))
    assert site.sh("tool", env=path).returncode == 127
    for result in (site.sh("true", "--write", "~/work"), site.sh("true", "--read", "~/work/link"),
                   site.sh("true", "--read", "~/play"), site.sh("true", "-C", outside),
                   site.sh("true", grant={"runtime": [str(outside)]}),
                   site.sh("true", grant=[tool("db.query", databases=databases)])):
        refused(result, "beyond the site policy", 125)
    user.write(outside / "work/a")
    refused(site.sh("true", "--read", "~/work", env={"HOME": str(outside)}), "beyond the site", 125)


def test_nobody_adds_to_a_live_run_beyond_it(site):
    user = site.user
    inside, outside = user.write("~/work/a", "a"), user.write("~/b", "b")
    with WebServer(default=(200, {}, "")) as listed, WebServer() as other:
        site.write(tools=[web("example.com"), tool("fs.read", scope=["~/work", str(user.project)])],
                   connectTo=True)
        calls = [f"fs.read {outside}", f"fs.read {inside}",
                 "web.get http://example.net/", "web.get http://example.com/"]
        script = "".join(f"portero call {call} >/dev/null; echo $?; " for call in calls)
        agent = site.sh(script + "sleep 100", "--ask", "fs.read", "--ask", "web.get",
                        "--connect-to", f"example.com::127.0.0.1:{listed.port}",
                        "--connect-to", f"::127.0.0.1:{other.port}", background=True)
        statuses = []
        for _ in calls:
            asked = wait_until(lambda: ok(site.portero("approvals", "--json")))
            site.portero("approve", json.loads(asked)["id"])
            statuses.append(agent.stdout.readline().strip())
        assert statuses == ["77", "0", "77", "0"]
        assert (len(other.requests), len(listed.requests)) == (0, 1)
    for flag, value in (("--read", outside), ("--web", "example.net"),
                        ("--connect", "example.com:22")):
        refused(site.portero("allow", flag, value), "beyond the site policy")
    ok(site.portero("allow", "--write", inside.parent))


def test_proxy_variables_count_only_if_it_says_so(site):
    with WebServer() as origin, WebServer() as proxy:
        for allowed in (False, True):
            site.write(tools=[web("example.com")], connectTo=True, proxyVariables=allowed)
            site.sh("portero call web.get http://example.com/", "--web", "example.com",
                    "--connect-to", f"::0.0.0.0:{origin.port}",  # this host, yet not exempt
                    env={"http_proxy": f"http://127.0.0.1:{proxy.port}"})
            assert (len(origin.requests), len(proxy.requests)) == (1, allowed)


def test_a_policy_that_cannot_be_trusted_starts_no_run(site):
    def starts_nothing(words):
        refused(site.sh("touch ran"), words, 125)
        assert not (site.user.project / "ran").exists()

    for text, words in [("", "is empty"), ("{", SITE), ('{"limit": {}}', 'limits"'),
                        ('{"deny": ["*.pem", "!a.pem"]}', "deny[1]: an exception"),
                        ('{"requireSystem": "yes"}', "requireSystem"),
                        (json.dumps({"tools": FILES}), "write a whole path")]:
        site.file.write_text(text)
        starts_nothing(words)
    assert site.portero("doctor").returncode == 1
    site.write()
    for path, mode, words in [(site.file, 0o664, "must belong to root"),
                              (site.file, 0o600, "Permission denied"),
                              (site.file.parent, 0o777, "must belong to root"),
                              (site.file.parent, 0o700, "Permission denied")]:
        before = path.stat().st_mode
        path.chmod(mode)
        starts_nothing(words)
        path.chmod(before)
    os.chown(site.file, site.user.uid, 0)
    starts_nothing("must belong to root")
    site.file.unlink()
    site.file.symlink_to("nowhere")
    starts_nothing("No such file")
    site.file.unlink()
    ok(site.sh("true"))


def test_it_holds_under_the_daemon(site):
    shared, ana = site.host, site.user
    shared.daemon = shared.box.spawn(*site.enter, *shared.configure())
    assert shared.daemon.stdout.readline().startswith("Listening")
    ana.write("a.pem", "private")
    site.write(requireSystem=True, deny=["*.pem"], limits={"scratchMiB": 2}, **HOSTS)
    refused(site.sh("true"), "requireSystem: use `portero run --system", 125)
    assert "Every run needs --system" in ok(site.portero("doctor"))
    for grant in (None, {"tools": FILES, "limits": {"scratchMiB": 9}}):
        seen = ok(ana.sh("cat a.pem; df -m --output=size /tmp", grant=grant))
        assert "private" not in seen and seen.split()[-1] == "2"
    assert all(record["site_sha256"] for record in ana.records("--kind", "start"))
    refused(ana.sh("true", grant={"deny": ["!*.pem"]}), "could lift", 125)

    shared.profile("work", [*FILES, web("example.net")])
    refused(ana.sh("true"), "work.json: tools[2]: web.get", 125)
    _, run = ana.started(grant=FILES)
    refused(ana.portero("allow", run, "--web", "example.net"), "beyond the site policy")
    site.file.chmod(0o666)
    refused(ana.sh("true", grant=FILES), "must belong to root", 125)
