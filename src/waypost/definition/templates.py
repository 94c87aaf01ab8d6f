"""Text with `{{key}}` placeholders."""

import re
from functools import lru_cache

_PLACEHOLDER = re.compile(r"\{\{\s*+([^{}\s][^{}]*+)\}\}")


@lru_cache(maxsize=2**14)
def parts(template: str) -> tuple[str, ...]:
    """Literal text at the even indexes, and keys at the odd ones."""
    return tuple(part.strip() if i % 2 else part for i, part in enumerate(_PLACEHOLDER.split(template)))
