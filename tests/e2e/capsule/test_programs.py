"""What the caller's PATH leads to runs in a capsule, and brings nothing else of the host along."""
import os
import shutil

import pytest

from harness import BUILD, ok

SYSTEM = "/usr/bin:/bin"
KEPT = {"extends": "default", "home": "kept"}


def script(box, name, text, interpreter="/bin/sh"):
    path = box.write(name, f"#!{interpreter}\n{text}\n")
    path.chmod(0o755)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)
    return path


def shell_at(path):
    """A real ELF program, as a stand-in for an interpreter."""
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy("/bin/sh", path)
    return path


def on_path(box, *folders):
    box.env["PATH"] = ":".join([*(str(box.home / folder) for folder in folders), SYSTEM])


def same(box, line, **options):
    """The output of a shell line, which must be the same inside and outside, with no refusal."""
    inside = box.sh(line, **options)
    assert (ok(inside), inside.stderr) == (ok(box.host("sh", "-c", line)), "")
    return inside.stdout


def hidden(box, **options):
    """The files that hold the word HIDDEN and that a capsule can read."""
    line = f"grep -rls HIDDEN {box.root} /run/portero/copies; env | grep HIDDEN"
    return box.sh(line, **options).stdout


def test_a_folder_on_the_path_brings_its_programs_and_nothing_else(box):
    script(box, "~/.local/bin/plain", "echo plain")
    link(box.home / ".local/bin/linked", script(box, "~/apps/1.0/tool", "echo linked"))
    script(box, "~/.local/bin/wrapped", 'exec "$HOME/my apps/run" "$@"')
    script(box, "~/my apps/run", "echo wrapped")
    script(box, "~/.local/bin/interpreted", "echo interpreted", shell_at(box.home / "lang/sh"))
    for name in (".local/bin/notes", ".local/bin/.env", ".local/share/app/data", "apps/1.0/key",
                 "lang/notes", "lib/notes", "my apps/notes"):
        box.write(f"~/{name}", "HIDDEN")
    link(box.home / ".local/bin/document", box.write("~/diary", "HIDDEN"))
    link(box.home / ".local/bin/folder", box.home / "apps")
    link(box.home / ".local/bin/loop", "loop")
    link(box.home / ".local/bin/key", script(box, "~/.ssh/unlock", "echo HIDDEN"))
    os.mkfifo(box.home / ".local/bin/fifo")
    on_path(box, ".local/bin", "bin", "")
    assert same(box, "plain; linked; wrapped; interpreted").split() == [
        "plain", "linked", "wrapped", "interpreted"]
    assert hidden(box) == ""
    ok(box.sh("! echo x >>~/.local/bin/plain && touch ~/.local/bin/new"))
    assert not (box.home / ".local/bin/new").exists()


def test_libraries_on_a_run_path_come_along(box):
    box.write("inner.c", "int inner(void) { return 42; }")
    box.write("outer.c", "int inner(void); int outer(void) { return inner(); }")
    box.write("main.c", "int outer(void); int main(void) { return outer() != 42; }")
    for name in "far/notes", "near/notes", "bin/notes":
        box.write(f"~/{name}", "HIDDEN")
    ok(box.host("sh", "-c", """
        gcc -shared -fPIC inner.c -Wl,-soname,libinner.so.1 -o ~/far/libinner.so.1.0 &&
        ln -s libinner.so.1.0 ~/far/libinner.so.1 &&
        gcc -shared -fPIC outer.c ~/far/libinner.so.1 -Wl,-rpath,$HOME/far -o ~/near/libouter.so &&
        gcc main.c -L$HOME/near -louter -Wl,-rpath,'$ORIGIN/../near' -o ~/bin/by-rpath &&
        mkdir ~/other && gcc main.c -L$HOME/near -louter -o ~/other/by-variable"""))
    on_path(box, "bin")
    same(box, "by-rpath")
    assert hidden(box) == ""
    on_path(box, "other")
    box.env["LD_LIBRARY_PATH"] = str(box.home / "near")
    same(box, "by-variable")


INSTALLATIONS = {
    # name: the folder on the PATH, what its program reads, markers, and credentials
    "prefix": ("opt/tool/bin", "opt/tool/share/data", ["opt/tool/lib/x"],
               ["opt/tool/etc/conf", "opt/tool/notes", "opt/tool/lib/.env"]),
    "conda": ("mini/bin", "mini/go/VERSION", ["mini/conda-meta/history"],
              ["mini/.condarc", "mini/pkgs/urls.txt", "mini/envs/a/conda-meta/state", ".conda/x"]),
    "go": ("sdk/go1/bin", "sdk/go1/src/data", ["sdk/go1/pkg/tool/x"], ["sdk/notes"]),
    "nvm": (".nvm/versions/node/v1/bin", ".nvm/versions/node/v1/lib/data", [".nvm/.git/HEAD"],
            [".nvm/.npmrc", ".nvm/versions/node/v1/etc/npmrc"]),
    "pyenv": (".pyenv/shims", ".pyenv/version", [".pyenv/.git/HEAD"], [".pyenv/.git/config"]),
    "rustup": (".cargo/bin", ".rustup/settings.toml", [], [".cargo/credentials.toml"]),
    "mise": (".local/share/mise/shims", ".local/share/mise/installs/node/1/data", [],
             [".config/mise/age.txt", ".local/share/other/data"]),
    "asdf": (".asdf/shims", ".asdf/plugins/node/data", [], [".asdf/downloads/x"]),
    "user site": (".local/bin", ".local/lib/python3.11/site-packages/data", [], [".local/lib/x"]),
}


@pytest.mark.parametrize("kind", INSTALLATIONS)
def test_an_installation_is_whole_read_only_and_without_credentials(box, kind):
    folder, data, markers, credentials = INSTALLATIONS[kind]
    script(box, f"~/{folder}/tool", f"cat ~/{data}")
    for name in data, *markers:
        box.write(f"~/{name}", kind)
    for name in credentials:
        box.write(f"~/{name}", "HIDDEN")
    on_path(box, folder)
    result = box.sh(f"tool && ! touch ~/{data} && ! grep -rls HIDDEN ~")
    assert ok(result) == kind


def test_a_tool_of_pipx_or_uv_finds_its_venv_and_that_its_python(box):
    python = shell_at(box.home / "pythons/3/bin/python3")
    box.write("~/pythons/3/lib/os.py", "library\n")
    venv = box.home / ".local/share/pipx/venvs/tool"
    box.write(venv / "pyvenv.cfg")
    box.write(venv / "lib/module", "module\n")
    tool = script(box, venv / "bin/tool", f"cat {venv}/lib/module ~/pythons/3/lib/os.py",
                  link(venv / "bin/python", python))
    link(box.home / ".local/bin/tool", tool)
    on_path(box, ".local/bin")
    assert same(box, "tool") == "module\nlibrary\n"


def test_a_manager_is_found_where_its_variable_says(box):
    root = box.root / "else[where]"
    script(box, root / "shims/tool", 'cat "$PYENV_ROOT/versions/data"')
    box.write(root / "versions/data", "found")
    box.env.update(PYENV_ROOT=str(root), PATH=f"{root}/shims:{SYSTEM}", JAVA_HOME=str(box.root))
    assert same(box, "tool") == "found"


@pytest.mark.parametrize("runtime, folder",
                         [(".cargo", ".cargo/bin"), (".nvm", ".nvm/versions/node/v1/bin")])
def test_a_runtime_folder_may_hold_an_installation(box, runtime, folder):
    script(box, f"~/{folder}/tool", f"cat ~/{runtime}/other")
    box.write(f"~/{runtime}/other", "ran")
    box.write("~/.cargo/credentials.toml", "HIDDEN")
    on_path(box, folder)
    grant = {"extends": "default", "runtime": [f"~/{runtime}"]}
    assert same(box, "tool", grant=grant) == "ran"
    assert hidden(box, grant=grant) == ""


def test_a_denied_program_stays_out(box):
    script(box, "~/bin/allowed", "echo allowed")
    script(box, "~/bin/deploy", "echo HIDDEN")
    on_path(box, "bin")
    grant = {"extends": "default", "deny": ["~/bin/deploy"]}
    assert box.sh("allowed; deploy", grant=grant).stdout == "allowed\n"


def test_a_write_beside_a_scope_still_fails(box):
    script(box, "~/code/tool/bin/tool", "echo ran")
    box.write("~/code/app/a")
    on_path(box, "code/tool/bin")
    assert ok(box.sh("tool && ! touch ../beside", cwd=box.home / "code/app")) == "ran\n"


def test_a_venv_finds_the_python_that_uv_keeps(box):
    python = shell_at(box.home / ".local/share/uv/python/cpython-3/bin/python3")
    link(box.project / ".venv/bin/python", python)
    box.write("~/.local/share/uv/credentials/credentials.toml", "HIDDEN")
    result = box.run(".venv/bin/python", "-c", "echo ran; test -w .venv")
    assert (ok(result), result.stderr) == ("ran\n", "")
    assert hidden(box) == ""


def test_a_venv_on_an_unknown_python_is_kept_and_the_line_that_allows_it_works(box):
    link(box.project / ".venv/bin/python", shell_at(box.home / "py/bin/python3"))
    box.write("~/py/lib/os.py")
    result = box.sh(".venv/bin/python -c 'echo ran' || rm -rf .venv")
    assert result.stdout == "" and (box.project / ".venv/bin/python").exists()
    assert "run with --read ~/py\n" in result.stderr
    allowed = box.sh(".venv/bin/python -c 'echo ran; test -w .venv'", flags=["--read", "~/py"])
    assert (ok(allowed), allowed.stderr) == ("ran\n", "")


def test_another_projects_active_venv_is_named_if_its_python_is_missing(box):
    venv = box.write("~/other/.venv/pyvenv.cfg").parent
    link(venv / "bin/python", shell_at(box.home / "py/python"))
    on_path(box, venv / "bin")
    assert "run with --read ~/py/python\n" in box.run("true", env={"VIRTUAL_ENV": str(venv)}).stderr


def test_mises_versions_come_along_without_its_variables(box):
    script(box, "~/.local/share/mise/shims/node", "cat ~/.config/mise/config.toml")
    kept = '[tools]\nnode = "22"\n'
    dropped = '[tools.go.install_env]\nA = "HIDDEN"\n[env]\nB = 1'
    box.write("~/.config/mise/config.toml", kept + dropped)
    on_path(box, ".local/share/mise/shims")
    assert ok(box.run("node")) == kept


def test_a_staged_run_has_the_same_programs(box):
    script(box, "~/bin/tool", "cat ~/.npmrc")
    box.write("~/.npmrc", "registry=https://example.com/\n")
    on_path(box, "bin")
    assert ok(box.sh("tool", flags=["--stage"])) == "registry=https://example.com/\n"


@pytest.mark.parametrize("next_run", ["the same folder", "a subfolder", "another project"])
def test_what_an_agent_can_write_opens_nothing_in_the_next_run(box, next_run):
    private = script(box, "~/private/bin/python3", "echo HIDDEN")
    box.write("~/private/lib/data", "HIDDEN")
    box.write("~/private/pyvenv.cfg", "HIDDEN")
    for name in "sub/a", "~/other/a":
        box.write(name)
    if next_run == "another project":
        box.write(".git/HEAD")
    ok(box.sh(f"""mkdir -p .venv/bin bin .cargo/bin node_modules/.bin
        echo home = {private.parent} >.venv/pyvenv.cfg
        for bin in .venv/bin bin node_modules/.bin; do
            ln -s {private} $bin/python
            printf '#!{private}\\nexec {private}\\n' >$bin/planted; chmod +x $bin/planted
        done
        ln -s ~/private .venv/lib; ln -s ~/private .rustup; ln -s ~/private/bin linked"""))
    folders = ".venv/bin", "bin", "node_modules/.bin", ".cargo/bin", "linked"
    box.env["PATH"] = ":".join([*(str(box.project / folder) for folder in folders), SYSTEM])
    box.env["VIRTUAL_ENV"] = str(box.project / ".venv")
    cwd = {"the same folder": box.project, "a subfolder": box.project / "sub",
           "another project": box.home / "other"}[next_run]
    assert hidden(box, cwd=cwd) == ""
    for command in "python", "planted":
        assert box.run(command, cwd=cwd).stdout == ""
    on_path(box, "private/bin")
    assert ok(box.run("python3", cwd=cwd)) == "HIDDEN\n"


def test_a_link_in_an_installation_hides_nothing_of_the_system(box):
    script(box, "~/mini/bin/tool", "uname")
    box.write("~/mini/conda-meta/history")
    link(box.home / "mini/.condarc", shutil.which("uname"))
    on_path(box, "mini/bin")
    assert same(box, "tool") == "Linux\n"


def test_a_link_to_a_secret_is_never_proposed(box):
    link(box.project / ".venv/bin/python", script(box, "~/.ssh/unlock", "true"))
    said = box.run("true").stderr
    assert "may not have" in said and "--read" not in said and ".ssh" not in said


def test_a_jail_takes_no_program_or_library_from_a_project(box):
    script(box, "~/bin/mine", 'echo "mine:$LD_LIBRARY_PATH"')
    script(box, "~/other/bin/uname", "echo planted")
    box.write("~/other/.git/HEAD")
    on_path(box, "other/bin", "bin")
    box.env["LD_LIBRARY_PATH"] = f"{box.project}:."
    grant = {"extends": "default",
             "tools": [{"name": "terminal.run", "allowlist": [["uname"], ["mine"]]}]}
    line = "uname; mine; portero call terminal.run uname; portero call terminal.run mine"
    assert ok(box.sh(line, grant=grant)).split() == [
        "planted", f"mine:{box.project}", "Linux", "mine:"]


def test_a_kept_home_follows_the_host_and_keeps_what_is_its_own(box):
    on_path(box, ".local/bin")
    tool = box.home / ".local/bin/tool"
    line = "tool; cat ~/.npmrc"
    for version in "12":
        link(tool, script(box, f"~/versions/{version}", f"echo {version}"))
        box.write("~/.npmrc", f"registry=https://{version}.example.com/\n")
        same(box, line, grant=KEPT)
    tool.unlink()
    script(box, tool, "echo 3")
    (box.home / ".npmrc").unlink()
    assert box.sh(line, grant=KEPT).stdout == "3\n"
    box.write("~/.npmrc", "registry=https://4.example.com/\n")
    ok(box.sh("echo own >~/.npmrc", grant=KEPT))
    assert ok(box.sh(line, grant=KEPT)) == "3\nown\n"


def test_a_link_in_a_kept_home_leads_no_copy_to_the_host(box):
    ok(box.sh("ln -s $PWD ~/.m2; ln -s $PWD/made ~/.npmrc; ln -s $PWD ~/bin", grant=KEPT))
    box.write("~/.m2/settings.xml", "<settings><offline>true</offline></settings>")
    box.write("~/.npmrc", "registry=https://example.com/")
    script(box, "~/bin/tool", "true")
    on_path(box, "bin")
    ok(box.run("true", grant=KEPT))
    assert not list(box.project.iterdir())


def test_etc_and_sys_have_what_programs_read_and_not_who_the_host_is(box):
    same(box, "cat /sys/devices/system/cpu/online /etc/shells /etc/os-release; nproc --all")
    made_up = ["portero", b"portero capsule!".hex()]
    assert ok(box.sh("cat /etc/hostname /etc/machine-id")).split() == made_up
    found = box.sh("ls -d /etc/shadow /etc/ssh /etc/apt /etc/fstab /sys/class /sys/firmware")
    assert found.stdout == ""


RULES = "~/.config/portero/programs/mine.conf"


def test_a_user_can_add_rules(box):
    script(box, "~/odd tool/run/tool", 'cat "$ODD_HOME/data" ~/.oddrc; echo $ODD_MODE')
    box.write("~/odd tool/data", "data\n")
    box.write("~/.oddrc", "colour=red\ntoken=HIDDEN\n")
    on_path(box, "odd tool/run")
    box.env["ODD_MODE"] = "fast"
    assert box.sh("tool").stdout == "\n"
    box.write(RULES, '\ufeffkeep ODD_*\r\n["odd tool"] # mine\r\n\tshow $ROOT/data /etc/shadow\r\n'
              "set ODD_HOME $ROOT\r\nsettings ini ~/.oddrc\r\nallow colour")
    assert ok(box.sh("tool; ! ls /etc/shadow")) == "data\ncolour=red\nfast\n"


@pytest.mark.parametrize("text, said", [
    ("\nshwo /opt/x", 'line 2: "shwo" is not a rule'),
    ("show opt/x", 'line 1: the path "opt/x" must start with'),
    ("set A", "line 1: write it as `set NAME VALUE`"),
    ('show "/opt/x', "line 1: a quote is not closed"),
    ("[a", "line 1: a section's line must end with ]"),
    ("allow a", "line 1: `allow` must follow a `settings` line"),
    ("show ${HOME}/x", "write a variable as $NAME"),
    ("show /opt".encode("utf-16"), "is not UTF-8 text"),
])
def test_a_mistake_in_the_rules_stops_the_run_and_is_named(box, text, said):
    box.write(RULES, text)
    result = box.run("touch", "ran")
    assert result.returncode == 125 and "mine.conf" in result.stderr and said in result.stderr
    assert not (box.project / "ran").exists()


def test_the_shipped_rules_are_built_in_too(box):
    for part in "bin", "libexec", "lib":
        shutil.copytree(BUILD / part, box.root / "bare" / part, symlinks=True)
    line = "ls -R /etc; env | grep -v PORTERO_RUN"
    bare = box.host(box.root / "bare/bin/portero", "run", "--", "sh", "-c", line)
    assert ok(bare) == ok(box.sh(line))


def test_no_capsule_can_write_the_users_rules(box):
    real = box.write("dotfiles/mine.conf", "keep ODD\n")
    rules = link(box.home / RULES[2:], real)
    line = f"echo x >>{real}; echo x >{rules.parent}/new.conf; rm -f {rules}; touch ~/.config/other"
    box.sh(line, grant={"extends": "default", "witness": "off"}, flags=["--write", "~/.config"])
    assert (box.home / ".config/other").exists()
    assert rules.read_text() == "keep ODD\n" and list(rules.parent.iterdir()) == [rules]


SETTINGS = {
    ".npmrc": ("""; HIDDEN
registry = https://me:HIDDEN@npm.example.com/all/ # HIDDEN
  //npm.example.com/all/:_authToken=HIDDEN
@corp:registry=https://npm.example.com/@corp/
https-proxy=http://HIDDEN.example.com
""", "registry = https://npm.example.com/all/ \n@corp:registry=https://npm.example.com/@corp/\n",
               "registry, //npm.example.com/all/:_authToken"),
    ".config/pip/pip.conf": (
        """[global]\r
index-url = https://me:HID/DEN@HIDDEN@pypi.example.com/simple\r
extra-index-url =\r
    https://HIDDEN@a.example.com/simple\r
proxy =\r
    HIDDEN\r
[other]\r
password: HIDDEN""",
        "[global]\nindex-url = https://pypi.example.com/simple\nextra-index-url =\n"
        "    https://a.example.com/simple\n", "global.index-url, global.extra-index-url"),
    ".cargo/config.toml": (
        '''[source.crates-io]
replace-with = "mirror"
[registries."mirror"]
token = """
index = "HIDDEN"
"""
index = "sparse+https://crates.example.com/" # HIDDEN
[registries]
other = { index = "https://example.com/", token = "HIDDEN" }
third.index = "https://example.com/?key=HIDDEN"
''',
        '[source.crates-io]\nreplace-with = "mirror"\n[registries."mirror"]\n'
        'index = "sparse+https://crates.example.com/" \n',
        "registries.mirror.token, registries.third.index"),
    ".m2/settings.xml": (
        """<?xml version="1.0"?><settings xmlns="HIDDEN"><!-- <mirrors> HIDDEN -->
<servers><server><id>m</id><password><![CDATA[</password>HIDDEN]]></password></server></servers>
<mirrors><mirror><url>https://me:HIDDEN@maven.example.com/</url><name/></mirror></mirrors></settings>
""",
        "<settings><mirrors><mirror><url>https://maven.example.com/</url>\n"
        "</mirror>\n</mirrors>\n</settings>\n",
        "settings.servers.server.password, settings.mirrors.mirror.url"),
    ".yarnrc.yml": ('npmScopes:\n  corp:\n    npmAuthToken: HIDDEN\n'
                    'npmRegistryServer: "https://example.com"\n',
                    'npmRegistryServer: "https://example.com"\n', "npmScopes"),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_mirrors_come_along_and_the_credentials_that_do_not_are_named(box, name):
    text, kept, dropped = SETTINGS[name]
    box.write(f"~/{name}", text)
    result = box.sh(f"cat ~/{name}")
    assert ok(result) == kept
    assert f"~/{name} came along without" in result.stderr and f"({dropped})" in result.stderr
    assert "HIDDEN" not in result.stderr
    assert box.run("true").stderr == ""


def test_a_look_for_settings_that_are_only_credentials_is_still_refused(box):
    box.write("~/.npmrc", "//npm.example.com/:_authToken=HIDDEN\n")
    assert box.sh("cat ~/.npmrc").returncode == 1
    assert [attempt["outcome"] for attempt in box.attempts("--refused")] == ["out_of_scope"]


def test_npm_asks_the_users_registry(box):
    box.write("~/.npmrc", "registry=https://npm.example.com/\n")
    assert same(box, "npm config get registry") == "https://npm.example.com/\n"


def test_a_mirror_in_a_variable_comes_along_without_its_password(box):
    box.env["PIP_INDEX_URL"] = "https://me:HIDDEN@pypi.example.com/simple"
    result = box.sh("echo $PIP_INDEX_URL")
    assert ok(result) == "https://pypi.example.com/simple\n"
    assert "--env PIP_INDEX_URL" in result.stderr


def test_settings_that_the_grant_denies_stay_out(box):
    box.write("~/.npmrc", "registry=https://HIDDEN.example.com/\n")
    assert hidden(box) != ""
    assert hidden(box, grant={"extends": "default", "deny": ["~/.npmrc"]}) == ""
    box.write("~/.config/pip/pip.conf", "[global]\nindex-url=https://example.com/\n")
    private = [{"name": "fs.read", "scope": ["~/.config"], "private": True}]
    assert box.sh("cat ~/.config/pip/pip.conf", grant=private).stdout == ""


def test_javas_store_holds_the_capsules_authority(box):
    line = ("openssl pkcs12 -in /etc/ssl/certs/java/cacerts -nokeys -nomacver -passin pass: | "
            "openssl x509 | cmp - /run/portero/ca.pem")
    ok(box.sh(line))


@pytest.mark.parametrize("folder", ["bin", "linked"])
def test_a_marker_that_an_agent_leaves_makes_no_installation_of_its_project(box, folder):
    for name in ".git/HEAD", "config/.env":
        box.write(name, "HIDDEN")
    script(box, "bin/tool", "echo tool")
    ok(box.sh("mkdir conda-meta; ln -s bin linked"))
    other = box.write("~/other/a").parent
    box.env["PATH"] = f"{box.project / folder}:{SYSTEM}"
    assert hidden(box, cwd=other) == ""
    box.env["PATH"] = f"{box.project / 'bin'}:{SYSTEM}"
    assert ok(box.run("tool", cwd=other)) == "tool\n"


@pytest.mark.parametrize("whose", ["another home's", "a link to another disk"])
def test_the_data_beside_a_local_bin_stays_out(box, whose):
    local = box.root / ("other/.local" if whose == "another home's" else "disk/local")
    script(box, local / "bin/tool", "echo tool")
    box.write(local / "share/app/data", "HIDDEN")
    if whose != "another home's":
        link(box.home / ".local", local)
    box.env["PATH"] = f"{local / 'bin'}:{SYSTEM}"
    assert (ok(box.sh("tool")), hidden(box)) == ("tool\n", "")
