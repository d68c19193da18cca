"""Alerts through outages, floods, restarts and restores."""
import os
import shutil
import signal
import socket
import threading

from harness import TIMEOUT, descendants, name_of, ok, wait_until
from hooks import MAIL, SECRET, SEND, Hook, hears, refuse, start_alerts, stop
from person import answer, ending, next_question, waiting
from stalls import suspend

REFUSED, WAITING, MISSED = "attempt.refused", "approval.waiting", "alerts.missed"


def numbers(alerts):
    return [each["seq"] for each in alerts]


def test_a_dead_or_hanging_endpoint_holds_up_no_run(box):
    with socket.socket() as dead, socket.create_server(("127.0.0.1", 0)) as hanging:
        dead.bind(("127.0.0.1", 0))
        ok(box.portero("secret", "set", "hook", input=SECRET, *(
            f"--host=127.0.0.1:{each.getsockname()[1]}" for each in (dead, hanging))))
        notifiers = [
            start_alerts(box, "--to", f"http://127.0.0.1:{each.getsockname()[1]}/?key=hidden",
                         "--secret", "hook", "--refused", "--timeout", seconds, "--cursor", seconds)
            for each, seconds in [(dead, "15"), (hanging, "1"), (hanging, "3600")]]
        agent = box.start("sh", "-c", f"portero call fs.read /outside; {SEND}", grant=MAIL)
        for notifier in notifiers[:2]:
            assert "hidden" not in hears(notifier, "trying again")
        answer(box, agent)
        assert ending(agent)[0] == 0
        senders = descendants(notifiers[2].pid)
        stop(notifiers[2])
        assert len(senders) == 2 and not any(map(name_of, senders))


def test_tries_are_bounded_and_what_was_given_up_is_counted(box):
    with Hook(box, lambda alert: 500) as hook:
        notifier = start_alerts(box, *hook.flags, "--refused", "--tries", "3")
        box.start("sh", "-c", SEND, grant=MAIL)
        assert "at try 3: it answered 500" in hears(notifier, "gave up")
        [first] = refuse(box, "a")
        hears(notifier, "gave up")
        hook.status = lambda alert: 400
        [second] = refuse(box, "b")
        assert "at try 1: it answered 400" in hears(notifier, "gave up")
        script = [503]
        hook.status = lambda alert: script.pop() if script else 204
        [third] = refuse(box, "c")
        assert hook.wait(MISSED) == [{"count": 2, "first_seq": first, "last_seq": second}]
        assert numbers(hook.wait(REFUSED)) == [first] * 3 + [second] + [third] * 2
        assert [alert["id"] for alert in hook.alerts(WAITING)[1:]] == [
            hook.alerts(WAITING)[0]["id"]] * 2


def test_a_flood_delays_no_request_and_no_other_run_and_is_counted(box):
    released = threading.Event()

    def status(alert):
        return 204 if alert["type"] != REFUSED or released.wait(TIMEOUT) else 500
    with Hook(box, status) as hook:
        start_alerts(box, *hook.flags, "--refused", "--timeout", "3600", "--rate", "600")
        flood = refuse(box, *range(80))
        [other] = refuse(box, "other")
        box.start("sh", "-c", SEND, grant=MAIL)
        hook.wait(WAITING)
        assert numbers(hook.wait(REFUSED)) == flood[:1]
        released.set()
        assert hook.wait(MISSED) == [{"count": 30, "first_seq": flood[50], "last_seq": flood[-1]}]
        assert numbers(hook.wait(REFUSED)) == [*flood[:50], other]


def test_the_rate_is_bounded_and_runs_take_turns(box):
    box.start("sh", "-c", f"for n in 1 2 3 4 5; do {SEND}$n & done; wait", grant=MAIL)
    wait_until(lambda: len(waiting(box)) == 5)
    box.start("sh", "-c", SEND, grant={"agent": "late", "tools": MAIL})
    wait_until(lambda: len(waiting(box)) == 6)
    with Hook(box) as hook:
        notifier = start_alerts(box, *hook.flags, "--refused", "--rate", "2")
        refuse(box, *range(5))
        hook.wait(REFUSED, 2)
        stop(notifier)
        assert sorted(each["agent"] for each in hook.wait(WAITING)) == ["late", "test"]
        assert len(hook.requests) == 4


def test_a_request_is_not_tried_again_once_answered_and_a_suspended_run_hides_no_other(box):
    answered = threading.Event()
    with Hook(box, lambda alert: answered.wait(TIMEOUT) and 500) as hook:
        notifier = start_alerts(box, *hook.flags)
        agent = box.start("sh", "-c", f"{SEND}; cat", grant=MAIL)
        hook.wait(WAITING)
        first = answer(box, agent)
        answered.set()
        hears(notifier, "trying again")
        hook.status = lambda alert: 204
        [broker] = [pid for pid in descendants(agent.pid) if name_of(pid) == "portero-broker"]
        suspend(broker)
        try:
            box.start("sh", "-c", SEND, grant=MAIL)
            assert [each["id"] == first["id"] for each in hook.wait(WAITING, 2)] == [True, False]
        finally:
            os.kill(broker, signal.SIGCONT)


def test_a_restart_misses_nothing_and_skips_what_no_longer_waits(box):
    with Hook(box) as hook:
        flags = [*hook.flags, "--refused"]
        stop(start_alerts(box, *flags))
        sent = refuse(box, "before any cursor was saved")
        notifier = start_alerts(box, *flags)
        hook.wait(REFUSED)
        stop(notifier)

        hook.status = lambda alert: 500
        notifier = start_alerts(box, *flags)
        sent += refuse(box, "tried in vain")
        hears(notifier, "trying again")
        notifier.kill()
        notifier.wait()
        agent = box.start("sh", "-c", f"{SEND}; {SEND} ", grant=MAIL)
        answer(box, agent)
        question = next_question(box, agent)
        sent += refuse(box, "while it was down")

        assert numbers(hook.wait(REFUSED)).count(sent[0]) == 1
        tried = hook.alerts(REFUSED)[-1]
        hook.status, hook.requests = lambda alert: 204, []
        start_alerts(box, *flags)
        assert numbers(hook.wait(REFUSED, 2)) == sent[1:] and hook.alerts(REFUSED)[0] == tried
        assert [each["id"] for each in hook.wait(WAITING)] == [question["id"]]


def test_it_begins_with_what_comes_next_and_goes_on_after_a_restore(box):
    with Hook(box) as hook:
        refuse(box, "old")
        shutil.copytree(box.state, box.root / "backup")
        flags = [*hook.flags, "--refused", "--cursor", "cursor"]
        notifier = start_alerts(box, *flags)
        sent = refuse(box, "a", "b")
        hook.wait(REFUSED, 2)
        stop(notifier)
        shutil.rmtree(box.state)
        (box.root / "backup").rename(box.state)
        sent += refuse(box, "c")
        hears(box.spawn(*notifier.args), "restored from a backup")
        assert numbers(hook.wait(REFUSED, 3)) == sent
