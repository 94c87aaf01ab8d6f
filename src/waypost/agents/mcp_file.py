"""Read the `{"mcpServers": …}` file that MCP hosts share."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from waypost.definition.durations import parse_duration
from waypost.definition.syntax import parse
from waypost.errors import InvalidInput, SetupError, suggest

TIMEOUT = 120.0
_VARIABLE = re.compile(r"\$\{(?:env:)?([^}]*?)(?::-([^}]*))?\}")
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|AUTH|CREDENTIAL|UR[LI]|DSN", re.IGNORECASE)
_URL_KEYS = ("url", "serverUrl", "httpUrl")
_KEYS = ("command", "args", "env", "cwd", "headers", "timeout", "type", "transport", "disabled", *_URL_KEYS)
# Other hosts' notes and approval lists. In Waypost, the workflow says what needs approval.
_HARMLESS = ("description", "name", "autoApprove", "alwaysAllow", "trust")
_TRANSPORTS = ("stdio", "http", "streamablehttp")


@dataclass(repr=False)
class Server:
    """How to reach one server: by `command` or by `url`. `secrets` are masked in every message."""

    name: str
    command: str = ""
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    timeout: float = TIMEOUT
    secrets: list[str] = field(default_factory=list)

    def masked(self, text: str) -> str:
        for secret in sorted(self.secrets, key=len, reverse=True):
            text = text.replace(secret, "***") if len(secret) > 5 else text
        return text


def read_servers(config: str | os.PathLike[str] | Mapping[str, Any]) -> dict[str, Server]:
    """The enabled servers, or one `SetupError` that names the file and the cause."""
    source = "The MCP configuration" if isinstance(config, Mapping) else os.fspath(config)
    try:
        data = (
            config if isinstance(config, Mapping) else parse(Path(config).expanduser().read_bytes(), ".json")
        )
        document = _members(data, 'the file, which holds "mcpServers",')
        entries = _members(document.get("mcpServers", document.get("servers")), '"mcpServers"')
        servers = [_server(name, entry) for name, entry in entries.items()]
    except OSError as error:
        raise SetupError(f"{source}: {error.strerror}.", code="invalid_mcp") from None
    except (ValueError, InvalidInput) as error:
        raise SetupError(f"{source}: {error}", code="invalid_mcp") from None
    return {server.name: server for server in servers if server}


def _server(name: str, entry: Any) -> Server | None:
    try:
        if _members(entry, "it").get("disabled") is True:
            return None
        return _Entry(name, {key: value for key, value in entry.items() if value is not None}).server
    except (ValueError, InvalidInput) as error:
        raise ValueError(f"server {name!r}: {error}") from None


class _Entry:
    def __init__(self, name: str, entry: Mapping[str, Any]) -> None:
        self.entry = entry
        self.server = server = Server(name)
        self._check_keys()
        server.command = os.path.expanduser(self._text(entry.get("command", ""), "command"))
        server.url = self._text(next((entry[key] for key in _URL_KEYS if key in entry), ""), "url").strip()
        if bool(server.command) == bool(server.url):
            raise ValueError('give either a "command" or a "url".')
        if server.url and not re.match("https?://[^/]", server.url):
            raise ValueError('"url" must start with http:// or https://.')
        if not isinstance(args := entry.get("args", []), (list, tuple)):
            raise ValueError('"args" must be a list.')
        server.args = [self._text(arg, "args") for arg in args]
        server.cwd = os.path.expanduser(self._text(entry.get("cwd", ""), "cwd")) or None
        server.env = self._table("env")
        server.headers = {key: value.strip() for key, value in self._table("headers").items()}
        server.timeout = _seconds(entry.get("timeout", TIMEOUT))
        server.secrets += [value for key, value in server.env.items() if _SECRET_NAME.search(key)]
        server.secrets += [value.rpartition(" ")[2] for value in server.headers.values()] + [server.url]

    def _check_keys(self) -> None:
        for key in self.entry:
            if key not in _KEYS and key not in _HARMLESS:
                raise ValueError(f"there is no setting {key!r}.{suggest(str(key), _KEYS)}")
        transport = str(self.entry.get("type", self.entry.get("transport", "stdio")))
        if re.sub("[-_]", "", transport.lower()) not in _TRANSPORTS:
            raise ValueError(f'the transport {transport!r} is not supported; use "stdio" or "http".')

    def _table(self, key: str) -> dict[str, str]:
        table = _members(self.entry.get(key, {}), f'"{key}"')
        return {name: self._text(value, f"{key}.{name}") for name, value in table.items()}

    def _text(self, value: Any, where: str) -> str:
        if isinstance(value, (int, float)):
            return getattr(value, "text", None) or json.dumps(value)  # As it was written: 3.10 is not 3.1.
        if not isinstance(value, (str, os.PathLike)):
            raise ValueError(f'"{where}" must be text.')
        return _VARIABLE.sub(self._variable, os.fspath(value))

    def _variable(self, match: re.Match[str]) -> str:
        name, default = match.groups()
        value = os.environ.get(name, default)
        if value is None:
            raise ValueError(f"the environment variable {name} is not set.")
        if _SECRET_NAME.search(name):
            self.server.secrets.append(value)
        return value or default or ""


def _seconds(value: Any) -> float:
    # Some hosts count seconds here and others milliseconds, so a large bare number could be either.
    if re.fullmatch(r"\d{4,}(\.\d*)?", str(value)) or not (seconds := parse_duration(value)):
        raise ValueError(f'"timeout" is {value}; give a length of time with the unit, such as "30s".')
    return seconds


def _members(value: Any, what: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"{what} must be an object.")
    if repeated := getattr(value, "repeated", None):
        raise ValueError(f"{what} has {repeated[0]!r} twice.")
    return value
