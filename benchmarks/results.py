"""Takes the rounds, and judges each row by its medians."""

import sys
import time
from collections import defaultdict
from statistics import median
from subprocess import SubprocessError

from benchmarks.job import Job
from benchmarks.lab import Lab
from benchmarks.rows import Row, is_rival, label

FAR_BEHIND = 1.5
"""A peer's configuration that trails the best peer by this factor is measured only once."""


class Results:
    def __init__(self) -> None:
        self.figures: dict[Job, list[dict[str, float]]] = defaultdict(list)
        self.failed: set[Job] = set()

    def take(self, lab: Lab, rows: list[Row], rounds: int) -> None:
        """A round measures every job once, and the next goes the other way, so drift favours nobody."""
        print("Filling the stores", file=sys.stderr)
        lab.fill(job for row in rows for job in row.jobs)
        for turn in range(rounds):
            due = (job for row in rows if turn < row.most_rounds for job in self._contenders(row))
            for job in list(dict.fromkeys(due))[:: -1 if turn % 2 else 1]:
                began = time.monotonic()
                try:
                    self.figures[job].append(lab.measure(job))
                    outcome = f"{time.monotonic() - began:.1f} s"
                except (SubprocessError, OSError, RuntimeError) as error:
                    self.failed.add(job)
                    outcome = f"FAILED: {error}"
                about = f"{job.work} {job.n}, {job.store}, {label(job)}"
                print(f"Round {turn + 1} of {rounds}: {about}: {outcome}", file=sys.stderr)

    def _contenders(self, row: Row) -> list[Job]:
        best = self.best_peer(row)
        return [
            job
            for job in row.jobs
            if job not in self.failed
            and not (
                best
                and self.figures[job]
                and job.engine not in ("waypost", "floor")
                and self.lead(row, best, job) > FAR_BEHIND
            )
        ]

    def values(self, row: Row, job: Job) -> list[float]:
        return [figures[row.figure] for figures in self.figures[job]]

    def median(self, row: Row, job: Job) -> float:
        return median(self.values(row, job))

    def lead(self, row: Row, job: Job, other: Job) -> float:
        """How many times better `job` did than `other`."""
        ours, theirs = self.median(row, job), self.median(row, other)
        return ours / theirs if row.figure == "rate" else theirs / ours

    def best_peer(self, row: Row) -> Job | None:
        rivals = [job for job in row.jobs if is_rival(job) and self.figures[job]]
        best = max if row.figure == "rate" else min
        return best(rivals, key=lambda job: self.median(row, job), default=None)

    def ratio(self, row: Row) -> float | None:
        """Waypost's lead over the best peer, or the larger size's cost over the smaller's."""
        ours, other = row.jobs[0], row.jobs[1] if row.grows else self.best_peer(row)
        if not (other and any(self.values(row, ours)) and any(self.values(row, other))):
            return None
        return self.lead(row, other, ours) if row.grows else self.lead(row, ours, other)

    def verdict(self, row: Row) -> str:
        """A row in which any job failed gets none: the one that failed might have been the best."""
        if self.failed.intersection(row.jobs):
            return "failed"
        ratio = self.ratio(row)
        if row.between and self.figures[row.jobs[0]]:
            met = row.between[0] <= self.median(row, row.jobs[0]) <= row.between[1]
        elif ratio and row.times:
            met = ratio >= row.times
        elif ratio and row.grows:
            met = ratio <= row.grows
        else:
            return ""
        return "met" if met else "missed"
