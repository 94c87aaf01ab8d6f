import os
import re

import jsonschema
import pytest

from support.command import chain
from waypost import Workflow

DEFINITION = {**chain(a="echo", b={"Function": "shout", "OutputKey": "My_Key"}), "Name": "Réponse \x9b"}


def test_validate_needs_no_store_model_or_code(cli, monkeypatch):
    monkeypatch.setenv("WAYPOST_APP", "absent.py:app")
    file = cli.write(chain(a={"Agent": {"Collapsing": 1}}, b="unknown"))
    result = cli("validate", file)
    assert result.stdout == "workflow.json is valid: W 1.0.0, 2 nodes, 1 edge.\n"
    assert result.stderr.startswith("warning: ") and "Collapsing" in result.stderr
    about = cli("validate", file, "--json").json
    assert (about["digest"], len(about["warnings"])) == (Workflow.load(file).digest, 1)
    assert os.listdir() == [file]


def test_validate_names_every_problem(cli):
    result = cli(
        "validate", cli.write(chain(a={"Function": "f", "OutptKey": "x", "Timeout": "soon"})), code=2
    )
    assert result.stdout == ""
    assert [line.startswith("error: workflow.json: ") for line in result.stderr.splitlines()] == [True, True]


def test_run_shows_the_files_warnings(cli, model):
    assert cli.start(chain(a={"Agent": {"Collapsing": 1}})).stderr.count("Collapsing") == 1


@pytest.mark.parametrize(
    ("flags", "name", "key"),
    [
        ([], "a.json", '"OutputKey"'),
        (["--case", "camel"], "a.json", '"outputKey"'),
        (["--case", "snake", "--yaml"], "a.yaml", "output_key:"),
    ],
)
def test_an_export_loads_as_the_same_workflow(cli, flags, name, key):
    exported = cli("export", cli.write(DEFINITION), *flags).stdout
    assert key in exported and "Réponse" in exported and "\x9b" not in exported
    assert Workflow.load(cli.write(exported, name)).digest == Workflow.from_dict(DEFINITION).digest


def test_an_export_is_utf8_in_any_locale(waypost):
    exported = waypost("export", waypost.write(DEFINITION), code=0, LC_ALL="C", PYTHONIOENCODING="ascii")
    assert "Réponse" in exported.stdout


def test_no_node_id_is_read_as_mermaid(cli):
    names = ["end", 'a"]; click n0 "x', "<b>\x1b|-->"]
    head, *lines = cli("graph", cli.write(chain(**dict.fromkeys(names, "echo")))).stdout.splitlines()
    assert (head, len(lines)) == ("flowchart TD", 5)
    assert all(re.fullmatch(r' +n\d(\["[\w #;-]+"\]| --> n\d)', line) for line in lines)


def test_the_schema_tells_good_files_from_bad(cli):
    validator = jsonschema.Draft202012Validator(cli("schema").json)
    assert validator.is_valid(DEFINITION)
    assert not validator.is_valid({**DEFINITION, "Edges": 3})
