"""What is measured, on which engines, and against which target."""

from dataclasses import dataclass, replace

from benchmarks.contest import PAUSE, SHORT_RUN
from benchmarks.job import Job

ENGINES = {
    "waypost": "Waypost",
    "langgraph": "LangGraph",
    "maf": "Microsoft Agent Framework",
    "dbos": "DBOS",
    "floor": "Bare commits",
}


@dataclass(frozen=True)
class Row:
    """The first job is the one that is judged."""

    name: str
    title: str
    figure: str
    unit: str
    jobs: tuple[Job, ...]
    times: float | None = None
    """Waypost must be this many times better than the best peer."""
    between: tuple[float, float] | None = None
    """Waypost's figure must lie in this range."""
    grows: float | None = None
    """The first job, the larger, may cost at most this many times the second."""
    most_rounds: int = 1000

    @property
    def table(self) -> str:
        """The module that does its work: `contest`, `growth` or `sizing`."""
        return self.jobs[0].work.partition(".")[0]


def is_rival(job: Job) -> bool:
    """Bare commits are no engine, and files without fsync compete only where nothing is being written."""
    return job.engine not in ("waypost", "floor") and (job.store != "files" or bool(job.fill))


def label(job: Job) -> str:
    notes = [*job.options, *(["files, no fsync"] if job.store == "files" else [])]
    return ENGINES[job.engine] + (f" ({', '.join(notes)})" if notes else "")


def _field(job: Job, *entrants: str) -> tuple[Job, ...]:
    """Waypost's job, and the same for each `engine/option/option`."""
    jobs = [job]
    for engine, *options in (entrant.split("/") for entrant in entrants):
        store = "files" if engine == "maf" and job.store == "sqlite" else job.store
        jobs.append(replace(job, engine=engine, store=store, options=(*options, *job.options)))
    return tuple(jobs)


_PLAIN = "waypost/plain def"
_LANGGRAPH = "langgraph/blocking", "langgraph/async"
_DURABLE = *_LANGGRAPH, "dbos/blocking", "dbos/async", "floor"
_DELTAS = "langgraph/blocking/delta", "langgraph/async/delta", "langgraph/blocking/delta/no snapshots"
_AGENTS = [f"{api}/{maker}" for api in _LANGGRAPH for maker in ("create_agent", "create_react_agent")]


def _contest(size) -> list[Row]:
    steps, runs, turns, short, calls = map(size, (100, 200, 1000, 10, 20))
    memory = _field(Job("contest.chain", steps, "memory"), _PLAIN, *_LANGGRAPH, "maf")
    sqlite = _field(Job("contest.chain", steps), _PLAIN, *_DURABLE, "maf")
    fsyncs = tuple(replace(job, count_fsyncs=True) for job in sqlite if "async" not in job.options)
    fan_out = _field(Job("contest.fan_out", steps), _PLAIN, *_LANGGRAPH, "dbos/async", "floor", "maf")
    many = _field(Job("contest.many", runs), _PLAIN, *_DURABLE, "maf")
    postgres = _field(Job("contest.many", runs, "postgres"), _PLAIN, *_DURABLE)
    loop = Job("contest.read_turns", turns, fill="contest.write_turns")
    loops = _field(loop, "langgraph/blocking", *_DELTAS, "dbos/blocking", "maf", "floor")
    branches = _field(
        Job("contest.branches", short), "langgraph/async", "langgraph/blocking/subgraph", "dbos/async", "maf"
    )
    whole = _field(Job("contest.agent", calls), *_AGENTS)
    streamed = _field(Job("contest.agent", calls, options=("streamed",)), *_AGENTS)
    start, *imports = _field(Job("contest.start_up", 1, "memory"), "langgraph", "maf", "dbos")
    usage, engine = ((replace(start, options=(what,)), *imports) for what in ("help", "Engine"))
    chain, long = f"Chain of {steps}", short * PAUSE * 1e3
    concurrent, agent = f"{runs} concurrent runs of {SHORT_RUN} steps", f"Agent with {calls} tool calls"
    return [
        Row("chain-memory", f"{chain}, in memory: CPU a step", "cpu", "ms", memory, times=5),
        Row("chain-sqlite", f"{chain}, SQLite: time a step", "wall", "ms", sqlite, times=2),
        # A run's first commit and the write-ahead log's checkpoints add a little. Under 1 is not durable.
        Row(
            "fsyncs", f"{chain}, SQLite: fsyncs a step", "fsyncs", "", fsyncs, between=(1, 1.1), most_rounds=1
        ),
        Row("fan-out", f"Fan-out 1, {steps}, 1, SQLite: time", "wall", "ms", fan_out, times=6),
        Row("many-sqlite", f"{concurrent}, SQLite", "rate", "runs/s", many, times=15),
        Row("many-postgres", f"{concurrent}, Postgres", "rate", "runs/s", postgres, times=6),
        Row(
            "bytes",
            f"Loop of {turns:,} turns of 1 KB: stored",
            "megabytes",
            "MB",
            loops,
            between=(0, turns * 0.0018),
        ),
        Row("read", f"Reading {turns:,} turns in a new process", "wall", "ms", loops, times=1),
        Row(
            "branches",
            f"{short} steps of {long / short:g} ms beside one of {long:g} ms",
            "wall",
            "ms",
            branches,
            between=(0, long * 1.1),
            most_rounds=3,
        ),
        Row("agent", f"{agent}, SQLite: CPU", "cpu", "ms", whole, times=2, most_rounds=3),
        Row(
            "agent-streamed", f"{agent}, streamed, SQLite: CPU", "cpu", "ms", streamed, times=2, most_rounds=3
        ),
        Row("help", "`waypost --help`, against importing a peer", "wall", "ms", usage, times=4),
        Row(
            "import",
            "`import waypost`, which loads names on first use",
            "wall",
            "ms",
            (start, *imports),
            times=4,
        ),
        Row("import-engine", "`from waypost import Engine, Workflow`", "wall", "ms", engine),
    ]


def _growth(size) -> list[Row]:
    """Ten times the work may cost 12 times as much. What must not grow gets room only for noise."""

    def row(name, title, figure, unit, job, grows, rounds=3, small=None):
        large = replace(job, n=10 * size(job.n))
        small = replace(job, n=size(job.n) if small is None else small)
        title = title.format(f"{small.n:,} and {large.n:,}")
        return Row(name, title, figure, unit, (large, small), grows=grows, most_rounds=rounds)

    nodes, items = Job("growth.nodes", 1000), Job("growth.for_each", 500)
    stopped = Job("growth.resume", 1000, fill="growth.fill_stopped")
    ended = Job("growth.listings", 10_000, fill="growth.fill_ended")
    waiting = Job("growth.memory_while_waiting", 10_000, fill="growth.fill_waiting")
    finished = Job("growth.memory_after_runs", 5000)
    return [
        *(
            row(f"nodes-{verb}", f"{{}} nodes: CPU to {verb}", verb, "ms", nodes, 12)
            for verb in ("load", "check", "run")
        ),
        *(
            row(
                f"ended-{store.lower()}-{what}",
                f"{{}} ended runs, {store}: {what}",
                what,
                "ms",
                replace(ended, store=store.lower()),
                1.5,
            )
            for store in ("SQLite", "Postgres")
            for what in ("list", "inbox", "sweep")
        ),
        row("resume", "Resuming a loop after {} steps", "wall", "ms", stopped, 2),
        row(
            "memory-waiting",
            "A worker's memory with {} waiting runs",
            "megabytes",
            "MB",
            waiting,
            1.05,
            1,
            small=0,
        ),
        row("memory-finished", "A worker's memory after {} runs", "megabytes", "MB", finished, 1.05, 1),
        row("for-each-time", "`ForEach` over {} items: time", "wall", "ms", items, 12),
        row("for-each-bytes", "`ForEach` over {} items: stored", "kilobytes", "KB", items, 12),
    ]


def _sizing(size) -> list[Row]:
    streams = (Job("sizing.watchers", 200),)

    def row(name, title, work, n, *options):
        return Row(name, title, "", "", (Job(work, size(n), "postgres", options=options),), most_rounds=3)

    return [
        row("sizing-step", "A step, with 32 runs at once", "sizing.steps", 400),
        row("sizing-step-alone", "A step, with one run at a time", "sizing.steps", 50, "alone"),
        row(
            "sizing-agent",
            "An agent's run (5 streamed replies, 4 tool results of 1 KB), 32 at once",
            "sizing.agent_runs",
            128,
        ),
        Row("streams", "200 event streams and 200 long polls, SQLite", "", "", streams, most_rounds=1),
    ]


def rows(shrink: int = 1) -> list[Row]:
    """Every row, at sizes divided by `shrink`."""

    def size(n: int) -> int:
        return max(n // shrink, 2)

    return [*_contest(size), *_growth(size), *_sizing(size)]
