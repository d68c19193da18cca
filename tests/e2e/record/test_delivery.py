"""`portero export --to`: delivery over HTTP, at least once, and where a login may go."""
import base64
import json
import os
import signal
import threading
import time

import pytest

import shared_host
from feeds import Collector, cursor_of, numbers, parse, wait_for_cursor
from harness import PORTERO, descendants, ok, wait_until
from kernels import WITHOUT_LANDLOCK, landlock_version
from servers import authority, free_port
from shared_host import SERVICE, User, refused
from store_kit import append, fill, start, support_run

host, program = shared_host.host, shared_host.program
FEED = ["export", "--format", "ocsf", "--cursor", "cursor", "--to"]
KEY = "made-up-key-4f1c9a77"


def store_secret(box, place, *options, value=KEY):
    ok(box.portero("secret", "set", "logs", "--host", place, *options, input=value))


def test_a_server_gets_what_a_file_would_in_batches_over_one_connection(box):
    fill(box, 2000)
    with Collector() as server:
        for _ in range(2):
            result = box.portero(*FEED, server.url + "/in?query=a%20b")
            assert (ok(result), result.stderr) == ("", "")
    assert "".join(server.taken) == ok(box.portero(*FEED[:3]))
    assert len(server.taken) > 1 and max(map(len, server.taken)) < 10**6
    assert (server.connections, cursor_of(box)) == (1, 2000)
    assert {(seen.method, seen.path, seen.headers["Content-Type"]) for seen in server.requests} == {
        ("POST", "/in?query=a%20b", "application/x-ndjson")}


def test_the_cursor_waits_through_failures_that_may_pass(box):
    support_run(box)
    seen = []

    def failing(answer):
        def route(exchange):
            seen.append((cursor_of(box), time.monotonic()))
            return answer or exchange.hang_up()
        return route

    script = [None, (429, {"Retry-After": 1}, ""), (503, {}, "busy\x1b[2J\n")]
    with Collector(*map(failing, script)) as server:
        result = box.portero(*FEED, server.url + "/?password=hunter2")
    assert ok(result) == "" and numbers(server.events()) == [1, 2, 3, 4, 5, 6]
    assert [cursor for cursor, _ in seen] == [0, 0, 0] and seen[2][1] - seen[1][1] > 0.99
    assert len({request.body for request in server.requests}) == 1
    for words in "answered 429", r'503 "busy\x1b[2J"', "cannot deliver", "takes events again":
        assert words in result.stderr
    assert "hunter2" not in result.stderr


def test_a_refusal_that_will_not_pass_ends_the_feed_and_names_the_fix(box):
    support_run(box)
    for status, said in [(400, "--format"), (401, "--secret NAME"), (404, "/v1/logs")]:
        with Collector((status, {}, "no")) as server:
            refused(box.portero(*FEED, server.url, "--follow"), said, 1)
        assert (len(server.requests), cursor_of(box)) == (1, 0)


def test_batches_shrink_until_the_server_takes_them(box):
    fill(box, 20)
    with Collector() as server:
        take = server.default
        server.default = (413, {}, "")
        refused(box.portero(*FEED, server.url), "a single record", 1)
        server.default = lambda e: (413, {}, "") if len(e.body) > 6000 else take(e)
        ok(box.portero(*FEED, server.url))
    assert numbers(server.events()) == list(range(1, 21))
    assert server.events()[-1]["unmapped"]["kind"] == "checkpoint"


@pytest.mark.parametrize("victim, how", [("feed", signal.SIGKILL), ("feed", signal.SIGTERM),
                                         ("sender", signal.SIGKILL)])
def test_a_batch_that_was_never_answered_is_sent_again(box, victim, how):
    support_run(box)
    done = threading.Event()
    with Collector(lambda exchange: done.wait(60) and exchange.hang_up()) as server:
        feed = box.spawn(PORTERO, *FEED, server.url, "--follow")
        wait_until(lambda: server.requests and not server.script, "the first batch")
        os.kill(feed.pid if victim == "feed" else descendants(feed.pid)[0], how)
        if victim == "feed":
            feed.communicate()  # the sender, which has its stderr, is gone too
            assert cursor_of(box) == 0
            ok(box.portero(*FEED, server.url))
        wait_for_cursor(box, 6)
        done.set()
    assert parse(server.requests[0].body.decode()) == server.events()


def test_a_follower_outlasts_an_outage_and_repeats_its_checkpoint_when_quiet(box):
    support_run(box)
    with Collector() as server:
        take, server.default = server.default, lambda exchange: exchange.hang_up()
        feed = box.spawn(PORTERO, *FEED, server.url, "--follow", "--heartbeat", "1")
        assert "trying again" in feed.stderr.readline()
        append(box, [start()])
        server.default = take
        wait_until(lambda: server.taken and len(parse(server.taken[-1])) == 1, "a heartbeat")
        feed.terminate()
        assert feed.wait() == 0
    assert numbers(server.events()) == list(range(1, 8))
    assert server.events()[-1] == server.events()[-2]


@pytest.mark.slow
def test_without_follow_it_gives_up(box):
    support_run(box)
    refused(box.portero(*FEED, f"http://127.0.0.1:{free_port()}"), "Gave up after 8 tries", 1)
    assert cursor_of(box) == 0


def test_a_login_is_sent_as_its_secret_says(box):
    support_run(box)
    basic = base64.b64encode(f"ana:{KEY}".encode()).decode()
    with Collector(tls=True) as server:
        for options, name, value in [
                ([], "Authorization", f"Bearer {KEY}"),
                (["--user", "ana"], "Authorization", f"Basic {basic}"),
                (["--header", "X-Key"], "X-Key", KEY),
                (["--command", "echo printed-key"], "Authorization", "Bearer printed-key")]:
            store_secret(box, server.authority, *options)
            flags = [server.url, "--secret", "logs", *server.flags()]
            ok(box.portero(*FEED, *flags))
            assert server.requests[-1].headers.get_all(name) == [value]
            server.script = [(400, {}, f"you sent {value}")]
            result = box.portero(*FEED[:3], "--to", *flags)
            assert "answered 400" in result.stderr and value.split()[-1] not in result.stderr


def test_a_login_goes_only_to_its_own_hosts_over_verified_tls_and_follows_no_redirect(box):
    support_run(box)
    with Collector(tls=True) as own, Collector() as other, \
            Collector(tls=True, names=["example.com"]) as misnamed:
        store_secret(box, own.authority, "--host", misnamed.authority,
                     "--host", "logs.example.com:80")

        def export(url, *flags):  # whatever is not for loopback would go to `other`
            return box.portero(*FEED, url, "--secret", "logs", *flags,
                               env={"all_proxy": other.url})

        refused(export(other.url), f"may not be sent to {other.authority}", 1)
        refused(export("http://logs.example.com"), "in the clear", 1)
        refused(export(own.url), "--cacert", 1)
        refused(export(misnamed.url, *own.flags()), "host's name", 1)
        assert own.requests == misnamed.requests == []
        own.script = [(307, {"Location": other.url}, "")]
        refused(export(own.url, *own.flags()), "no redirect is followed", 1)
        assert cursor_of(box) == 0
        ok(export(own.url, *own.flags()))
    assert other.connections == 0 and numbers(own.events()) == list(range(1, 8))


@pytest.mark.root_only
def test_the_sender_reads_the_systems_names_and_authorities_and_no_other_file(box):
    """A link among the authorities stands for a sender that was made to open another file."""
    support_run(box)
    name = ok(box.host("openssl", "x509", "-hash", "-noout", "-in", authority().path)).strip()
    unrelated = authority().certificate(["other.example.com"])
    box.write("hosts", "127.0.0.1 logs.example.com\n")
    box.write("certs/ca-certificates.crt", unrelated.read_text())
    root = box.write(f"certs/{name}.0", authority().path.read_text())
    script = 'mount --bind hosts /etc/hosts && mount --bind certs /etc/ssl/certs && exec "$@"'
    with Collector(tls=True) as server:
        def delivers(*flags, wrapper=()):
            server.taken.clear()
            feed = box.spawn("unshare", "--mount", "sh", "-ec", script, "sh", *wrapper, PORTERO,
                             *FEED[:3], "--to", f"https://logs.example.com:{server.port}", *flags)
            said = feed.stderr.readline()
            feed.kill()
            assert bool(server.taken) != ("cannot deliver" in said), said
            return bool(server.taken)

        assert delivers() and delivers("--cacert", unrelated)
        root.rename(box.state / "private")
        root.symlink_to(box.state / "private")
        assert delivers() == (landlock_version() < 1)
        assert delivers(wrapper=["/usr/bin/python3", "-c", WITHOUT_LANDLOCK])


def test_a_companys_proxy_is_used_and_sees_no_login(box):
    support_run(box)
    store_secret(box, "logs.example.com")
    with Collector((502, {}, "")) as proxy:
        feed = box.spawn(PORTERO, *FEED, "https://logs.example.com", "--secret", "logs",
                         env={"https_proxy": proxy.url})
        assert "502" in feed.stderr.readline()
        feed.kill()
    first = proxy.requests[0]
    assert (first.method, first.path) == ("CONNECT", "logs.example.com:443")
    assert KEY not in str(first.headers)


def test_a_follower_takes_a_new_value_and_ends_without_one(box):
    with Collector() as server:
        store_secret(box, server.authority)
        feed = box.spawn(PORTERO, *FEED, server.url, "--secret", "logs", "--follow")
        wait_for_cursor(box, 1)
        store_secret(box, server.authority, value="another-key")
        wait_until(lambda: server.requests[-1].headers["Authorization"] == "Bearer another-key")
        ok(box.portero("secret", "rm", "logs"))
        assert feed.wait() == 1 and "portero secret set logs" in feed.stderr.read()


def test_bad_settings_are_refused_before_anything_is_sent(box):
    box.write("empty.pem")
    box.write("damaged.pem", authority().path.read_text()[:90])
    with Collector(tls=True) as server:
        store_secret(box, server.authority, "--requests", "5/day")
        to = ["--format", "ocsf", "--to", server.url]
        for flags, said, status in [
                (["--to", server.url], "need --format", 2),
                ([*to[:3], server.authority], "must start with https://", 2),
                ([*to[:3], f"https://ana:{KEY}@{server.authority}"], "--secret", 2),
                ([*to, "--output", "x"], "not both", 2),
                ([*to[:2], "--secret", "logs"], "need --to", 2),
                ([*to, "--heartbeat", "5"], "needs --follow", 2),
                ([*to, "--follow", "--heartbeat", "9999999999999999"], "at most", 2),
                ([*to, "--secret", "../key"], "there is no secret", 1),
                ([*to, "--secret", "logs"], "has a cap", 1),
                ([*to, "--cacert", "missing.pem"], "missing.pem", 1),
                ([*to, "--cacert", "empty.pem"], "no certificate", 1),
                ([*to, "--cacert", "damaged.pem"], "--cacert", 1)]:
            result = box.portero("export", *flags)
            refused(result, said, status)
            assert KEY not in result.stderr
        assert server.requests == []
        ok(box.portero("export", *to, *server.flags(), "--secret", ""))


def test_otlp_says_when_a_server_drops_part_of_a_batch(box):
    support_run(box)
    for rejected in "0", "2":
        reply = {"partialSuccess": {"rejectedLogRecords": rejected, "errorMessage": "too old"}}
        with Collector(json.dumps(reply)) as server:
            result = box.portero("export", "--format", "otlp", "--to", server.url)
        assert ok(result) == "" and ("too old" in result.stderr) == (rejected == "2")
        assert [seen.headers["Content-Type"] for seen in server.requests] == ["application/json"]


@pytest.mark.root_only
def test_the_system_store_is_delivered_by_an_auditor_by_root_and_by_the_service_account(host):
    ok(host.start().ana.run("true"))
    service = User(host, SERVICE)
    service.env["PORTERO_HOME"] = str(host.state)
    with Collector() as server:
        store_secret(host.admin, server.authority)
        flags = [*FEED, server.url, "--secret", "logs"]
        refused(host.auditor.portero(*flags), "there is no secret", 1)
        ok(host.auditor.host(host.program, "secret", "set", "logs", "--host", server.authority,
                             input="the-auditors-own"))
        ok(host.auditor.portero(*flags))
        ok(host.admin.portero(*flags))
        ok(service.host(host.program, *flags))
    assert [seen.headers["Authorization"].split()[1] for seen in server.requests] == [
        "the-auditors-own", KEY, KEY]
    assert len(set(server.taken)) == 1
    assert server.events()[0]["actor"]["user"]["uid"] == str(host.ana.uid)
