"""`demur serve`: a thin HTTP layer over Monitor and Audit, with its state in SQLite."""

from demur._core.extras import require

for _module in ("fastapi", "uvicorn", "prometheus_client"):
    require(_module, "serve")
