"""`demur serve`: the HTTP door to a stream."""

from demur._core.extras import require

for _module in ("fastapi", "uvicorn", "prometheus_client"):
    require(_module, "serve")
