"""The profiles for package registries and GitHub, with real clients and one stand-in for every
host. Those with a compiler's or Java's start-up are slow: `make test-registries`."""
import base64
import hashlib
import io
import json
import tarfile
import zipfile

import pytest

from git_host import GitHost
from harness import SOURCE, ok
from model_api import files_holding, made_up, store
from person import answer, ending
from servers import WebServer

PROFILES = {path.stem: json.loads(path.read_text())
            for path in (SOURCE / "tools/profiles").glob("*.json")}
ADD_ONS = {name: grant for name, grant in PROFILES.items() if grant.get("addOn")}
HOSTS = sorted({target.partition("/")[0] for grant in ADD_ONS.values() for entry in grant["tools"]
                for target in entry["allowlist"]})


class Registries(WebServer):
    """`pages` maps HOST/PATH, without a query, to a route."""

    def __init__(self):
        super().__init__(tls=True, names=HOSTS, default=self._serve)
        self.pages = {}

    def _serve(self, exchange):
        return self.pages.get(exchange.headers["Host"] + exchange.path.partition("?")[0],
                              (404, {}, "{}"))

    def profile(self, name):
        return ["--profile", name, *self.flags(*HOSTS)]


@pytest.fixture
def web():
    with Registries() as server:
        yield server


def as_json(value):
    return 200, {"Content-Type": "application/json"}, json.dumps(value)


def tarball(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


def fetch(box, web, profile, script):
    """Runs a client, of whose requests none may be refused."""
    output = ok(box.sh(script, flags=web.profile(profile)))
    assert [attempt for attempt in box.attempts("--refused") if attempt["via"] == "proxy"] == []
    return output


def test_npm(box, web):
    manifest = {"name": "@demo/lib", "version": "1.0.0"}
    archive = "registry.npmjs.org/@demo/lib/-/lib-1.0.0.tgz"
    web.pages[archive] = tarball({"package/package.json": json.dumps(manifest),
                                  "package/index.js": "console.log('from npm')"})
    web.pages["registry.npmjs.org/@demo%2flib"] = as_json({
        "name": "@demo/lib", "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": {**manifest, "dist": {"tarball": f"https://{archive}"}}}})
    web.pages["registry.npmjs.org/-/npm/v1/security/advisories/bulk"] = as_json({})
    box.write("package.json", '{"name": "app", "version": "1.0.0"}')
    output = fetch(box, web, "npm", "npm install @demo/lib && node -r @demo/lib -e 0")
    assert "found 0 vulnerabilities" in output and "from npm" in output


def test_pypi(box, web):
    wheel = "files.pythonhosted.org/packages/ab/demo-1.0-py3-none-any.whl"
    web.pages[wheel] = zipped({
        "demo.py": "print('from pypi')", "demo-1.0.dist-info/RECORD": "",
        "demo-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
        "demo-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any"})
    web.pages["pypi.org/simple/demo/"] = (
        200, {"Content-Type": "text/html"}, f'<!DOCTYPE html><a href="https://{wheel}">demo</a>')
    script = "/usr/bin/python3 -m pip install -q -t lib demo && cd lib && python3 -m demo"
    assert fetch(box, web, "pypi", script) == "from pypi\n"


def test_go(box, web):
    module, stored = "proxy.golang.org/example.com/demo/@v/v1.0.0", "proxy-golang-org-prod/a.zip"
    web.pages[f"{module}.info"] = as_json({"Version": "v1.0.0"})
    web.pages[f"{module}.mod"] = "module example.com/demo\n"
    web.pages[f"{module}.zip"] = 302, {"Location": f"https://storage.googleapis.com/{stored}"}, ""
    web.pages[f"storage.googleapis.com/{stored}"] = zipped(
        {"example.com/demo@v1.0.0/demo.go": "package demo\n"})
    # No stand-in can sign for the checksum database, so only the way to it is shown.
    script = """get='go mod download example.com/demo@v1.0.0'
        ! $get && GONOSUMDB=example.com $get && cat ~/go/pkg/mod/example.com/demo@*/demo.go"""
    assert fetch(box, web, "go", script) == "package demo\n"
    assert "sum.golang.org" in [request.headers["Host"] for request in web.requests]


@pytest.mark.slow
def test_cargo(box, web):
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\n'
    crate = tarball({"demo-1.0.0/Cargo.toml": manifest.format("demo"),
                     "demo-1.0.0/src/lib.rs": "// from cargo\n"})
    web.pages["index.crates.io/config.json"] = as_json(
        {"dl": "https://static.crates.io/crates", "api": "https://crates.io"})
    web.pages["index.crates.io/de/mo/demo"] = as_json({
        "name": "demo", "vers": "1.0.0", "deps": [], "features": {}, "yanked": False,
        "cksum": hashlib.sha256(crate).hexdigest()})
    web.pages["static.crates.io/crates/demo/1.0.0/download"] = crate
    web.pages["crates.io/api/v1/crates"] = as_json(
        {"crates": [{"name": "found", "max_version": "1.0.0"}], "meta": {"total": 1}})
    box.write("Cargo.toml", manifest.format("app") + '[dependencies]\ndemo = "1"\n')
    box.write("src/lib.rs")
    output = fetch(box, web, "cargo", "cargo fetch && cargo search demo && "
                                      "cat ~/.cargo/registry/src/*/demo-1.0.0/src/lib.rs")
    assert "found" in output and "from cargo" in output


@pytest.mark.slow
def test_maven(box, web):
    name = "<groupId>com.example</groupId><artifactId>base</artifactId><version>1</version>"
    project = "<project><modelVersion>4.0.0</modelVersion>{}<packaging>pom</packaging></project>"
    path = "repo.maven.apache.org/maven2/com/example/base/1/base-1.pom"
    web.pages[path] = project.format(name)
    web.pages[f"{path}.sha1"] = hashlib.sha1(web.pages[path].encode()).hexdigest()
    box.write("pom.xml", project.format(f"<parent>{name}</parent><artifactId>app</artifactId>"))
    assert "BUILD SUCCESS" in fetch(box, web, "maven", "mvn -B -C validate")


def test_github(box, web):
    signed = f"asset?X-Amz-Credential={made_up('AKIA', 16)}%2F20260101&X-Amz-Signature=ab"
    hosts = [f"{name}.githubusercontent.com" for name in ("release-assets", "github-cloud")]
    for host in hosts:
        web.pages[f"github.com/o/r/{host}"] = 302, {"Location": f"https://{host}/{signed}"}, ""
        web.pages[f"{host}/asset"] = "asset\n"
    urls = " ".join(f"https://github.com/o/r/{host}" for host in hosts)
    assert fetch(box, web, "github", f"curl -fsSL {urls}") == "asset\nasset\n"


def test_github_serves_a_clone_and_no_push(box):
    box.write("~/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n")
    served = box.root / "served"
    ok(box.host("sh", "-c", 'git init -q "$0" && git -C "$0" commit -q --allow-empty -m First',
                served / "app"))
    with GitHost(served, names=["github.com"]) as host:
        result = box.sh("git clone -q https://github.com/app && cd app && git log --format=%s && "
                        "! git push origin HEAD:new",
                        flags=["--profile", "github", *host.flags("github.com")])
    assert ok(result) == "First\n"
    assert not any(request.path.endswith("/git-receive-pack") for request in host.requests)


@pytest.mark.parametrize("name", [name for name in ADD_ONS if "-" not in name])
def test_a_profile_only_reads(box, web, name):
    targets = ADD_ONS[name]["tools"][0]["allowlist"]
    for target in targets:
        web.pages[f"{target}/a"] = "read"
    script = "".join(f"curl -so /dev/null -w '%{{http_code}} ' {how} https://{target}/a;"
                     for target in targets for how in ("", "-d a", "-X PUT", "-X DELETE"))
    assert ok(box.sh(script, flags=web.profile(name))) == "200 403 403 403 " * len(targets)
    assert {request.method for request in web.requests} == {"GET"}


@pytest.mark.parametrize("name, options, url, command", [
    ("npm-publish", [], "registry.npmjs.org/app",
     "npm publish --//registry.npmjs.org/:_authToken=placeholder"),
    ("pypi-publish", ["--user", "__token__"], "upload.pypi.org/legacy/", "curl -fF a=b $URL"),
    ("cargo-publish", ["--bare"], "crates.io/api/v1/crates/new", "curl -fX PUT -d a $URL"),
    ("github-write", [], "api.github.com/repos/o/r/issues", "curl -fd '{}' $URL"),
])
def test_writing_takes_a_stored_token_and_a_person(box, web, name, options, url, command):
    flags = [*web.profile(name), "--env", f"URL=https://{url}"]
    assert "not stored" in box.run("true", flags=flags).stderr
    token = store(box, name.partition("-")[0], "--host", url.partition("/")[0], *options)
    box.write("package.json", '{"name": "app", "version": "1.0.0"}')
    web.pages[url] = as_json({})
    run = box.start("sh", "-c", command, flags=flags)
    answer(box, run)
    ending(run)
    [sent] = [request.headers["Authorization"] for request in web.requests if request.body]
    assert sent in (token, f"Bearer {token}",
                    "Basic " + base64.b64encode(f"__token__:{token}".encode()).decode())
    assert run.returncode == 0 and files_holding(box.project, token) == []


def test_every_profile_adds_to_every_agent(box):
    readers = [name for name in ADD_ONS if "-" not in name]
    for agent in PROFILES.keys() - ADD_ONS.keys():
        result = box.portero("check", "--json", box.grant_file({"extends": [agent, *readers]}))
        assert json.loads(ok(result))["agent"] == agent and not result.stderr
