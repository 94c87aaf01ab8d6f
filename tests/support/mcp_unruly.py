"""An MCP server over stdio that can be told to misbehave. It uses no SDK, so that it starts at once."""

import json
import os
import sys
import threading
import time

TOOLS = ["echo", "pid", "fail", "picture", "sleep", "freeze", "die"]


def send(request, **reply):
    os.write(1, json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}).encode() + b"\n")


def text(value, **more):
    return {"content": [{"type": "text", "text": value}], **more}


def call(request, name, arguments):
    with open(sys.argv[1], "a") as log:
        print(name, file=log)
    match name:
        case "echo":
            send(request, result=text("Echoed.", structuredContent=arguments))
        case "pid":
            send(request, result=text(str(os.getpid())))
        case "fail":
            send(request, result=text(f"No such order. {os.environ.get('SHOP_TOKEN', '')}", isError=True))
        case "picture":
            send(request, result={"content": [{"type": "image", "data": "AAAA", "mimeType": "image/png"}]})
        case "sleep":
            threading.Timer(arguments["seconds"], lambda: send(request, result=text("Slept."))).start()
        case "freeze":
            time.sleep(200)
        case "die":
            print("Out of memory.", file=sys.stderr, flush=True)
            os._exit(1)
        case _:
            send(request, error={"code": -32602, "message": f"Unknown tool: {name}"})


def answer(request, params):
    match request["method"]:
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "unruly", "version": "1"}}
            send(request, result={"protocolVersion": params["protocolVersion"], **about})
        case "tools/list":
            names, more = (TOOLS[3:], {}) if params.get("cursor") else (TOOLS[:3], {"nextCursor": "2"})
            send(
                request,
                result={"tools": [{"name": n, "inputSchema": {"type": "object"}} for n in names], **more},
            )
        case "tools/call":
            call(request, params["name"], params.get("arguments") or {})
        case "ping":
            send(request, result={})
        case _:
            send(request, error={"code": -32601, "message": "Method not found"})


if __name__ == "__main__":
    print("Starting up: a line that is not JSON.", flush=True)
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            answer(message, message.get("params") or {})
    os._exit(0)
