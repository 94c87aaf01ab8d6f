import asyncio

import pytest

from support.definitions import edge, file
from support.world import call, codes, until
from waypost import Conflict, NotFound, Workflow


def talking(mode="SharedWorkflowThread", **more):
    return {"Settings": {"Conversation": {"Mode": mode, **more}}, "session": "s"}


def texts(messages):
    return [message["text"] for message in messages]


async def threads(w, **options):
    return {name: texts(thread) for name, thread in (await w.engine(**options).session("s")).threads.items()}


@pytest.mark.parametrize(
    ("mode", "heard", "names"),
    [
        ("SharedWorkflowThread", ["1", "<a>", "b 1", "<b>", "2", "<a>", "b 2"], ["main"]),
        ("ThreadPerAgent", ["b 1", "<b>", "b 2"], ["a", "b"]),
        ("ForkThreadPerAgent", ["1", "b 1", "<b>", "2", "b 2"], ["a", "b", "main"]),
    ],
)
async def test_a_later_run_goes_on_with_the_threads(w, mode, heard, names):
    nodes = {"a": w.agent("a"), "b": w.agent("b", InputTemplate="b {{input}}")}
    for turn in "12":
        await w.run(nodes, input=turn, id=f"r{turn}", **talking(mode))
    assert (texts(w.asked("b")[-1].messages), sorted(await threads(w))) == (heard, names)
    assert ((await w.engine().session("s")).runs, await w.engine().sessions()) == (["r1", "r2"], ["s"])


async def test_the_file_can_name_the_session_and_its_threads(w):
    conversation = {
        "Mode": "ForkBranchPerAgent",
        "SessionId": "s",
        "RootBranchId": "root",
        "BranchPrefix": "p-",
    }
    await w.run({"a": w.agent("a")}, Settings={"Conversation": conversation})
    assert await threads(w) == {"p-a": ["in", "<a>"], "root": ["in"]}


async def test_a_session_without_a_mode_is_a_warning(w):
    assert codes(await w.run({"a": w.agent("a")}, session="s")) == ["no_conversation"]


async def test_a_session_has_one_live_run(w):
    nodes = {"a": w.agent("a", Approval={})}
    starts = [w.run(nodes, id=f"r{i}", **talking()) for i in range(4)]
    runs = await asyncio.gather(*starts, return_exceptions=True)
    assert sorted(getattr(run, "code", "") for run in runs) == ["", *["session_busy"] * 3]
    with pytest.raises(Conflict):
        await w.engine().delete_session("s")
    await w.answer(run=(await w.engine().session("s")).live_run)
    assert (await w.run(nodes, **talking())).status == "waiting"


async def test_a_failed_run_frees_the_session_and_appends_nothing_until_it_is_resumed(w):
    await w.run({"a": w.agent("a"), "f": w.failing("f", times=1)}, edge("a", "f"), **talking())
    assert await threads(w) == {}
    await w.run({"b": w.agent("b")}, input="next", id="r2", **talking())
    await w.resume()
    assert await threads(w) == {"main": ["next", "<b>", "in", "<a>"]}


async def test_a_fork_reads_the_session_as_it_was_and_writes_nothing(w):
    for turn in "123":
        await w.run({"a": w.agent("a")}, input=turn, id=f"r{turn}", **talking())
    before = await threads(w)
    await w.engine().fork("r2", (await w.engine().checkpoints("r2"))[0].id)
    assert (texts(w.asked("a")[-1].messages), await threads(w)) == (["1", "<a>", "2"], before)


async def test_fault_25_a_cancel_from_elsewhere_leaves_a_result_for_every_call(w):
    started = []

    @w.app.tool
    async def step(n: int):
        started.append(n)
        return "fine" if n == 1 else await asyncio.Event().wait()

    nodes = {"a": w.agent("a", *(call("step", n=n) for n in (1, 2, 3)), spec={"Tools": ["step"]})}
    driving = asyncio.create_task(w.run(nodes, **talking()))
    await until(lambda: 2 in started)
    await w.engine().cancel("r")
    assert ((await driving).status, (await w.resume()).status, started) == ("cancelled", "cancelled", [1, 2])
    await w.run({"b": w.agent("b")}, id="r2", **talking())
    roles = [message["role"] for message in w.asked("b")[0].messages]
    assert roles == ["user", "assistant", "tool", "assistant", "tool", "user"]
    assert w.results("b") == ["fine", "The run was cancelled before this call had a result."]


@pytest.mark.parametrize("checkpointing", [True, False])
async def test_transcripts_go_to_the_session_store(w, folder_url, checkpointing):
    settings = {**talking()["Settings"], "EnableCheckpointing": checkpointing}
    workflow = Workflow.from_dict(file({"a": w.agent("a")}, Settings=settings))
    await w.engine(session_store=folder_url).run(workflow, "in", session="s")
    assert await threads(w, session_store=folder_url) == {"main": ["in", "<a>"]}
    assert (await w.engine().sessions(), len(await w.engine().runs())) == ([], checkpointing)


async def test_a_deleted_session_starts_afresh(w):
    await w.run({"a": w.agent("a")}, **talking())
    await w.engine().delete_session("s")
    with pytest.raises(NotFound):
        await w.engine().session("s")
    await w.run({"a": w.agent("a")}, input="again", id="r2", **talking())
    assert texts(w.asked("a")[-1].messages) == ["again"]
