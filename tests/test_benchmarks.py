"""Waypost's side of every benchmark, at a tiny size. Each measurement checks its own run's result."""

import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import chart, probe, tables
from benchmarks.job import Job
from benchmarks.lab import Lab
from benchmarks.results import Results
from benchmarks.rows import rows

ROWS = {row.name: row for row in rows(shrink=10_000)}


class InProcess(Lab):
    def execute(self, job, profile=False):
        return probe.perform(job)

    def settle(self):
        pass


def test_every_row_is_measured(postgres):
    ours = [
        replace(row, jobs=tuple(job for job in row.jobs if job.engine == "waypost"))
        for row in ROWS.values()
        if row.name not in ("fsyncs", "streams")  # One is chain-sqlite under strace; one has no small size.
    ]
    results = Results()
    with InProcess(seconds=0) as lab:
        lab.postgres = postgres
        results.take(lab, ours, rounds=1)
    assert not results.failed
    assert results.median(ROWS["bytes"], ROWS["bytes"].jobs[0]) > 2 * 1024 / 1e6
    printed = tables.markdown(results, ours)
    assert [row.name for row in ours if f"| {row.title} |" not in printed] == []


def test_a_wrong_result_is_not_timed(monkeypatch):
    monkeypatch.setattr("benchmarks.engines.waypost.output_of", lambda run: run.output - 1)
    with pytest.raises(AssertionError, match="The work was not done"):
        probe.perform(Job("contest.chain", 3, "memory"))


@pytest.mark.parametrize(
    ("name", "ours", "peer", "others", "verdict"),
    [
        ("chain-sqlite", 1, 2, 0.1, "met"),
        ("chain-sqlite", 1, 1.9, 0.1, "missed"),
        ("many-sqlite", 1500, 100, 9000, "met"),
        ("many-sqlite", 100, 1500, 9000, "missed"),
    ],
)
def test_only_durable_peers_set_the_bar(name, ours, peer, others, verdict):
    row, results = ROWS[name], Results()
    for job in row.jobs:
        value = {"waypost": ours, "langgraph": peer, "dbos": peer}.get(job.engine, others)
        results.figures[job].append({row.figure: value})
    assert results.verdict(row) == verdict
    assert {row.title, "Waypost", "LangGraph"} <= set(
        ElementTree.fromstring(chart.svg(results, [row])).itertext()
    )
