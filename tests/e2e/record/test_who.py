"""Records, events, approvals and runs say who, and under which profile."""
import json
import os
import pwd

from harness import VERIFIER, ok
from person import ending, next_question

UID = os.getuid()
NAME = next((each.pw_name for each in pwd.getpwall() if each.pw_uid == UID), str(UID))
VALUE = "made-up-value-0123456789"


def set_secret(box, *flags):
    return box.portero("secret", "set", "api", *flags, input=VALUE)


def test_the_requester_and_the_profile_are_shown(box):
    box.write("~/.config/portero/profiles/mail.json", '{"tools": [{"name": "mail.send"}]}')
    agent = box.start("sh", "-c", "portero call mail.send ana@example.com Hello </dev/null",
                      flags=["--profile", "default", "--profile", "mail"])
    who = {"requester": NAME, "uid": UID, "profile": "default,mail"}
    question = next_question(box, agent)
    assert who.items() <= question.items()
    assert f"requester  | {NAME}\n  profile    | default,mail" in ok(box.portero("approvals"))
    ok(box.portero("reject", "--reason", "no", question["id"]))
    ending(agent)

    assert who.items() <= json.loads(ok(box.portero("runs", "--json"))).items()
    assert ok(box.portero("runs")).splitlines()[1].split()[7:9] == [NAME, "default,mail"]
    assert ok(box.portero("runs", "--csv")).endswith(f',{NAME},"default,mail"\n')
    *events, _ = map(json.loads, ok(box.portero("export", "--format", "ocsf")).splitlines())
    assert [(each["actor"]["user"], each["unmapped"]["profile"]) for each in events] == [
        ({"name": NAME, "uid": str(UID)}, "default,mail")] * len(box.records())
    bundle = ok(box.portero("export"))
    ok(box.portero("verify", "-", input=bundle))
    ok(box.host(VERIFIER, ok(box.portero("key")).strip(), input=bundle))


def test_changes_to_secrets_are_signed_records_without_the_value(box):
    ok(set_secret(box, "--host", "api.example.com", "--requests", "5/day"))
    ok(set_secret(box, "--host", "*.example.com", "--command", f"echo {VALUE}"))
    assert set_secret(box, "--host", "not a host").returncode
    ok(box.portero("secret", "rm", "api"))
    assert [(each["kind"], each["op"], each["arg"], each.get("target"), each["requester"])
            for each in box.records("--uid", str(UID))] == [
        ("secret", "add", "api", "api.example.com, requests 5/day", NAME),
        ("secret", "replace", "api", "*.example.com, from a command", NAME),
        ("secret", "remove", "api", None, NAME)]
    assert VALUE.encode() not in (box.state / "store/data.mdb").read_bytes()
    assert len(ok(box.portero("runs")).splitlines()) == 1
    ok(box.portero("verify"))


def test_without_a_store_a_secret_can_be_removed_and_not_set(box):
    ok(set_secret(box, "--host", "api.example.com"))
    (box.state / "store/data.mdb").write_bytes(b"damaged" * 4096)
    assert "nothing was changed" in set_secret(box, "--host", "other.example.com").stderr
    assert "api.example.com" in ok(box.portero("secret", "list"))
    removed = box.portero("secret", "rm", "api")
    assert removed.returncode == 1 and "could not be recorded" in removed.stderr
    assert ok(box.portero("secret", "list")) == ""
