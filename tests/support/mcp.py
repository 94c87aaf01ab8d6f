"""MCP servers for tests, each as an entry of an `mcpServers` file."""

import fcntl
import subprocess
import sys
from pathlib import Path

FILESYSTEM = "@modelcontextprotocol/server-filesystem"
VERSION = "2026.8.31"
HOME = Path(__file__).parents[2] / ".services" / f"mcp-filesystem-{VERSION}"


def filesystem_server(folder):
    """The official filesystem server, confined to `folder`. It is installed from npm on first use."""
    HOME.mkdir(parents=True, exist_ok=True)
    with (HOME / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (HOME / "installed").exists():
            flags = ["--no-audit", "--no-fund", "--ignore-scripts", "--no-update-notifier"]
            subprocess.run(
                ["npm", "install", "--prefix", HOME, *flags, f"{FILESYSTEM}@{VERSION}"], check=True
            )
            (HOME / "installed").touch()
    return {
        "command": "node",
        "args": [str(HOME / "node_modules" / FILESYSTEM / "dist/index.js"), str(folder)],
    }


def unruly_server(log, **settings):
    """A stdio server whose tools can fail, sleep, freeze or die. It lists its calls in `log`."""
    script = Path(__file__).with_name("mcp_unruly.py")
    return {"command": sys.executable, "args": ["-I", str(script), str(log)], **settings}
