import pytest

from waypost.agents.mcp import McpServers
from waypost.agents.mcp_file import read_servers
from waypost.errors import SetupError

SAVED = """{
  // Kept in C:\\Users, and shared with an editor.
  "globalShortcut": "",
  "mcpServers": {
    "café": {"command": "npx", "args": ["${ROOT}/é", 3.10, "C:\\\\d"],
             "env": {"A": "${env:ROOT}", "B": "${NONE:-b}"},},
    "web": {"type": "streamable-http", "url": "https://example.com/mcp",
            "autoApprove": [], "timeout": "1800s"},
    "off": {"command": "${NONE}", "disabled": true},
  },
}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("key", ["mcpServers", "servers"])
def test_a_file_as_it_is_really_saved(tmp_path, monkeypatch, encoding, newline, key):
    monkeypatch.setenv("ROOT", "/data/${X}")
    path = tmp_path / "mcp.json"
    path.write_text(SAVED.replace("mcpServers", key), encoding=encoding, newline=newline)
    assert McpServers(path).names == ["café", "web"]
    local, web = read_servers(path).values()
    assert (local.args, local.env) == (["/data/${X}/é", "3.10", "C:\\d"], {"A": "/data/${X}", "B": "b"})
    assert (web.url, web.timeout) == ("https://example.com/mcp", 1800)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "(?i)empty"),
        (b"{\n]", "line 2"),
        (b"[]", "mcpServers"),
        (b"[" * 5000, "nested"),
        (b'{"mcpServers": {"caf\xe9": {}}}', "UTF-8"),
        (b'{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "'a' twice"),
        (b'{"mcpServers": {"a": {"command": "C:\\Users\\x.exe"}}}', "escape"),
    ],
    ids=range(8),
)
def test_a_bad_file(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "mcp.json").write_bytes(content)
    with pytest.raises(SetupError, match=r"mcp\.json") as caught:
        McpServers(str(tmp_path / "mcp.json"))
    assert caught.match(cause)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("npx", "an object"),
        ({}, "either"),
        ({"command": "x", "url": "http://localhost"}, "either"),
        ({"comand": "x"}, "Did you mean 'command'"),
        ({"command": ["npx", "x"]}, '"command" must be text'),
        ({"command": "x", "args": "-y x"}, "a list"),
        ({"command": "x", "env": []}, "an object"),
        ({"command": "${WAYPOST_NOT_SET}"}, "WAYPOST_NOT_SET is not set"),
        ({"url": "localhost:80"}, "http://"),
        ({"url": "http://localhost", "type": "sse"}, "'sse' is not supported"),
        ({"command": "x", "timeout": "soon"}, "soon"),
        ({"command": "x", "timeout": 30000}, "with the unit"),
    ],
)
def test_a_bad_server(entry, cause):
    with pytest.raises(SetupError, match=f"server 'a': .*{cause}"):
        McpServers({"mcpServers": {"a": entry}})


def test_no_file_means_no_servers():
    assert McpServers(None).names == []
