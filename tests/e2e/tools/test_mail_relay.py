"""mail.send against real mail servers."""
import pytest

from harness import ok, wait_until
from mail_relays import HOST, Exim, OpenSmtpd
from mail_server import PASSWORD, start
from person import answer, ending, say


@pytest.fixture
def relay(box, request):
    made = request.param(box)
    yield made
    made.close()


def send(box, relay, scheme="smtps", sender="help@example.com", password=PASSWORD, call=start,
         **fields):
    ok(box.portero("secret", "set", "smtp", "--host", f"{HOST}:587", "--user", "help@example.com",
                   "--env", "SMTP_PASSWORD", input=password))
    grant = [{"name": "mail.send", "from": sender, "secret": "smtp",
              "smtp": f"{scheme}://{HOST}:587"}]
    agent = call(box, grant, **fields, flags=[
        "--cacert", relay.cacert, "--connect-to", f"::127.0.0.1:{relay.ports[scheme]}"])
    answer(box, agent)
    return agent


@pytest.mark.parametrize("relay, scheme", [(OpenSmtpd, "smtps"), (Exim, "smtp"), (Exim, "smtps")],
                         indirect=["relay"])
@pytest.mark.parametrize("sender, hello", [("help@example.com", "example.com"),
                                           ("portero@localhost", "[127.0.0.1]")])
def test_a_real_relay_delivers_what_was_approved(box, relay, scheme, sender, hello):
    subject, body = "Mañana " * 20, "Hola,\n.\nFrom here \n" + "ñ" * 2000 + "\n"
    status, _, errors = ending(send(box, relay, scheme, sender, subject=subject, body=body,
                                    to="ana@example.com,luis@example.com"))
    assert status == 0, errors
    log = relay.log.read_text()
    assert f"EHLO {hello}\n" in log and "RCPT TO:<luis@example.com>" in log
    for mail in wait_until(relay.kept, "the message"):
        assert (mail["Subject"], mail.get_content(), mail["From"]) == (subject, body, sender)
        assert mail["To"] == "ana@example.com, luis@example.com" and not mail.defects


@pytest.mark.parametrize("relay", [OpenSmtpd], indirect=True)
def test_the_session_ends_with_quit(box, relay):
    agent = send(box, relay, call=lambda box, grant, flags: box.start(
        "sh", "-c", "portero call mail.send ana@example.com Empty </dev/null; read _",
        grant=grant, flags=flags))
    relay.wait_for("<<< QUIT")
    say(agent)
    assert ending(agent)[0] == 0 and relay.kept()[0]["Subject"] == "Empty"


@pytest.mark.parametrize("relay, flaw, words", [
    (OpenSmtpd, {"to": "ana@example.com,nobody@example.com"}, "<nobody@example.com>"),
    (Exim, {"to": "ana@example.com,nobody@example.com"}, "550 Invalid recipient"),
    (OpenSmtpd, {"body": "long\n" * 25000}, "Message too big"),
    (Exim, {"body": "long\n" * 25000}, "552 Message size exceeds"),
    (Exim, {"password": "made-up-wrong-password"}, "535"),
], indirect=["relay"])
def test_a_real_relays_refusal_is_passed_on(box, relay, flaw, words):
    status, _, errors = ending(send(box, relay, **flaw))
    assert status != 0 and "was not sent" in errors and words in errors
    assert relay.kept() == []
