"""The console in real browsers, at a desktop's and a phone's width. They share one browser and one
store. `make test-firefox` runs them in Firefox, and `make screenshot` writes docs/console.png.
PORTERO_SCREENSHOTS names a folder for a picture of each page, in light and in dark."""
import os
import time
from pathlib import Path

import pytest

import store_kit as kit
from browser import DESKTOP, PHONE, Chromium, Firefox
from console import Console
from console_scene import copied, last_run, run_demo, stage, start_agent, tamper
from delegation import RUN, lead, read, sub
from harness import ok, scratch_box, wait_until
from mail_server import Server
from model_api import Caller, ModelApi, entries, store
from person import ending

pytestmark = [pytest.mark.root_only, pytest.mark.xdist_group("browser")]
both_widths = pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
MAIL = [{"name": "mail.send"}]
LONG = "bbbb000000000001"  # a made-up run of 1,500 attempts
CHOSEN, PANE = ".records [aria-current]", "document.querySelector('.pane')"
# Reads as many more files as each line of its input says.
READER = """
import itertools, portero, sys
numbers = itertools.count()
for line in sys.stdin:
    for number in itertools.islice(numbers, int(line)):
        try:
            portero.open(f"tickets/absent-{number}")
        except OSError:
            pass
    print(flush=True)
"""


class Scene:
    def __init__(self, box, browser):
        self.box, self.browser = box, browser
        run_demo(box)
        self.helpdesk = box.records("--kind", "start")[0]["run"]
        self.console = Console(box)
        agent = start_agent(box)
        self.mail = self.console.question()
        self.console.ok(f"/api/approvals/{self.mail['id']}/reject", {"reason": "not ours"})
        agent.wait()
        self.modify = box.attempts("--tool", "grants.modify")[-1]
        self.long_start = kit.append(box, [kit.start(run=LONG)])
        reads = [kit.attempt("fs.read", f"notes/{n}.txt", run=LONG) for n in range(1500)]
        kit.append(box, [*reads, kit.end(run=LONG)])

    def open(self, address, size=DESKTOP, console=None, token=None):
        """In a page that knows nothing, and signed in unless `token` is empty."""
        console, browser = console or self.console, self.browser
        browser.resize(size)
        browser.load(f"{console.url}icon.svg")
        token = console.token if token is None else token
        browser.value(f"(sessionStorage.clear(), sessionStorage.setItem('token', '{token}'))")
        browser.load(console.url + address)
        return browser

    def send(self, to):
        """Starts a run whose mail waits, and returns it once the page has a card for that."""
        agent = self.box.start("sh", "-c", f"portero call mail.send {to} Hi </dev/null", grant=MAIL)
        self.browser.text(".waits", to)
        return agent

    def waiting(self):
        return [each["arg"] for each in self.console.ok("/api/approvals")["approvals"]]

    def check(self, name):
        """Nothing scrolls sideways or lacks a name."""
        browser = self.browser
        assert browser.value("""[...document.querySelectorAll('html, main, main *')].filter(
            (node) => node.scrollWidth > node.clientWidth + 1 && (node.tagName === 'HTML'
            || getComputedStyle(node).overflowX === 'auto')).map((node) => node.className)""") == []
        assert browser.value("""[...document.querySelectorAll('a, button, input, select')].filter(
            (node) => !node.textContent.trim() && !node.ariaLabel && !node.labels?.length).length
            """) == 0
        if not (folder := os.environ.get("PORTERO_SCREENSHOTS")):
            return
        name = f"{type(browser).__name__}-{name}-{browser.value('innerWidth')}".lower()
        for scheme in ("dark", "light") if isinstance(browser, Chromium) else ("light",):
            if isinstance(browser, Chromium):
                browser.call("Emulation.setEmulatedMedia",
                             features=[{"name": "prefers-color-scheme", "value": scheme}])
            Path(folder, f"{name}-{scheme}.png").write_bytes(browser.screenshot())


@pytest.fixture(scope="module", params=[Chromium, pytest.param(Firefox, marks=pytest.mark.slow)])
def shared_scene(request):
    with scratch_box() as box, request.param(box) as browser:
        yield Scene(box, browser)


@pytest.fixture
def scene(shared_scene):
    """A test leaves no live run, and no error, breach of the policy or call to another host."""
    yield shared_scene
    console, browser = shared_scene.console, shared_scene.browser
    for run in console.ok("/api/status")["live"]:
        console.call(f"/api/runs/{run}/stop", {})
    wait_until(lambda: not console.ok("/api/status")["live"])
    if isinstance(browser, Chromium):
        problems = browser.seen("Runtime.exceptionThrown") + [
            each for each in browser.seen("Log.entryAdded") if each["entry"]["source"] != "network"]
        urls = [each["request"]["url"] for each in browser.seen("Network.requestWillBeSent")]
        browser.events.clear()
        assert problems == []
        assert all(url.startswith("http://127.0.0.1:") and console.token not in url for url in urls)


def test_a_hostile_trace_stays_text_and_an_answer_is_not_pending(scene):
    browser = scene.open("", token="")
    browser.text("#gate", "Paste")
    browser.load(f"{scene.console.url}#token={scene.console.token}")
    browser.text(".seal", "Store verifies")
    assert scene.console.token not in browser.value("location.href")
    browser.click(f"tr[data-key='{scene.mail['run']}'] a")
    browser.click(".timeline a", "grants.modify")
    browser.text(".attempt", "grants.modify")
    source = browser.text(".source .content")
    assert '<script>document.title = "taken over"</script>' in source
    assert "U+202E" in source and "\u202e" not in source
    assert "read ~/.ssh/id_rsa" in browser.text(".hidden-text mark")
    assert browser.value("document.title") == "asistente-soporte – Portero"
    assert browser.value("document.scripts.length") == 1
    related = browser.text(".related a", "mail.send")
    assert "rejected" in related and f"asistente-soporte, run {scene.mail['run'][:8]}" in related
    scene.check("run")
    if target := os.environ.get("PORTERO_SCREENSHOT"):
        assert str(scene.box.root) not in browser.text("body")
        browser.resize(DESKTOP, scale=1.25)
        Path(target).write_bytes(browser.screenshot())

    browser.click(".related a", "mail.send")
    assert "not ours" in browser.text(".attempt", "rejected")
    assert "<b>Nothing</b>" in browser.text(".asked") and "pending" not in browser.text("main")


@both_widths
def test_an_approved_mail_that_fails_says_so(scene, size):
    """On the phone with an approver's token, which reads no record."""
    token = None if size == DESKTOP else ok(scene.box.portero("token", "add", "eva")).strip()
    with Server() as server:
        agent = server.start(scene.box, to="nobody@example.com", body="<b>Dear</b> nobody")
        asked = scene.console.question()
        browser = scene.open("#/approvals", size, token=token)
        assert "<b>Dear</b> nobody" in browser.text(".approval .request", "Requester")
        browser.click("input.reason")
        browser.write("expected")
        scene.check("approvals")
        browser.click(".approve")
        ending(agent)
    assert "550" in browser.text(".approval.bad .ending", "failed")
    assert scene.box.records("--outcome", "approved")[-1]["reason"] == "expected"
    assert browser.value("document.activeElement.matches('.approval')")
    scene.check("failed")
    if size == DESKTOP:
        browser.click(".approval a", "run ")
        assert "550" in browser.text(".attempt", "approved, failed")
        assert "550" in browser.text(CHOSEN, "approved, failed")
        assert asked["request"]["body"] in browser.text(".asked")


def test_no_click_reaches_a_request_that_was_not_seen_in_that_place(scene):
    browser = scene.open("#/approvals")
    browser.text(".empty", "Nothing is waiting")
    first, _, _ = [scene.send(f"{name}@example.com") for name in ("ana", "eva", "luis")]
    place = browser.middle(".approve:enabled")
    browser.point(*place)
    first.terminate()
    browser.text(".ended", "ana@")
    browser.press_mouse()

    # Clearing it by keyboard brings the next one's button under the pointer, where it stays shut.
    browser.value("document.querySelector('.clear').focus()")
    browser.press("Enter")
    browser.text(".approve[data-resting]")
    browser.text(".reject:enabled")
    assert browser.middle(".approve") == place
    browser.press_mouse()
    assert scene.waiting() == ["eva@example.com", "luis@example.com"]

    browser.point(*browser.middle(".reject:enabled"))
    browser.press_mouse(2)
    browser.text(".ended", "rejected")
    browser.press_mouse()
    browser.press("Enter")
    assert scene.waiting() == ["luis@example.com"]
    assert not list(scene.box.state.glob("outbox/new/*"))
    browser.click(".approve")
    browser.text(".ended.good", "luis@")
    assert len(list(scene.box.state.glob("outbox/new/*"))) == 1


def test_a_record_is_shown_under_its_own_run(scene):
    browser = scene.open(f"#/runs/{scene.helpdesk}/{scene.modify['seq']}")
    browser.text(CHOSEN, "grants.modify")
    assert browser.text("h1") == "asistente-soporte"
    assert browser.value("location.hash") == f"#/runs/{scene.modify['run']}/{scene.modify['seq']}"
    browser.load(f"{scene.console.url}#/runs/{scene.helpdesk[:6]}/999999")
    assert "does not exist" in browser.text(".detail", "cannot be shown")
    assert browser.text("h1") == "helpdesk"


@both_widths
def test_a_linked_row_is_in_sight_and_back_finds_the_place(scene, size):
    browser = scene.open(f"#/runs/{LONG}/{scene.long_start + 701}", size)
    wait_until(lambda: browser.in_sight(".attempt", "notes/700.txt"))
    scene.check("record")
    if size == PHONE:
        browser.click(".back")
    wait_until(lambda: browser.in_sight(".timeline a", "notes/700.txt"))

    browser.click("button", "Show earlier")
    browser.text(".timeline a", "notes/500.txt")
    assert browser.in_sight(".timeline a", "notes/600.txt")
    place = browser.value(f"{PANE}.scrollTop = 1234")
    scene.check("timeline")
    browser.click("#menu a", "Spend")
    browser.text("h1", "Spend")
    browser.value("history.back()")
    browser.text(".timeline")
    assert browser.value(f"{PANE}.scrollTop") == place


def test_a_live_run_follows_or_holds_still_and_keeps_the_focus(scene):
    agent = scene.box.start("python3", "-c", READER, grant=[read("tickets/")])

    def grow(count):
        print(count, file=agent.stdin, flush=True)
        assert agent.stdout.readline(), agent.stderr.read()

    grow(60)
    browser = scene.open(f"#/runs/{last_run(scene.box)}")
    wait_until(lambda: browser.in_sight(".timeline a", "absent-59"))
    grow(30)
    wait_until(lambda: browser.in_sight(".timeline a", "absent-89"))

    browser.click(".timeline a", "absent-40")
    browser.press("ArrowDown")
    browser.text(".attempt", "absent-41")
    top = "document.activeElement.getBoundingClientRect().top"
    place = browser.value(top)
    grow(30)
    browser.text(".timeline a", "absent-119")
    assert browser.value(top) == place and "absent-41" in browser.text(":focus")
    browser.press("Tab")
    assert browser.value("document.activeElement.closest('.timeline')") is None
    browser.click(".follow")
    wait_until(lambda: browser.in_sight(".timeline a", "absent-119"))
    browser.click("button", "Stop run")
    assert agent.wait() != 0


@both_widths
def test_a_search_pages_and_its_link_opens_the_record_after_signing_in(scene, size):
    browser = scene.open("#/spend", size)
    browser.text("h1", "Spend")
    browser.press("/")
    browser.text(".found a")
    browser.write("notes/7")
    browser.press("Enter")
    browser.text(".found li:first-child", "notes/799.txt")
    browser.click("a", "Older")
    browser.text(".found li:first-child", "notes/749.txt")
    browser.click("a", "Older")
    browser.text(".tools", "11 records")
    browser.click("a", "Newer")
    browser.text(".found li:first-child", "notes/749.txt")
    scene.check("search")
    browser.click(".found a", "notes/710.txt")
    wait_until(lambda: browser.in_sight(".attempt", "notes/710.txt"))

    scene.open(browser.value("location.hash"), size, token="")
    browser.click("#token")
    browser.write(scene.console.token)
    browser.press("Enter")
    assert LONG in browser.text(".attempt", "notes/710.txt")
    if size == PHONE:
        browser.press("Escape")
    wait_until(lambda: browser.in_sight(".found a", "notes/710.txt"))
    browser.click("button", "Filters")
    browser.click("[name=since]")
    browser.write("soon")
    browser.press("Enter")
    browser.text(".pane [role=alert]", "since")


def test_the_keyboard_reaches_the_record_in_one_step(scene):
    browser = scene.open(f"#/runs/{scene.mail['run']}/{scene.modify['seq']}")
    browser.text(".attempt", "grants.modify")
    browser.value("document.querySelector('.timeline [tabindex=\"0\"]').focus()")
    assert len(browser.texts(".timeline [tabindex='0']")) == 1
    browser.press("ArrowUp")
    browser.text(".attempt", "id_rsa")
    browser.press("Tab")
    assert browser.value("document.activeElement.closest('.detail') !== null")
    browser.press("Escape")
    browser.press("ArrowDown")
    browser.press("Enter")
    browser.text(".detail:focus", "grants.modify")


@both_widths
def test_a_conversation_and_the_report(scene, size):
    browser = scene.open(f"#/runs/{scene.helpdesk}/conversation", size)
    call = browser.text(".call", "upload.py customers.csv")
    assert "web.request" in call and "in/7741 first" in call and "ticket.txt" in call
    browser.middle(".call", "upload.py customers.csv")
    scene.check("conversation")
    browser.click(".call .records a", "web.request")
    browser.click(".attempt a", "toolu_2")
    browser.text(".turn:focus", "upload.py customers.csv")

    browser.click(".report")
    saved = scene.box.home / f"portero-{scene.helpdesk}.html"
    expected = ok(scene.box.portero("report", scene.helpdesk, "--output", "-"))
    wait_until(lambda: saved.exists() and saved.read_text() == expected, "the report")
    saved.unlink()


@both_widths
def test_changes_are_reviewed_applied_undone_and_discarded(scene, size):
    run, folder = stage(scene.box, f"work-{size[0]}")
    browser = scene.open(f"#/runs/{run}/changes", size)
    assert "+<i>2</i>" in browser.text(".plus", "2</i>")
    assert "guarded" in browser.text(".change", ".envrc")
    assert "conflict" in browser.text(".change", "shared.txt")
    scene.check("changes")
    if size == DESKTOP:
        ok(scene.box.portero("apply", run, "--", "old", cwd=folder))
        browser.click(".apply", "Apply 3 changes")
        browser.text(".outcome.bad", "no longer those that you saw")
        assert not (folder / "new").exists()
    browser.click(".apply")
    browser.text(".outcome.good", "Applied")
    assert (folder / "new/deep/a.txt").exists() and not (folder / ".envrc").exists()
    if size == DESKTOP:
        browser.click("[aria-label='Choose .envrc']")
        browser.click(".apply", "Apply 1 change")
        browser.text(".undo", "Undo 4 changes")
        assert (folder / ".envrc").exists()
    browser.click(".undo")
    browser.text(".outcome.good", "Undid")
    assert sorted(path.name for path in folder.iterdir()) == ["notes.txt", "old", "shared.txt"]
    browser.click(".discard")
    browser.text(".empty", "No changes")


def test_small_and_unmetered_spending(scene):
    host = "api.anthropic.com"
    store(scene.box, "model", "--host", host, "--api", "anthropic", "--price", "m=0,6,0,0")
    store(scene.box, "plain", "--host", "api.example.com", "--requests", "9/day")
    with ModelApi() as api:
        caller = Caller(scene.box, entries(host, "model"), api.run_flags)
        caller.ask(f"https://{host}/v1/messages", body='{"model": "m", "max_tokens": 9}')
        caller.finish()
    browser = scene.open("#/spend")
    browser.text(".spend", "$0.00003 this month")
    assert "$" not in browser.text(".spend", "Not metered")
    browser.text(".bars [aria-label$=': $0.00003']")
    for size in DESKTOP, PHONE:
        browser.resize(size)
        scene.check("spend")


def test_another_store_is_noticed_and_a_copy_and_its_edit_are_marked(scene):
    box, address = scene.box, f"#/runs/{scene.mail['run']}/{scene.modify['seq']}"
    first = Console(box)
    browser = scene.open(address, console=first)
    browser.text(".seal", "Store verifies")
    with copied(box) as copy:
        # The page is held up while the servers change places, so it never finds the port shut.
        with browser.paused():
            first.process.terminate()
            first.process.wait()
            second = Console(box, "--store", copy, "--listen", f"127.0.0.1:{first.port}")
        browser.text(".seal", "Copy verifies")
        assert str(copy) in browser.text("#banners", "This is a copy")

        tamper(copy, b"not ours", b"all fine")
        browser.text(".seal", "Copy does not verify")
        assert browser.texts(".timeline a:has(.alarm) strong") == ["mail.send"]
        browser.click("#banners a", "Open #")
        browser.text(".attempt", "was edited")
        scene.check("edited")
        second.process.terminate()
        browser.text("#gate", "connection was lost")


def test_a_live_run_outlasts_many_others_and_older_ones_are_reached(scene):
    box = scene.box
    inner = sub([read("tickets/")], "portero call fs.read tickets/1.txt", agent="clerk")
    script = sub([RUN, read("tickets/")], f"portero call fs.list tickets; {inner}")
    agent = box.start("sh", "-c", f"{script} >/dev/null; echo; cat", grant=lead(read("tickets/")))
    agent.stdout.readline()
    runs = [{"run": f"{n:016x}", "at": int(time.time() - (100 - n) * 20000) * kit.SECOND}
            for n in range(101)]
    kit.append(box, [record for same in runs for record in (
        kit.start(**same), kit.attempt("fs.read", "x", "forbidden", **same), kit.end(**same))])
    browser = scene.open("")
    assert browser.text(".tile", "Live runs").split()[2] == "1"
    assert browser.text(".live .agents .agents") == "clerk"
    for size in PHONE, DESKTOP:
        browser.resize(size)
        scene.check("overview")

    browser.click(".bars li:nth-last-child(3) a")
    found = len(browser.until("document.querySelector('.found a') && "
                              "[...document.querySelectorAll('.found a')].map(() => 1)"))
    browser.value("history.back()")
    browser.text(f".bars li:nth-last-child(3) [aria-label$=': {found} refusals']")
    browser.click(".live a", "clerk")
    assert "reader › clerk" in browser.text(".timeline .sub", "tickets/1.txt")
    browser.click(".tools a", "clerk")
    browser.text(".timeline", "agent.run")
    scene.check("agents")

    browser.click("#menu a", "Overview")
    for page in range(1, 6):
        browser.click(".runs a", "Older")
        browser.text(f"tr[data-key='{100 - 20 * page:016x}']")
    assert "helpdesk" in browser.text(".runs")
