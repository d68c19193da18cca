"""The documents cite only what exists, and the programs are built as they claim."""
import re

from harness import BUILD, SOURCE, ok

PAGES = [*SOURCE.glob("*.md"), *(SOURCE / "docs").glob("*.md")]
PROGRAMS = [BUILD / "bin/portero", *(BUILD / "libexec/portero").iterdir()]


def test_every_test_and_page_that_a_document_names_exists():
    tests = "".join(
        path.read_text()
        for folder in ("unit", "e2e")
        for path in (SOURCE / "tests" / folder).rglob("test_*.*")
    )
    for page in PAGES:
        text = page.read_text()
        for name in re.findall(r"`(test_\w+)`", text):
            assert f" {name}(" in tests, f"{page.name} cites {name}"
        for link in re.findall(r"\]\(([^:)#]+)[)#]", text):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"


def test_each_parser_is_linked_only_where_it_is_confined(box):
    users = {}
    for program in PROGRAMS:
        shown = ok(box.host("readelf", "-dl", program))
        assert "BIND_NOW" in shown and "GNU_RELRO" in shown and "PIE" in shown, program
        parsers = "curl|ssl|sqlite3|pq|gumbo|git2|poppler|gmime|zip|expat"
        for library in re.findall(rf"\[lib({parsers})[.-]", shown):
            users.setdefault(library, set()).add(program.name.removeprefix("portero-"))
    assert users == {
        "curl": {"mail", "sender"},
        "ssl": {"proxy"},
        "sqlite3": {"db"},
        "pq": {"pg"},
        "gumbo": {"content", "inspect"},
        "git2": {"patch"},
        **dict.fromkeys(["poppler", "gmime", "zip", "expat"], {"extract"}),
    }
