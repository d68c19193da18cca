"""Large real programs in a capsule. `make test-real-programs` says what they need."""
import os
import shutil

import pytest

from harness import BUILD, ok
from servers import WebServer

pytestmark = pytest.mark.slow

HOST = "docs.example.com"
BROWSER = ("--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking "
           "--disable-component-update --disable-sync").split()
FETCH = """class Fetch { public static void main(String[] url) throws Exception {
    new java.net.URL(url[0]).openStream().transferTo(System.out); } }"""


@pytest.fixture
def conda():
    """The bin folder of a conda environment with go, mise, openjdk, python and uv."""
    return (BUILD / "conda/bin").resolve(strict=True)


@pytest.fixture
def site():
    page = 200, {"Content-Type": "text/html"}, "<p>reached</p>"
    with WebServer(tls=True, default=page) as server:
        yield server


def web(site):
    return ["--web", HOST, *site.flags(HOST)]


@pytest.mark.parametrize("program", ["mvn -v", "chromium --version", "java -version"])
def test_debians_programs_start(box, program):
    assert ok(box.sh(program)) == ok(box.host("sh", "-c", program))


@pytest.mark.parametrize("tunnel", [False, True])
def test_debians_java_and_condas_trust_what_the_capsule_does(box, site, conda, tunnel):
    box.write("Fetch.java", FETCH)
    grant = {"extends": "default", "tools": [{"name": "net.connect", "allowlist": [f"{HOST}:443"]}]}
    options = {"grant": grant, "flags": site.flags(HOST)} if tunnel else {"flags": web(site)}
    for path in "/usr/bin", f"{conda}:/usr/bin":
        box.env["PATH"] = path
        assert "reached" in ok(box.run("java", "Fetch.java", f"https://{HOST}/", **options))


def test_maven_asks_the_users_mirror_without_its_password(box, site):
    box.write("~/.m2/settings.xml", f"""<settings>
      <servers><server><id>m</id><username>me</username><password>made-up</password></server></servers>
      <mirrors><mirror><id>m</id><mirrorOf>*</mirrorOf><url>https://{HOST}/m2</url></mirror></mirrors>
    </settings>""")
    site.default = (404, {}, "")
    result = box.run("mvn", "-B", "com.example:made-up:1:goal", flags=web(site))
    assert site.requests[0].path.startswith("/m2/com/example/made-up/")
    assert "~/.m2/settings.xml came along without" in result.stderr


@pytest.mark.parametrize("browser", ["chromium", "chromium-headless-shell"])
def test_chromium_trusts_the_proxy(box, site, browser):
    """The headless shell reads no policy, so it shows that NSS has the certificate."""
    result = box.run(browser, *BROWSER, "--dump-dom", f"https://{HOST}/", flags=web(site))
    assert "reached" in ok(result)


def test_playwright_trusts_the_proxy(box, site):
    shutil.copytree(BUILD / "playwright/node_modules/playwright-core",
                    box.project / "node_modules/playwright-core")
    box.write("visit.mjs", f"""import {{ chromium }} from "playwright-core";
        const executablePath = "/usr/bin/chromium-headless-shell";
        const browser = await chromium.launch({{ executablePath }});
        const page = await browser.newPage();
        await page.goto("https://{HOST}/");
        console.log(await page.textContent("p"));
        await browser.close();""")
    assert ok(box.run("node", "visit.mjs", flags=web(site))) == "reached\n"


def test_condas_go_finds_its_root(box, conda):
    box.write("main.go",
              'package main\nimport "os"\nfunc main() { os.Stdout.WriteString("built") }')
    assert ok(box.sh("go run main.go", env={"PATH": f"{conda}:/usr/bin:/bin"})) == "built"


def own_copy(box, program):
    (box.home / ".local/bin").mkdir(parents=True, exist_ok=True)
    shutil.copy(program, box.home / ".local/bin")
    box.env["PATH"] = f"{box.home}/.local/bin:{box.env['PATH']}"


@pytest.mark.parametrize("is_managed", [True, False])
def test_uv_keeps_the_venv(box, conda, is_managed):
    own_copy(box, conda / "uv")
    box.env["UV_OFFLINE"] = "1"
    python = (conda / "python3").resolve()
    version = ok(box.host(python, "-V"))
    if is_managed:
        build = f"cpython-{version.split()[1]}-linux-{os.uname().machine}-gnu"
        folder = box.home / ".local/share/uv/python" / build
        for name in "bin", "lib":
            (folder / name).mkdir(parents=True)
        shutil.copytree(conda.parent / "lib" / python.name, folder / "lib" / python.name)
        python = shutil.copy(python, folder / "bin")
    box.write("pyproject.toml",
              '[project]\nname = "demo"\nversion = "1"\nrequires-python = ">=3"\n')
    ok(box.host("uv", "sync", "--python", python))
    before = (box.project / ".venv/pyvenv.cfg").read_text()
    result = box.run("uv", "run", "--offline", "python", "-V")
    assert (box.project / ".venv/pyvenv.cfg").read_text() == before
    if not is_managed:
        assert result.returncode != 0 and f"run with --read {conda.parent}\n" in result.stderr
        result = box.run("uv", "run", "--offline", "python", "-V", flags=["--read", conda.parent])
    assert ok(result) == version


def test_mises_shims_pick_the_same_version(box, conda):
    own_copy(box, conda / "mise")
    box.env["MISE_OFFLINE"] = "1"
    for version in "1.0.0", "2.0.0":
        node = f"~/.local/share/mise/installs/node/{version}/bin/node"
        box.write(node, f"#!/bin/sh\necho {version}").chmod(0o755)
    box.write("~/.config/mise/config.toml", '[tools]\nnode = "1.0.0"\n[env]\nKEY = "made-up"\n')
    ok(box.host("mise", "reshim"))
    box.env["PATH"] = f"{box.home}/.local/share/mise/shims:{box.env['PATH']}"
    result = box.sh("node")
    assert ok(result) == "1.0.0\n" and "(env.KEY)" in result.stderr
    box.write("mise.toml", '[tools]\nnode = "2.0.0"\n')
    assert ok(box.sh("node")) == "2.0.0\n"
