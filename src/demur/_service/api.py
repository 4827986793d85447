"""The routes. Requests are handled one at a time, which gives the stream its order."""

import ipaddress
import json
import os
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from demur import __version__
from demur._core.strict_json import strict_json
from demur._gate.estimator import GatedEstimator
from demur._service.desk import MAX_ROWS, Desk, RefusalError
from demur._service.state import State
from demur._stream.monitor import Monitor

TOKEN_VARIABLE = "DEMUR_TOKEN"
MAX_BODY = 16_000_000  # bytes


def _json(content: Any, status: int = 200) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return Response(json.dumps(strict_json(content)), status, headers, "application/json")


async def _body(request: Request) -> Any:
    too_large = RefusalError(413, f"The body is past the limit of {MAX_BODY:,} bytes.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY:
            raise too_large
    try:
        return json.loads(body)
    except (RecursionError, ValueError) as error:
        raise RefusalError(400, f"The body is not JSON: {error}") from error


def _takes(key: str, properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    item = {"type": "object", "properties": properties, "required": required}
    items = {"type": "array", "items": item, "maxItems": MAX_ROWS}
    schema = {"type": "object", "properties": {key: items}, "required": [key]}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


class _Metrics:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk

    def collect(self) -> Iterator[Metric]:
        desk = self._desk
        decisions = CounterMetricFamily("demur_decisions", "Rows decided.", labels=["outcome"])
        for outcome, count in ({"accepted": 0} | desk.counts).items():
            decisions.add_metric([outcome], count)
        yield decisions
        yield CounterMetricFamily("demur_labels", "Labels recorded.", desk.labelled)
        yield GaugeMetricFamily("demur_drift", "Quantities that drift.", len(desk.drift()))
        held = GaugeMetricFamily("demur_quarantined", "Columns in quarantine.", labels=["view"])
        for view, columns in (
            dict.fromkeys(desk.predictor.scorer.parts, ()) | desk.monitor.quarantined_
        ).items():
            held.add_metric([view], len(columns))
        yield held
        if desk.verdict:
            yield GaugeMetricFamily("demur_audit_broken", "1 if refuted.", desk.verdict.broken)
            errors = sum(finding.audit.errors_ for finding in desk.verdict.findings)
            yield CounterMetricFamily("demur_audit_errors", "Audited rows that were wrong.", errors)


class _Guard:
    """Without a token, it still keeps a web page in a local browser from sending requests."""

    def __init__(self, app: Any, token: str | None) -> None:
        self._app, self._expected = app, token and f"Bearer {token}".encode()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        headers, answer = dict(scope.get("headers", ())), self._app
        if self._expected and scope["type"] != "lifespan":
            if not secrets.compare_digest(headers.get(b"authorization", b""), self._expected):
                answer = _json(
                    {"detail": "This takes the header Authorization: Bearer TOKEN."}, 401
                )
        elif b"origin" in headers:
            answer = _json({"detail": f"Web pages need a token: set {TOKEN_VARIABLE}."}, 403)
        await answer(scope, receive, send)


def create_app(desk: Desk, token: str | None) -> FastAPI:
    app = FastAPI(title="demur", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(_Guard, token=token)
    app.exception_handler(RefusalError)(
        lambda _, error: _json({"detail": str(error)}, error.status)
    )
    name, ids = desk.id_name, {desk.id_name: {"type": ["string", "integer"]}}
    row = _takes("rows", ids | desk.shape.properties, [name, *desk.shape.required])
    label = {"label": {"enum": desk.predictor.scorer.classes.tolist()}}

    @app.post("/assess", openapi_extra=row)
    async def assess(request: Request) -> Response:
        """Decide rows, in order. Each decision is stored before it is sent."""
        return _json(desk.assess(await _body(request)))

    @app.post("/labels", openapi_extra=_takes("labels", ids | label, [name, "label"]))
    async def labels(request: Request) -> Response:
        """Record true labels of rows that were decided, and audit the bound on them."""
        return _json(desk.record(await _body(request)))

    @app.get("/status")
    async def status() -> Response:
        """The certificate, what is quarantined, drift in the latest rows, and the audit."""
        return _json(desk.status())

    @app.get("/metrics")
    async def metrics() -> Response:
        """The same, for Prometheus."""
        return Response(generate_latest(_Metrics(desk)), media_type=CONTENT_TYPE_LATEST)

    return app


def token_for(host: str) -> str | None:
    try:
        is_local = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_local = False
    if not (token := os.environ.get(TOKEN_VARIABLE, "").strip() or None) and not is_local:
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
    audit: float | None,
    tell: Callable[[str], None],
) -> None:
    token, family = token_for(host), socket.AF_INET6 if ":" in host else socket.AF_INET
    Monitor(model)  # refuses a model that cannot be watched, before any file is made
    with (
        socket.create_server((host, port), family=family) as listener,
        closing(State(path, model)) as state,
    ):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        app = create_app(Desk(model, state, audit), token)
        tell(f"Serving on http://{host}:{listener.getsockname()[1]}, with the state in {path}.")
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
