"""Microsoft Agent Framework. It has no SQLite store, and its file store never fsyncs."""

import asyncio
from typing import Never

from agent_framework import (
    FileCheckpointStorage,
    FunctionExecutor,
    InMemoryCheckpointStorage,
    WorkflowBuilder,
    WorkflowContext,
)

from benchmarks.job import kilobyte


async def add_one(count: int, ctx: WorkflowContext[int]) -> None:
    await ctx.send_message(count + 1)


async def split(count: int, ctx: WorkflowContext[int]) -> None:
    await ctx.send_message(count)


async def join(counts: list[int], ctx: WorkflowContext[Never, int]) -> None:
    await ctx.yield_output(sum(counts))


class Entrant:
    def __init__(self, job):
        self.job = job

    async def open(self, stack):
        on_disk = self.job.store == "files"
        self.storage = FileCheckpointStorage(self.job.place) if on_disk else InMemoryCheckpointStorage()

    def builder(self, run, first):
        return WorkflowBuilder(10**6, run, start_executor=first, checkpoint_storage=self.storage)

    def starter(self, wire, given=0):
        """A workflow object holds one run's state, so each run needs its own. Building it is not timed."""

        async def finish(workflow):
            (output,) = (await workflow.run(given)).get_outputs()
            return output

        return lambda run: finish(wire(run).build())

    def chain(self, n):
        async def last(count: int, ctx: WorkflowContext[Never, int]) -> None:
            await ctx.yield_output(count + 1)

        def wire(run):
            steps = [FunctionExecutor(add_one if i < n - 1 else last, id=f"n{i}") for i in range(n)]
            return self.builder(run, steps[0]).add_chain(steps)

        return self.starter(wire)

    def fan_out(self, n):
        def wire(run):
            first, middle = FunctionExecutor(split), [FunctionExecutor(add_one, id=f"n{i}") for i in range(n)]
            builder = self.builder(run, first).add_fan_out_edges(first, middle)
            return builder.add_fan_in_edges(middle, FunctionExecutor(join))

        return self.starter(wire)

    def branches(self, n, pause):
        def pausing(name, seconds):
            async def step(count: int, ctx: WorkflowContext[int]) -> None:
                await ctx.send_message(await asyncio.sleep(seconds, count + 1))

            return FunctionExecutor(step, id=name)

        def wire(run):
            first, long = FunctionExecutor(split), pausing("long", n * pause)
            short = [pausing(f"n{i}", pause) for i in range(n)]
            builder = self.builder(run, first).add_fan_out_edges(first, [short[0], long]).add_chain(short)
            return builder.add_fan_in_edges([short[-1], long], FunctionExecutor(join))

        return self.starter(wire)

    def turns(self, n):
        """Each checkpoint copies the whole state, so the state holds only the latest turn."""

        async def turn(done: int, ctx: WorkflowContext[int, int]) -> None:
            ctx.set_state("turn", [done, kilobyte(done)])
            await (ctx.send_message if done + 1 < n else ctx.yield_output)(done + 1)

        def wire(run):
            step = FunctionExecutor(turn)
            return self.builder(run, step).add_edge(step, step)

        return self.starter(wire)

    def reader(self, n):
        async def read(run):
            checkpoints = await self.storage.list_checkpoints(workflow_name=run)
            turns = dict(each.state["turn"] for each in checkpoints if "turn" in each.state)
            return [turns[number] for number in sorted(turns)]

        return read
