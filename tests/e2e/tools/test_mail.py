"""mail.send, into the outbox and to a real SMTP server."""
import email
import email.policy
import hashlib
import os
import re
import resource
import signal
import threading

import pytest

from harness import PORTERO, descendants, name_of, ok, wait_until
from kernels import WITHOUT_LANDLOCK, landlock_version
from mail_server import PASSWORD, Server, start
from person import answer, ending, next_question, outbox, outcomes, waiting
from servers import StreamServer
from stalls import role

SUPPORT = {
    "agent": "asistente-soporte",
    "tools": [
        {"name": "fs.read", "scope": ["tickets/"]},
        {"name": "web.get", "allowlist": ["docs.ejemplo.com"]},
        {"name": "mail.send", "requiresHumanApproval": True},
    ],
    "never": ["secrets.read", "grants.modify"],
}
SUBJECT = "Tu pedido llegará mañana =?utf-8?q?x?= " + "é" * 60
BODY = "Hola,\n.\nQUIT\n\nBcc: eve@example.com \n" + "ñ" * 600 + "\n"


def parse(raw):
    return email.message_from_bytes(raw, policy=email.policy.default)


def test_mail_waits_and_is_sent_once_as_it_was_shown(box):
    box.write("tickets/1.txt")
    agent = start(box, SUPPORT, "ana@example.com, luis@example.com", SUBJECT, BODY)
    request = next_question(box, agent)["request"]
    assert request["to"] == ["ana@example.com", "luis@example.com"]
    assert (request["subject"], request["body"]) == (SUBJECT, BODY) and not outbox(box)
    answer(box, agent)
    assert ending(agent)[0] == 0
    (path,) = outbox(box)
    mail = parse(path.read_bytes())
    assert (mail["Subject"], mail.get_content()) == (SUBJECT, BODY)
    assert mail["To"] == "ana@example.com, luis@example.com" and not mail.defects
    [result] = [record for record in box.records() if "sent_bytes" in record]
    assert (result["sent_bytes"], result["sent_sha256"]) == (
        len(BODY.encode()), hashlib.sha256(BODY.encode()).hexdigest())


def test_the_outbox_is_synced_off_the_brokers_loop(box):
    ok(box.run("true"))  # or the recorder would also sync a new store
    grant = box.write("~/grant.json", '{"agent": "a", "tools": [{"name": "mail.send"}]}')
    trace = box.root / "trace"
    agent = box.spawn("strace", "-f", "--seccomp-bpf", "-o", trace, "-e", "trace=fsync,fdatasync",
                      PORTERO, "run", "--grant", grant, "--", "sh", "-c",
                      "portero call mail.send ana@example.com Hello </dev/null")
    (request,) = wait_until(lambda: waiting(box))
    broker, recorder = (str(role(agent, name)) for name in ("broker", "recorder"))
    ok(box.portero("approve", request["id"]))
    assert agent.wait() == 0 and len(outbox(box)) == 1
    calls = re.findall(r"^(\d+) +(f\w*sync)\(", trace.read_text(), re.MULTILINE)
    assert broker not in dict(calls) and calls.count((recorder, "fsync")) == 2
    assert calls[-1] == (recorder, "fdatasync")


@pytest.mark.parametrize("kernel", [[], ["python3", "-c", WITHOUT_LANDLOCK]],
                         ids=["as it is", "without Landlock"])
def test_landlock_keeps_the_broker_from_a_folder_that_it_was_not_given(box, kernel):
    """An outbox that is made anew is such a folder, though its name and owner are the same."""
    grant = box.write("~/grant.json", '{"agent": "a", "tools": [{"name": "mail.send"}]}')
    confined = not kernel and landlock_version() >= 2
    agent = box.spawn(*kernel, PORTERO, "run", "--grant", grant, "--", "sh", "-c",
                      "portero call mail.send ana@example.com Hello </dev/null")
    (request,) = wait_until(lambda: waiting(box))
    (box.state / "outbox").rename(box.state / "earlier")
    ok(box.portero("approve", request["id"]))
    _, err = agent.communicate()
    assert len(outbox(box)) == (not confined)
    assert ("replaced during this run; start the run again" in err) == confined


def test_rejected_mail_is_never_sent(box):
    box.write("tickets/1.txt")
    agent = start(box, SUPPORT)
    answer(box, agent, "reject")
    assert ending(agent)[0] == 77 and not outbox(box)
    assert box.acta()[-1]["outcome"] == "rechazado"


def test_each_message_needs_its_own_approval(box):
    send = "portero call mail.send ana@example.com Same </dev/null"
    agent = box.start("sh", "-c", f"{send} & {send}; wait", grant=[{"name": "mail.send"}])
    wait_until(lambda: len(waiting(box)) == 2, "two requests")
    answer(box, agent), answer(box, agent, "reject")
    ending(agent)
    assert len(outbox(box)) == 1


@pytest.mark.parametrize("fields, outcome", [
    ({"subject": "Hi\r\nBcc: eve@example.org"}, "invalid"),
    ({"to": "ana@example.com\nBcc: eve@example.org"}, "invalid"),
    ({"body": "caf\udce9"}, "invalid"),
    ({"to": "ana@example.com,eve@example.org"}, "out_of_scope"),
    ({"body": "key: gh" + "p_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"}, "forbidden"),
])
def test_what_must_not_leave_is_refused_without_a_question(box, fields, outcome):
    agent = start(box, [{"name": "mail.send", "to": ["*@example.com"]}], **fields)
    assert ending(agent)[0] == 77 and outcomes(box, "mail.send") == [outcome]


def store_password(box, host="mail.example.com:587"):
    ok(box.portero("secret", "set", "smtp", "--host", host, "--env", "SMTP_PASSWORD",
                   input=PASSWORD))


@pytest.mark.parametrize("tls", ["starttls", "smtps"])
def test_smtp_delivers_over_tls_with_a_login_that_nobody_sees(box, tls):
    store_password(box)
    with Server(tls) as server:
        status, out, err = server.send(box, entry={"secret": "smtp"}, subject=SUBJECT, body=BODY,
                                       to="ana@example.com,luis@example.com")
    assert status == 0, err
    (envelope,) = server.mails
    assert envelope.mail_from == "help@example.com"
    assert envelope.rcpt_tos == ["ana@example.com", "luis@example.com"]
    mail = parse(envelope.content)
    assert (mail["Subject"], mail.get_content().replace("\r\n", "\n")) == (SUBJECT, BODY)
    assert server.logins == [("help@example.com", PASSWORD)] and not outbox(box)
    assert PASSWORD not in out + err + str(box.records())


@pytest.mark.parametrize("flaw", [{"tls": "none"}, {"names": ("other.example.com",)}])
def test_smtp_sends_nothing_without_verified_tls(box, flaw):
    store_password(box)
    with Server(**flaw) as server:
        status, _, err = server.send(box, entry={"secret": "smtp"})
    assert status != 0 and "was not sent" in err
    assert not server.mails and not server.logins


def test_a_login_goes_only_to_the_secrets_own_host(box):
    store_password(box, "other.example.com:587")
    with Server() as server:
        assert ending(server.start(box, entry={"secret": "smtp"}))[0] in (77, 125)
    assert not server.logins


def test_one_refused_recipient_stops_the_mail(box):
    with Server() as server:
        status, _, err = server.send(box, to="ana@example.com,nobody@example.com")
    assert status != 0 and "550" in err and not server.mails


def test_an_unconfirmed_mail_is_not_tried_again(box):
    with Server(after_data=lambda smtp: smtp.transport.abort()) as server:
        status, _, err = server.send(box)
    assert status != 0 and "may or may not" in err and len(server.mails) == 1
    assert "may or may not" in str([r for r in box.records() if r["kind"] == "result"])


def test_one_approval_sends_one_message_across_a_crash(box):
    arrived, crashed = threading.Event(), threading.Event()
    with Server(after_data=lambda smtp: (arrived.set(), crashed.wait(60))) as server:
        agent = server.start(box)
        question = next_question(box, agent)
        broker = int(ok(box.host("pgrep", "-P", str(agent.pid), "-x", "portero-broker")))
        ok(box.portero("approve", question["id"]))
        assert arrived.wait(60)
        os.kill(broker, signal.SIGKILL)
        crashed.set()
        ending(agent)
        assert outcomes(box, "mail.send") == ["pending", "approved"]
        again = server.start(box)
        assert next_question(box, again)["id"] != question["id"]
        assert box.portero("approve", question["id"]).returncode == 1
        answer(box, again, "reject")
        ending(again)
    assert len(server.mails) == 1


def test_the_largest_body_is_shown_and_sent_whole(box):
    body = ("ñ" * 511 + ".\n") * 1024
    box.write("body", body)
    send = "portero call mail.send ana@example.com Large"
    agent = box.start("sh", "-c", f"(cat body; echo) | {send}; echo $?; {send} <body >&2",
                      grant=[{"name": "mail.send"}, {"name": "fs.read", "scope": ["body"]}])
    assert answer(box, agent)["request"]["body"] == body
    assert ending(agent)[:2] == (0, "77\n")
    assert parse(outbox(box)[0].read_bytes()).get_content() == body


def test_a_server_that_never_stops_talking_is_left(box):
    def serve(connection):
        while True:
            connection.sendall(b"220-" + b"x" * 400 + b"\r\n")

    with StreamServer(serve) as server:
        agent = start(box, [{"name": "mail.send", "smtp": f"smtp://localhost:{server.port}"}])
        answer(box, agent)
        status, _, err = ending(agent)
    assert status != 0 and "was not sent" in err and "passed 256 KiB" in err


def test_at_most_32_mails_are_on_their_way(box):
    send, done = "portero call mail.send ana@example.com Hello </dev/null", threading.Event()
    with StreamServer(lambda connection: done.wait(60)) as silent:
        agent = box.start("sh", "-c", f"for _ in $(seq 33); do {send} 2>&1 & done; wait; {send}",
                          grant=[{"name": "mail.send", "smtp": f"smtp://localhost:{silent.port}"}])
        wait_until(lambda: len(waiting(box)) == 33, "every request")
        for question in waiting(box):
            ok(box.portero("approve", question["id"]))
        assert "32 others" in next(line for line in agent.stdout if "was not sent" in line)
        wait_until(lambda: silent.connections == 32, "the others")
        done.set()
        answer(box, agent)
        ending(agent)
    assert silent.connections == 33


def test_a_mail_that_cannot_be_written_leaves_nothing_in_the_outbox(box):
    box.write("body", "ñ" * 500000)  # 3 MB once encoded
    send = "portero call mail.send ana@example.com"
    agent = box.start("sh", "-c", f"{send} Large <body; {send} Small </dev/null",
                      grant=[{"name": "mail.send"}, {"name": "fs.read", "scope": ["body"]}])
    next_question(box, agent)
    for pid in descendants(agent.pid):
        if name_of(pid) == "portero-launche":  # whose limit the worker inherits
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    answer(box, agent), answer(box, agent)
    status, _, err = ending(agent)
    assert status == 0 and "was not sent: outbox: File too large" in err
    assert [parse(path.read_bytes())["Subject"] for path in box.state.glob("outbox/*/*")] == [
        "Small"]
