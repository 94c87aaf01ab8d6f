"""The four output modes: how an answer is asked for, and how it is read from a reply."""

import re
from collections.abc import Callable
from contextlib import suppress

from waypost.agents.models import Offer
from waypost.core.transcripts import parse
from waypost.definition.conditions import dig
from waypost.definition.json_schemas import mismatch
from waypost.definition.schema import Node
from waypost.errors import InvalidInput
from waypost.values import Json, Object, canonical

_FENCED = re.compile(r"```(?:json)?\s*(.*?)\s*```", re.DOTALL)
_MESSAGE = {
    "type": "object",
    "properties": {"message": {"type": "string", "description": "What they need to know or do."}},
}


def tool_name(wanted: str, taken: set[str]) -> str:
    """A name that every provider accepts, and that is not taken. It is then taken."""
    name = base = re.sub(r"[^A-Za-z0-9_-]", "_", wanted)[:64]
    number = 1
    while name in taken:
        number += 1
        name = f"{base[:58]}_{number}"
    taken.add(name)
    return name


class Output:
    def __init__(self, node: Node, types: dict[str, Object], native: bool, taken: set[str]) -> None:
        self._union = node.output_mode == "Union"
        kinds = (
            [node.structured_output_type or ""] if node.output_mode == "Structured" else node.union_type_names
        )
        self.types = {kind: types[kind] for kind in kinds}
        self.handoffs = {tool_name(f"handoff_to_{target}", taken): target for target in node.handoff_targets}
        self.handoff_offers = [
            Offer(name, node.handoff_targets[target] or f"Hand off to {target}.", _MESSAGE)
            for name, target in self.handoffs.items()
        ]
        self.by_tool: dict[str, str] = {}
        """The type that each output tool takes."""
        self.native_schema: Object | None = None
        self.schema: Object = {"type": "string"}
        """What the value must match."""
        if not self.types:
            return
        self.schema = (
            _holding(self.types, lambda parts: {"anyOf": list(parts.values())})
            if self._union
            else types[kinds[0]]
        )
        mode = node.structured_output_mode or ("Native" if native and not self._union else "Tool")
        if mode == "Tool":
            self.by_tool = {tool_name(f"answer_with_{kind}", taken): kind for kind in kinds}
        elif self._union:
            self.native_schema = _holding(self.types, _one_property_of)
        else:
            self.native_schema = _as_object(self.schema)

    def offers(self) -> list[Offer]:
        return [
            Offer(
                name,
                self.types[kind].get("description") or "Give your final answer.",
                _as_object(self.types[kind]),
            )
            for name, kind in self.by_tool.items()
        ]

    def read_text(self, text: str) -> Object:
        """The outcome of a reply that calls no tool. `InvalidInput` says what to repair."""
        if not self.types:
            return {"value": text}
        fenced = _FENCED.fullmatch(text)
        try:
            value = parse(fenced[1] if fenced else text)
        except ValueError as error:
            how = f"Call {' or '.join(self.by_tool)}" if self.by_tool else "Reply with JSON alone"
            raise InvalidInput(f"That is not valid JSON ({error}). {how}.") from None
        if self._union and isinstance(value, dict) and len(value) == 1 and next(iter(value)) in self.types:
            with suppress(InvalidInput):
                ((kind, inner),) = value.items()
                return self._typed(inner, kind)
        return self.read(value, None)

    def read(self, value: Json, meant: str | None) -> Object:
        """The outcome of a structured value: as the type meant if it fits, else as the first that does."""
        problems = []
        for kind in sorted(self.types, key=lambda kind: kind != meant):
            wrapped = (
                not _is_object(self.types[kind]) and isinstance(value, dict) and list(value) == ["value"]
            )
            try:
                return self._typed(value["value"] if wrapped else value, kind)
            except InvalidInput as error:
                problems.append(str(error))
        raise InvalidInput(f"That does not match the schema. {' '.join(problems[:1] if meant else problems)}")

    def _typed(self, value: Json, kind: str) -> Object:
        if problem := mismatch(value, self.types[kind]):
            raise InvalidInput(f"As {kind}: {problem}" if self._union else problem)
        return {"value": value, "extra": {"matched_type": kind}} if self._union else {"value": value}

    def edited(self, outcome: Object, value: Json) -> Object:
        extra = outcome.get("extra", {})
        if self._union:
            return {**self.read(value, extra["matched_type"]), "value": value}
        return {"value": value, "extra": extra} if extra else {"value": value}


def referred(outcome: Object, call: str, written: Json) -> Object:
    """A structured outcome that is exactly what the reply holds need not be recorded again."""
    return (
        {**outcome, "from": call, "json": True}
        if canonical(written) == canonical(outcome["value"])
        else outcome
    )


def _is_object(schema: Object) -> bool:
    return schema.get("type") == "object" or ("properties" in schema and "type" not in schema)


def _as_object(schema: Object) -> Object:
    """Providers take only an object at the root."""
    if _is_object(schema):
        return {"type": "object", **schema}
    return _holding(
        {"value": schema}, lambda parts: {"type": "object", "properties": parts, "required": ["value"]}
    )


def _one_property_of(parts: Object) -> Object:
    rule = {"description": "Set exactly one property.", "minProperties": 1, "maxProperties": 1}
    return {"type": "object", "properties": parts, "additionalProperties": False, **rule}


def _holding(schemas: dict[str, Object], build: Callable[[Object], Object]) -> Object:
    """A schema built from others. What they refer to moves to its `$defs`, under names of their own."""
    definitions: Object = {}

    def moved(node: Json, prefix: str, root: Object) -> Json:
        if isinstance(node, list):
            return [moved(item, prefix, root) for item in node]
        if not isinstance(node, dict):
            return node
        copied = {key: moved(item, prefix, root) for key, item in node.items()}
        if isinstance(ref := node.get("$ref"), str) and ref.startswith("#"):
            steps = ref.split("/")[1:]
            name = (
                "_".join([prefix, *steps[1:]])
                if steps[:1] in (["$defs"], ["definitions"])
                else "_".join([prefix + "r", *steps])
            )
            copied["$ref"] = f"#/$defs/{name}"
            if name not in definitions:
                definitions[name] = {}
                definitions[name] = moved(bare(dig(root, steps)), prefix, root)
        return copied

    def bare(schema: Json) -> Json:
        own = ("$defs", "definitions", "$schema", "$id")
        return (
            {key: item for key, item in schema.items() if key not in own} if isinstance(schema, dict) else {}
        )

    parts = {name: moved(bare(schema), f"T{i}", schema) for i, (name, schema) in enumerate(schemas.items())}
    return {**build(parts), **({"$defs": definitions} if definitions else {})}
