"""Keeps the passwords in URLs out of what is printed."""

import re


def without_secrets(text: str) -> str:
    text = re.sub(r"(://[^:/@\s]*):\S*@", r"\1@", text)
    bare = re.sub(r"(?i)(?<=[?&])[\w-]*(password|secret|token|sig|api[_-]?key)=[^&\s]*&?", "", text)
    return text if bare == text else bare.rstrip("?&")
