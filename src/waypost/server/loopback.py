"""A server without tokens trusts whoever can reach it, so it must not serve the pages that they browse."""

import re

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from waypost.server.access import Caller
from waypost.server.replies import ProblemReply

_LOOPBACK = re.compile(r"(localhost|127(\.[0-9]{1,3}){3}|\[::1\])(:[0-9]+)?")


async def local_user(request: Request) -> Caller:
    return Caller("local", ["admin"])


class LoopbackOnly:
    """`Host` gives away a site whose name was pointed at this machine; `Origin`, any other that calls."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, app = Headers(scope=scope), self._app
        host = headers.get("host", "").lower()
        if not _LOOPBACK.fullmatch(host):
            app = _refusal("Host")
        elif headers.get("origin") not in (None, f"http://{host}"):
            app = _refusal("Origin")
        await app(scope, receive, send)


def _refusal(header: str) -> ProblemReply:
    detail = f"Without WAYPOST_TOKENS the server answers only its own machine, and this {header} is foreign."
    return ProblemReply(403, f"foreign_{header.lower()}", detail)
