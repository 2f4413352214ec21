"""Let in only those who hold the token."""

import hmac
import secrets
from collections.abc import Awaitable, Callable

from fastapi import Request, Response
from fastapi.responses import JSONResponse

LARGEST_REQUEST = 2**16
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; "
        "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

Next = Callable[[Request], Awaitable[Response]]


class Door:
    """A browser trades the token for a cookie.

    Cookies go to every port of a host, so this one is not the token, which may guard jobs too.
    """

    def __init__(self, token: bytes, port: int, ask: Callable[[bool], Response]) -> None:
        """`ask` gives the page that asks for the token, knowing whether a wrong one was tried."""
        self._token, self._ask = token, ask
        self._cookie, self._pass = f"ringway-{port}", secrets.token_urlsafe()

    async def __call__(self, request: Request, call_next: Next) -> Response:
        typed = _same(request.query_params.get("token", "").strip().encode(), self._token)
        response = self._refusal(request, typed) or await call_next(request)
        if typed:
            response.set_cookie(self._cookie, self._pass, httponly=True, samesite="lax")
        response.headers.update(_HEADERS)
        return response

    def _refusal(self, request: Request, typed: bool) -> Response | None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        bearer = scheme.lower() == "bearer" and _same(given.strip().encode("latin-1"), self._token)
        if not (typed or bearer):
            if not _same(request.cookies.get(self._cookie, "").encode(), self._pass.encode()):
                return self._unknown(request)
            # Another site's page can have a browser send the cookie, but not this header.
            if request.method not in ("GET", "HEAD") and "x-requested-with" not in request.headers:
                return _refused(403, "a change needs the token, and not the cookie alone")
        if "transfer-encoding" in request.headers:
            return _refused(411, "a request must give its Content-Length")
        if int(request.headers.get("content-length", 0)) > LARGEST_REQUEST:
            return _refused(413, f"a request may have {LARGEST_REQUEST:,} bytes")
        return None

    def _unknown(self, request: Request) -> Response:
        if request.url.path.startswith("/api/"):
            response = _refused(401, "send the token, as the header `Authorization: Bearer TOKEN`")
        else:
            response = self._ask("token" in request.query_params)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response


def _same(given: bytes, secret: bytes) -> bool:
    return hmac.compare_digest(given, secret)


def _refused(status: int, why: str) -> Response:
    return JSONResponse({"detail": why}, status)
