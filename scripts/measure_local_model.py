"""Print the embedded model's speed. Usage: python scripts/measure_local_model.py [NAME_OR_FOLDER]"""

import asyncio
import sys
from statistics import median
from time import perf_counter

from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import ModelRequest

from waypost.agents import local

PROMPT = "The keeper climbed the stairs and lit the lamp. " * 20 + "Continue this as a very long story."


async def speeds(model):
    """Tokens a second: read before the first text comes, and written after it."""
    start, first = perf_counter(), None
    messages = [ModelRequest.user_text_prompt(PROMPT)]
    async with model_request_stream(model, messages, model_settings={"max_tokens": 128}) as stream:
        async for _ in stream:
            first = first or perf_counter()
    usage = stream.usage
    return usage.input_tokens / (first - start), (usage.output_tokens - 1) / (perf_counter() - first)


start = perf_counter()
model = local.load(sys.argv[1] if sys.argv[1:] else None)
print(f"{model.model_name}: loaded in {perf_counter() - start:.1f} s")
reading, writing = map(median, zip(*(asyncio.run(speeds(model)) for _ in range(3)), strict=True))
print(f"reads {reading:.0f} tokens/s, writes {writing:.0f} tokens/s")
