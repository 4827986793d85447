"""The routes of the service, and the server that carries them."""

import asyncio
import errno
import logging
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect

from demur import __version__
from demur._core.labels import named_classes
from demur._inbox.inbox import Inbox
from demur._service.bodies import MAX_ROWS, RefusalError
from demur._service.guard import INBOX, Guard, token_for
from demur._service.handling import Handler, Kind
from demur._service.inbox_routes import inbox_routes
from demur._service.intake import Intake, as_json
from demur._service.metrics import Metrics
from demur._stream.database import StateError, alone_with
from demur._stream.repeated_ids import ConflictError
from demur._stream.returned_rows import UnknownIdError
from demur._stream.stream import Stream

_log = logging.getLogger(__name__)
_GRACE = 5  # seconds that requests get to finish, once the service is told to stop
_STATUSES: dict[type, int] = {ConflictError: 409, UnknownIdError: 404}


def _json(content: Any, status: int = 200) -> Response:
    headers = {"Connection": "close"} if status == 408 else None
    return Response(as_json(content), status, headers, "application/json")


def _takes(key: str, properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    item = {"type": "object", "properties": properties, "required": required}
    items = {"type": "array", "items": item, "maxItems": MAX_ROWS}
    schema = {"type": "object", "properties": {key: items}, "required": [key]}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def _bare_app(token: str | None) -> FastAPI:
    app = FastAPI(title="demur", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, token=token)

    @app.exception_handler(RefusalError)
    @app.exception_handler(StateError)
    @app.exception_handler(ValueError)
    async def refuse(_: Request, error: Exception) -> Response:
        if isinstance(error, StateError):
            _log.error("%s", error)
            return _json({"detail": f"{error} Send the request again."}, 503)
        status = (
            error.status if isinstance(error, RefusalError) else _STATUSES.get(type(error), 422)
        )
        return _json({"detail": str(error)}, status)

    @app.get("/health")
    async def health() -> Response:
        """Whether the service is up. It needs no token, and tells nothing else."""
        return _json({"status": "ok"})

    return app


def _add_decisions(app: FastAPI, handler: Handler, intake: Intake) -> None:
    reader = handler.reader
    scorer = reader.predictor.scorer
    ids = {reader.id_name: {"type": ["string", "integer"]}}
    roles = filter(None, (reader.segment_name, reader.device_name))
    named = ids | {role: {"type": ["string", "number", "boolean", "null"]} for role in roles}
    required = list(dict.fromkeys([*named, *scorer.layout.required]))
    row = _takes(
        "rows", named | {name: {} for name in reader.shown} | scorer.layout.properties, required
    )
    label = {
        "label": {"examples": named_classes(scorer.classes)},
        "by": {"type": "string"},
        "new_class": {"type": "boolean"},
    }

    async def enqueue(kind: Kind, request: Request) -> Response:
        try:
            return Response(await intake.answer(kind, request), media_type="application/json")
        except ClientDisconnect:
            _log.warning(
                "A client hung up in the middle of %s. Nothing of it is stored.", request.url.path
            )
            return Response(status_code=400)
        except asyncio.CancelledError:
            return _json({"detail": "The service is stopping. Send the request again."}, 503)

    @app.post("/assess", openapi_extra=row)
    async def assess(request: Request) -> Response:
        """Decide rows, in order. Each decision is stored before it is sent."""
        return await enqueue("rows", request)

    @app.post("/labels", openapi_extra=_takes("labels", ids | label, [reader.id_name, "label"]))
    async def labels(request: Request) -> Response:
        """Record true labels of rows that were decided, and audit the bound on them."""
        return await enqueue("labels", request)

    @app.get("/status")
    def status() -> Response:
        """The promise, what is quarantined, drift in the latest rows, and the audit."""
        return _json(handler.status())

    @app.get("/metrics")
    def metrics() -> Response:
        """The same, for Prometheus."""
        facts = Metrics(handler.status(), handler.reader.predictor.scorer.parts)
        return Response(generate_latest(facts), media_type=CONTENT_TYPE_LATEST)


@contextmanager
def app_of(
    stream: Stream, path: Path, token: str | None, decides: bool, suggests: bool
) -> Iterator[FastAPI]:
    """Yield the routes of a state's inbox and, if it `decides`, those of its decisions too."""
    with ExitStack() as stack:
        stream.set_write_ahead(True)
        stack.callback(stream.set_write_ahead, False)
        handler = Handler(stream)
        inbox = stack.enter_context(closing(Inbox(stream, path, suggests)))
        intake = stack.enter_context(closing(Intake(handler)))
        app = _bare_app(token)
        app.include_router(inbox_routes(inbox, handler, intake))
        if decides:
            _add_decisions(app, handler, intake)
        yield app


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ValueError(
                f"The port {port} is in use, perhaps by an inbox that still runs. Stop that, or "
                "give another --port. With --port 0, a free one is taken."
            ) from None
        code = error.errno or 0
        cause = os.strerror(code) if code > 0 else "the name is unknown"
        raise ValueError(
            f"Cannot listen on {host}, port {port}: {cause}. Give another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(
    opening: AbstractContextManager[Stream],
    path: Path,
    address: tuple[str, int],
    decides: bool,
    suggests: bool,
) -> None:
    """Serve the inbox of a state and, if it `decides`, its decisions too."""
    host = address[0]
    token = token_for(host)
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(*address))
        if decides:
            stack.enter_context(alone_with(path, "serving", 1))
            with opening as stream:  # its first transaction ends here
                pass
        else:
            stream = stack.enter_context(opening)
        stack.callback(stream.close)
        app = stack.enter_context(app_of(stream, path, token, decides, suggests))
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_GRACE)
        server = uvicorn.Server(config)
        # Uvicorn raises the signal again once it has stopped. Being told to stop is no failure.
        signal.signal(signal.SIGTERM, server.handle_exit)
        name = f"[{host}]" if ":" in host else host
        url = f"http://{name}:{listener.getsockname()[1]}"
        served = f"Serving on {url}, with the state in {path}. " if decides else ""
        _log.info("%sThe inbox is at %s%s", served, url, INBOX)
        server.run([listener])
