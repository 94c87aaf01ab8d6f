"""Hold a reply to a JSON schema, token by token. A small model rambles, so all that is open gets a bound."""

from typing import Any

import numpy as np
from llguidance import LLMatcher, LLTokenizer

from waypost.agents.local.network import Logits
from waypost.errors import CallError

MAX_CHARACTERS = 300
MAX_ITEMS = 5
MAX_NUMBER = 10**15

_HOLD_SCHEMAS_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_HOLD_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf")
_OPTIONS: Any = {
    "item_separator": ", ",
    "key_separator": ": ",
    "whitespace_flexible": False,
    "coerce_one_of": True,
    "lenient": True,  # Skip keywords such as `uniqueItems`; the caller validates the result.
}


class Grammar:
    """What may follow the JSON written so far."""

    def __init__(self, tokenizer: LLTokenizer, schema: dict[str, Any]) -> None:
        # Bounds can contradict a schema that is made of parts, such as `allOf`. Then it goes without.
        for candidate in (_bounded(schema), schema):
            grammar = LLMatcher.grammar_from_json_schema(candidate, overrides=_OPTIONS)
            self._matcher = LLMatcher(tokenizer, grammar, log_level=0)
            if not self._matcher.is_error():
                break
        self._check()
        self._bracket, self._bracket_and_quote = (tokenizer.tokenize_str(text)[0] for text in (" [", ' ["'))

    def restrict(self, logits: Logits) -> None:
        allowed = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)
        self._check()
        if allowed[self._bracket_and_quote]:
            # After a bare bracket the model expects a line break. Denied that, it garbles the first string.
            best = max(logits[self._bracket], logits[self._bracket_and_quote])
            logits[self._bracket] = -np.inf
            logits[self._bracket_and_quote] = best
        logits[allowed[: len(logits)] == 0] = -np.inf

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)

    def _check(self) -> None:
        if self._matcher.is_error():
            cause = self._matcher.get_error().partition("\n")[0][:300]
            raise CallError(f"The embedded model cannot follow this schema: {cause}")


def _bounded(schema: Any) -> Any:
    """A copy with bounds where the schema has none. What fits the copy fits the schema."""
    if isinstance(schema, list):
        return [_bounded(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    copy = _bounds(schema) | schema
    for key in _HOLD_SCHEMAS & schema.keys():
        copy[key] = _bounded(schema[key])
    for key in _HOLD_SCHEMAS_BY_NAME & schema.keys():
        copy[key] = {name: _bounded(value) for name, value in schema[key].items()}
    return copy


def _bounds(schema: dict[str, Any]) -> dict[str, Any]:
    if schema.keys() & {"enum", "const", "$ref", "allOf", "anyOf", "oneOf"}:
        return {}
    # Each keyword applies only to values of its own type, so none needs the schema's `type`.
    bounds: dict[str, Any] = {
        "maxLength": schema.get("minLength", 0) + MAX_CHARACTERS,
        "maxItems": max(schema.get("minItems", 0), len(schema.get("prefixItems", ())), MAX_ITEMS),
    }
    limits = [schema.get(key, 0) for key in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")]
    if max(map(abs, limits)) < MAX_NUMBER:
        bounds |= {"minimum": -MAX_NUMBER, "maximum": MAX_NUMBER}
    named = schema.get("properties")
    if named is not None and {*schema.get("required", ())} <= named.keys() and "minProperties" not in schema:
        bounds["additionalProperties"] = False
    return bounds
