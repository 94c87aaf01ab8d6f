"""Decide which tool, if any, a reply calls.

Asked to name a tool, a small model picks at chance. It does far better the other way round: each tool is
made a topic, and the one wins under which the model finds the user's words likeliest.
"""

from collections.abc import Sequence

import numpy as np
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from waypost.agents.local.network import Network, Reader, Steps
from waypost.agents.local.prompts import Conversation

HANDOFF = "handoff_to_"
MAX_CHARACTERS = 300  # Of a topic, and of the request.
LEAD = 2.5  # The log-likelihood by which answering must beat every handoff.


def choose_tool(
    network: Network, conversation: Conversation, parameters: ModelRequestParameters
) -> Steps[ToolDefinition | None]:
    """The tool to call, or None to answer. A request gets one call, or it would be repeated for ever."""
    tools = [] if conversation.has_result else parameters.function_tools
    if tools and conversation.instructions and all(tool.name.startswith(HANDOFF) for tool in tools):
        # An agent that can only hand off keeps a request that its own instructions fit better.
        topics = [conversation.instructions, *map(_topic, tools)]
        own, *fits = yield from _fits(network, conversation.request, topics)
        if own < max(fits) + LEAD:
            return tools[int(np.argmax(fits))]
        tools = []
    if len(tools := tools or parameters.output_tools) < 2:
        return tools[0] if tools else None
    fits = yield from _fits(network, conversation.request, [*map(_topic, tools)])
    return tools[int(np.argmax(fits))]


def _topic(tool: ToolDefinition) -> str:
    return f"{tool.name.removeprefix(HANDOFF).replace('_', ' ')}: {tool.description or ''}"


def _fits(network: Network, request: str, topics: Sequence[str]) -> Steps[list[float]]:
    """The log-likelihood of the request under each topic."""
    words, fits = network.encode(request[:MAX_CHARACTERS] or " "), []
    for topic in topics:
        prompt = network.chat([("user", f"Write a short request about this topic: {topic[:MAX_CHARACTERS]}")])
        reader = Reader(network, len(prompt) + len(words))
        yield from reader.read(prompt[:-1])
        logits = yield from reader.read([prompt[-1], *words[:-1]], each=True)
        logits -= logits.max(axis=1, keepdims=True)
        fits.append(float((logits[np.arange(len(words)), words] - np.log(np.exp(logits).sum(axis=1))).sum()))
    return fits
