"""Short ways to write workflow files in tests."""

import pytest

from waypost import DefinitionError, Workflow


def agent(spec=None, **options):
    return {"Agent": spec or {}, **options}


def edge(source, target, **when):
    return {"From": source, "To": target, **({"When": when} if when else {})}


def file(nodes, *edges, **top):
    nodes = {name: agent() for name in nodes.split()} if isinstance(nodes, str) else nodes
    return {"Name": "W", "Agents": nodes, **({"Edges": list(edges)} if edges else {}), **top}


def problems(*args, read=Workflow.from_dict):
    with pytest.raises(DefinitionError) as caught:
        read(*args)
    return caught.value.problems
