"""Say a conversation in the plain words that a small model follows. It was never taught a tool format."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    SystemPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.tools import ToolDefinition

from waypost.agents.local.network import Turn
from waypost.errors import CallError

_EXAMPLE = [
    (
        "user",
        "Book room 12 for 3 nights for Ada\n\nWrite the arguments of book_room, as JSON with these keys:\n"
        "- guest (string)\n- room (integer)\n- nights (integer)",
    ),
    ("assistant", '{"guest": "Ada", "room": 12, "nights": 3}'),
]
_TELL = "Tell me this result in one or two sentences."
_TELLING_EXAMPLE = [
    ("user", f"Save my work.\n\nYou called save with {{}}. Result: Saved 3 files at 10:45.\n\n{_TELL}"),
    ("assistant", "I saved 3 files at 10:45."),
]


@dataclass
class Conversation:
    """Messages as turns. A tool call and its result become a note on the user's turn: shown as the
    assistant's own turn, a call would be imitated."""

    instructions: str = ""
    turns: list[Turn] = field(default_factory=list)
    request: str = ""  # What the user said last.
    has_result: bool = False  # Whether a tool has answered since then.

    @classmethod
    def of(cls, messages: Sequence[ModelMessage], instructions: Sequence[str]) -> "Conversation":
        self, system, arguments = cls(), [], {}
        for part in (part for message in messages for part in message.parts):
            if isinstance(part, SystemPromptPart):
                system.append(part.content)
            elif isinstance(part, UserPromptPart):
                self.request, self.has_result = _text(part), False
                self.turns = _with(self.turns, "user", self.request)
            elif isinstance(part, TextPart):
                self.turns = _with(self.turns, "assistant", part.content)
            elif isinstance(part, ToolCallPart):
                arguments[part.tool_call_id] = json.dumps(part.args_as_dict(), ensure_ascii=False)
            elif isinstance(part, ToolReturnPart):
                self.has_result = True
                self.turns = _with(self.turns, "user", _note(part, arguments.get(part.tool_call_id, "{}")))
        self.instructions = "\n\n".join([*system, *instructions])
        return self

    def for_text(self) -> list[Turn]:
        if not self.has_result:
            return self._prompt(self.turns)
        # With no example the model denies having tools, and with earlier turns it repeats its last answer.
        return self._prompt([*_TELLING_EXAMPLE, *_with(self.turns[-1:], "user", _TELL)])

    def for_output(self, schema: dict[str, Any]) -> list[Turn]:
        return self._prompt(_with(self.turns, "user", f"Answer {_shape(schema)}"))

    def for_arguments(self, tool: ToolDefinition) -> list[Turn]:
        task = f"Write the arguments of {tool.name}, {_shape(tool.parameters_json_schema)}"
        return self._prompt([*_EXAMPLE, *_with(self.turns, "user", task)])

    def _prompt(self, turns: list[Turn]) -> list[Turn]:
        return [("system", self.instructions or "You are a helpful assistant."), *turns]


def _with(turns: list[Turn], role: str, text: str) -> list[Turn]:
    """The model knows only turns that alternate, so two of one role are joined."""
    if turns and turns[-1][0] == role:
        return [*turns[:-1], (role, f"{turns[-1][1]}\n\n{text}")]
    return [*turns, (role, text)]


def _text(part: UserPromptPart) -> str:
    items = [part.content] if isinstance(part.content, str) else part.content
    texts = [item for item in items if isinstance(item, str)]
    if len(texts) < len(items):
        raise CallError("The embedded model reads only text. Use another model for images and files.")
    return "\n\n".join(texts)


def _note(result: ToolReturnPart, arguments: str) -> str:
    content = result.model_response_str(wrap_if_error=False)
    if result.outcome == "success":
        return f"You called {result.tool_name} with {arguments}. Result: {content}"
    return f"You could not do this. Result: {result.tool_name} was not done. Reason: {content}"


def _shape(schema: dict[str, Any]) -> str:
    """Only the top level is described: the grammar supplies the rest."""
    keys = [_key(name, value) for name, value in schema.get("properties", {}).items()]
    return "\n".join(["as JSON with these keys:", *keys]) if keys else "as JSON."


def _key(name: str, schema: dict[str, Any] | bool) -> str:
    facts = schema if isinstance(schema, dict) else {}
    kind = " or ".join(map(str, facts.get("enum", ()))) or facts.get("type")
    line = f"- {name} ({kind})" if kind else f"- {name}"
    return f"{line}: {facts['description']}" if "description" in facts else line
