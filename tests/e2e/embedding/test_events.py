"""Refusals on --status-fd, and the name and reason that go with an answer."""
import json
import os
import re

from harness import TIMEOUT, ok
from person import ending, next_question

FLOOD = """
import contextlib, portero
for number in range(100):
    with contextlib.suppress(portero.Refused):
        portero.call("nothing", str(number) * 1000)
"""
KEY = "sk-ant-api03-" + "madeUp0123456789" * 5


def start(box, *command, **options):
    ours, theirs = os.pipe()
    agent = box.start(*command, flags=["-q", "--status-fd", str(theirs)], pass_fds=[theirs],
                      **options)
    os.close(theirs)
    return agent, open(ours, encoding="utf-8")


def test_a_refusal_is_an_event_while_the_run_lives(box):
    secret = box.write("~/notes.txt", "mine")
    agent, status = start(box, "sh", "-c", f"ls; cat {secret}; portero call nothing {KEY}; cat")
    with status:
        _, watched, called = (json.loads(status.readline()) for _ in range(3))
        assert agent.poll() is None and KEY not in json.dumps(called)
        ending(agent)
        [end] = map(json.loads, status)
    assert (watched["path"], os.path.basename(watched["exe"])) == (str(secret), "cat")
    shared = "run", "seq", "tool", "arg", "outcome", "rule"
    assert [[event[name] for name in shared] for event in (watched, called)] == [
        [record[name] for name in shared] for record in box.attempts("--refused")
        if not record.get("probe")]
    assert end["refusals"] == 2


def test_refusals_reach_a_reader_and_do_not_hold_up_a_caller_that_reads_none(box):
    for reads in True, False:
        agent, status = start(box, "python3", "-c", FLOOD)
        with status:
            assert reads or agent.wait(TIMEOUT) == 0
            _, *refusals, end = map(json.loads, status)
        assert end["refusals"] == 100 and refusals and (len(refusals) == 100) == reads


def test_the_agent_is_told_the_reason_and_the_record_keeps_it_with_the_name(box):
    send = "portero call mail.send ana@example.com Hello </dev/null"
    agent = box.start("sh", "-c", f"{send}; {send}", grant=[{"name": "mail.send"}], flags=["-q"])
    request = next_question(box, agent)["id"]
    for option in "--reason", "--approver":
        too_long = box.portero("reject", option, "x" * 481, request)
        assert too_long.returncode == 1 and "at most" in too_long.stderr
    ok(box.portero("reject", "--approver", "Eva\nroot", "--reason", f"{KEY} está\x1b[2J mal",
                   request))

    told = ending(agent)[2]
    assert told.count(" está\\x1b[2J mal\n") == 2 and KEY not in told and "Eva" not in told
    answered, repeated = box.attempts("--outcome", "rejected")
    assert answered["reason"].endswith("* está\x1b[2J mal") and "reason" not in repeated
    assert re.search(rf"uid {os.getuid()}\)? for Eva\\nroot$", answered["approver"])
    assert "está\\x1b[2J mal" in ok(box.portero("log"))
    ok(box.portero("verify"))
