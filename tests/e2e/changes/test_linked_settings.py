"""A folder of settings, such as `.vscode`, that is a link to another in the project."""
import pytest

from change_kit import STAGE, listed, on_host
from harness import ok

LINKS = """mkdir -p a/editor z/docker; echo old >a/editor/settings.json
    echo key >z/docker/config.json
    ln -s a/editor .vscode; ln -s z/docker .docker; ln -s later .claude"""


@pytest.mark.parametrize("witness", ["on", "off"])
def test_its_names_are_guarded_where_it_leads(box, witness):
    on_host(box, LINKS)
    grant = {"extends": "default", **({"witness": "off"} if witness == "off" else {})}
    done = box.sh("""echo new >a/editor/settings.json; mv a b; rm .vscode; cat z/docker/config.json
        echo new >.vscode/notes""", grant=grant)
    assert "key" not in ok(done)
    assert (box.project / ".vscode/settings.json").read_text() == "old\n"
    assert (box.project / "a/editor/notes").read_text() == "new\n"


def test_apply_holds_them_back(box):
    on_host(box, LINKS)
    ok(box.sh("""set -e; mkdir later; echo new | tee a/editor/settings.json a/editor/tasks.json \\
        a/editor/notes later/settings.json""", flags=STAGE))
    assert {path: row["guarded"] for path, row in listed(box).items()} == {
        "a/editor/settings.json": True, "a/editor/tasks.json": True, "later/settings.json": True,
        "a/editor/notes": False}
    ok(box.portero("apply"))
    assert {path.name: path.read_text() for path in (box.project / ".vscode").iterdir()} == {
        "settings.json": "old\n", "notes": "new\n"}
