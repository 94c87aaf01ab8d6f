"""A worker attends to the runs that its dispatcher and its sweep bring, so many at a time."""

import asyncio
import logging
import math
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from waypost.errors import NotFound, SetupError, StoreError
from waypost.fleet.sweep import Lead, Sweep
from waypost.log import clock
from waypost.log.run_log import RunLog
from waypost.runtime.runner import Runner

logger = logging.getLogger("waypost")


@dataclass
class _Job:
    lead: Lead | None = None
    callers: list["asyncio.Future[float | None]"] = field(default_factory=list)

    @property
    def is_suspect(self) -> bool:
        return self.lead is not None and self.lead.is_suspect


class Worker:
    def __init__(self, runner: Runner, concurrency: int) -> None:
        self.concurrency = concurrency
        self._runner = runner
        self._sweep = Sweep(runner, self._follow)
        self._backlog: OrderedDict[str, _Job] = OrderedDict()
        self._active: dict[str, tuple[_Job, asyncio.Task[float | None]]] = {}
        self._stopping = False

    async def work(self, grace: float) -> None:
        """Until cancelled. Then calls in flight get `grace` seconds to finish, and every run is freed."""
        runner = self._runner
        loops = [
            asyncio.create_task(self._sweep.repeat()),
            asyncio.create_task(runner.dispatcher.serve(self)),
        ]
        try:
            done, _ = await asyncio.wait(loops, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            self._stopping = True
            try:
                ours = [
                    claim for claim, (driver, _) in runner.driving.items() if driver.log.run in self._active
                ]
                await runner.dismiss(ours, grace)
            finally:
                tasks = [*loops, *(task for _, task in self._active.values())]
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    def offer(self, run: str) -> None:
        if self._has_room():
            self._backlog.setdefault(run, _Job())
            self._pump()
        else:
            self._sweep.has_more = True

    async def attend(self, run: str) -> float | None:
        answer: asyncio.Future[float | None] = asyncio.get_running_loop().create_future()
        self._backlog.setdefault(run, _Job()).callers.append(answer)
        self._pump()
        return await answer

    def _has_room(self) -> bool:
        return len(self._backlog) < 4 * self.concurrency + 64

    def _follow(self, lead: Lead) -> bool:
        """Returns whether there is room for more. A dead driver's run goes first."""
        run = lead.listing.run
        if run not in self._active:
            self._backlog.setdefault(run, _Job()).lead = lead
            if lead.sighting:
                self._backlog.move_to_end(run, last=False)
            self._pump()
        return self._has_room()

    def _pump(self) -> None:
        while len(self._active) < self.concurrency and not self._stopping:
            run = next((run for run, job in self._backlog.items() if self._may_start(run, job)), None)
            if run is None:
                self._sweep.hurry()
                return
            job = self._backlog.pop(run)
            self._active[run] = job, (task := asyncio.create_task(self._attend(run, job)))
            task.add_done_callback(partial(self._done, run))

    def _may_start(self, run: str, job: _Job) -> bool:
        """Runs that keep losing their process go one at a time, so that only the guilty one is failed."""
        return run not in self._active and not (
            job.is_suspect and any(other.is_suspect for other, _ in self._active.values())
        )

    def _done(self, run: str, task: "asyncio.Task[float | None]") -> None:
        job, _ = self._active.pop(run)
        error = None if task.cancelled() else task.exception()
        for caller in (caller for caller in job.callers if not caller.done()):
            if error:
                caller.set_exception(error)
            else:
                caller.set_result(clock.now() if task.cancelled() else task.result())
        if isinstance(error, (SetupError, StoreError)):
            logger.warning(
                "%s is left to another worker, or for later: %s", run, error, extra={"run_id": run}
            )
        elif error:
            logger.error("Driving %s failed", run, exc_info=error, extra={"run_id": run})
        if job.lead and error and not isinstance(error, StoreError):
            job.lead.refuse()
        self._pump()

    async def _attend(self, run: str, job: _Job) -> float | None:
        runner, lead, log = self._runner, job.lead, None
        lapsed = await lead.lapsed_claim() if lead else None
        with suppress(NotFound):
            log = await RunLog.load(runner.archive, run)
            if await runner.carry_on(log, lapsed=lapsed, wait=bool(job.callers), patience=math.inf):
                logger.info("%s is %s", run, log.state.status, extra={"run_id": run})
            elif lead:
                await lead.mend(runner, log)
            return clock.now() + runner.lease if log.state.claim else log.due()
        if lead and log is None:
            await lead.mend(runner, None)
        return None
