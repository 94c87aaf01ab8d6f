"""Pick the next token, and keep a small model from going round in circles."""

from collections.abc import Sequence

import numpy as np
from llguidance import LLTokenizer
from pydantic_ai.settings import ModelSettings

from waypost.agents.local.network import Logits

RECENT = 64  # Tokens of prose that are made less likely to come again,
DISCOUNT = 1.0  # by this much.
ECHO = 12  # No run of this many tokens comes twice.
MAX_DIGITS = 16  # A schema can bound a number's size, but not its decimals.
LAST_RESORT = 1e4  # Lowers a token below all others, yet leaves it for a grammar that allows nothing else.


class Sampler:
    """Takes the likeliest token, unless a temperature is set. It remembers what it picked."""

    def __init__(self, tokenizer: LLTokenizer, settings: ModelSettings, *, prose: bool) -> None:
        self._temperature = settings.get("temperature") or 0
        self._top_p = settings.get("top_p")
        seed = settings.get("seed")
        self._random = np.random.default_rng(None if seed is None else seed % 2**64)
        self._digits = {token for digit in "0123456789" for token in tokenizer.tokenize_str(digit)}
        self._prose = prose
        self._picked: list[int] = []
        self._followers: dict[Sequence[int], list[int]] = {}

    def pick(self, logits: Logits) -> int:
        followers = self._followers.setdefault(tuple(self._picked[1 - ECHO :]), [])
        logits[followers] -= LAST_RESORT
        if self._prose:
            logits[list({*self._picked[-RECENT:]} - self._digits)] -= DISCOUNT
        elif len(self._picked) >= MAX_DIGITS and self._digits.issuperset(self._picked[-MAX_DIGITS:]):
            logits[list(self._digits)] -= LAST_RESORT
        token = self._draw(logits) if self._temperature > 0 else int(logits.argmax())
        followers.append(token)
        self._picked.append(token)
        return token

    def _draw(self, logits: Logits) -> int:
        order = np.argsort(-logits, kind="stable")
        weights = np.exp((logits[order].astype(np.float64) - logits.max()) / self._temperature)
        totals = np.cumsum(weights / weights.sum())
        if self._top_p is not None:
            totals = totals[: np.searchsorted(totals, self._top_p) + 1]
        return int(order[np.searchsorted(totals, self._random.random() * totals[-1])])
