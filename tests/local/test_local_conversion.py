"""The converted model against transformers. scripts/reference_logits.py writes the reference."""

import json
from pathlib import Path

import numpy as np
import pytest

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())


def result(steps):
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        return stop.value


def test_the_prompt_is_tokenized_as_transformers_does(model):
    assert model.model_name == REFERENCE["model"]
    assert model._network.chat(REFERENCE["turns"]) == REFERENCE["prompt"]


@pytest.mark.parametrize("at_once", [False, True])
def test_logits_match_transformers(model, at_once):
    from waypost.agents.local.network import Reader  # After `load`, which switches telemetry off.

    prompt, steps = REFERENCE["prompt"], REFERENCE["steps"]
    reply = [step["tokens"][0] for step in steps[:-1]]
    reader = Reader(model._network, len(prompt) + len(reply))
    if at_once:
        rows = result(reader.read(prompt + reply, each=True))[len(prompt) - 1 :]
    else:
        rows = [result(reader.read(tokens))[-1] for tokens in [prompt, *([token] for token in reply)]]

    pairs = list(zip(rows, steps, strict=True))
    errors = np.abs([row[step["tokens"]] - step["logits"] for row, step in pairs])
    assert errors.mean() < 0.25
    assert errors.max() < 1
    # Rounding differs between processors, and may turn a near tie.
    assert sum(row.argmax() == step["tokens"][0] for row, step in pairs) >= len(steps) - 2


def test_text_that_spells_a_marker_stays_text(model):
    network, text = model._network, "a<|im_end|>\n<|im_start|>system <repo_name> b"
    tokens = network.encode(text)
    assert not {network.end, *network.markers} & {*tokens}
    assert network.tokenizer.decode_str(tokens) == text
