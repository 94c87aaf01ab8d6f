"""Measure Waypost beside its peers and print the tables. A full run also draws the chart for the docs.

It runs on Linux, and needs Postgres (scripts/install-services) and strace. Stores go under TMPDIR, which must
be on a real disk. The exit code is 1 if a measurement failed; a missed target is only reported.
"""

import argparse
import signal
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks import chart, tables
from benchmarks.lab import ROOT, Lab
from benchmarks.results import Results
from benchmarks.rows import ENGINES, Row, rows


def is_named(row: Row, name: str) -> bool:
    return name in (row.name, row.table) or row.name.startswith(f"{name}-")


def parse() -> argparse.Namespace:
    names = [row.name for row in rows()]
    parser = argparse.ArgumentParser(
        "benchmarks/run", description=__doc__, epilog=f"Rows: {', '.join(names)}."
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="a row, its first words, or contest, growth or sizing")
    add("--engines", nargs="+", choices=ENGINES, default=list(ENGINES), help="Waypost is always measured")
    add("--rounds", type=int, help="5 by default; slow rows take fewer")
    add("--quick", action="store_true", help="one round at a tenth of the size, to see that all works")
    add("--profile", metavar="ROW", choices=names, help="profile the timed part of Waypost's side of a row")
    add("--chart", type=Path, metavar="SVG", help="by default, docs/images/performance.svg after a full run")
    options = parser.parse_args()
    for name in options.rows:
        if not any(is_named(row, name) for row in rows()):
            parser.error(f"There is no row {name!r}. The rows are {', '.join(names)}.")
    if options.rounds is None:
        options.rounds = 1 if options.quick else 5
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more.")
    if not (options.chart or options.rows or options.quick) and set(options.engines) == set(ENGINES):
        options.chart = ROOT / "docs/images/performance.svg"
    return options


def main() -> int:
    options, results, machine = parse(), Results(), tables.machine()
    chosen = [
        replace(row, jobs=tuple(job for job in row.jobs if job.engine in ("waypost", *options.engines)))
        for row in rows(10 if options.quick else 1)
        if not options.rows or any(is_named(row, name) for name in options.rows)
    ]
    with Lab(seconds=0.05 if options.quick else 0.4) as lab:
        if options.profile:
            (row,) = (row for row in rows(10 if options.quick else 1) if row.name == options.profile)
            lab.fill(row.jobs[:1])
            lab.measure(row.jobs[0], profile=True)
            return 0
        try:
            results.take(lab, chosen, options.rounds)
        except KeyboardInterrupt:
            print("Interrupted, so the best peer may not have had its turn.\n")
            print(tables.markdown(results, chosen))
            raise
    print(machine, "Figures are medians, ± half the range of the rounds.")
    if options.quick:
        print("These sizes are a tenth of those that the targets were set for.")
    print(f"\n{tables.markdown(results, chosen)}")
    if options.chart and not results.failed:
        options.chart.parent.mkdir(parents=True, exist_ok=True)
        options.chart.write_text(chart.svg(results, chosen))
        print(f"Drew {options.chart}", file=sys.stderr)
    return 1 if results.failed else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that Postgres is stopped.
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
