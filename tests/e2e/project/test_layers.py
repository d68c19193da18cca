"""The layers of docs/architecture.md: what each folder may include, what each program may link, and
how large the broker may be."""
import graphlib
import re
import subprocess
import sys

import pytest

from harness import SOURCE

sys.path.append(str(SOURCE / "tools/packaging"))
import sizes  # noqa: E402

PURE = {"proto", "broker/shared"}
PART = PURE | {"broker/policy", "broker/core/core.h"}
MAY_INCLUDE = {
    "proto": set(),
    "capsule": {"proto"},
    "broker/shared": {"proto"},
    "broker/policy": PURE,
    "broker/compile": PURE | {"broker/policy"},
    "broker/record": {"proto"},
    "broker/secrets": PURE,
    "broker/core": PURE | {"broker/policy"},
    "broker/mediate": PART | {"broker/secrets"},
    "broker/observe": PART,
    "broker/main": PURE | {"broker/core", "broker/mediate", "broker/observe"},
    "broker/launcher": PURE | {"broker/policy", "broker/compile", "capsule"},
    "broker/query": PURE | {"broker/record", "broker/secrets"},
    "broker/daemon": PURE | {"broker/record", "broker/query", "capsule"},
    **{f"broker/workers/{path.name}": PURE for path in (SOURCE / "broker/workers").iterdir()},
    "broker/workers/backup": PURE | {"broker/policy", "broker/compile"},
    "broker/workers/keyring": PURE | {"broker/secrets"},
    "broker/workers/tracer": PURE | {"broker/policy", "capsule"},
    "broker/workers/vault": PURE | {"broker/secrets"},
}
BROKER_ONLY = {"broker/core", "broker/mediate", "broker/observe", "broker/main"}
MAY_INCLUDE["tools"] = set(MAY_INCLUDE) - BROKER_ONLY

FILES = sorted(str(path.relative_to(SOURCE)) for top in ("proto", "capsule", "broker", "tools")
               for path in (SOURCE / top).rglob("*.[ch]"))


def layer_of(name):
    """Fails for a file that lies loose."""
    (layer,) = [layer for layer in MAY_INCLUDE if name.startswith(layer + "/")]
    return layer


def forbidden(name, included):
    allowed = MAY_INCLUDE[layer_of(name)] | {layer_of(name)}
    return [header for header in included if not {header, layer_of(header)} & allowed]


@pytest.fixture(scope="module")
def programs():
    listing = subprocess.run(["make", "-s", "-C", SOURCE, "sources"], check=True, text=True,
                             stdout=subprocess.PIPE, env={"PATH": "/usr/bin:/bin"})
    return sizes.programs(listing.stdout)


def test_no_file_includes_what_its_layer_may_not():
    assert {name: wrong for name in FILES if (wrong := forbidden(name, sizes.includes(name)))} == {}
    assert forbidden("broker/mediate/db.c", ["broker/core/core.h", "broker/core/private.h"]) == [
        "broker/core/private.h"]


def test_there_is_no_circle():
    graphlib.TopologicalSorter({
        layer: {layer_of(used + "/" if used in MAY_INCLUDE else used) for used in allowed}
        for layer, allowed in MAY_INCLUDE.items()}).prepare()
    graphlib.TopologicalSorter({name: sizes.includes(name) for name in FILES}).prepare()


def test_no_program_links_a_layer_that_it_may_not(programs):
    def linking(*prefixes):
        return {name for name, files in programs.items()
                if any(file.startswith(prefixes) for file in files)}

    assert linking(*BROKER_ONLY) == {"broker"}
    assert "broker" not in linking("broker/record", "broker/query", "broker/launcher", "tools",
                                   "broker/compile", "broker/workers", "broker/shared/document",
                                   "broker/shared/git")
    assert "launcher" not in linking("tools", "broker/shared/document", "broker/record")
    assert linking("broker/record") == {"recorder", "portero", "query", "serve", "inspect",
                                        "changes"}
    assert linking("broker/record/store.c") == {"recorder", "portero", "query", "serve", "changes"}
    for worker in (SOURCE / "broker/workers").iterdir():
        own = f"broker/workers/{worker.name}"
        assert {layer_of(file) for file in programs[worker.name]} <= MAY_INCLUDE[own] | {own}


def test_every_file_belongs_to_a_program(programs):
    linked = {file for files in programs.values() for file in files}
    assert [name for name in FILES if name.endswith(".c") and name not in linked
            and not name.startswith(("tools/bench", "tools/examples"))] == []


def test_the_broker_stays_small(programs):
    assert sizes.lines(sizes.with_headers(programs["broker"])) <= 17000
    assert sizes.lines(name for name in FILES if layer_of(name) in (
        "broker/policy", "broker/record", "broker/core")) <= 8000


def test_security_md_gives_each_programs_size(programs):
    rows = re.findall(r"^\| `(?:portero-)?(\w+)` \|.*\| ([\d,]+) \|$",
                      (SOURCE / "SECURITY.md").read_text(), re.MULTILINE)
    stated = {name: int(size.replace(",", "")) for name, size in rows}
    assert set(stated) == set(programs) - {"libportero"}
    for name, size in stated.items():
        assert size == pytest.approx(sizes.lines(sizes.with_headers(programs[name])), rel=0.03), (
            f"{name}: see `make sizes`")


def test_a_tool_is_named_in_few_files():
    naming = [name for name in FILES if name.startswith("broker/")
              and re.search(r"mail\.send|MAIL_SEND", (SOURCE / name).read_text())]
    assert len(naming) <= 4, naming


def test_only_the_core_changes_a_decision():
    """The header gives a decision as const; this finds a cast that would take that away."""
    for name in FILES:
        if layer_of(name) in ("broker/mediate", "broker/observe"):
            assert not re.search(r"\(struct (decision|run|run_state) \*\)|attempt(->|\.)private",
                                 (SOURCE / name).read_text()), name
