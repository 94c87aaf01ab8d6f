"""MCP tools through the engine: approved and recorded like any other."""

import pytest

from support.mcp import filesystem_server, unruly_server
from waypost import Engine, Workflow
from waypost.testing import ScriptedModel

call = ScriptedModel.call


def keeper(*tools):
    agent = {"SystemInstructions": "Keeper", "Tools": list(tools)}
    return Workflow.from_dict({"Name": "Notes", "Agents": {"keeper": {"Agent": agent}}})


def results(model):
    return [each for each in model.requests[-1].messages if each["role"] == "tool"]


async def test_a_read_is_recorded_and_a_write_waits_for_approval(tmp_path, sqlite_url):
    (notes := tmp_path / "notes").mkdir()
    old, new = notes / "old.txt", notes / "new.txt"
    old.write_text("Buy tea.")
    model = ScriptedModel(
        [
            call("files_read_text_file", path=str(old)),
            call("files_write_file", path=str(new), content="Buy coffee."),
            "Done.",
        ]
    )
    options = {"model": model, "mcp": {"mcpServers": {"files": filesystem_server(notes)}}}
    workflow = keeper("files", {"Name": "files.write_file", "RequiresApproval": True})
    async with Engine(sqlite_url, **options) as engine:
        (request,) = (await engine.run(workflow, "Tidy up.", id="r")).requests
    assert (request.tool, request.value["content"]) == ("files.write_file", "Buy coffee.")
    assert not new.exists()

    old.unlink()  # Reading it again would now fail.
    async with Engine(sqlite_url, **options) as engine:
        run = await engine.answer("r", value={**request.value, "content": "Buy cocoa."})
        called = [event.tool async for event in engine.events("r") if event.type == "tool_called"]
    assert (run.output, new.read_text(), len(model.requests)) == ("Done.", "Buy cocoa.", 3)
    assert called == ["files.read_text_file", "files.write_file"]
    assert "Buy tea." in results(model)[0]["text"]


@pytest.fixture
def unruly(tmp_path):
    return {"mcpServers": {"shop": unruly_server(tmp_path / "calls", timeout="2s")}}


@pytest.mark.parametrize(("tool", "cause"), [("die", "Out of memory"), ("freeze", "2 s")])
async def test_a_server_that_dies_or_hangs_is_a_tool_error(tmp_path, unruly, tool, cause):
    model = ScriptedModel([call(f"shop_{tool}"), call("shop_echo", word="again"), "Done."])
    async with Engine(model=model, mcp=unruly) as engine:
        assert (await engine.run(keeper("shop"), "Go.")).output == "Done."
    failed, echoed = results(model)
    assert failed["error"]
    assert "shop" in failed["text"]
    assert cause in failed["text"]
    assert "again" in echoed["text"]
    assert (tmp_path / "calls").read_text().split() == [tool, "echo"]


async def test_an_at_most_once_call_that_is_cut_off_asks_a_person(tmp_path, unruly):
    model = ScriptedModel([call("shop_die"), "Done."])
    async with Engine(model=model, mcp=unruly) as engine:
        run = await engine.run(keeper({"Name": "shop.die", "AtMostOnce": True}), "Go.")
        assert [request.kind for request in run.requests] == ["uncertain"]
        assert (await engine.answer(run.id, value="It went through.")).output == "Done."
    assert results(model)[0]["text"] == "It went through."
    assert (tmp_path / "calls").read_text().split() == ["die"]


async def test_a_server_that_cannot_start_fails_the_run_and_it_resumes_once_mended(
    tmp_path, sqlite_url, unruly
):
    model = ScriptedModel([call("shop_echo"), "Done."])
    missing = {"mcpServers": {"shop": {"command": str(tmp_path / "absent")}}}
    agent = {"Agent": {"Tools": ["shop"]}, "Retry": {"InitialDelay": 0}}
    async with Engine(sqlite_url, model=model, mcp=missing) as engine:
        run = await engine.run(Workflow.from_dict({"Name": "W", "Agents": {"a": agent}}), "Go.")
    assert (run.status, run.error.code, model.requests) == ("failed", "mcp_unavailable", [])
    assert "absent" in run.error.message
    async with Engine(sqlite_url, model=model, mcp=unruly) as engine:
        assert (await engine.resume(run.id)).output == "Done."
