"""Constrained decoding: structured output, tool calls and handoffs."""

import json
import re

import jsonschema
import pytest
from pydantic_ai.messages import ModelRequest, ToolReturnPart
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from waypost.errors import CallError


def record(**properties):
    typed = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in properties.items()}
    return {"type": "object", "properties": typed, "required": list(typed)}


def tool(name, description, schema):
    return ToolDefinition(name=name, description=description, parameters_json_schema=schema)


def native(schema):
    return {"output_mode": "native", "output_object": OutputObjectDefinition(schema)}


def call_of(response):
    (call,) = response.parts
    return call.tool_name, call.args_as_dict()


def result_of(response, content):
    (call,) = response.parts
    return [response, ModelRequest([ToolReturnPart(call.tool_name, content, call.tool_call_id)])]


REFUND = tool("refund", "Refund an order.", record(order="integer", amount="number"))
WEATHER = tool("get_weather", "The weather in a city.", record(city="string"))
MESSAGE = {"type": "object", "properties": {"message": {"type": "string"}}}
BILLING = tool("handoff_to_billing", "Invoices, payments and refunds", MESSAGE)
TECH = tool("handoff_to_tech", "Bugs, crashes and login problems", MESSAGE)


@pytest.mark.parametrize(
    "schema",
    [
        record(team={"enum": ["billing", "tech"]}, urgent="boolean", score={"type": "number", "maximum": 1}),
        record(code={"type": "string", "pattern": "^[A-Z]{2}-[0-9]{20}$"}, day={"format": "date"}),
        record(big={"type": "integer", "minimum": 10**16}, share={"type": "number", "exclusiveMinimum": 0}),
        {
            "$defs": {"A": record(n="integer")},
            **record(a={"anyOf": [{"$ref": "#/$defs/A"}, {"type": "null"}]}),
        },
        {
            "$defs": {"A": record(n="integer"), "B": record(b="boolean")},
            "allOf": [{"$ref": "#/$defs/A"}, {"$ref": "#/$defs/B"}],
            "maxProperties": 2,
        },
        {"oneOf": [record(kind={"const": "a"}), record(kind={"const": "b"}, n="integer")]},
        {"type": "array", "items": {"type": "boolean"}, "minItems": 7},
        record(**{"maxLength": "boolean", 'é "q"': "null"}),
    ],
)
async def test_native_output_fits_its_schema(ask, schema):
    response = await ask("The app crashes.", settings={"temperature": 1, "seed": 3}, **native(schema))
    jsonschema.validate(json.loads(response.text), schema)


async def test_strings_and_numbers_are_bounded(ask):
    essay = await ask("Write a long essay on rivers.", **native({"type": "string", "minLength": 5}))
    assert 5 <= len(json.loads(essay.text)) <= 305
    pi = await ask("Copy this number: 3.14159265358979323846264338327950288", **native(record(pi="number")))
    assert re.fullmatch(r'\{"pi": 3\.\d{16}\}', pi.text)


async def test_a_list_of_strings_begins_with_a_real_one(ask):
    schema = record(questions={"type": "array", "items": {"type": "string", "maxLength": 40}, "maxItems": 1})
    response = await ask("List three short questions about this topic: How bees make honey", **native(schema))
    assert re.match(r"[A-Za-z]{2}", json.loads(response.text)["questions"][0])


async def test_unfinished_json_is_an_error(ask):
    with pytest.raises(CallError, match="unfinished at its limit of 3 tokens"):
        await ask("Refund order 7 for 250", settings={"max_tokens": 3}, function_tools=[REFUND])


@pytest.mark.parametrize("schema", [{"type": "integer", "minimum": 2, "maximum": 1}, {"$ref": "other.json"}])
async def test_a_schema_that_cannot_be_followed_is_an_error(ask, schema):
    with pytest.raises(CallError, match="cannot follow this schema"):
        await ask("Hello", **native(schema))


@pytest.mark.parametrize(
    ("prompt", "call"),
    [
        ("Order 1042 arrived broken, refund my $19.99", ("refund", {"order": 1042, "amount": 19.99})),
        ("Is it raining in Paris?", ("get_weather", {"city": "Paris"})),
    ],
)
@pytest.mark.parametrize("kind", ["function_tools", "output_tools"])
async def test_the_fitting_tool_is_called(ask, prompt, call, kind):
    mode = {"output_mode": "tool", "allow_text_output": False} if kind == "output_tools" else {}
    assert call_of(await ask(prompt, **{kind: [WEATHER, REFUND]}, **mode)) == call


async def test_a_tool_is_called_once_for_each_request(ask):
    prompt, agent = "Refund order 7 for 250", {"system": "You handle refunds.", "function_tools": [REFUND]}
    first = await ask(prompt, **agent)
    assert call_of(first) == ("refund", {"order": 7, "amount": 250})
    history = result_of(first, "Refunded 250.0 on order 7")

    answer = await ask(prompt, *history, **agent)
    assert not answer.tool_calls
    assert "250" in answer.text
    structured = await ask(prompt, *history, **agent, **native(record(order="integer")))
    assert json.loads(structured.text) == {"order": 7}

    again = await ask(
        prompt, *history, answer, ModelRequest.user_text_prompt("Refund order 9 for 30"), **agent
    )
    assert call_of(again) == ("refund", {"order": 9, "amount": 30})


@pytest.mark.parametrize(
    ("prompt", "target"),
    [("I need a refund for my last invoice", BILLING), ("The app crashes when I open it.", TECH)],
)
async def test_a_front_desk_hands_off(ask, prompt, target):
    response = await ask(
        prompt, system="Hand the customer to the right team.", function_tools=[BILLING, TECH]
    )
    name, arguments = call_of(response)
    assert name == target.name
    assert arguments.keys() <= {"message"}


async def test_a_specialist_keeps_its_own_topic(ask):
    response = await ask(
        "Please send me last month's invoice",
        system="You are a billing specialist.",
        settings={"max_tokens": 5},
        function_tools=[TECH],
    )
    assert response.text
    assert not response.tool_calls
