"""LangGraph. `durability="sync"` commits each step before the next starts, which its default does not."""

import asyncio
import operator
import time
import warnings
from itertools import cycle
from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph

from benchmarks import engines
from benchmarks.engines import DURABILITY, INSTRUCTIONS, MODEL, as_coroutine, expect_durable, in_thread
from benchmarks.job import POOL, kilobyte


class Count(TypedDict):
    count: int


class Sum(TypedDict):
    count: Annotated[int, operator.add]


def config(run):
    return {"configurable": {"thread_id": run}, "recursion_limit": 10**6}


def extended(turns, writes):
    return turns + [turn for write in writes for turn in write]


class Entrant:
    def __init__(self, job):
        self.job, self.blocking = job, "blocking" in job.options
        self.node = (lambda function: function) if self.blocking else as_coroutine

    async def open(self, stack):
        if self.job.store == "memory":
            self.savers = [InMemorySaver()]
        elif self.job.store == "sqlite":
            self.savers = [await self.on_sqlite(stack)]
        else:
            self.savers = await self.on_postgres(stack)

    async def on_sqlite(self, stack):
        if self.blocking:
            saver = stack.enter_context(SqliteSaver.from_conn_string(self.job.place))
            saver.setup()
            expect_durable(saver.conn.execute(DURABILITY).fetchone())
        else:
            saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(self.job.place))
            await saver.setup()
            expect_durable(*await saver.conn.execute_fetchall(DURABILITY))
        return saver

    async def on_postgres(self, stack):
        """A saver holds a lock around each query, so it takes several to make use of a pool."""
        from langgraph.checkpoint.postgres import PostgresSaver
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
        from psycopg.rows import dict_row
        from psycopg_pool import AsyncConnectionPool, ConnectionPool

        with PostgresSaver.from_conn_string(self.job.place) as saver:
            saver.setup()
        each = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
        settings = {"min_size": POOL, "kwargs": each, "open": False}
        if self.blocking:
            pool = stack.enter_context(ConnectionPool(self.job.place, **settings))
            pool.wait()
            return [PostgresSaver(pool) for _ in range(POOL)]
        pool = await stack.enter_async_context(AsyncConnectionPool(self.job.place, **settings))
        await pool.wait()
        return [AsyncPostgresSaver(pool) for _ in range(POOL)]

    async def invoke(self, graph, given, run):
        if self.blocking:
            return await in_thread(lambda: graph.invoke(given, config(run), durability="sync"))
        return await graph.ainvoke(given, config(run), durability="sync")

    def starter(self, builder):
        graphs = cycle([builder.compile(checkpointer=saver) for saver in self.savers])

        async def start(run):
            return (await self.invoke(next(graphs), {"count": 0}, run))["count"]

        return start

    def chain(self, n):
        add_one = self.node(lambda state: {"count": state["count"] + 1})
        builder = StateGraph(Count).add_sequence([(f"n{i}", add_one) for i in range(n)])
        return self.starter(builder.add_edge(START, "n0"))

    def fan_out(self, n):
        names, nothing = [f"n{i}" for i in range(n)], self.node(lambda _: {"count": 0})
        builder = StateGraph(Sum).add_node("split", nothing).add_node("join", nothing)
        for name in names:
            builder.add_node(name, self.node(lambda _: {"count": 1})).add_edge("split", name)
        return self.starter(builder.add_edge(START, "split").add_edge(names, "join"))

    def pausing(self, seconds):
        async def pause(_):
            return await asyncio.sleep(seconds, {"count": 1})

        return (lambda _: time.sleep(seconds) or {"count": 1}) if self.blocking else pause

    def branches(self, n, pause):
        """Wrapping the short steps in a subgraph takes them out of the outer graph's barrier."""
        builder, last = StateGraph(Sum), f"n{n - 1}"
        builder.add_sequence([(f"n{i}", self.pausing(pause)) for i in range(n)]).add_edge(START, "n0")
        if "subgraph" in self.job.options:
            builder = StateGraph(Sum).add_node(last, builder.compile()).add_edge(START, last)
        builder.add_node("long", self.pausing(n * pause)).add_node("join", self.node(lambda _: {"count": 0}))
        return self.starter(builder.add_edge(START, "long").add_edge([last, "long"], "join"))

    def loop(self, n):
        channel = operator.add
        if "delta" in self.job.options:
            rarely = {"snapshot_frequency": n + 1} if "no snapshots" in self.job.options else {}
            channel = DeltaChannel(extended, **rarely)

        class Turns(TypedDict):
            turns: Annotated[list[str], channel]

        turn = self.node(lambda state: {"turns": [kilobyte(len(state["turns"]))]})
        route = self.node(lambda state: "turn" if len(state["turns"]) < n else END)
        builder = StateGraph(Turns).add_node("turn", turn).add_edge(START, "turn")
        builder.add_conditional_edges("turn", route, ["turn", END])
        return builder.compile(checkpointer=self.savers[0])

    def turns(self, n):
        async def start(run):
            return len((await self.invoke(self.loop(n), {}, run))["turns"])

        return start

    def reader(self, n):
        graph = self.loop(n)

        async def read(run):
            state = graph.get_state(config(run)) if self.blocking else await graph.aget_state(config(run))
            return state.values["turns"]

        return read

    def prebuilt_agent(self):
        from langchain.agents import create_agent
        from langchain_openai import ChatOpenAI
        from langgraph.prebuilt import create_react_agent

        model = ChatOpenAI(
            model=MODEL,
            base_url=self.job.model_url,
            api_key="unused",
            use_responses_api=False,
            stream_usage=True,
        )
        tools = [engines.look_up if self.blocking else engines.look_up_async]
        if "create_agent" in self.job.options:
            return create_agent(model, tools, system_prompt=INSTRUCTIONS, checkpointer=self.savers[0])
        with warnings.catch_warnings(action="ignore"):  # It is deprecated.
            return create_react_agent(model, tools, prompt=INSTRUCTIONS, checkpointer=self.savers[0])

    def agent(self, n, streamed):
        graph, given = self.prebuilt_agent(), {"messages": [("user", str(n))]}

        async def whole(run):
            return (await self.invoke(graph, given, run))["messages"][-1].content

        async def stream(run):
            how = {"config": config(run), "durability": "sync", "stream_mode": "messages"}
            if self.blocking:
                chunks = await in_thread(list, graph.stream(given, **how))
            else:
                chunks = [chunk async for chunk in graph.astream(given, **how)]
            return "".join(message.content for message, _ in chunks if message.type == "AIMessageChunk")

        return stream if streamed else whole
