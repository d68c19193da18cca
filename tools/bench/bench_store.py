"""The store: a commit against a bare one, queries and the console as it grows, and verify."""
from __future__ import annotations

import hashlib
import http.client
import itertools
import json
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from common import Bench, Command, Row

SMALL, LARGE, LARGE_IF_QUICK = 50_000, 5_000_000, 100_000
# Importing takes SQLite minutes, so it gets only the first 1,000,000 records, which favours it.
SQLITE_UNTIL = "2023-11-26T12:00:00Z"
FIRST_SECOND, DAY = 1_700_000_000, 86_400  # store-bench makes up a record a second from then on
RUN = "daa66d2c7ddf743f"  # the third run that store-bench makes up
CHART = "30 days of refusals"
FOLDER = "/home/user/project/tickets/31"
CONTENT = hashlib.sha256(b"31-5").hexdigest()

# Each finds the same 100 rows in either store: the flags of `portero log`, and the same in SQL.
QUERIES = {
    "run": (f"--run {RUN}", f"run = '{RUN}'"),
    "source": ("--source inbox/3.eml", "source = 'inbox/3.eml'"),
    "outcome": ("--outcome out_of_scope", "outcome = 'out_of_scope'"),
    "time": (
        "--since 2023-11-15T06:00:00Z --until 2023-11-15T06:01:39Z",
        "time >= '2023-11-15T06:00:00' and time < '2023-11-15T06:01:40'",
    ),
    "arg": ("--arg tickets/31/note-2", "instr(arg, 'tickets/31/note-2')"),
    "target": (f"--target {FOLDER}", f"target >= '{FOLDER}/' and target < '{FOLDER}0'"),
    "sha256": (f"--sha256 {CONTENT}", f"sha256 = '{CONTENT}'"),
    "uid": ("--uid 1039", "uid = 1039"),
}


def store_bench(bench: Bench, action: str, folder: Path, count: int) -> float:
    """Milliseconds for each of `count`."""
    program = bench.build / "bench" / "store-bench"
    return float(bench.output([program, action, folder, str(count)])) * 1000


def copy_to_sqlite(bench: Bench, store: Path, database: Path) -> None:
    table = database.with_suffix(".csv")
    with table.open("w") as out:
        subprocess.run([bench.portero, "log", "--csv", "--until", SQLITE_UNTIL, "--store", store],
                       stdout=out, check=True)
    with table.open() as written:
        columns = written.readline().strip().replace("seq", "seq integer primary key")
    indexes = [f"create index by_{name} on records({name})" for name in QUERIES if name != "arg"]
    bench.output(["sqlite3", database, "pragma journal_mode = off",
                  f"create table records({columns})",
                  f".import --csv --skip 1 '{table}' records",
                  "alter table records add uid as (1000 + (seq - 1) / 1000 % 40)", *indexes])
    table.unlink()


def query_rows(bench: Bench, small: Path, large: Path, size: str) -> Iterator[Row]:
    database = large.with_suffix(".sqlite")
    copy_to_sqlite(bench, large, database)
    for name, (flags, condition) in QUERIES.items():
        log: Command = [bench.portero, "log", "--json", "--limit", "100", *flags.split(), "--store"]
        select = f"select * from records where {condition} limit 100"
        commands: dict[str, Command] = {
            "small": [*log, small],
            "large": [*log, large],
            "sqlite": ["sqlite3", "-json", database, select],
        }
        for command in commands.values():
            if bench.output(command).count("\n") != 100:
                raise RuntimeError(f"{command} did not print 100 rows")
        took = bench.medians(
            {side: partial(bench.milliseconds, argv) for side, argv in commands.items()}, 21
        )
        work = f"100 rows by {name}, of {size}"
        yield Row(work, took["large"], took["small"], f"the same of {SMALL:,}", at_most=2)
        yield Row(work, took["large"], took["sqlite"], "the sqlite3 shell", at_most=1)


@contextmanager
def console_of(bench: Bench, store: Path) -> Iterator[Callable[[list[str]], float]]:
    """Serves a store, and yields what times a page's calls, in milliseconds."""
    def timed(paths: list[str]) -> float:
        began = time.perf_counter()
        for path in paths:
            connection = http.client.HTTPConnection(address)
            connection.request("GET", f"/api/{path}", headers={"Authorization": f"Bearer {token}"})
            with connection.getresponse() as answer:
                body = answer.read()
            if answer.status != 200:
                raise RuntimeError(f"{path}: {json.loads(body)['error']}")
        return (time.perf_counter() - began) * 1000

    serve: Command = [bench.portero, "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(serve, env={**bench.env, "PORTERO_HOME": str(store)}, text=True,
                          stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            address = server.stdout.readline().split("/")[2]
            token = (store / "token").read_text().strip()
            yield timed
        finally:
            server.terminate()


def console_pages(count: int, shift: int = 0) -> dict[str, list[str]]:
    """The calls that each page makes. The chart ends with the store's last record, and the
    server remembers most of it from the round that warms up."""
    search = "records?order=newest&limit=50&fates"
    searches = {name: "&".join(flags.replace(" ", "=").lstrip("-").split("=--"))
                for name, (flags, _) in QUERIES.items()}
    since = FIRST_SECOND + count - 30 * DAY + shift
    return {
        **{f"a search by {name}": [f"{search}&{query}"] for name, query in searches.items()},
        "a search that finds nothing": [f"{search}&arg=absent"],
        "a run's page": [f"runs?run={RUN}", f"records?run={RUN}&limit=200&fates&folded",
                         "records/2051/trace"],
        "the list of runs": ["status", "runs?limit=20"],
        CHART: [f"refusals?since=@{since}&step={DAY}&steps=30"],
        "30 days of spending": ["spend", "spend/days"],
    }


def console_rows(bench: Bench, small: Path, large: Path, count: int) -> Iterator[Row]:
    for store in small, large:
        subprocess.run([bench.portero, "secret", "set", "model", "--host", "api.example.com",
                        "--api", "anthropic", "--price", "m=1,5"], input=b"made-up-0123456789",
                       env={**bench.env, "PORTERO_HOME": str(store)}, capture_output=True,
                       check=True)
    with console_of(bench, small) as of_small, console_of(bench, large) as of_large:
        for name, paths in console_pages(count).items():
            took = bench.medians({"small": partial(of_small, console_pages(SMALL)[name]),
                                  "large": partial(of_large, paths)}, 15)
            yield Row(f"console: {name}, of {count:,}", took["large"], took["small"],
                      f"the same of {SMALL:,}", at_most=2)
        shifts = itertools.count(1)  # spans that the server has not seen
        took = bench.medians({
            "small": lambda: of_small(console_pages(SMALL, next(shifts))[CHART]),
            "large": lambda: of_large(console_pages(count, next(shifts))[CHART]),
        }, 15)
        yield Row(f"console: {CHART}, the first time, of {count:,}", took["large"], took["small"],
                  f"the same of {SMALL:,}")


def verify_row(bench: Bench, large: Path, size: str) -> Row:
    took = bench.medians({
        "verify": partial(bench.milliseconds, [bench.portero, "verify", "--store", large]),
        "hash": partial(bench.milliseconds, ["sha256sum", large / "store" / "data.mdb"]),
    }, 3, warm_up=False)
    return Row(f"verify {size} records", took["verify"], took["hash"], "sha256sum", at_most=3)


def commit_row(bench: Bench, large: Path, size: str) -> Row:
    took = bench.medians({
        "ours": partial(store_bench, bench, "append", large, 256),
        "bare": partial(store_bench, bench, "commit", large.with_name("bare"), 256),
    }, 9)
    work = f"one signed record on top of {size}"
    return Row(work, took["ours"], took["bare"], "one synced LMDB commit", at_most=2)


def rows(bench: Bench) -> Iterator[Row]:
    folder = bench.folder("stores")
    small, large = folder / "small", folder / "large"
    count = LARGE_IF_QUICK if bench.quick else LARGE
    try:
        store_bench(bench, "fill", small, SMALL)
        store_bench(bench, "fill", large, count)
        yield from query_rows(bench, small, large, f"{count:,}")
        yield from console_rows(bench, small, large, count)
        yield verify_row(bench, large, f"{count:,}")
        yield commit_row(bench, large, f"{count:,}")
    finally:
        shutil.rmtree(folder)
