"""The build on hosts unlike this one: with GCC 11, with a dependency missing, with other packages.
"""
import re
import shlex
import shutil
from pathlib import Path

import pytest

from harness import BUILD, SOURCE, ok

PACKAGING = SOURCE / "tools/packaging"
NEEDS = re.findall(r"^(\S.*?) +# (\w+) ?(.*)$", (PACKAGING / "deps/build.txt").read_text(), re.M)


def make(box, *arguments, hiding=(), **options):
    """`make` into an empty folder, on a host where the files and folders in `hiding` are empty."""
    masks = [word for path in hiding if path.exists() for word in
             (("--tmpfs", path) if path.is_dir() else ("--dev-bind", "/dev/null", path))]
    return box.host("bwrap", "--dev-bind", "/", "/", *masks,
                    "make", f"BUILD={box.root}/build", *arguments, cwd=SOURCE, **options)


def script(box, name, text):
    """A stand-in for a program, in a folder that comes first on the PATH."""
    box.write(box.root / "bin" / name, f"#!/bin/sh\n{text}\n").chmod(0o755)
    box.env["PATH"] = f"{box.root}/bin:{box.env['PATH']}"


def assert_only_missing(result, package):
    assert result.returncode != 0 and "No rule" not in result.stderr and "CC " not in result.stdout
    assert re.findall("from the package (.*)", result.stderr) == [package.replace("|", "or")]
    assert "`make deps`" in result.stderr


def test_gcc_11_takes_the_flags_and_gcc_12_loses_none(box):
    target = f"{box.root}/build/obj/proto/base.o"
    older = ok(make(box, "CC=gcc-11", "V=1", target))
    assert "-D_FORTIFY_SOURCE=2" in older and Path(target).exists()
    newer = ok(make(box, "CC=gcc", "V=1", "-W", "proto/base.c", target))
    assert "-D_FORTIFY_SOURCE=3" in newer and "-ftrivial-auto-var-init=zero" in newer


def test_make_names_a_missing_library(box):
    real = shlex.quote(shutil.which("pkg-config"))
    script(box, "pkg-config", f'case " $* " in *" $ABSENT "*) exit 1 ;; esac; exec {real} "$@"')
    for package, kind, name in NEEDS:
        if kind == "module":
            assert_only_missing(make(box, env={"ABSENT": name}), package)
    ok(make(box, "libraries-present", env={"ABSENT": "nothing"}))


def test_make_names_a_missing_header_or_program(box):
    for package, kind, name in NEEDS:
        if kind == "compiler":
            assert_only_missing(make(box, "CC=no-such-cc"), package)
        elif kind == "program":
            assert_only_missing(make(box, hiding=[Path(shutil.which(name)).resolve()]), package)
        elif kind == "header":
            box.write(box.root / name / name, "#error absent\n")
            assert_only_missing(make(box, f"CPPFLAGS=-I{box.root / name}"), package)


def test_make_without_any_llhttp(box):
    """Its sources are missing too, and make has no rule for those."""
    box.write(box.root / "include/llhttp.h", "#error absent\n")
    result = make(box, "-j2", f"CPPFLAGS=-I{box.root}/include", hiding=[Path("/usr/share/llhttp")])
    assert_only_missing(result, "libllhttp-dev | node-llhttp")


@pytest.mark.parametrize("installed, candidate, wanted", [
    ("", "9.2.1", ["libllhttp-dev"]), ("", "(none)", ["node-llhttp"]),
    ("libllhttp-dev", "9.2.1", []), ("node-llhttp", "(none)", []),
])
def test_make_deps_prefers_the_llhttp_library(box, installed, candidate, wanted):
    script(box, "dpkg-query", f'case $4 in "{installed}") ;; *llhttp*) exit 1 ;; esac; '
                              "echo installed")
    script(box, "apt-cache", f"echo '  Candidate: {candidate}'")
    script(box, "apt-get", 'echo "apt-get $*"')
    script(box, "sudo", 'exec "$@"')
    output = ok(make(box, "deps"))
    assert re.findall("apt-get install .*recommends (.*)", output) == wanted


def test_every_library_that_the_build_asks_for_is_checked_and_used(box):
    asked = ok(make(box, "--eval", "asked: ; @echo $(PACKAGES) $(EXTRACT_PACKAGES)",
                    "asked")).split()
    assert set(asked) - {"libllhttp"} == {name for _, kind, name in NEEDS if kind == "module"}
    programs = [BUILD / "bin/portero", *(BUILD / "libexec/portero").iterdir()]
    shown = ok(box.host("readelf", "-d", *programs))
    linked = set(re.findall(r"\[lib(.+?)(?:-[\d.]+)?\.so", shown))
    for module in asked:
        flags = ok(box.host("pkg-config", "--libs-only-l", module)).split()
        names = {re.sub(r"^-l|-[\d.]+$", "", flag) for flag in flags}
        assert linked & names, f"nothing uses {module}"
