"""Which requests get in: by their origin, their token, their size, and the room that is left."""

import asyncio
import base64
import ipaddress
import secrets
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from detr.serving.limits import Limits

STATIC = "/static/"
_OPEN = ("/", "/health", "/docs", "/openapi.json")  # they tell nothing of the model, and ask for the token
_SECONDS_TO_UPLOAD = 120  # or a stalled client would keep its place in the queue


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    return False


@dataclass
class Guard:
    app: ASGIApp
    on_loopback: bool
    token: str | None
    limits: Limits
    _admitted: int = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, has_work = Headers(scope=scope), scope["method"] == "POST"
        try:
            if self.on_loopback:
                _check_origin(headers)
            if self.token and scope["path"] not in _OPEN and not scope["path"].startswith(STATIC):
                _check_token(headers, self.token)
            self.limits.check_bytes(int(headers.get("content-length", 0)))
            if has_work and self._admitted >= self.limits.queue:
                raise HTTPException(
                    503, "The server is busy. Try again, or raise --queue.", {"Retry-After": "1"}
                )
        except HTTPException as error:
            refusal = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            return await refusal(scope, receive, send)
        self._admitted += has_work  # before the body is read, so that the queue bounds the memory too
        try:
            await self.app(scope, self._limited(receive), send)
        finally:
            self._admitted -= has_work

    def _limited(self, receive: Receive) -> Receive:
        """A body that comes in chunks states no length."""
        count, deadline = 0, asyncio.get_running_loop().time() + _SECONDS_TO_UPLOAD

        async def limited() -> Message:
            nonlocal count
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(
                    408, f"The upload took over {_SECONDS_TO_UPLOAD} s. Send it again."
                ) from None
            count += len(message.get("body", b""))
            self.limits.check_bytes(count)
            return message

        return limited


def _check_origin(headers: Headers) -> None:
    """Any page in the user's browser can send to loopback, and read the answer once its name resolves to it."""
    host, name = headers.get("host", ""), None
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname
    if not is_loopback(name) or headers.get("origin", f"http://{host}") != f"http://{host}":
        raise HTTPException(
            403,
            "This server answers only as localhost, and to its own page. For others, start it with --host.",
        )


def _check_token(headers: Headers, token: str) -> None:
    scheme, _, stated = headers.get("authorization", "").partition(" ")
    given = stated.strip().encode("latin-1")
    if scheme.lower() == "basic":  # which is all that Label Studio can send
        with suppress(ValueError):
            given = base64.b64decode(given).partition(b":")[2]
    if not secrets.compare_digest(given, token.encode()):
        raise HTTPException(
            401,
            "This server needs the token that it printed. Send the header Authorization: Bearer TOKEN.",
            {"WWW-Authenticate": "Bearer"},
        )
