"""log --target, --sha256 and --uid: what they match, and that their index hides nothing."""
import csv
import hashlib
import io
import json
import os
import random
import struct

import pytest

import shared_host
from console import Console
from harness import ok
from store_kit import (RUN_A, RUN_B, TICKET, append, attempt, end, fill, key, message, record,
                       sha256, start, tables, trigger)

host, program = shared_host.host, shared_host.program
BLOCK, GROUP = 0xfd << 56, 0xfe << 56
BODY = b"name,card\n"


def reached(tool, target, *more, **fields):
    return attempt(tool, "as asked", *more, **fields) + message((10, target))


def cause(ref, *fields, run=RUN_A):
    return message((3, 1 << 62), (4, run), (5, "support"), (6, 16), (7, ref), *fields)


def started_by(uid, run):
    return record("start", run=run, start=message((3, "sh"), (4, uid)))


def seqs(box, *filters):
    return [found["seq"] for found in box.records(*filters)]


def counts(box, field, *filters):
    return {row[field]: row["count"] for row in box.records("--count-by", field, *filters)}


def test_a_file_is_found_however_either_side_spelt_it(box):
    secret = box.write("~/work/data/customers.csv", BODY)
    work = box.home / "work"
    box.write("~/work/data/customers.csv.bak")
    (work / "link").symlink_to("data/customers.csv")
    (box.project / "elsewhere").symlink_to(work / "data")
    ways = ["cat data/customers.csv", "cd data; cat ../data/./customers.csv", "cat link",
            f"cat {secret}", "portero call fs.read link"]
    for script in [*ways, "cat data/customers.csv.bak"]:
        ok(box.sh(script, cwd=work))

    def runs(typed, **options):
        found = ok(box.portero("log", "--json", "--target", typed, "--count-by", "run", **options))
        return len(found.splitlines())

    for gone in (False, True):
        for typed in (secret, "~/work/data/customers.csv", "../home/work/link", f"file://{secret}",
                      "elsewhere/customers.csv", "elsewhere/../data//customers.csv"):
            assert runs(typed) == len(ways), (typed, gone)
        assert runs("customers.csv", cwd=work / "data") == len(ways)
        assert runs("elsewhere/") == runs("~/work/data") == len(ways) + 1
        secret.unlink(missing_ok=True)
    missed = box.portero("log", "--json", "--target", "customers.csv")
    assert ok(missed) == "" and f"did you mean --target {secret}?" in missed.stderr
    assert list(counts(box, "uid")) == [str(os.getuid())]


TARGETS = [
    ("web.get", "https://example.com/"), ("web.get", "https://example.com/docs/a?q=1"),
    ("web.get", "https://example.com/docs2"), ("web.request", "http://example.com/docs"),
    ("web.get", "https://example.com:8443/docs"), ("net.connect", "example.com:443"),
    ("web.get", "https://example.com.example.net/"), ("web.get", "https://api.example.com/"),
    ("mail.send", "ana@example.org,Ben@Example.com"), ("net.connect", "unix:/run/x/db.sock"),
    ("db.query", "crm"), ("terminal.run", "git push"), ("fs.read", "/run/x y/a:b"),
    ("fs.read", "/d" * 40 + "/a"), ("fs.read", "/d" * 40 + "/b"), ("web.get", "http://[::1]:81/"),
]
MATCHES = {
    "example.com": [1, 2, 3, 4, 5, 6, 9], "EXAMPLE.com/": [1, 2, 3, 4, 5, 6, 9],
    "https://example.com": [1, 2, 3, 6], "example.com:443": [1, 2, 3, 6], "example.com:80": [4],
    "HTTPS://Example.COM:443/docs/#top": [2], "example.com/docs": [2, 4], "example.com:8443": [5],
    "https://example.com/docs/a?q=1": [2], "https://example.com/docs/a?q=2": [],
    "ben@example.com": [9], "mailto:ana@example.org": [9], "@example.org": [9], "ana": [],
    "/run/x": [10], "unix:/run/x/db.sock": [10], "crm": [11], "git": [12], "/run/x y/a": [],
    "/": [10, 13, 14, 15], "/d" * 40 + "/b": [15], "[::1]": [16], "http://[::1]:81": [16],
}


def test_a_url_a_host_an_address_or_a_folder_stands_for_what_is_within_it(box):
    append(box, [reached(*target) for target in TARGETS])
    for indexed in (False, True):
        for typed, wanted in MATCHES.items():
            assert seqs(box, "--target", typed, "--until", "now", "--since", "1d") == wanted, (
                typed, indexed)
        append(box, [end()] * 256)


@pytest.mark.parametrize("flags, said", [
    (["--sha256", "abc123"], "8 to 64"), (["--sha256", "g" * 64], "not a SHA-256"),
    (["--sha256", "a" * 65], "not a SHA-256"), (["--uid", "-1"], "number"),
    (["--uid", "no such user"], "number"), (["--target", ""], "a target is"),
    (["--target", "https://"], "host"), (["fs.read"], "unexpected argument"),
])
def test_a_filter_that_can_match_nothing_is_a_mistake(box, flags, said):
    result = box.portero("log", *flags)
    assert result.returncode == 2 and said in result.stderr


def test_an_attempt_is_found_by_what_a_later_record_says_of_it(box):
    change = message((1, "/p/copy"), (3, message((1, "file"), (4, sha256(BODY)))))
    append(box, [
        start(),
        reached("fs.read", "/p/ticket"),
        reached("web.request", "https://example.com/in", agent="sub"),
        reached("fs.read", "/etc/shadow", "forbidden", cause=trigger()),
        record("result", ref=3, result=message((6, len(BODY)), (7, sha256(BODY)))),
        cause(3, (18, trigger()), (26, 2), (27, "toolu_1")),
        cause(2, (29, sha256(TICKET))),
        cause(3, (18, trigger())),
        cause(2, (18, trigger("forged")), run=RUN_B),
        message((4, RUN_A), (6, 11), (42, message((1, change), (3, 1)))),
    ])
    ticket, body = sha256(TICKET).hex(), sha256(BODY).hex()
    for _ in "open block", "indexed":
        assert seqs(box, "--sha256", ticket, "--run", RUN_A) == [2, 3, 4]
        assert seqs(box, "--sha256", body) == seqs(box, "--sha256", body[:9].upper()) == [3, 5, 10]
        assert seqs(box, "--sha256", f"{body}  customers.csv", "--tool", "web.request") == [3]
        assert seqs(box, "--sha256", body[:8] + "0f"[body[8] == "0"]) == []
        assert seqs(box, "--source", "1.txt") == [3, 4]
        assert seqs(box, "--source", "1.txt", "--limit", "1") == [3]
        assert seqs(box, "--source", "1.txt", "--tail", "1") == [4]
        assert seqs(box, "--source", "1.txt", "--after", "3") == [4]
        assert seqs(box, "--source", "1.txt", "--kind", "cause") == [6, 8]
        assert seqs(box, "--source", "1.txt", "--agent", "sub") == [3]
        assert seqs(box, "--source", "forged") == [9]
        assert seqs(box, "--target", "/p") == [2, 10]
        assert box.records("--sha256", ticket)[0]["sha256"] == ticket
        assert counts(box, "source") == {"tickets/1.txt": 2}
        assert counts(box, "source", "--outcome", "allowed") == {"tickets/1.txt": 1}
        assert counts(box, "tool", "--source", "1.txt") == {"web.request": 1, "fs.read": 1}
        assert counts(box, "run", "--sha256", body) == {RUN_A: 2}
        append(box, [end(run="other")] * 256)

    rows = list(csv.DictReader(io.StringIO(ok(box.portero("log", "--csv", "--limit", "7")))))
    assert (rows[4]["sent_sha256"], rows[5]["tool_call"], rows[6]["sha256"]) == (
        body, "toolu_1", ticket)
    assert f"sent 10 bytes, sha256 {body[:16]}" in ok(box.portero("log", "--limit", "5"))

    console = Console(box)
    for query, wanted in [(f"sha256={ticket}&order=newest&before=4&limit=1", [3]),
                          ("target=example.com&uid=1000", [3]), ("uid=1", [])]:
        assert [r["seq"] for r in console.ok(f"/api/records?{query}")["records"]] == wanted
    traced = console.ok("/api/records/3/trace")
    assert traced["record"]["tool_call"] == "toolu_1" and traced["triggers"][0]["offset"] == 6
    assert [r["seq"] for r in traced["related"] if r["kind"] == "attempt"] == [3, 4]

    follower = box.spawn(console.process.args[0], "log", "--json", "--follow", "--source", "1.txt")
    assert [json.loads(follower.stdout.readline())["seq"] for _ in range(2)] == [3, 4]
    append(box, [cause(2, (18, trigger()))])
    assert json.loads(follower.stdout.readline())["seq"] == 2


def random_records(rng, owners, count):
    """Runs of several users, side by side."""
    records = []
    for _ in range(count):
        if not owners or rng.random() < 0.01:
            run = f"{rng.getrandbits(64):016x}"
            owners[run] = rng.choice([0, 7, 7, 4000000000])
            records.append(started_by(owners[run], run))
        else:
            number = int(rng.paretovariate(0.5))
            records.append(reached("fs.read", f"/w/{number % 5}/{number}",
                                   run=rng.choice(list(owners)[-4:]))
                           + message((29, sha256(b"%d" % number))))
    return records


def drop_lists(box, first_block):
    """Leaves those blocks as a release without this index writes them."""
    with tables(box) as store:
        for name in list(store["nodes"].iternext(values=False)):
            if key(BLOCK + first_block) <= name < key(0xff << 56):
                store.delete("nodes", name)


def test_the_index_agrees_with_a_scan_whichever_release_filled_a_block(box):
    rng, owners = random.Random(15), {}
    append(box, random_records(rng, owners, 600))
    drop_lists(box, 0)
    append(box, random_records(rng, owners, 600))
    append(box, random_records(rng, owners, 600))
    drop_lists(box, 5)
    append(box, random_records(rng, owners, 600))
    everything = box.records()

    def check(matches, *filters):
        wanted = [found["seq"] for found in everything if matches(found)]
        assert seqs(box, *filters) == wanted, filters
        assert seqs(box, *filters, "--tail", "7") == wanted[-7:], filters
        assert seqs(box, *filters, "--store", box.state, "--limit", "9") == wanted[:9], filters

    for uid in (0, 7, 4000000000, 8):
        check(lambda found: owners[found["run"]] == uid, "--uid", str(uid))
    check(lambda found: found.get("target", "").startswith("/w/3/"), "--target", "/w/3")
    for chosen in rng.sample([found for found in everything if "target" in found], 5):
        check(lambda found: found.get("target") == chosen["target"], "--target", chosen["target"])
        check(lambda found: found.get("sha256") == chosen["sha256"] and owners[found["run"]] == 7,
              "--sha256", chosen["sha256"], "--uid", "7")
    assert seqs(box, "--uid", "root") == seqs(box, "--uid", "0")
    ok(box.portero("verify"))


def test_a_group_is_searched_verified_and_pruned(box):
    append(box, [started_by(7, RUN_A), reached("fs.read", "/rare")])
    fill(box, 65000)
    late = append(box, [reached("fs.read", "/rare")])
    fill(box, 1000)
    note = "/home/user/project/tickets/40/note-5.txt"
    content = hashlib.sha256(b"40-0").hexdigest()
    assert seqs(box, "--target", "/rare") == seqs(box, "--uid", "7")[1:] == [2, late]
    assert seqs(box, "--target", "/rare", "--tail", "2") == [2, late]
    assert seqs(box, "--target", note) == [40008]
    assert len(seqs(box, "--sha256", content)) == 99
    ok(box.portero("verify"))

    def moved(keys):
        return b"".join(struct.pack(">I", n & ~0xff | 9) for n, in struct.iter_unpack(">I", keys))

    for name, change in [(BLOCK, moved), (BLOCK + 3, lambda keys: keys[4:]), (GROUP, moved),
                         (BLOCK + 1, lambda keys: keys + bytes(4))]:
        with tables(box) as store:
            whole = store["nodes"].get(key(name))
            store["nodes"].put(key(name), change(whole))
        assert "an index hides" in box.portero("verify").stderr
        with tables(box) as store:
            store["nodes"].put(key(name), whole)

    ok(box.portero("prune", "--max-size", "12M"))
    assert seqs(box, "--target", "/rare") == [late] and seqs(box, "--uid", "7") == []
    ok(box.portero("verify"))
    with tables(box) as store:
        assert store["nodes"].get(key(BLOCK)) is None


@pytest.mark.root_only
def test_under_the_daemon_a_filter_shows_nobody_elses_records(host):
    ana, ben, auditor = host.start().ana, host.ben, host.auditor
    for user in (ana, ben, ana):
        user.write("copy", "")
        ok(user.sh("printf 'name,card\\n' > copy"))
    both = ["--sha256", sha256(BODY).hex(), "--kind", "changes"]
    assert len(auditor.records(*both)) == 3 and len(ben.records(*both)) == 1
    assert auditor.records("--uid", str(ana.uid)) == ana.records()
    hers = ["--target", ana.project / "copy"]
    assert ben.records("--uid", str(ana.uid)) == ben.records(*hers) == []
    assert ana.records("--target", "copy") == auditor.records(*hers) != []

    bundle = ok(ana.portero("export", "--target", "copy"))
    assert "of 2 runs" in ok(ana.host(host.program, "verify", "-", input=bundle))
    assert ana.portero("export", "last", ben.runs()[0]["run"]).returncode == 1
