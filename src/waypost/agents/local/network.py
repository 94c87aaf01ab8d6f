"""A converted model at work: text to tokens, and tokens to the logits of what follows them."""

import json
import os
import re
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from llguidance import LLTokenizer
from numpy.typing import NDArray

T = TypeVar("T")
Logits: TypeAlias = NDArray[np.float32]
Turn: TypeAlias = tuple[str, str]  # A role, and what it said.
# Work that yields after each short step, so that it can be dropped there, and returns its result.
Steps: TypeAlias = Generator[None, None, T]

CHUNK = 32  # Prompt tokens read in one step; this bounds the wait for a cancel.
MAX_THREADS = 4


class Network:
    """The weights and the tokenizer. It keeps nothing of any call."""

    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        self.context: int = config["max_position_embeddings"]
        self.heads, self.head_size = config["num_key_value_heads"], config["head_dim"]

        tokenizer = (folder / "tokenizer.json").read_text("utf-8")
        markers = {token["content"]: token["id"] for token in json.loads(tokenizer)["added_tokens"]}
        self.start, self.end = markers["<|im_start|>"], markers["<|im_end|>"]
        self.markers = [token for token in markers.values() if token != self.end]
        self._inside_marker = re.compile("|".join(f"(?<={re.escape(text[:-1])})" for text in markers))
        self.tokenizer = LLTokenizer(tokenizer, n_vocab=config["vocab_size"], eos_token=self.end)

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = min(os.cpu_count() or 1, MAX_THREADS)
        options.log_severity_level = 4  # Failures are raised; they need not be printed as well.
        # Threads that spin while they wait starve each other on a busy machine.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])

    def encode(self, text: str) -> list[int]:
        """Text that spells a marker such as <|im_end|> is cut inside it, and so stays text."""
        pieces = self._inside_marker.split(text)
        return [t for piece in pieces for t in self.tokenizer.tokenize_bytes(piece.encode(errors="replace"))]

    def chat(self, turns: Sequence[Turn]) -> list[int]:
        """The turns as ChatML, up to where the assistant speaks."""
        tokens = []
        for role, text in turns:
            tokens += [self.start, *self.encode(f"{role}\n{text}"), self.end, *self.encode("\n")]
        return [*tokens, self.start, *self.encode("assistant\n")]


class Reader:
    """One pass over a sequence of at most `capacity` tokens. Attention's cache grows in place."""

    def __init__(self, network: Network, capacity: int) -> None:
        self.length = 0
        self._session = network.session
        self._binding = self._session.io_binding()
        self._logits, *slots = (output.name for output in self._session.get_outputs())
        self._cache = np.zeros((len(slots), 1, network.heads, capacity, network.head_size), np.float32)
        self._binding.bind_output(self._logits)
        for slot, array in zip(slots, self._cache, strict=True):
            value = onnxruntime.OrtValue.ortvalue_from_numpy(array)
            self._binding.bind_ortvalue_input(slot.replace("present", "past"), value)
            self._binding.bind_ortvalue_output(slot, value)

    def read(self, tokens: Sequence[int], *, each: bool = False) -> Steps[Logits]:
        """Read on. Returns rows of logits: one for `each` token, or else only the last one counts."""
        rows = []
        for start in range(0, len(tokens), CHUNK):
            chunk = tokens[start : start + CHUNK]
            rows.append(self._run(chunk, range(len(chunk)) if each else [len(chunk) - 1]))
            yield
        return np.concatenate(rows) if each else rows[-1]

    def _run(self, tokens: Sequence[int], rows: Sequence[int]) -> Logits:
        self.length += len(tokens)
        inputs = {
            "tokens": np.array([tokens], np.int64),
            "rows": np.array(rows, np.int64),
            "last": np.array([self.length - 1], np.int32),
            "total": np.array(self.length, np.int32),
        }
        for name, array in inputs.items():
            self._binding.bind_cpu_input(name, array)
        self._binding.bind_output(self._logits)
        self._session.run_with_iobinding(self._binding)
        return np.array(self._binding.get_outputs()[0].numpy()[0])
