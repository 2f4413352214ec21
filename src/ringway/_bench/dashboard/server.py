"""Put the application together, and serve it."""

import contextlib
import socket
from collections.abc import AsyncIterator
from functools import partial

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

import ringway
from ringway._bench.dashboard import api, pages
from ringway._bench.dashboard.access import Door
from ringway._bench.dashboard.desk import Desk
from ringway._bench.report.page import encoded
from ringway._core import ports
from ringway._core.errors import UsageError


def listen(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host.strip("[] "), port, type=socket.SOCK_STREAM)
        return ports.listen(str(min(found)[4][0]), port)  # IPv4 first.
    except (OSError, UnicodeError) as error:
        cause = (getattr(error, "strerror", None) or str(error)).partition(" (while")[0]
        raise UsageError(
            f"cannot listen on {host} at port {port}: {cause}. --host takes an address of this "
            "machine, and --port 0 any free port"
        ) from error


def serve(desk: Desk, listener: socket.socket, token: bytes) -> None:
    """Until a signal comes. Any sweep has ended by then."""

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await run_in_threadpool(desk.sweeps.close)

    app = FastAPI(
        title="Ringway's dashboard",
        version=ringway.__version__,
        openapi_url="/api/openapi.json",
        docs_url=None,  # These two load their scripts from elsewhere.
        redoc_url=None,
        lifespan=lifespan,
    )
    app.state.desk = desk
    app.include_router(api.router)
    app.include_router(pages.router)
    for kind in (HTTPException, RequestValidationError, UsageError, OSError):
        app.add_exception_handler(kind, _explain)
    ask = partial(pages.drawn, "token.html", 401)
    app.middleware("http")(Door(token, listener.getsockname()[1], lambda wrong: ask(wrong=wrong)))
    # asyncio sets this only on sockets of its own making. Each connection inherits it.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # No log of requests, since an address may hold the token.
    config = uvicorn.Config(app, log_level="warning", access_log=False, timeout_graceful_shutdown=5)
    uvicorn.Server(config).run([listener])


def _explain(request: Request, error: Exception) -> Response:
    """Every refusal is one sentence: as `detail` in the API, and otherwise on a page."""
    status, why = 400, str(error)
    if isinstance(error, HTTPException):
        status, why = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        first = error.errors()[0]
        why = f"{'.'.join(map(str, first['loc'][1:])) or 'the JSON body'}: {first['msg']}"
    elif isinstance(error, OSError):
        status = 500
    if request.url.path.startswith("/api/"):
        return JSONResponse({"detail": encoded(why).decode()}, status)
    return pages.drawn("refusal.html", status, why=why)
