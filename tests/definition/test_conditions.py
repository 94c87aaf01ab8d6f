import pytest

from waypost import SetupError
from waypost.definition import conditions
from waypost.definition.conditions import MISSING, dig
from waypost.definition.schema import Condition
from waypost.definition.templates import parts


def holds(condition, outputs=None, **facts):
    return conditions.holds(condition, outputs or {}, **{"predicates": {}, "warn": pytest.fail, **facts})


@pytest.mark.parametrize(
    ("found", "kind", "value", "expected"),
    [
        ("a", "Equals", "a", True),
        ("a", "Equals", "A", False),
        (5, "Equals", "5", True),
        ("5.0", "Equals", 5, True),
        ("5.0", "Equals", "5", False),
        (0.1, "Equals", "0.1", True),
        (2**200, "Equals", 2**200 + 1, False),
        (True, "Equals", "True", True),
        ("false", "Equals", False, True),
        (True, "Equals", 1, False),
        (0, "Equals", False, False),
        ([1, {"a": None}], "Equals", [1.0, {"a": None}], True),
        ([True], "Equals", [1], False),
        ("a", "NotEquals", "b", True),
        ("10", "GreaterThan", "9", True),
        ("b", "GreaterThan", "a", True),
        ("b", "GreaterThan", 1, False),
        ("b", "LessThan", 1, False),
        ("NaN", "LessThan", 1, False),
        (True, "GreaterThan", 0, False),
        (1, "GreaterThan", 1, False),
        (1, "GreaterThanOrEqual", 1, True),
        (1, "LessThan", 1.5, True),
        (2, "LessThanOrEqual", 1, False),
        (False, "Exists", None, True),
        ("", "NotExists", None, False),
        (" \n", "IsEmpty", None, True),
        ({}, "IsEmpty", None, True),
        (0, "IsEmpty", None, False),
        ([0], "IsNotEmpty", None, True),
        ("APPROVÉ.", "Contains", "prové", True),
        (["abc"], "Contains", "b", False),
        ([1, 2], "Contains", "2", True),
        ("Yes.", "StartsWith", "Yes", True),
        ("Yes.", "StartsWith", "yes", False),
        (120, "EndsWith", 20, True),
        ("an id 42", "MatchesRegex", r"\d+", True),
        ("A", "MatchesRegex", "a", False),
        ("x", "ContainsAny", ["x", "y"], True),
        (["z"], "ContainsAny", ["x", "y"], False),
        (["y", "x"], "ContainsAll", ["x", "y"], True),
        ("x", "ContainsAll", ["x", "y"], False),
    ],
)
def test_fields(found, kind, value, expected):
    condition = Condition(type=f"Field{kind}", field="f", value=value)
    assert holds(condition, {"f": found}) is expected
    for absent in ({}, {"f": None}):
        assert holds(condition, absent) is (kind in ("NotEquals", "NotExists", "IsEmpty"))


def test_paths():
    value = {"Key": 1, "key": 2, "List": [{"ok": False}]}
    assert [dig(value, path) for path in (["key"], ["KEY"], ["list", "0", "OK"])] == [2, 1, False]
    assert all(
        dig(value, path) is MISSING for path in (["x", "y"], ["List", "1"], ["List", "-1"], ["key", "0"])
    )
    dotted = Condition(type="FieldEquals", field="a.b", value=1)
    assert holds(dotted, {"a": {"b": 1}})
    assert not holds(dotted, {"a.b": 2, "a": {"b": 1}})


def test_compounds_and_outcomes():
    yes, no = Condition(type="And"), Condition(type="Or")
    assert (holds(yes), holds(no), holds(Condition(type="Not", conditions=[no]))) == (True, False, True)
    assert [holds(Condition(type=kind, conditions=[yes, no])) for kind in ("And", "Or")] == [False, True]
    for kind, flag in (("Rejected", "rejected"), ("LoopExhausted", "exhausted")):
        assert (holds(Condition(type=kind)), holds(Condition(type=kind), **{flag: True})) == (False, True)


def test_regex_options():
    condition = Condition(
        type="FieldMatchesRegex", field="f", value="^b.c", regex_options="IgnoreCase, Multiline, Singleline"
    )
    assert holds(condition, {"f": "a\nB\nc"})


def test_a_regex_that_times_out_is_false_with_a_warning(monkeypatch):
    monkeypatch.setattr(conditions, "REGEX_SECONDS", 0.02)
    codes = []
    slow = Condition(type="FieldMatchesRegex", field="f", value="^(a|a)*$")
    assert not holds(slow, {"f": "a" * 60 + "b"}, warn=lambda code, message: codes.append(code))
    assert codes == ["regex_timeout"]


def test_a_predicate_gets_a_copy_of_the_outputs():
    condition, outputs = Condition(type="Predicate", name="p"), {"items": [1]}
    assert holds(condition, outputs, predicates={"p": lambda outputs: outputs["items"].pop()}) is True
    assert outputs == {"items": [1]}
    with pytest.raises(SetupError, match="'p'"):
        holds(condition)


def test_templates():
    assert parts('{"x": {{ a.b }}}{{c d}} {{ }} {{') == ('{"x": ', "a.b", "}", "c d", " {{ }} {{")
