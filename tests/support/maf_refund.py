"""A Microsoft Agent Framework workflow that waits for a person: `maf_refund.py STORE [ANSWER]`."""

import asyncio
import sys
from dataclasses import dataclass

from agent_framework import Executor, WorkflowBuilder, WorkflowContext, executor, handler, response_handler

from waypost.adapters.maf import WaypostCheckpointStorage


@dataclass
class Refund:
    order: int


@executor(id="triage")
async def triage(text: str, ctx: WorkflowContext[Refund]) -> None:
    print("triaged")
    await ctx.send_message(Refund(int(text.split()[-1])))


class Approval(Executor):
    @handler
    async def ask(self, refund: Refund, ctx: WorkflowContext) -> None:
        await ctx.request_info(refund, str)

    @response_handler
    async def decide(self, refund: Refund, answer: str, ctx: WorkflowContext[None, str]) -> None:
        await ctx.yield_output(f"order {refund.order}: {answer}")


async def main(store, answer=None):
    async with WaypostCheckpointStorage(store, allowed_checkpoint_types=["__main__:Refund"]) as storage:
        builder = WorkflowBuilder(name="refund", start_executor=triage, checkpoint_storage=storage)
        workflow = builder.add_edge(triage, Approval(id="approval")).build()
        if answer is None:
            result = await workflow.run("Refund order 7")
            print("waiting for", *(event.data for event in result.get_request_info_events()))
        else:
            latest = await storage.get_latest(workflow_name="refund")
            responses = dict.fromkeys(latest.pending_request_info_events, answer)
            result = await workflow.run(checkpoint_id=latest.checkpoint_id, responses=responses)
            print(*result.get_outputs())


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
