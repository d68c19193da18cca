"""A run's changes through the console's API: who may, and that an act is bound to what was seen."""
import pytest

from console import Console
from console_scene import copied, last_run, stage
from harness import ok


class Review:
    def __init__(self, box):
        self.run, self.folder = stage(box)
        self.console = Console(box)
        self.look()

    def look(self):
        self.shown = self.console.ok(f"/api/runs/{self.run}/changes")
        self.changes = {change["path"]: change for change in self.shown["changes"]}

    def act(self, verb, *paths, console=None, **headers):
        body = {"sha256": self.shown["sha256"], "ids": [self.changes[path]["id"] for path in paths]}
        return (console or self.console).call(f"/api/runs/{self.run}/{verb}", body, **headers)

    def files(self):
        return {str(path.relative_to(self.folder)): path.is_file() and path.read_text()
                for path in self.folder.rglob("*")}


@pytest.fixture
def review(box):
    return Review(box)


def test_each_act_is_bound_to_the_changes_that_were_shown(review):
    before, changes = review.files(), review.changes
    assert [path for path in changes if changes[path]["guarded"]] == [".envrc"]
    assert [path for path in changes if changes[path]["conflict"]] == ["shared.txt"]
    assert "-two\n+<i>2</i>\n" in changes["notes.txt"]["patch"]
    alone = review.console.ok(f"/api/runs/{review.run}/changes?id={changes['notes.txt']['id']}")
    assert alone["changes"] == [changes["notes.txt"]]

    answer = review.act("apply", "notes.txt", "shared.txt")
    assert answer.status == 409 and "shared.txt" in answer.body["error"]
    assert review.files() == before
    plain = "notes.txt", "old/x.txt", "new/deep/a.txt"
    assert "Applied 3 changes" in review.act("apply", *plain).body["said"]
    applied = review.files()
    assert applied == {"notes.txt": "one\n<i>2</i>\nthree\n", "shared.txt": "mine\n", "new": False,
                       "new/deep": False, "new/deep/a.txt": "fresh\n"}

    for stale in ["apply", ".envrc"], ["undo", "notes.txt"], ["discard"]:
        answer = review.act(*stale)
        assert answer.status == 409 and "no longer those" in answer.body["error"]
    assert review.files() == applied
    for verb, paths, is_there in ("apply", [".envrc"], True), ("undo", [*plain, ".envrc"], False):
        review.look()
        assert review.act(verb, *paths).status == 200
        assert (".envrc" in review.files()) == is_there
    review.look()
    assert review.act("discard").status == 200 and review.files() == before
    assert review.console.call(f"/api/runs/{review.run}/changes").status == 404


def test_only_the_owner_sees_or_writes_changes(box, review):
    before, path = review.files(), f"/api/runs/{review.run}"
    tokens = [ok(box.portero("token", "add", *words)).strip()
              for words in (["eva"], ["luis", "--auditor"])]
    with copied(box) as copy:
        of_copy = Console(box, "--store", copy)
        box.env["PORTERO_SYSTEM_STORE"] = "1"  # as --system sets it
        for console, headers in [(of_copy, {}), (Console(box), {}),
                                 (review.console, {"Origin": "http://example.com"}),
                                 *((review.console, {"Authorization": f"Bearer {token}"})
                                   for token in tokens)]:
            assert console.call(f"{path}/changes", **headers).status == 403
            for words in ["apply", "notes.txt"], ["undo", "notes.txt"], ["discard"]:
                assert review.act(*words, console=console, **headers).status == 403
    assert review.act("apply", "notes.txt", Authorization=None).status == 401
    assert review.console.call(f"{path}/apply").status == 405
    seen = {"sha256": review.shown["sha256"]}
    for body in ({"ids": [0]}, seen, {**seen, "ids": [99]}, {**seen, "ids": [-1]},
                 {**seen, "ids": ["notes.txt"]}, {**seen, "paths": ["."]}, ""):
        assert review.console.call(f"{path}/apply", body).status == 400
    assert review.act("discard", "notes.txt").status == 400
    assert review.files() == before and review.act("apply", "notes.txt").status == 200


def test_a_folder_names_nothing_that_was_not_chosen(box):
    box.write("src/a.txt", "a\n")
    ok(box.sh("chmod 700 src; echo b >src/a.txt; echo evil >src/.envrc", flags=["--stage"]))
    console, path = Console(box), f"/api/runs/{last_run(box)}"
    shown = console.ok(f"{path}/changes")
    ids = [change["id"] for change in shown["changes"] if not change["guarded"]]
    answer = console.call(f"{path}/apply", {"sha256": shown["sha256"], "ids": ids})
    assert answer.status == 400 and "src/.envrc" in answer.body["error"]
    console.ok(f"{path}/apply", {"sha256": shown["sha256"], "ids": ids[1:]})
    assert [each.read_text() for each in (box.project / "src").iterdir()] == ["b\n"]


def test_a_direct_run_is_undone_and_a_resumed_stage_is_another_set(box):
    file = box.write("a.txt", "before\n")
    ok(box.sh("echo after >a.txt"))
    console = Console(box)
    shown = console.ok("/api/runs/last/changes")
    console.ok("/api/runs/last/undo", {"sha256": shown["sha256"], "ids": [0]})
    assert file.read_text() == "before\n"

    ok(box.sh("echo seen >a.txt", flags=["--stage=draft"]))
    shown = console.ok("/api/runs/last/changes")
    ok(box.sh("echo unseen >a.txt", flags=["--stage=draft"]))
    for run in shown["run"], "last":
        answer = console.call(f"/api/runs/{run}/apply", {"sha256": shown["sha256"], "ids": [0]})
        assert answer.status == 409
    assert file.read_text() == "before\n"
