"""Runs each bench_AREA.py in a scratch folder of its own, and prints its rows."""
from __future__ import annotations

import argparse
import importlib
import os
import tempfile
import time
from pathlib import Path

from common import Bench, Row


def show(row: Row) -> None:
    target = ""
    if row.at_most is not None or row.at_least is not None:
        bound = f"at most {row.at_most}" if row.at_most is not None else f"at least {row.at_least}"
        target = f"  [{bound}: {'MISSED' if row.missed else 'met'}]"
    print(
        f"  {row.work:<52} {row.ratio:7.2f} x {row.floor_name} "
        f"({row.ours:.5g} / {row.floor:.5g} {row.unit}){target}",
        flush=True,
    )


def main() -> None:
    areas = sorted(path.stem[len("bench_") :] for path in Path(__file__).parent.glob("bench_*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("areas", nargs="*", help=f"any of {', '.join(areas)}; all by default")
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it works")
    parser.add_argument("--rounds", type=int, default=0, metavar="N",
                        help="at least N of each measure, for steadier ratios")
    options = parser.parse_intermixed_args()

    print(f"uid {os.getuid()}, {os.cpu_count()} cores, Linux {os.uname().release}")
    for area in options.areas or areas:
        print(area)
        began = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="portero-bench-", dir="/var/tmp") as scratch:
            bench = Bench(options.build.resolve(), Path(scratch), options.quick, options.rounds)
            for row in importlib.import_module(f"bench_{area}").rows(bench):
                show(row)
        print(f"  ({time.monotonic() - began:.0f} s)")


if __name__ == "__main__":
    main()
