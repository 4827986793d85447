"""The routes, and who may call them."""

import asyncio
import ipaddress
import os
import secrets
import signal
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect

from demur import __version__
from demur._core.labels import named_classes
from demur._gate.estimator import GatedEstimator
from demur._service.bodies import MAX_ROWS, RefusalError
from demur._service.handling import Handler, Kind
from demur._service.intake import Intake, as_json
from demur._service.metrics import Metrics
from demur._stream.database import StateError, alone_with
from demur._stream.labels import UnknownIdError
from demur._stream.monitor import Monitor
from demur._stream.options import StreamOptions
from demur._stream.recall import ConflictError

TOKEN_VARIABLE = "DEMUR_TOKEN"
_GRACE = 5  # seconds that requests get to finish, once the service is told to stop
_STATUSES: dict[type, int] = {ConflictError: 409, UnknownIdError: 404}


def _json(content: Any, status: int = 200) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}}.get(status)
    return Response(as_json(content), status, headers, "application/json")


def _is_local(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _names_this_machine(header: bytes) -> bool:
    """A page whose name is pointed at this machine sends no Origin, but its own name as Host."""
    try:
        return _is_local(urlsplit(f"//{header.decode('latin-1')}").hostname or "")
    except ValueError:
        return False


def _takes(key: str, properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    item = {"type": "object", "properties": properties, "required": required}
    items = {"type": "array", "items": item, "maxItems": MAX_ROWS}
    schema = {"type": "object", "properties": {key: items}, "required": [key]}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


class _Guard:
    """Without a token, it still keeps a web page in a local browser from sending requests."""

    def __init__(self, app: Any, token: str | None) -> None:
        self._app = app
        self._expected = token and f"Bearer {token}".encode()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        headers = dict(scope.get("headers", ()))
        answer = self._app
        if scope.get("path", "/health") == "/health":
            pass
        elif self._expected:
            if not secrets.compare_digest(headers.get(b"authorization", b""), self._expected):
                answer = _json(
                    {"detail": "This takes the header Authorization: Bearer TOKEN."}, 401
                )
        elif b"origin" in headers:
            answer = _json({"detail": f"Web pages need a token: set {TOKEN_VARIABLE}."}, 403)
        elif not _names_this_machine(headers.get(b"host", b"localhost")):
            detail = f"Any name but localhost needs a token: set {TOKEN_VARIABLE}."
            answer = _json({"detail": detail}, 403)
        await answer(scope, receive, send)


def create_app(
    handler: Handler, intake: Intake, token: str | None, tell: Callable[[str], None]
) -> FastAPI:
    app = FastAPI(title="demur", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(_Guard, token=token)
    reader = handler.reader
    scorer = reader.predictor.scorer
    ids = {reader.id_name: {"type": ["string", "integer"]}}
    roles = filter(None, (reader.segment_name, reader.device_name))
    named = ids | {role: {"type": ["string", "number", "boolean", "null"]} for role in roles}
    required = list(dict.fromkeys([*named, *scorer.layout.required]))
    row = _takes(
        "rows", named | {name: {} for name in reader.shown} | scorer.layout.properties, required
    )
    label = {"label": {"examples": named_classes(scorer.classes)}}

    @app.exception_handler(RefusalError)
    @app.exception_handler(StateError)
    @app.exception_handler(ValueError)
    async def refuse(_: Request, error: Exception) -> Response:
        if isinstance(error, StateError):
            tell(f"Error: {error}")
            return _json({"detail": f"{error} Send the request again."}, 503)
        status = (
            error.status if isinstance(error, RefusalError) else _STATUSES.get(type(error), 422)
        )
        return _json({"detail": str(error)}, status)

    async def queued(kind: Kind, request: Request) -> Response:
        try:
            return Response(await intake.answer(kind, request), media_type="application/json")
        except ClientDisconnect:
            tell(f"A client hung up in the middle of {request.url.path}. Nothing of it is stored.")
            return Response(status_code=400)
        except asyncio.CancelledError:
            return _json({"detail": "The service is stopping. Send the request again."}, 503)

    @app.post("/assess", openapi_extra=row)
    async def assess(request: Request) -> Response:
        """Decide rows, in order. Each decision is stored before it is sent."""
        return await queued("rows", request)

    @app.post("/labels", openapi_extra=_takes("labels", ids | label, [reader.id_name, "label"]))
    async def labels(request: Request) -> Response:
        """Record true labels of rows that were decided, and audit the bound on them."""
        return await queued("labels", request)

    @app.get("/status")
    def status() -> Response:
        """The promise, what is quarantined, drift in the latest rows, and the audit."""
        return _json(handler.status())

    @app.get("/metrics")
    def metrics() -> Response:
        """The same, for Prometheus."""
        facts = Metrics(handler.status(), handler.reader.predictor.scorer.parts)
        return Response(generate_latest(facts), media_type=CONTENT_TYPE_LATEST)

    @app.get("/health")
    async def health() -> Response:
        """Whether the service is up. It needs no token, and tells nothing else."""
        return _json({"status": "ok"})

    return app


def token_for(host: str) -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if not token and not _is_local(host):
        raise ValueError(
            f"On {host}, other machines could reach the service. Put a bearer token in the "
            f"environment variable {TOKEN_VARIABLE}, or keep to 127.0.0.1."
        )
    return token


def serve(
    model: GatedEstimator,
    host: str,
    port: int,
    path: Path,
    options: StreamOptions,
    may_swap: bool,
    tell: Callable[[str], None],
) -> None:
    token = token_for(host)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with (
        socket.create_server((host, port), family=family) as listener,
        alone_with(path, "serving", 1),
    ):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with Monitor.opened(path, model, options, may_swap) as monitor:
            database = monitor.ledger.database
        handler = Handler(monitor, tell)
        intake = Intake(handler)
        try:
            database.set_write_ahead(True)
            app = create_app(handler, intake, token, tell)
            config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_GRACE)
            server = uvicorn.Server(config)
            # Uvicorn raises the signal again once it has stopped. Being told to stop is no failure.
            signal.signal(signal.SIGTERM, server.handle_exit)
            tell(f"Serving on http://{host}:{listener.getsockname()[1]}, with the state in {path}.")
            server.run([listener])
        finally:
            intake.close()
            with monitor.lock:
                database.set_write_ahead(False)
                database.close()
