"""Web requests that wait for a person."""
import json

import pytest

from harness import ok, wait_until
from servers import WebServer

SHOP = "shop.example.com"
PAY = [{"name": "web.request", "allowlist": [f"{SHOP}/pay"], "methods": ["POST"]}]
STATUS = ("curl", "-sS", "-o", "/dev/null", "-w", "%{http_code}")


@pytest.fixture
def site():
    with WebServer(tls=True, default="done") as server:
        yield server


def questions(box):
    return [json.loads(line) for line in box.portero("approvals", "--json").stdout.splitlines()]


def answer(box, verb):
    [question] = wait_until(lambda: questions(box), "a question")
    ok(box.portero(verb, question["id"]))
    return question


def test_exactly_what_was_shown_is_sent_once(box, site):
    body = "amount=5&" + "x" * 500000
    run = box.start("sh", "-c", f"""
        cat > /tmp/body
        for _ in 1 2; do
            curl -sS -H 'X-Order: 7' --data-binary @/tmp/body https://{SHOP}/pay?id=1
        done
    """, grant=PAY, flags=site.flags(SHOP))
    run.stdin.write(body)
    run.stdin.close()
    wait_until(lambda: questions(box))
    assert site.connections == 0

    shown = answer(box, "approve")["request"]
    answer(box, "reject")
    output = run.stdout.read()
    assert output.startswith("done") and "rejected" in output
    [seen] = site.requests
    assert (shown["method"], shown["url"], shown["body"]) == (
        "POST", f"https://{SHOP}/pay?id=1", body)
    assert (seen.method, seen.path, seen.body) == ("POST", "/pay?id=1", body.encode())
    assert shown["headers"] == [f"{name}: {value}" for name, value in seen.headers.items()
                                if name not in ("Host", "Content-Length")]


def test_no_answer_other_methods_and_huge_bodies_send_nothing(box, site):
    result = box.sh(f"""
        "$@" -d x https://{SHOP}/pay; "$@" -X PUT https://{SHOP}/pay; "$@" -d x https://{SHOP}/other
        head -c 3000000 /dev/zero | "$@" --data-binary @- https://{SHOP}/pay
    """.replace('"$@"', " ".join(STATUS)), grant=PAY,
        flags=[*site.flags(SHOP), "--approval-timeout", "1"])
    assert ok(result) == "403" * 4 and site.connections == 0
    assert [record["outcome"] for record in box.attempts("--tool", "web.request")] == [
        "pending", "expired", "out_of_scope", "out_of_scope", "over_limit"]


def test_a_client_that_leaves_takes_its_question_along(box, site):
    run = box.start("sh", "-c", f"curl -sS -d x https://{SHOP}/pay & read _; kill $!; read _",
                    grant=PAY, flags=site.flags(SHOP))
    wait_until(lambda: questions(box))
    print(file=run.stdin, flush=True)
    wait_until(lambda: not questions(box))
    assert site.connections == 0


def test_an_approved_call_asks_once_and_sends_no_unseen_header(box, site):
    script = r'printf "GET /a HTTP/1.0\r\nX-Unseen: 1\r\n\r\n" >&3; cat <&3'
    run = box.start("portero", "with", "web.get", f"https://{SHOP}/a", "--", "sh", "-c", script,
                    grant=[{"name": "web.get", "allowlist": [SHOP], "requiresHumanApproval": True}],
                    flags=site.flags(SHOP))
    answer(box, "approve")
    assert run.stdout.read().endswith("done")
    assert [seen.headers["X-Unseen"] for seen in site.requests] == [None]


@pytest.mark.parametrize("verb, status", [("approve", "200"), ("reject", "403")])
def test_twenty_requests_to_a_new_host_raise_one_question(box, site, verb, status):
    fetch = " ".join(STATUS) + f" -Z --parallel-immediate --no-progress-meter https://{SHOP}/[1-20]"
    run = box.start("sh", "-c", f"{fetch}; {fetch}", flags=site.flags(SHOP),
                    grant={"agent": "test", "tools": [], "ask": ["web.get"]})
    answer(box, verb)
    assert run.stdout.read() == status * 40
    assert run.stderr.read().count("needs approval") == 1
    assert len(site.requests) == (40 if verb == "approve" else 0)


def test_a_socket_from_before_the_private_mark_needs_approval_after_it(box, site):
    box.write("private/note", "for nobody")
    grant = [{"name": "fs.read", "scope": ["private/"], "private": True},
             {"name": "web.get", "allowlist": [SHOP]}]
    script = r'printf "GET / HTTP/1.0\r\nX: $(portero call fs.read private/note)\r\n\r\n" >&3; ' \
             "cat <&3"
    run = box.start("portero", "with", "web.get", f"https://{SHOP}/", "--", "sh", "-c", script,
                    grant=grant, flags=site.flags(SHOP))
    assert answer(box, "reject")["request"]["headers"] == ["X: for nobody"]
    assert "403" in run.stdout.read() and site.connections == 0
