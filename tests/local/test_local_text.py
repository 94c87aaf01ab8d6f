import asyncio
import subprocess
import sys

import pytest
from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import (
    BinaryContent,
    ModelRequest,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
)

from waypost.errors import CallError

QUESTION = "What is the capital of France?"
STORY = "Write a very long story about a dragon."


def stream_of(model, prompt, **settings):
    return model_request_stream(model, [ModelRequest.user_text_prompt(prompt)], model_settings=settings)


async def pieces_of(stream):
    return [
        event.part.content if isinstance(event, PartStartEvent) else event.delta.content_delta
        async for event in stream
        if isinstance(event, PartStartEvent | PartDeltaEvent)
    ]


async def test_text_streams_and_usage_is_counted(model):
    async with stream_of(model, QUESTION) as stream:
        pieces = await pieces_of(stream)
    response = stream.get()
    assert "Paris" in response.text
    assert "".join(pieces) == response.text
    assert response.finish_reason == "stop"
    assert response.usage.output_tokens == len(pieces) + 1  # The token that ends a turn has no text.
    assert 15 < response.usage.input_tokens < 40


async def test_calls_at_the_same_time_give_what_each_gives_alone(ask):
    prompts, settings = [QUESTION, STORY], {"max_tokens": 10}
    together = await asyncio.gather(*(ask(prompt, settings=settings) for prompt in prompts))
    assert [r.text for r in together] == [(await ask(prompt, settings=settings)).text for prompt in prompts]


async def test_earlier_turns_are_read(ask):
    later = [ModelResponse([TextPart("Noted.")]), ModelRequest.user_text_prompt("What is my dog called?")]
    assert "Biscuit" in (await ask("My dog is called Biscuit.", *later, settings={"max_tokens": 25})).text


async def test_sampling_follows_its_settings(ask):
    async def text(**settings):
        return (await ask(STORY, settings={"max_tokens": 10, **settings})).text

    drawn, likeliest = await text(temperature=1.5, seed=1), await text()
    assert drawn == await text(temperature=1.5, seed=1)
    assert drawn not in (likeliest, await text(temperature=1.5, seed=-2))
    assert likeliest == await text(temperature=1.5, seed=1, top_p=0.0001)


async def test_max_tokens_cuts_text_and_says_so(ask):
    response = await ask(STORY, settings={"max_tokens": 5})
    assert (response.usage.output_tokens, response.finish_reason) == (5, "length")


@pytest.mark.parametrize(("stop", "text"), [("ital of Fr", "The cap"), (".!", None)])
async def test_no_part_of_a_stop_sequence_is_streamed_and_no_other_text_is_lost(model, stop, text):
    async with stream_of(model, QUESTION, stop_sequences=["", stop]) as stream:
        assert "".join(await pieces_of(stream)) == (text or "The capital of France is Paris.")
    assert stream.get().finish_reason == "stop"


async def test_a_long_reply_ends_with_a_sentence(ask):
    response = await ask(STORY, system="You are a novelist.")
    assert 256 < response.usage.output_tokens < 350
    assert response.finish_reason == "stop"
    assert response.text.rstrip('"').endswith((".", "!", "?"))


async def test_repetition_is_broken(ask):
    text = (await ask("Repeat exactly: " + "la " * 40, settings={"max_tokens": 40})).text
    assert " la" * 5 in text
    assert " la" * 14 not in text


async def test_odd_characters_pass(ask):
    response = await ask("Repeat this: 你好世界 \0\ud800", settings={"max_tokens": 20})
    assert "你好" in response.text


@pytest.mark.parametrize("words", [9_000, 5_000_000])
async def test_a_prompt_past_the_context_is_refused(ask, words):
    with pytest.raises(CallError, match="context of 8,192 tokens"):
        await ask("word " * words)


async def test_an_image_is_refused(ask):
    with pytest.raises(CallError, match="only text"):
        await ask(["What is this?", BinaryContent(b"x", media_type="image/png")])


async def test_a_cancelled_call_does_no_more_work(model, ask):
    async with stream_of(model, STORY) as stream:
        reading = asyncio.create_task(pieces_of(stream))
        while not stream.usage.output_tokens:  # Only an event loop that is free can see this.
            await asyncio.sleep(0.001)
        reading.cancel()
        await asyncio.wait([reading])
    written = stream.usage.output_tokens
    await ask(STORY, settings={"max_tokens": 10})
    assert reading.cancelled()
    assert stream.usage.output_tokens <= written + 1


async def test_a_cancelled_stream_ends(model):
    async with stream_of(model, STORY) as stream:
        async for _ in stream:
            await stream.cancel()
    assert (stream.usage.output_tokens, stream.get().state) == (1, "interrupted")


def test_the_interpreter_exits_in_the_middle_of_a_call(model):
    script = f"""
import asyncio, atexit
from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelRequest
from waypost.agents import local

model, loop = local.load({model.model_name!r}), asyncio.new_event_loop()
call = loop.create_task(model_request(model, [ModelRequest.user_text_prompt("word " * 8000)]))
loop.run_until_complete(asyncio.sleep(0.3))
atexit.register(lambda: print("done" if call.done() else "left"))
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (0, "left\n"), process.stderr
