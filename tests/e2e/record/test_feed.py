"""`portero export --format ocsf`: the events' schema, the cursor, rotation and restores."""
import os
import shutil
import signal

import pytest

import shared_host
from feeds import numbers, parse, wait_for_cursor
from harness import PORTERO, TIMEOUT, ok, wait_until
from store_kit import (KINDS, OUTCOMES, append, attempt, end, fill, message, record, start,
                       support_run, trigger)

host, program = shared_host.host, shared_host.program
FEED = ["export", "--format", "ocsf", "--cursor", "cursor"]

# What OCSF 1.4.0 says of the attributes that Portero uses: a type, the ids of an enum, or the name
# of an object; in a list for an array. A "!" marks what is required.
VERSION = "1.4.0"
BASE = {"!class_uid": int, "!category_uid": int, "!type_uid": int, "!time": int,
        "!severity_id": {0, 1, 2, 3, 4, 5, 6, 99}, "!metadata": "metadata", "activity_name": str,
        "message": str, "count": int, "raw_data": str, "unmapped": dict, "status": str,
        "status_code": str, "status_id": {0, 1, 2, 99}}
CLASSES = {
    0: {"!activity_id": {0, 99}},
    6002: {"!activity_id": {0, 1, 2, 3, 4, 99}, "!app": "product"},
    6003: {"!activity_id": {0, 1, 2, 3, 4, 99}, "!actor": "actor", "!api": "api",
           "!src_endpoint": "endpoint", "resources": ["resource"]},
}
PROFILES = {  # since 1.4.0, every class may have either
    "host": {"device": "device", "actor": "actor"},
    "security_control": {"action": str, "action_id": {0, 1, 2, 3, 4, 99},
                         "disposition_id": {*range(28), 99}},
}
OBJECTS = {
    "metadata": {"!version": str, "!product": "product", "profiles": [str], "event_code": str,
                 "sequence": int, "uid": str, "log_name": str},
    "product": {"name": str, "uid": str, "vendor_name": str, "version": str},
    "device": {"!type_id": {0}, "hostname": str},
    "actor": {"app_name": str, "session": "session", "user": "user"},
    "user": {"name": str, "uid": str},
    "session": {"uid": str},
    "api": {"!operation": str},
    "endpoint": {"hostname": str},
    "resource": {"name": str},
}
NAMES_OF_OTHER = {"activity_id": "activity_name", "action_id": "action", "status_id": "status"}


def check_value(value, kind):
    if isinstance(kind, list):
        assert isinstance(value, list)
        for item in value:
            check_value(item, kind[0])
    elif isinstance(kind, str):
        check_object(value, OBJECTS[kind])
    else:
        assert value in kind if isinstance(kind, set) else type(value) is kind, (value, kind)


def check_object(value, attributes):
    kinds = {name.lstrip("!"): kind for name, kind in attributes.items()}
    assert {name[1:] for name in attributes if name[0] == "!"} <= set(value) <= set(kinds), value
    for name, inner in value.items():
        check_value(inner, kinds[name])
        assert inner != 99 or name not in NAMES_OF_OTHER or value.get(NAMES_OF_OTHER[name]), name


def numbers_in(path):
    return numbers(parse(path.read_text())) if path.exists() else []


def test_every_event_is_valid_in_the_version_that_it_declares(box):
    odd = '"\\\n\udcff\u202e' * 9000
    excerpt = b'"' * 2000
    append(box, [start(at=1), end(at=1)])
    support_run(box, first=3)
    append(box, [*(attempt("fs.read", "a", outcome) for outcome in OUTCOMES[1:]),
                 *(record(kind, count=2) for kind in KINDS[1:-1]),
                 record("repeat", ref=4, tool="fs.read", outcome="allowed", count=3),
                 attempt(odd, odd, "forbidden", run=odd, agent=odd,
                         cause=trigger(odd, excerpt=excerpt))
                 + message(*((field, odd) for field in (10, 12, 13, 15, 21, 27, 28, 50, 85, 90)))],
           [excerpt])
    ok(box.portero("prune", "--older-than", "1d"))
    text = ok(box.portero(*FEED))
    events = parse(text)

    assert {e["class_uid"] for e in events} == set(CLASSES)
    assert {e["metadata"]["event_code"] for e in events} == {*KINDS[1:], "checkpoint"}
    assert max(len(line.encode()) for line in text.split("\n")) < 8192
    for event in events:
        attributes = {**BASE, **CLASSES[event["class_uid"]]}
        for profile in event["metadata"]["profiles"]:
            attributes.update(PROFILES[profile])
        check_object(event, attributes)
        assert event["metadata"]["version"] == VERSION
        assert event["category_uid"] == event["class_uid"] // 1000
        assert event["type_uid"] == event["class_uid"] * 100 + event["activity_id"]


@pytest.mark.parametrize("how", ["create", "nocreate", "copytruncate", "create\ncompress"])
def test_the_feed_goes_on_under_its_name_after_logrotate(box, how):
    events = box.project / "events"
    config = box.write("rotate.conf", f"{events} {{\nrotate 1\n{how}\n}}\n")
    for path in box.project, config:
        path.chmod(path.stat().st_mode & 0o755)
    support_run(box)
    feed = box.spawn(PORTERO, *FEED, "--follow", "--output", "events")
    wait_for_cursor(box, 6)
    ok(box.host("/usr/sbin/logrotate", "--force", "--state", "rotate.state", config))
    support_run(box, first=7)
    wait_for_cursor(box, 12)
    assert numbers_in(events) == list(range(7, 13))
    feed.terminate()
    assert (feed.wait(), feed.stderr.read()) == (0, "")


def test_sighup_reopens_the_output(box):
    events = box.project / "events"
    support_run(box)
    feed = box.spawn(PORTERO, *FEED, "--follow", "--output", "events")
    wait_for_cursor(box, 6)
    events.unlink()
    feed.send_signal(signal.SIGHUP)
    wait_until(lambda: events.exists() or feed.poll() is not None)
    append(box, [start()])
    wait_until(lambda: numbers_in(events) == [7] or feed.poll() is not None)
    assert feed.poll() is None


def test_a_batch_whose_output_is_removed_meanwhile_is_sent_again(box):
    fill(box, 500)
    events = box.project / "events"
    os.mkfifo(events)
    feed = box.spawn(PORTERO, *FEED, "--output", "events")
    with open(events) as old:
        old.readline()  # the rest of the batch is more than the pipe holds
        events.unlink()
        old.read()
    assert feed.wait() == 0 and numbers_in(events) == list(range(1, 501))


def test_half_a_line_does_not_spoil_the_next_event(box):
    support_run(box)
    events = box.write("events", '{"class_uid":60')
    ok(box.portero(*FEED, "--output", "events"))
    assert numbers(parse(events.read_text().split("\n", 1)[1])) == list(range(1, 7))


@pytest.mark.parametrize("added", [0, 6, 9])
def test_a_restored_store_is_noticed_and_no_uid_names_two_events(box, added):
    fill(box, 26)
    shutil.copytree(box.state, box.root / "backup")
    support_run(box, first=27)
    before = parse(ok(box.portero(*FEED)))
    saved = (box.project / "cursor").read_text()
    shutil.rmtree(box.state)
    (box.root / "backup").rename(box.state)
    if added:
        append(box, [attempt("fs.read", "other")] * added)

    refused = box.portero(*FEED)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "restored" in refused.stderr and "Remove the cursor" in refused.stderr
    assert (box.project / "cursor").read_text() == saved
    (box.project / "cursor").unlink()
    after = parse(ok(box.portero(*FEED)))
    assert numbers(after) == list(range(1, 27 + added))
    earlier = {e["metadata"]["uid"]: e for e in before}
    assert [e for e in after if e["metadata"]["uid"] in earlier] == before[:26]
    assert parse(ok(box.portero(*FEED[:3]))) == after


@pytest.mark.parametrize("command", [FEED[:3], ["log", "--json"]])
@pytest.mark.parametrize("replacement, said", [("backup", "restored"), ("new", "another store")])
def test_a_follower_notices_that_its_store_was_replaced(box, command, replacement, said):
    fill(box, 3)
    shutil.copytree(box.state, box.root / "backup")
    append(box, [start()] * 3)
    follower = box.spawn(PORTERO, *command, "--follow")
    for _ in range(6):
        assert follower.stdout.readline()
    box.state.rename(box.root / "old")
    if replacement == "backup":
        (box.root / "backup").rename(box.state)
    fill(box, 10)
    assert follower.wait(TIMEOUT / 4) == 1 and said in follower.stderr.read()


def test_a_follower_goes_on_in_a_copy_that_took_its_stores_place(box):
    support_run(box)
    box.spawn(PORTERO, *FEED, "--follow", "--output", "events")
    wait_for_cursor(box, 6)
    shutil.copytree(box.state, box.root / "copy")
    box.state.rename(box.root / "old")
    (box.root / "copy").rename(box.state)
    append(box, [start()])
    wait_for_cursor(box, 7)
    assert numbers_in(box.project / "events") == list(range(1, 8))


def test_a_cursor_of_one_line_is_read_and_gains_its_history(box):
    support_run(box)
    origin = ok(box.portero("key")).split("+")[0]
    cursor = box.write("cursor", f"{origin} 4\n")
    assert numbers(parse(ok(box.portero(*FEED)))) == [5, 6]
    whole = cursor.read_text()
    assert whole.startswith(f"{origin} 6\n6 ")
    for text in f"{origin} 6", "\ufeff" + whole.replace("\n", " \r\n"):
        cursor.write_text(text)
        assert ok(box.portero(*FEED)) == "" and cursor.read_text().split() != [origin, "6"]
    for text, said in [(f"{origin} 7\n", "restored"), (whole[:-9], "not a cursor"),
                       ("six\n", "not a cursor"), ("other 6\n", "another store")]:
        cursor.write_text(text)
        refused = box.portero(*FEED)
        assert (refused.returncode, refused.stdout) == (1, "") and said in refused.stderr


def test_a_cursor_that_cannot_be_kept_is_an_error(box):
    support_run(box)
    os.mkfifo(box.project / "fifo")
    for path, said in ("missing/cursor", "cannot save the cursor"), ("fifo", "regular file"):
        result = box.portero(*FEED[:-1], path)
        assert result.returncode == 1 and said in result.stderr


def test_a_pruned_store_goes_on_and_says_what_was_never_sent(box):
    fill(box, 300)
    ok(box.portero(*FEED))
    fill(box, 300)
    ok(box.portero("prune", "--older-than", "1d"))
    result = box.portero(*FEED)
    assert numbers(parse(ok(result))) == [601]
    assert "records 301 to 600 were pruned before they were exported" in result.stderr
    again = box.portero(*FEED)
    assert (ok(again), again.stderr) == ("", "")


@pytest.mark.parametrize("count", [10_000, 10_300])
def test_a_long_feed_is_whole_across_its_batches(box, count):
    fill(box, count)
    events = parse(ok(box.portero(*FEED)))
    assert numbers(events) == list(range(1, count + 1)) and len(events) == count + 1


def test_a_feed_whose_reader_leaves_does_not_end_as_a_success(box):
    append(box, [start()])
    feed = box.spawn(PORTERO, *FEED, "--follow")
    wait_for_cursor(box, 1)
    feed.stdout.close()
    assert feed.wait(TIMEOUT) == -signal.SIGPIPE


@pytest.mark.root_only
def test_the_feed_outlives_the_daemon_and_notices_a_restore_behind_it(host):
    ana, auditor = host.start().ana, host.auditor
    ok(ana.run("true"))
    host.stop()
    ok(host.box.host("cp", "-a", host.state, host.root / "backup"))
    host.start()
    feeds = {user: user.spawn(host.program, *FEED, "--system", "--follow", "--output", "events")
             for user in (ana, auditor)}
    for user in feeds:
        wait_for_cursor(user, 2)
    host.start()
    ok(host.ben.run("true"))
    ok(ana.run("true"))
    for user in feeds:
        wanted = [r["seq"] for r in user.records()]
        wait_for_cursor(user, wanted[-1])
        assert numbers_in(user.project / "events") == wanted

    (host.state / "store").rename(host.root / "old")
    (host.root / "backup" / "store").rename(host.state / "store")
    for feed in feeds.values():
        assert feed.wait(TIMEOUT) == 1 and "restored" in feed.stderr.read()
