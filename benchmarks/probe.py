"""The process that takes one measurement: `python -m benchmarks.probe JOB [--profile]` prints its figures."""

import asyncio
import json
import pstats
import sys
from cProfile import Profile
from pkgutil import resolve_name

from benchmarks.job import Job, Stopwatch


def perform(job: Job) -> dict[str, float]:
    return asyncio.run(resolve_name(f"benchmarks.{job.work}")(job))


if __name__ == "__main__":
    if "--profile" in sys.argv:
        Stopwatch.profile = Profile()
    print(json.dumps(perform(Job(**json.loads(sys.argv[1])))))
    if Stopwatch.profile and Stopwatch.profile.getstats():
        stats = pstats.Stats(Stopwatch.profile, stream=sys.stderr).strip_dirs()
        stats.sort_stats("tottime").print_stats(35).sort_stats("cumtime").print_stats(45)
